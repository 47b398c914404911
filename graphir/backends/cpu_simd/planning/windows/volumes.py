"""A 3-D convolution is a 2-D one of images whose channels hold all the planes of a window."""

from collections.abc import Iterator
from typing import NamedTuple

from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    Stretch,
    even_ranges,
    length,
    span,
)
from graphir.backends.cpu_simd.planning.windows.phases import Phase, phases
from graphir.kernel.describe import reshaped, surround
from graphir.kernel.nest import Nest
from graphir.kernel.views import View
from graphir.layers import Conv, TransposeConv
from graphir.sizes import is_open, larger, smaller
from graphir.sizes.multiples import ceil_div

# Planes are stacked a slab at a time, which keeps them in the cache and the arena small.
# With open sizes, a phase is one slab.
_SLAB_BYTES = 2 << 20
_MOST_SLABS = 32


class Slab(NamedTuple):
    """Some of a phase's output planes, counted within the phase, in some volumes of the batch."""

    phase: Phase
    volumes: Stretch
    planes: Stretch

    def of(self, output: View) -> View:
        return _part(self.phase.outputs_of(_part(output, 0, self.volumes), 1), 1, self.planes)

    def stack(self, x: View, groups: int, filler: float) -> tuple[list[Nest], View]:
        """The nests, and their result: [images, rows, columns, groups x taps x channels]."""
        axis, count = self.phase.axis, length(self.planes)
        _, depth, height, width, channels = x.shape
        shape = length(self.volumes) * count, height, width, axis.size * channels
        size, step = channels // groups, x.strides[-1]
        x = _part(x, 0, self.volumes)
        x = x.with_layout((*x.shape[:4], groups, 1, size), (*x.strides[:4], size * step, 0, step))
        stacked = View.new((x.shape[0], count, height, width, groups, axis.size, size), x.dtype)
        nests = []
        for tap in range(axis.size):
            start = axis.source(self.planes.start, tap) - self.phase.padding
            before, stop = (
                smaller(larger(ceil_div(end - start, axis.stride), 0), count) for end in (0, depth)
            )
            inside = x.slice(1, start + before * axis.stride, stop - before, axis.stride)
            if inside.shape == stacked.shape:
                return reshaped(inside, shape)
            padding = [(0, 0), (before, count - stop), *[(0, 0)] * 5]
            nests += surround(stacked.slice(5, tap, 1), inside, padding, filler)
        return nests, reshaped(stacked, shape)[1]


def depth_phases(layer: Conv | TransposeConv, taps: int, planes: int) -> list[Phase]:
    axis, (padding, _) = Axis(taps, layer.strides[0], layer.dilations[0]), layer.padding[0]
    if isinstance(layer, TransposeConv):
        return phases(axis, padding, planes)
    return [Phase(0, planes, 1, range(taps), axis, padding)]


def slabs(phase: Phase, x: View, y: View) -> Iterator[Slab]:
    # Volumes can share a slab only if all their planes are evenly spaced.
    is_even = phase.count * phase.stride == y.shape[1]
    if is_open(*x.shape):
        batch = y.shape[0]
        for some in [span(0, batch)] if is_even else even_ranges(range(batch), batch):
            yield Slab(phase, some, span(0, phase.count))
        return
    volumes, planes = range(y.shape[0]), range(phase.count)
    stacked_bytes = x.nbytes // x.shape[1] * len(planes) * phase.axis.size
    count = min(max(ceil_div(stacked_bytes, _SLAB_BYTES), 1), _MOST_SLABS)
    for some in even_ranges(volumes, count if is_even else len(volumes)):
        for part in even_ranges(planes, ceil_div(count, len(volumes))):
            yield Slab(phase, some, part)


def _part(view: View, axis: int, stretch: Stretch) -> View:
    return view.slice(axis, stretch.start, length(stretch))
