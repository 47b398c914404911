"""Reads an embedding's rows from as little memory as will hold them.

A table that a product also uses as its weights is read from that product's panels.
"""

import math
from collections.abc import Sequence

import numpy as np

from graphir.backends.cpu_simd.native.amx import has_amx
from graphir.backends.cpu_simd.native.dots import has_bfloat16_dot
from graphir.backends.cpu_simd.planning.lowering import Lowering
from graphir.backends.cpu_simd.planning.narrow.amx_products import fewest_rows
from graphir.backends.cpu_simd.planning.narrow.panel_products import (
    large_float_weights,
    lower_panel_product,
    takes_blocks,
)
from graphir.backends.cpu_simd.planning.narrow.panel_weights import (
    Panels,
    are_equal,
    are_finite,
    narrowest,
    pack_blocks,
    pack_floats,
)
from graphir.graph import Node
from graphir.kernel.casts import widen
from graphir.kernel.describe import reshaped
from graphir.kernel.embeddings import is_embedding
from graphir.kernel.fusion import anchor_of
from graphir.kernel.script import Move, Script
from graphir.kernel.views import View
from graphir.layers import BlockProduct, Layer
from graphir.sizes import is_open
from graphir.tensor import Array, DType


class NarrowWeights:
    """Lowers the products and gathers of one partition that read narrow or shared weights."""

    def __init__(self, nodes: Sequence[Node[Layer]], lowering: Lowering) -> None:
        self._lowering, self._store = lowering, lowering.store
        products = {node: w for node in nodes if (w := _weights_of(node)) is not None}
        self._ties = {
            node: product
            for node in nodes
            if (table := _table_of(node)) is not None
            for product, weights in products.items()
            if weights.shape == table.shape and self._are_equal(table, weights)
        }
        self._products = products

    def lower(self, node: Node[Layer]) -> bool:
        """False if the node is none of those."""
        if node in self._products:
            if panels := self._panels(node):
                bits = self._input_bits(node)
                lower_panel_product(node, panels, bits, self._lowering, self._suits_amx(node))
            return panels is not None
        if (table := _table_of(node)) is None:
            return False
        panels = self._panels(self._ties[node]) if node in self._ties else None
        self._gather(node, *((panels and _rows_in(panels, table)) or self._narrowed(table)))
        return True

    def _panels(self, product: Node[Layer]) -> Panels | None:
        """None where the usual kernel does better: it takes weights of 32 bits on vectors."""
        (layer, values), weights = anchor_of(product), self._products[product]
        target = self._lowering.target
        if isinstance(layer, BlockProduct):
            stored = [each.constant for each in values[1:] if each.constant is not None]
            return pack_blocks(layer, values[0].shape[-1], stored, target, self._store)
        dtype = DType.BFLOAT16 if self._input_bits(product) == 16 else self._narrowest(weights)
        if dtype is DType.FLOAT32 and product not in self._ties.values():
            rows = math.prod(product.output.shape[:-1])
            may_be_many = self._lowering.dynamic or is_open(rows) or rows >= fewest_rows(dtype)
            if not (may_be_many and self._suits_amx(product)):
                return None
        return pack_floats(weights, dtype, target, self._store)

    def _suits_amx(self, product: Node[Layer]) -> bool:
        """Its planes make a NaN of an infinite weight, and lose the last bits of tiny numbers."""
        lowering, weights = self._lowering, self._products[product]
        if not has_amx(lowering.target) or lowering.exact:
            return False
        identity = self._store.fingerprint(weights), "finite"
        return self._store.remembered(identity, lambda: are_finite(weights))

    def _input_bits(self, product: Node[Layer]) -> int:
        layer, values = anchor_of(product)
        precision = self._lowering.precision
        if isinstance(layer, BlockProduct):
            bits = 8 if precision == "dynamic_int8" else layer.input_bits
            return 32 if self._lowering.exact else bits
        # Beside weights of bfloat16, the input was of that type before it was widened.
        dtype = values[1].info.dtype
        may_round = dtype is DType.BFLOAT16 or (precision == "bfloat16" and dtype is DType.FLOAT32)
        return 16 if may_round and has_bfloat16_dot(self._lowering.target) else 32

    def _narrowest(self, data: Array) -> DType:
        return self._store.remembered(
            (self._store.fingerprint(data), "type"), lambda: narrowest(data)
        )

    def _are_equal(self, table: Array, weights: Array) -> bool:
        if table.dtype != weights.dtype or not are_equal(table[:1], weights[:1]):
            return False
        identity = self._store.fingerprint(table), self._store.fingerprint(weights)
        return self._store.remembered(identity, lambda: are_equal(table, weights))

    def _narrowed(self, table: Array) -> tuple[View, Array]:
        """A copy even where it is no narrower, so that the model's file can be freed."""
        identity, dtype = self._store.fingerprint(table), self._narrowest(table)
        view = self._store.packed(
            identity, table.shape, lambda to: np.copyto(to, table, casting="unsafe"), dtype
        )
        row = view.with_layout(view.shape[1:], view.strides[1:])
        return row, np.arange(len(table)) * view.strides[0]

    def _gather(self, node: Node[Layer], first: View, starts: Array) -> None:
        """`first` is row 0, and `starts` says how far from it each row lies."""
        storage, script = self._lowering.storage, Script(node.name, exact=True)
        indices, y = storage.read(node.inputs[1]), storage.write(node.output)
        table = self._store.constant(starts.astype(np.int64))
        picks = Move(indices, 1, len(starts), checked=True)
        moves = script.keep(script.load(table.with_layout((), ()).broadcast(indices.shape), picks))
        shape = (*indices.shape, *first.shape)
        rows = Move(
            moves.insert_axes(len(indices.shape), len(first.shape)), 1, int(starts.max()) + 1
        )
        stored = script.load(first.broadcast(shape), rows)
        nests, result = reshaped(y, shape)
        assert not nests, "rows that are written are dense"
        script.store(result, stored if stored.dtype is y.dtype else widen(stored))
        self._lowering.work += script.nests


def _weights_of(node: Node[Layer]) -> Array | None:
    layer, values = anchor_of(node)
    return values[1].constant if takes_blocks(node) else large_float_weights(layer, values)


def _table_of(node: Node[Layer]) -> Array | None:
    return node.inputs[0].constant if is_embedding(node) and node.output.info.size != 0 else None


def _rows_in(panels: Panels, table: Array) -> tuple[View, Array] | None:
    """The first row and where each starts, unless the panels hold longer or shorter rows."""
    layout, (_, groups, _) = panels.layout, panels.view.shape
    size = layout.dtype.itemsize
    # A row of codes is [blocks, bytes], and each block is a whole number of groups.
    shape = (*table.shape[1:-1], -1, layout.steps, layout.word_bytes // size)
    if table[0].size * size != groups * layout.steps * layout.word_bytes:
        return None
    shape = table[0].reshape(shape).shape
    strides = [shape[1] * layout.group_bytes] * (table.ndim - 2)
    strides += layout.group_bytes, layout.step_bytes, size
    elements = tuple(stride // size for stride in strides)
    first = View(panels.view.buffer, layout.dtype, shape, elements, layout.steps_at // size)
    panel, column = np.divmod(np.arange(len(table)), layout.columns)
    return first, (panel * panels.view.strides[0] + column * layout.word_bytes) // size
