"""A 3-D convolution is a 2-D one of images whose channels hold all the planes of a window."""

from collections.abc import Iterator
from typing import NamedTuple

from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.backends.cpu_simd.planning.scheduling.splitting import even_ranges
from graphir.backends.cpu_simd.planning.windows.phases import Phase, phases, take
from graphir.kernel.describe import reshaped, surround
from graphir.kernel.nest import Nest
from graphir.kernel.views import View
from graphir.layers import Conv, TransposeConv
from graphir.sizes.multiples import ceil_div

# Planes are stacked a slab at a time, which keeps them in the cache and the arena small.
_SLAB_BYTES = 2 << 20
_MOST_SLABS = 32


class Slab(NamedTuple):
    """Some of a phase's output planes, counted within the phase, in some volumes of the batch."""

    phase: Phase
    volumes: range
    planes: range

    def of(self, output: View) -> View:
        outputs = self.phase.outputs[self.planes.start : self.planes.stop]
        return take(take(output, 0, self.volumes), 1, outputs)

    def stack(self, x: View, groups: int, filler: float) -> tuple[list[Nest], View]:
        """The nests, and their result: [images, rows, columns, groups x taps x channels]."""
        axis, count = self.phase.axis, len(self.planes)
        _, depth, height, width, channels = x.shape
        shape = len(self.volumes) * count, height, width, axis.size * channels
        size, step = channels // groups, x.strides[-1]
        x = take(x, 0, self.volumes)
        x = x.with_layout((*x.shape[:4], groups, 1, size), (*x.strides[:4], size * step, 0, step))
        stacked = View.new(
            (len(self.volumes), count, height, width, groups, axis.size, size), x.dtype
        )
        nests = []
        for tap in range(axis.size):
            start = axis.source(self.planes.start, tap) - self.phase.padding
            sources = range(start, start + count * axis.stride, axis.stride)
            before, after = sum(at < 0 for at in sources), sum(at >= depth for at in sources)
            inside = take(x, 1, sources[before : count - after])
            if inside.shape == stacked.shape:
                return reshaped(inside, shape)
            padding = [(0, 0), (before, after), *[(0, 0)] * 5]
            nests += surround(stacked.slice(5, tap, 1), inside, padding, filler)
        return nests, reshaped(stacked, shape)[1]


def depth_phases(layer: Conv | TransposeConv, taps: int, planes: int) -> list[Phase]:
    axis, (padding, _) = Axis(taps, layer.strides[0], layer.dilations[0]), layer.padding[0]
    if isinstance(layer, TransposeConv):
        return phases(axis, padding, planes)
    return [Phase(0, planes, 1, range(taps), axis, padding)]


def slabs(phase: Phase, x: View, y: View) -> Iterator[Slab]:
    volumes, planes = range(y.shape[0]), range(len(phase.outputs))
    stacked_bytes = x.nbytes // x.shape[1] * len(planes) * phase.axis.size
    count = min(max(ceil_div(stacked_bytes, _SLAB_BYTES), 1), _MOST_SLABS)
    # Volumes can share a slab only if all their planes are evenly spaced.
    is_even = len(planes) * phase.outputs.step == y.shape[1]
    for some in even_ranges(volumes, count if is_even else len(volumes)):
        for part in even_ranges(planes, ceil_div(count, len(volumes))):
            yield Slab(phase, some, part)
