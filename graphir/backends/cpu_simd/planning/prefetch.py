"""What a kernel asks for while it computes, so that the next band finds it in the cache."""

from collections.abc import Sequence
from typing import NamedTuple

from graphir.backends.cpu_simd.native.calls import Place
from graphir.backends.cpu_simd.planning.operation import RowOperation
from graphir.backends.cpu_simd.planning.scheduling.splitting import Stretch, length
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import View
from graphir.sizes import smaller, typical
from graphir.sizes.multiples import ceil_div

LINE_ELEMENTS = 16


class Run(NamedTuple):
    """Consecutive elements."""

    start: View
    length: int

    def piece(self, part: Stretch, whole: int) -> "Run":
        first, stop = (self.length * end // whole for end in (part.start, part.stop))
        return Run(self.start.with_layout((), (), first), stop - first)


def next_band(
    operation: RowOperation, source: View, output: View, number: int, rows: Stretch, target: Target
) -> list[Run]:
    """What the band after `rows` touches, of tensors that are too large to be at hand."""
    stride = operation.window.vertical.stride
    bands = [(source, operation.rows_read(rows).stop, length(rows) * stride)]
    bands += [(view, rows.stop, length(rows)) for view in (output, *operation.destination.operands)]
    stretches = []
    for view, first, count in bands:
        (_, _, _, channels), (image, row, pixel, channel) = view.shape, view.strides
        if view.buffer.local or typical(view.buffer.nbytes) <= target.cache_bytes // 2:
            continue
        planes = (
            1 if (pixel, channel) == (channels, 1) else channels if pixel == 1 != channel else 0
        )
        starts = (number * image + first * row + plane * channel for plane in range(planes))
        stretches += [Run(view.with_layout((), (), at), count * row) for at in starts]
    return stretches[:4]


def stream_arguments(stretches: Sequence[Run], iterations: int) -> list[int | Place]:
    """A ConvKernel's arguments for walking each stretch in as many iterations."""
    return [
        word
        for start, count in stretches
        for word in (Place.of(start), smaller(ceil_div(count, iterations), LINE_ELEMENTS))
    ]
