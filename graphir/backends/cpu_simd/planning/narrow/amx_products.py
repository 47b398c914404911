"""Plans the products of many rows with panels, for the matrix unit."""

import math
from collections.abc import Sequence

from graphir.backends.cpu_simd.kernels.amx.panel_product import (
    PANELS_TOGETHER,
    SUMS_BYTES,
    AmxPanelArguments,
    AmxPanelKernel,
)
from graphir.backends.cpu_simd.kernels.amx.planes import (
    PLANE_BYTES,
    TERMS,
    RowPlanesKernel,
    WeightPlanesKernel,
)
from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.panel_layout import WeightLayout
from graphir.backends.cpu_simd.native.amx import SIDE
from graphir.backends.cpu_simd.native.calls import Argument, Place
from graphir.backends.cpu_simd.planning.narrow.panel_weights import Panels
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import View
from graphir.sizes import smaller
from graphir.sizes.multiples import ceil_div, round_up
from graphir.tensor import DType

_MOST_SQUARES = 8
_DEEPEST_BLOCK = 768


def planes_for(weights: WeightLayout, input_bits: int) -> tuple[int, int]:
    """How many planes of x and of the weights keep the accuracy of the vector kernel."""
    if input_bits == 24:
        return 2, 1  # The weights are plain bytes, which one plane holds.
    if weights.scales:
        return (input_bits // 8,) * 2
    return 3 if input_bits == 32 else 1, {DType.BFLOAT16: 1, DType.FLOAT16: 2}.get(weights.dtype, 3)


def fewest_rows(weights: DType) -> int:
    """From which on the matrix unit repays the cutting of weights of this type."""
    return {DType.BFLOAT16: 4, DType.FLOAT16: 24}.get(weights, 36)


def amx_product(
    x: View, panels: Panels, planes: tuple[int, int], columns: int, output: Output, target: Target
) -> tuple[AmxPanelKernel, Sequence[Argument], int]:
    """The kernel, its own arguments, and how many squares of rows are a band."""
    layout, depth = panels.layout, x.shape[1]
    block = ceil_div(depth, ceil_div(depth, _DEEPEST_BLOCK))
    block = round_up(block, math.lcm(TERMS, layout.group))
    kernel = AmxPanelKernel(
        weights=layout, planes=planes, depth=depth, block=block, columns=columns, output=output
    )
    x_bytes, w_bytes = (block // TERMS * count * PLANE_BYTES for count in planes)
    sums_bytes = SUMS_BYTES * (PANELS_TOGETHER if kernel.blocks > 1 else 0)
    squares = min(max(target.cache_bytes * 5 // 8 // (x_bytes + sums_bytes), 1), _MOST_SQUARES)

    used = smaller(ceil_div(x.shape[0], SIDE), squares)

    def own(size: int) -> Place:
        return Place.of(View.new((size,), DType.UINT8, local=True))

    arguments = AmxPanelArguments[Argument](
        cut_rows=RowPlanesKernel(planes[0]),
        cut_weights=0 if kernel.reads_in_place else WeightPlanesKernel(layout, planes[1]),
        x=Place.of(x),
        x_row=x.strides[0],
        w=Place.of(panels.view),
        x_planes=own(used * x_bytes),
        w_planes=0 if kernel.reads_in_place else own(2 * w_bytes),
        sums=own(used * sums_bytes if sums_bytes else SUMS_BYTES),
    )
    return kernel, arguments, squares
