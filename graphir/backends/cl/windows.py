"""Which input position each tap of a convolution reads."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from graphir.backends.cl.emitter import Index, Term, Test, all_of
from graphir.layers import Conv, TransposeConv
from graphir.sizes import larger, never_negative, smaller
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Shape


@attrs.frozen(kw_only=True)
class Slide:
    """Along one axis, tap t of output o reads at (start + o * stride + t * dilation) / spread.

    It reads a zero where that is a fraction, or outside the input.
    """

    size: int
    outputs: int
    taps: int
    start: int
    stride: int
    dilation: int
    spread: int = 1

    def read(self, output: Term, tap: Index) -> tuple[Term, Test]:
        """The position, and whether there is an element."""
        at = output.code.fixed(output * self.stride + self.start) + tap * self.dilation
        is_there = self.stays_inside or at.is_within(self.size * self.spread)
        if self.spread == 1:
            return at, is_there
        return at // self.spread, all_of([is_there, (at % self.spread).equals(0)])

    @property
    def stays_inside(self) -> bool:
        """Whether no tap can fall before the input's start or past its end."""
        reach = (self.taps - 1) * self.dilation
        first = self.start + smaller(reach, 0)
        last = self.start + (self.outputs - 1) * self.stride + larger(reach, 0)
        return never_negative(first) and never_negative(self.size * self.spread - 1 - last)

    @property
    def is_identity(self) -> bool:
        plain = (self.taps, self.start, self.stride, self.spread) == (1, 0, 1, 1)
        return plain and self.size == self.outputs

    def __str__(self) -> str:
        return f"{self.size}>{self.outputs}w{self.taps}s{self.stride}d{self.dilation}"


def slides(layer: Conv | TransposeConv, sizes: Shape, window: Shape) -> tuple[Slide, ...]:
    outputs = layer.output_sizes(sizes, window)
    axes = zip(sizes, outputs, window, layer.strides, layer.dilations, layer.padding, strict=True)
    return tuple(
        Slide(size=size, outputs=n, taps=taps, start=-before, stride=stride, dilation=d)
        if isinstance(layer, Conv)
        else Slide(
            size=size, outputs=n, taps=taps, start=before, stride=1, dilation=-d, spread=stride
        )
        for size, n, taps, stride, d, (before, _) in axes
    )


class Phase(NamedTuple):
    """Some outputs of a slide, the only taps that reach the input from them, and how they do."""

    first: int
    step: int
    taps: range
    slide: Slide


def phases(slide: Slide) -> Iterator[Phase]:
    """Cuts a spread slide into ones that do not multiply the zeros in between."""
    spread = slide.spread
    for first in range(spread):
        if (outputs := ceil_div(slide.outputs - first, spread)) == 0:
            break
        start = slide.start + first * slide.stride
        hits = (tap for tap in range(slide.taps) if (start + tap * slide.dilation) % spread == 0)
        if (tap := next(hits, None)) is None:
            # These outputs are the bias alone, so their one tap reads past the input's end.
            taps, start = range(1), slide.size
        else:
            taps = range(tap, slide.taps, spread // math.gcd(spread, slide.dilation))
            start = (start + tap * slide.dilation) // spread
        part = attrs.evolve(
            slide,
            outputs=outputs,
            taps=len(taps),
            start=start,
            dilation=slide.dilation * taps.step // spread,
            spread=1,
        )
        yield Phase(first, spread, taps, part)
