"""Signals come as images of one row or one column. This recasts them in a shape that suits tiles.

Tiles run along rows, and bands and threads divide columns, so both directions need some length.
"""

import attrs

from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.backends.cpu_simd.planning.operation import Destination, Window
from graphir.kernel.views import View
from graphir.sizes import is_open
from graphir.sizes.multiples import ceil_div

SWAP = (0, 2, 1, 3)

_NARROWEST_IMAGE = 4
# Whole tiles of most widths fit in this many pixels.
_FOLDED_WIDTH = 84


def is_too_narrow(window: Window, image: View) -> bool:
    """Whether rows and columns should swap. A 1x1 window's tiles run across rows anyway."""
    _, height, width, _ = image.shape
    if is_open(height, width):
        return False
    return window != Window() and width < _NARROWEST_IMAGE and height >= 2 * width


def is_open_row(x: View, window: Window, to: Destination) -> bool:
    """Whether it is a signal of open length, which bands and threads can divide as a column."""
    is_row = x.shape[1] == to.image.shape[1] == window.vertical.size == 1 and window.top == 0
    return is_row and is_open(to.image.shape[2])


def swap_axes(x: View, window: Window, to: Destination) -> tuple[View, Window, Destination]:
    swapped = Window(window.horizontal, window.vertical, window.left, window.top)
    return x.transpose(SWAP), swapped, to.map(lambda view: view.transpose(SWAP))


def fold_long_row(
    x: View, window: Window, to: Destination
) -> list[tuple[View, Window, Destination]]:
    """The same work in pieces: a long row's middle as many short rows, and its two ends."""
    axis, (_, height, width, _) = window.horizontal, to.image.shape
    if is_open(width, x.shape[2], window.left):
        return [(x, window, to)]
    first = max(0, ceil_div(window.left, axis.stride))
    stop = min(width, (x.shape[2] + window.left - axis.reach) // axis.stride + 1)
    step = 1 if window == Window() else _FOLDED_WIDTH
    rows = (stop - first) // step
    if (height, x.shape[1], window.vertical.size, window.top) != (1, 1, 1, 0) or rows < 4:
        return [(x, window, to)]

    def folded(view: View, start: int, advance: int, size: int) -> View:
        (images, _, _, channels), (image, _, pixel, channel) = view.shape, view.strides
        strides = image, advance * pixel, pixel, channel
        return view.with_layout((images, rows, size, channels), strides, start * pixel)

    span = axis.source(step - 1, axis.size - 1) + 1
    source = folded(x, first * axis.stride - window.left, step * axis.stride, span)
    pieces = [(source, Window(Axis(), axis), to.map(lambda view: folded(view, first, step, step)))]
    for end in (range(first), range(first + rows * step, width)):
        if end:
            shifted = attrs.evolve(window, left=window.left - end.start * axis.stride)
            pieces.append((x, shifted, to.map(lambda v, e=end: v.slice(2, e.start, len(e)))))
    return pieces
