"""Plans the products whose weights are narrower than float32: codes in blocks, and halves.

Nothing here depends on the number of rows, which the kernel reads as it runs.
"""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.panel_layout import RowLayout, WeightLayout
from graphir.backends.cpu_simd.kernels.panel_product import (
    TALLEST_BAND,
    PanelArguments,
    PanelKernel,
    Share,
)
from graphir.backends.cpu_simd.kernels.panel_tiles import TileKernel
from graphir.backends.cpu_simd.native.amx import has_amx
from graphir.backends.cpu_simd.native.calls import Argument, Call, Kernel, Place, Task, when
from graphir.backends.cpu_simd.native.dots import byte_dot
from graphir.backends.cpu_simd.planning.lowering import Lowering
from graphir.backends.cpu_simd.planning.narrow.amx_products import (
    amx_product,
    fewest_rows,
    planes_for,
)
from graphir.backends.cpu_simd.planning.narrow.panel_weights import (
    SMALLEST_GROUP,
    Panels,
    group_size,
    pack_bytes,
)
from graphir.backends.cpu_simd.planning.operation import Destination
from graphir.backends.cpu_simd.planning.scheduling.splitting import useful_threads
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.backends.cpu_simd.target import Target
from graphir.graph import Node, Value
from graphir.kernel.describe import reshaped
from graphir.kernel.formula import Formula, operand
from graphir.kernel.fusion import anchor_of, as_fused
from graphir.kernel.nest import copy
from graphir.kernel.views import View
from graphir.layers import BlockProduct, Conv, FullyConnected, Layer
from graphir.sizes import smaller, typical
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType

# Fewer floats than this stay in the cache, where their width hardly matters.
_FEWEST_WEIGHTS = 1 << 16
_FEWEST_COLUMNS = 64
_FEWEST_BYTES = 1 << 14
# Each band reads all the weights, so long rows do better to outgrow the cache.
_LOWEST_BAND = 96
_BYTES_PER_CYCLE = 16
# A thread's share of larger weights is cut further, so that others can take over from it.
_CHUNK_BYTES, _MOST_CHUNKS_PER_THREAD = 1 << 20, 4


def takes_blocks(node: Node[Layer]) -> bool:
    """Whether it is a BlockProduct that the kernel runs. The others are decomposed."""
    layer, values = anchor_of(node)
    if not isinstance(layer, BlockProduct) or group_size(layer) < SMALLEST_GROUP:
        return False
    x, *stored = values
    is_known = all(each.constant is not None and each.info.size for each in stored)
    return is_known and x.info.dtype is not DType.FLOAT64


def large_float_weights(layer: Layer, inputs: Sequence[Value]) -> Array | None:
    """A dense layer's weights, if they are worth a place in panels."""
    if not isinstance(layer, FullyConnected) or (weights := inputs[1].constant) is None:
        return None
    is_large = weights.size >= _FEWEST_WEIGHTS and len(weights) >= _FEWEST_COLUMNS
    is_float = inputs[1].info.dtype.is_float and weights.itemsize <= 4
    return weights if is_large and is_float else None


def lower_panel_product(
    node: Node[Layer], panels: Panels, input_bits: int, lowering: Lowering, uses_amx: bool
) -> None:
    """The input may be rounded to `input_bits`: to integers beside codes, and else to bfloat16."""
    (layer, own), storage = anchor_of(node), lowering.storage
    formula = as_fused(node).chosen(lowering.exact)
    others = [storage.read(value) for value in node.inputs[len(own) :]]
    if isinstance(layer, FullyConnected) and len(own) == 3:
        formula = _with_bias(formula, others)
        others.append(storage.read(own[2]))
    to = Destination.of(storage.write(node.output), formula, others)
    _add_product(storage.read(own[0]), to, panels, input_bits, lowering, uses_amx)


def takes_bytes(layer: Layer, weights: Array, lowering: Lowering) -> bool:
    """Whether a product of floats with these weights is quicker by the dot products of bytes."""
    is_dense = isinstance(layer, FullyConnected) or (
        isinstance(layer, Conv)
        and {layer.groups, *layer.strides, *weights.shape[1:-1]} == {1}
        and not any(map(any, layer.padding))
    )
    is_large = (
        weights.size >= _FEWEST_BYTES and min(len(weights), weights.shape[-1]) >= _FEWEST_COLUMNS
    )
    has_dots = byte_dot(lowering.target, DType.INT8) is not None
    return is_dense and is_large and weights.dtype == np.int8 and has_dots and not lowering.exact


def lower_byte_product(x: View, weights: Array, to: Destination, lowering: Lowering) -> None:
    """A third byte, where a block needs it, keeps a small feature beside a large one."""
    panels = pack_bytes(weights.reshape(len(weights), -1), lowering.target, lowering.store)
    input_bits = 8 if lowering.precision == "dynamic_int8" else 24
    _add_product(x, to, panels, input_bits, lowering, has_amx(lowering.target))


def _add_product(
    x: View, to: Destination, panels: Panels, input_bits: int, lowering: Lowering, uses_amx: bool
) -> None:
    if to.image.size == 0:
        return

    def matrix(view: View) -> View:
        nests, view = reshaped(view, (math.prod(view.shape[:-1]), view.shape[-1]))
        lowering.work += nests
        return view

    if x.strides[-1] != 1:
        lowering.work.append(copy(dense := View.new(x.shape), x))
        x = dense
    views, formula = [matrix(view) for view in (x, *to.views)], to.formula
    planes = planes_for(panels.layout, input_bits) if uses_amx else None
    lowering.work.append(PanelProduct(views, formula, panels, input_bits, planes, lowering.target))


def _with_bias(formula: Formula, others: Sequence[View]) -> Formula:
    """The bias is the last operand."""
    operands = [operand(at, view.dtype) for at, view in enumerate(others, start=1)]
    return Formula.of(formula(operand(0) + operand(len(others) + 1), *operands))


def _row_layout(weights: WeightLayout, input_bits: int, target: Target) -> RowLayout:
    """The quickest form of the rows that keeps so many of their bits."""
    has_dots = byte_dot(target, DType.INT8) is not None
    dtype, planes = DType.FLOAT32, 1
    if input_bits == 32:
        pass
    elif weights.dtype is DType.BFLOAT16:
        dtype = DType.BFLOAT16
    elif has_dots or (target.has("avx2") and weights.bits < 8):
        dtype, planes = DType.INT8, min(input_bits // 8, 2)
    elif target.has("avx2") or target.has("sse2"):
        dtype = DType.INT16
    vectors = weights.columns // target.lanes
    # Beside the sums: a step's words, one part of them, a mask and an input.
    spare = 2 * vectors + 2 if target.registers > 16 or not dtype.is_float else 4
    spare += not dtype.is_float and not has_dots
    height = min(12, (target.registers - spare) // (vectors + target.multiplies_by_lane) // planes)
    refined = input_bits == 24
    return RowLayout(weights=weights, dtype=dtype, height=height, planes=planes, refined=refined)


@attrs.frozen
class PanelProduct(Standalone):
    views: Sequence[View]
    """The matrices x and y, and the formula's other operands."""
    formula: Formula
    panels: Panels
    input_bits: int
    planes: tuple[int, int] | None
    """How x and the weights are cut for the matrix unit, if that takes many rows."""
    target: Target

    def tasks(self, threads: int) -> list[Task]:
        (x, *written), size = self.views, self.panels.view.nbytes
        rows, columns = written[0].shape
        output = Output(
            self.formula, tuple((int(v.strides[0]), int(v.strides[1])) for v in written)
        )
        threads = useful_threads(size * typical(rows) / _BYTES_PER_CYCLE, threads)
        chunks = min(size // threads // _CHUNK_BYTES, _MOST_CHUNKS_PER_THREAD)
        count = threads * max(chunks, 1) if threads > 1 else 1
        places = [word for view in written for word in (Place.of(view), 0)]

        def shares(kernel: Kernel, own: Sequence[Argument], tiles: int) -> Task:
            each = (Share(number, count, threads, rows, tiles) for number in range(count))
            return [[Call(kernel, (*own, *share, *places))] for share in each]

        few = shares(*self._by_vectors(output))
        if self.planes is None:
            return [few]
        many = shares(*amx_product(x, self.panels, self.planes, columns, output, self.target))
        lacking = fewest_rows(self.panels.layout.dtype) - rows
        return [[when(lacking, a) + when(1 - lacking, b) for a, b in zip(few, many, strict=True)]]

    def _by_vectors(self, output: Output) -> tuple[PanelKernel, Sequence[Argument], int]:
        """The kernel, its own arguments, and how many tiles of rows are a band."""
        (x, y, *_), (_, groups, _) = self.views, self.panels.view.shape
        layout = _row_layout(self.panels.layout, self.input_bits, self.target)
        guarded = self.input_bits > 8 and layout.dtype.is_integer
        kernel = PanelKernel(
            layout=layout, depth=x.shape[1], columns=y.shape[1], output=output, guarded=guarded
        )
        tile_bytes = groups * layout.group_bytes
        fitting = self.target.cache_bytes // 2 // tile_bytes * layout.height
        tiles = min(max(fitting, _LOWEST_BAND), TALLEST_BAND) // layout.height
        used = smaller(ceil_div(x.shape[0], layout.height), tiles)
        spare_row = View.new((groups * layout.weights.group,), local=True)
        arguments = PanelArguments[Argument](
            tile=TileKernel(layout),
            float_tile=TileKernel(layout.alone) if guarded else 0,
            spare_row=Place.of(spare_row) if guarded else 0,
            x=Place.of(x),
            x_row=x.strides[0],
            w=Place.of(self.panels.view),
            band=Place.of(View.new((used * tile_bytes,), DType.UINT8, local=True)),
        )
        return kernel, arguments, tiles
