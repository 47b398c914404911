"""Which input position each tap of a convolution reads."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from graphir.layers import Conv, TransposeConv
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

    def read(self, output: str, tap: str) -> tuple[str, list[str]]:
        """The position in C, and the conditions for there being an element."""
        at = f"({self.start} + ({output}) * {self.stride} + ({tap}) * {self.dilation})"
        reach, conditions = (self.taps - 1) * self.dilation, []
        first = self.start + min(reach, 0)
        last = self.start + (self.outputs - 1) * self.stride + max(reach, 0)
        if first < 0 or last >= self.size * self.spread:
            conditions.append(f"(uint){at} < {self.size * self.spread}")
        if self.spread == 1:
            return at, conditions
        return f"{at} / {self.spread}", [*conditions, f"{at} % {self.spread} == 0"]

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

    outputs: range
    taps: range
    slide: Slide


def phases(slide: Slide) -> Iterator[Phase]:
    """Cuts a spread slide into ones that do not multiply the zeros in between."""
    spread = slide.spread
    for first in range(min(spread, slide.outputs)):
        outputs = range(first, slide.outputs, spread)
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
            outputs=len(outputs),
            taps=len(taps),
            start=start,
            dilation=slide.dilation * taps.step // spread,
            spread=1,
        )
        yield Phase(outputs, taps, part)
