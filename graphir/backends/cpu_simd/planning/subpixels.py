"""A transposed convolution with long strides, as one plain convolution with more channels.

Each of its pixels holds a whole stride-by-stride patch of the output.
"""

import math
from typing import NamedTuple

import numpy as np

from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.backends.cpu_simd.planning.operation import Window
from graphir.kernel.describe import surround
from graphir.kernel.nest import Nest, copy
from graphir.kernel.views import View, row_major
from graphir.layers import TransposeConv
from graphir.multiples import ceil_div
from graphir.tensor import DType, Shape

# Up to this many, a convolution for each phase is better, since it writes the output in place.
_MOST_PHASES = 16


def has_many_phases(layer: TransposeConv) -> bool:
    return math.prod(layer.strides[-2:]) > _MOST_PHASES and max(layer.dilations[-2:]) == 1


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
        return View.new((images, *counts, channels * math.prod(self._grid[1])), dtype)

    def weights(self, w: View) -> tuple[list[Nest], View]:
        """Its channels are ordered by group, patch row, patch column and output of the group."""
        (outputs, height, width, depth), (rows, columns) = w.shape, self._taps
        down, across = self._grid[1]
        padding = (0, 0), (0, rows * down - height), (0, columns * across - width), (0, 0)
        nests: list[Nest] = []
        if (data := w.constant) is not None:
            whole = View.of(np.ascontiguousarray(np.pad(data, padding)))
        else:
            whole = View.new((outputs, rows * down, columns * across, depth), w.dtype)
            nests += surround(whole, w, padding, 0)
        parts = _as(whole, self.groups, outputs // self.groups, rows, down, columns, across, depth)
        parts = parts.slice(2, rows - 1, rows, -1).slice(4, columns - 1, columns, -1)
        more, taps = _dense(parts.transpose((0, 3, 5, 1, 2, 4, 6)))
        return nests + more, _as(taps, outputs * down * across, rows, columns, depth)

    def bias(self, bias: View) -> tuple[list[Nest], View]:
        (step,), share = bias.strides, bias.size // self.groups
        shape = self.groups, math.prod(self._grid[1]), share
        nests, repeated = _dense(bias.with_layout(shape, (share * step, 0, step)))
        return nests, _as(repeated, repeated.size)

    def spread(self, patches: View) -> tuple[list[Nest], View]:
        """The image that the patches make up."""
        (images, rows, columns, _), (cuts, (down, across)) = patches.shape, self._grid
        _, height, width, channels = self.shape
        parts = _as(
            patches, images, rows, columns, self.groups, down, across, channels // self.groups
        )
        nests, image = _dense(parts.transpose((0, 1, 4, 2, 5, 3, 6)))
        image = _as(image, images, rows * down, columns * across, channels)
        return nests, image.slice(1, cuts[0] % down, height).slice(2, cuts[1] % across, width)

    @property
    def _grid(self) -> tuple[Shape, Shape]:
        """What is cut from the top and the left, and the strides."""
        full = self.full
        return (full.top, full.left), (full.vertical.stride, full.horizontal.stride)

    @property
    def _taps(self) -> list[int]:
        return [ceil_div(a.size, a.stride) for a in (self.full.vertical, self.full.horizontal)]


def _as(dense: View, *shape: int) -> View:
    return dense.with_layout(shape, row_major(shape))


def _dense(x: View) -> tuple[list[Nest], View]:
    if (data := x.constant) is not None:
        return [], View.of(np.ascontiguousarray(data))
    if x.is_dense:
        return [], x
    return [copy(dense := View.new(x.shape, x.dtype), x)], dense
