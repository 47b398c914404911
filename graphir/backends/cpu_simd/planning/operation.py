"""A heavy layer, seen as something that turns rows of one image into rows of another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence

import attrs

from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.sliding import Axis, Row
from graphir.backends.cpu_simd.native.calls import Chunk, Place
from graphir.backends.cpu_simd.planning.scheduling.splitting import Span, Stretch, length
from graphir.kernel.formula import Formula
from graphir.kernel.views import View
from graphir.sizes import is_open, larger, never_negative, smaller, typical


@attrs.frozen
class Window:
    """A window's rows and columns, and how far the first one starts above and left of the image."""

    vertical: Axis = attrs.Factory(Axis)
    horizontal: Axis = attrs.Factory(Axis)
    top: int = 0
    left: int = 0

    @property
    def taps(self) -> int:
        return self.vertical.size * self.horizontal.size


@attrs.frozen
class Destination:
    """An NHWC image, with the formula that sums go through and that formula's other operands."""

    image: View
    formula: Formula
    operands: Sequence[View] = ()
    any_rows: bool = False
    """Whether its rows may differ in number next time, which must not change the kernels."""
    repeated: Collection[int] = ()
    """The operands that are broadcast over the rows, which a single row's strides do not show."""

    @staticmethod
    def of(image: View, formula: Formula, operands: Sequence[View]) -> Destination:
        """Broadcasts the operands."""
        repeated = {at for at, view in enumerate(operands) if len(view.shape) < len(image.shape)}
        operands = [view.broadcast(image.shape) for view in operands]
        return Destination(image, formula, operands, repeated=repeated)

    @property
    def views(self) -> list[View]:
        return [self.image, *self.operands]

    def map(self, change: Callable[..., View]) -> Destination:
        """With the image and each operand changed alike."""
        return attrs.evolve(self, image=change(self.image), operands=[*map(change, self.operands)])

    def output(self) -> Output:
        strides = [(view.strides[2], view.strides[3]) for view in self.views]
        for at in self.repeated if self.image.shape[1:3] == (1, 1) else ():
            strides[1 + at] = 0, strides[1 + at][1]
        return Output(self.formula, tuple(strides))

    def arguments(self, image: View, number: int, row: int, channel: int = 0) -> list[int | Place]:
        """The Output's arguments, with `image` standing in for this one."""
        words: list[int | Place] = []
        for view in (image, *self.operands):
            n, h, _, c = view.strides
            words += Place.of(view, number * n + row * h + channel * c), h
        return words


class RowOperation(ABC):
    """Any band of its rows can be computed alone, and so can any of its `parts` of the channels."""

    parts = 1
    row_multiple = 1
    """Bands start at multiples of this."""
    weight_bytes = 0
    scratch_bytes = 0
    cycles: float
    """An estimate for one image, of `typical_pixels`."""

    def __init__(self, source: View, window: Window, destination: Destination) -> None:
        self.source, self.window = as_image(source), window
        self.destination = destination.map(as_image)
        self.output = self.destination.image
        self.other_inputs: list[View] = list(destination.operands)

    @abstractmethod
    def calls(self, source: View, output: View, number: int, rows: Stretch, parts: range) -> Chunk:
        """The calls for some rows of image `number`.

        `source` and `output` stand in for its own, and may hold only the rows that it needs.
        """

    def rows_read(self, rows: Stretch) -> Span:
        axis, height = self.window.vertical, self.source.shape[1]
        first = rows.start * axis.stride - self.window.top
        stop = first + axis.source(length(rows) - 1, axis.size - 1) + 1
        if is_open(first, stop, height):
            return Span(*(smaller(larger(end, 0), height) for end in (first, stop)))
        return Span(min(max(first, 0), height), min(max(stop, 0), height))

    @property
    def is_open(self) -> bool:
        """Whether it is told its rows by a Span, which may be of any length."""
        window = self.window
        return is_open(*self.source.shape, *self.output.shape, window.top, window.left)

    @property
    def is_signal(self) -> bool:
        """Whether it is one long column of pixels, which kernels take for a row."""
        is_column = self.output.shape[2] == self.source.shape[2] == 1 and self.window.left == 0
        return is_column and self.window.horizontal.size == 1 and is_open(self.output.shape[1])

    @property
    def typical_pixels(self) -> int:
        return max(typical(self.output.shape[1] * self.output.shape[2]), 1)

    @property
    def overhangs(self) -> bool:
        """Whether any window may reach above or below the image."""
        window = self.window
        return overhangs(window.vertical, window.top, self.output.shape[1], self.source.shape[1])

    def row(self, rows: Stretch) -> Row:
        """What a kernel sweeps: for a signal these rows, and else each row."""
        window = self.window
        if self.is_signal:
            left = window.top - rows.start * window.vertical.stride
            return Row(window.vertical, length(rows), left, self.source.shape[1], self.overhangs)
        sizes = self.output.shape[2], self.source.shape[2]
        has_edges = overhangs(window.horizontal, window.left, *sizes)
        return Row(window.horizontal, sizes[0], window.left, sizes[1], has_edges)


def overhangs(axis: Axis, padding: int, outputs: int, inputs: int) -> bool:
    last = axis.source(outputs - 1, axis.size - 1) - padding
    return not (never_negative(-padding) and never_negative(inputs - 1 - last))


def as_image(view: View) -> View:
    """An axis of size 1 can have any stride. This picks those that make the image look dense."""
    (_, h, w, c), (batch, row, pixel, channel) = view.shape, view.strides
    channel = 1 if c == 1 else channel
    if w == 1:
        pixel = c * channel if h == 1 else row
    return view.with_layout(view.shape, (batch, w * pixel if h == 1 else row, pixel, channel))


def has_even_pixels(view: View) -> bool:
    """Whether an image's rows follow each other as if they were one long row."""
    return view.strides[1] == view.shape[2] * view.strides[2]
