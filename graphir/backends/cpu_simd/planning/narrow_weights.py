"""Reads an embedding's rows from as little memory as will hold them.

A table that a product also uses as its weights is read from that product's panels.
"""

from collections.abc import Sequence

import numpy as np

from graphir.backends.cpu_simd.planning.lowering import Lowering
from graphir.backends.cpu_simd.planning.panel_products import (
    large_float_weights,
    lower_panel_product,
    panels_of,
    takes_blocks,
)
from graphir.backends.cpu_simd.planning.panel_weights import Panels, are_equal, narrowest
from graphir.graph import Node
from graphir.kernel.casts import widen
from graphir.kernel.describe import reshaped
from graphir.kernel.fusion import anchor_of
from graphir.kernel.script import Move, Script
from graphir.kernel.views import View
from graphir.layers import Gather, Layer
from graphir.tensor import Array, DType

_FEWEST_ENTRIES = 1 << 16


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
        self._products = set(products)

    def lower(self, node: Node[Layer]) -> bool:
        """False if the node is none of those."""
        lowering = self._lowering
        if node in self._products:
            if panels := panels_of(node, lowering, wide_too=node in self._ties.values()):
                lower_panel_product(node, panels, lowering)
            return panels is not None
        if (table := _table_of(node)) is None:
            return False
        panels = (
            panels_of(self._ties[node], lowering, wide_too=True) if node in self._ties else None
        )
        rows = panels and _rows_in(panels, table)
        if rows is None and table.dtype == np.float32:
            rows = self._narrowed(table)
        if rows is not None:
            self._gather(node, *rows)
        return rows is not None

    def _are_equal(self, table: Array, weights: Array) -> bool:
        if table.dtype != weights.dtype or not are_equal(table[:1], weights[:1]):
            return False
        identity = self._store.fingerprint(table), self._store.fingerprint(weights)
        return self._store.remembered(identity, lambda: are_equal(table, weights))

    def _narrowed(self, table: Array) -> tuple[View, Array] | None:
        identity = self._store.fingerprint(table)
        dtype = self._store.remembered((identity, "type"), lambda: narrowest(table))
        if dtype is DType.FLOAT32:
            return None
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
    if not isinstance(node.layer, Gather) or node.layer.axis or node.layer.batch_dims:
        return None
    table = node.inputs[0].constant
    is_large = table is not None and table.ndim > 1 and table.size >= _FEWEST_ENTRIES
    return table if is_large and node.output.info.size != 0 else None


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
