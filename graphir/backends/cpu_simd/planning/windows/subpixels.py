"""A transposed convolution with long strides, as one plain convolution with more channels.

Each of its pixels holds a whole stride-by-stride patch of the output.
"""

import math
from typing import NamedTuple

import numpy as np

from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.backends.cpu_simd.planning.operation import Window
from graphir.kernel.formula import operand
from graphir.kernel.nest import Nest, compute, copy
from graphir.kernel.views import View, row_major
from graphir.layers import TransposeConv
from graphir.layers.spatial import reach
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType, Shape

# Up to this many, a convolution for each phase is better, since it writes the output in place.
_MOST_PHASES = 16
# A dilation is written out as zeros among the weights.
_MOST_DILATION = 4


def has_many_phases(layer: TransposeConv) -> bool:
    return math.prod(layer.strides[-2:]) > _MOST_PHASES and max(layer.dilations) <= _MOST_DILATION


class Subpixels(NamedTuple):
    full: Window
    """The transposed convolution's own."""
    groups: int
    shape: Shape
    """Of its output."""

    @property
    def window(self) -> Window:
        rows, columns = self._taps
        top, left = (n - 1 - cut // s for n, cut, s in zip(self._taps, *self._grid, strict=True))
        return Window(Axis(rows), Axis(columns), top, left)

    def patches(self, dtype: DType) -> View:
        """Room for the plain convolution's output."""
        images, *sizes, channels = self.shape
        counts = (ceil_div(cut % s + n, s) for n, cut, s in zip(sizes, *self._grid, strict=True))
        return View.new((images, *counts, channels * math.prod(self._patch)), dtype)

    def weights(self, w: View) -> tuple[list[Nest], View]:
        """Its channels are ordered by group, patch row, patch column and output of the group."""
        (outputs, height, width, depth), (rows, columns) = w.shape, self._taps
        (down, across), (high, wide) = self._patch, (axis.dilation for axis in self._axes)
        shape = outputs, rows * down, columns * across, depth
        nests: list[Nest] = []
        if (data := w.constant) is not None:
            whole = View.of(zeros := np.zeros(shape, data.dtype))
            zeros[:, : height * high : high, : width * wide : wide] = data
        else:
            whole = View.new(shape, w.dtype)
            spots = whole.slice(1, 0, height, high).slice(2, 0, width, wide)
            nests += copy(whole, View.of(np.zeros((), w.dtype))), copy(spots, w)
        parts = _as(whole, self.groups, outputs // self.groups, rows, down, columns, across, depth)
        parts = parts.slice(2, rows - 1, rows, -1).slice(4, columns - 1, columns, -1)
        more, taps = _dense(parts.transpose((0, 3, 5, 1, 2, 4, 6)))
        return nests + more, _as(taps, outputs * down * across, rows, columns, depth)

    def bias(self, bias: View) -> tuple[list[Nest], View]:
        (step,), share = bias.strides, bias.size // self.groups
        shape = self.groups, math.prod(self._patch), share
        nests, repeated = _dense(bias.with_layout(shape, (share * step, 0, step)))
        return nests, _as(repeated, repeated.size)

    def spread(self, patches: View, bias: View | None) -> tuple[list[Nest], View]:
        """The image that the patches make up."""
        (images, rows, columns, _), (cuts, (down, across)) = patches.shape, self._grid
        (_, height, width, channels), (high, wide) = self.shape, self._patch
        group = self.groups, channels // self.groups
        parts = _as(patches, images, rows, columns, group[0], high, wide, group[1])
        parts = parts.transpose((0, 1, 4, 2, 5, 3, 6))
        if (high, wide) == (down, across):
            nests, image = _dense(parts)
        else:
            image = View.new((images, rows, down, columns, across, *group), patches.dtype)
            filler = bias or View.of(np.zeros((), patches.dtype))
            start = operand(0, filler.dtype).cast(image.dtype)
            nests = [
                compute(_as(image, image.size // channels, channels), start, filler),
                copy(image.slice(2, 0, high).slice(4, 0, wide), parts),
            ]
        image = _as(image, images, rows * down, columns * across, channels)
        return nests, image.slice(1, cuts[0] % down, height).slice(2, cuts[1] % across, width)

    @property
    def _grid(self) -> tuple[Shape, Shape]:
        """What is cut from the top and the left, and the strides."""
        full = self.full
        return (full.top, full.left), (full.vertical.stride, full.horizontal.stride)

    @property
    def _taps(self) -> list[int]:
        return [ceil_div(reach(a.size, a.dilation), a.stride) for a in self._axes]

    @property
    def _patch(self) -> list[int]:
        """What a window covers of each stride. The rest gets the bias alone."""
        return [min(reach(a.size, a.dilation), a.stride) for a in self._axes]

    @property
    def _axes(self) -> tuple[Axis, Axis]:
        return self.full.vertical, self.full.horizontal


def _as(dense: View, *shape: int) -> View:
    return dense.with_layout(shape, row_major(shape))


def _dense(x: View) -> tuple[list[Nest], View]:
    if (data := x.constant) is not None:
        return [], View.of(np.ascontiguousarray(data))
    if x.is_dense:
        return [], x
    return [copy(dense := View.new(x.shape, x.dtype), x)], dense
