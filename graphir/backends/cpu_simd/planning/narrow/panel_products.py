"""Plans the products whose weights are narrower than float32: codes in blocks, and halves.

Nothing here depends on the number of rows, which the kernel reads as it runs.
"""

import math
from collections.abc import Sequence

import attrs

from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.panel_layout import RowLayout, WeightLayout
from graphir.backends.cpu_simd.kernels.panel_product import (
    TALLEST_BAND,
    PanelArguments,
    PanelKernel,
)
from graphir.backends.cpu_simd.kernels.panel_tiles import TileKernel
from graphir.backends.cpu_simd.native.calls import Argument, Call, Place, Task
from graphir.backends.cpu_simd.native.dots import byte_dot
from graphir.backends.cpu_simd.planning.lowering import Lowering
from graphir.backends.cpu_simd.planning.narrow.panel_weights import (
    SMALLEST_GROUP,
    Panels,
    group_size,
)
from graphir.backends.cpu_simd.planning.scheduling.splitting import useful_threads
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.backends.cpu_simd.target import Target
from graphir.graph import Node, Value
from graphir.kernel.describe import reshaped
from graphir.kernel.formula import Formula, operand
from graphir.kernel.fusion import anchor_of, as_fused
from graphir.kernel.nest import copy
from graphir.kernel.views import View
from graphir.layers import BlockProduct, FullyConnected, Layer
from graphir.sizes import typical
from graphir.tensor import Array, DType

# Fewer floats than this stay in the cache, where their width hardly matters.
_FEWEST_WEIGHTS = 1 << 16
_FEWEST_COLUMNS = 64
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
    node: Node[Layer], panels: Panels, input_bits: int, lowering: Lowering
) -> None:
    """The input may be rounded to `input_bits`: to integers beside codes, and else to bfloat16."""
    (layer, own), storage = anchor_of(node), lowering.storage
    formula = as_fused(node).chosen(lowering.exact)
    others = [storage.read(value) for value in node.inputs[len(own) :]]
    if isinstance(layer, FullyConnected) and len(own) == 3:
        formula = _with_bias(formula, others)
        others.append(storage.read(own[2]))
    x, y = storage.read(own[0]), storage.write(node.output)
    if y.size == 0:
        return

    def matrix(view: View) -> View:
        nests, view = reshaped(view, (math.prod(view.shape[:-1]), view.shape[-1]))
        lowering.work += nests
        return view

    if x.strides[-1] != 1:
        lowering.work.append(copy(dense := View.new(x.shape), x))
        x = dense
    views = [matrix(x), matrix(y), *(matrix(each.broadcast(y.shape)) for each in others)]
    layout = _row_layout(panels.layout, input_bits, lowering.target)
    guarded = input_bits == 16 and layout.dtype.is_integer
    lowering.work.append(
        PanelProduct(views, formula, layout, guarded, panels.view, lowering.target)
    )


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
        dtype, planes = DType.INT8, input_bits // 8
    elif target.has("avx2") or target.has("sse2"):
        dtype = DType.INT16
    vectors = weights.columns // target.lanes
    # Beside the sums: a step's words, one part of them, a mask and an input.
    spare = 2 * vectors + 2 if target.registers > 16 or not dtype.is_float else 4
    spare += not dtype.is_float and not has_dots
    height = min(12, (target.registers - spare) // (vectors + target.multiplies_by_lane) // planes)
    return RowLayout(weights=weights, dtype=dtype, height=height, planes=planes)


@attrs.frozen
class PanelProduct(Standalone):
    views: Sequence[View]
    """The matrices x and y, and the formula's other operands."""
    formula: Formula
    layout: RowLayout
    guarded: bool
    weights: View
    target: Target

    def tasks(self, threads: int) -> list[Task]:
        (x, *written), layout = self.views, self.layout
        _, groups, _ = self.weights.shape
        output = Output(
            self.formula, tuple((int(v.strides[0]), int(v.strides[1])) for v in written)
        )
        kernel = PanelKernel(
            layout=layout,
            depth=x.shape[1],
            columns=written[0].shape[1],
            output=output,
            guarded=self.guarded,
        )
        tile_bytes = groups * layout.group_bytes
        fitting = self.target.cache_bytes // 2 // tile_bytes * layout.height
        tiles = min(max(fitting, _LOWEST_BAND), TALLEST_BAND) // layout.height
        band = View.new((tiles * tile_bytes,), DType.UINT8, local=True)
        spare_row = View.new((groups * layout.weights.group,), local=True)
        threads = useful_threads(
            self.weights.nbytes * typical(x.shape[0]) / _BYTES_PER_CYCLE, threads
        )
        chunks = min(self.weights.nbytes // threads // _CHUNK_BYTES, _MOST_CHUNKS_PER_THREAD)
        shares = threads * max(chunks, 1) if threads > 1 else 1

        def call(share: int) -> Call:
            arguments = PanelArguments[Argument](
                tile=TileKernel(layout),
                float_tile=TileKernel(layout.alone) if self.guarded else 0,
                spare_row=Place.of(spare_row) if self.guarded else 0,
                x=Place.of(x),
                x_row=x.strides[0],
                w=Place.of(self.weights),
                band=Place.of(band),
                band_tiles=tiles,
                rows=x.shape[0],
                threads=threads,
                share=share,
                shares=shares,
            )
            return Call(kernel, (*arguments, *(n for v in written for n in (Place.of(v), 0))))

        return [[[call(share)] for share in range(shares)]]
