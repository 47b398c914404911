"""A heavy layer, seen as something that turns rows of one image into rows of another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence

import attrs

from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.backends.cpu_simd.native.calls import Call, Place
from graphir.kernel.formula import Formula
from graphir.kernel.views import View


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
    """An estimate for one image."""

    def __init__(self, source: View, window: Window, destination: Destination) -> None:
        self.source, self.window = as_image(source), window
        self.destination = destination.map(as_image)
        self.output = self.destination.image
        self.other_inputs: list[View] = list(destination.operands)

    @abstractmethod
    def calls(
        self, source: View, output: View, number: int, rows: range, parts: range
    ) -> list[Call]:
        """The calls for some rows of image `number`.

        `source` and `output` stand in for its own, and may hold only the rows that it needs.
        """

    def rows_read(self, rows: range) -> range:
        axis, height = self.window.vertical, self.source.shape[1]
        first = rows.start * axis.stride - self.window.top
        stop = first + axis.source(len(rows) - 1, axis.size - 1) + 1
        return range(min(max(first, 0), height), min(max(stop, 0), height))

    @property
    def overhangs(self) -> bool:
        """Whether any window reaches above or below the image."""
        axis, top = self.window.vertical, self.window.top
        last = axis.source(self.output.shape[1] - 1, axis.size - 1) - top
        return top > 0 or last >= self.source.shape[1]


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
