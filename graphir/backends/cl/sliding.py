"""What the plain kernels that slide a window share: who computes which outputs, and the taps."""

import math
from collections.abc import Iterator, Sequence

from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Term, Test, all_of
from graphir.backends.cl.epilogue import Ending, Epilogue
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.windows import Slide
from graphir.sizes.multiples import ceil_div

_GROUP = 128
_MOST_UNROLLED_TAPS = 3


class Sliding:
    """A kernel whose work-items each make `pixels` places along the last axis but one, by `width`
    channels. The `slides` are along the axes just before the channels."""

    def __init__(
        self, to: Epilogue, slides: Sequence[Slide], pixels: int, width: int, device: Device
    ) -> None:
        self.code = code = Code(min(_GROUP, device.largest_group), device.has_ptx)
        self._to, self._slides, self._device = to, slides, device
        *leading, columns, channels = to.output.shape
        grid = [*leading, ceil_div(columns, pixels), channels // width]
        (*place, tile, run), self._groups = code.spread(grid)
        self.channel = run * width
        own = [tile * pixels + pixel for pixel in range(pixels)]
        self._places = [[*place, code.fixed(code.inside(x, columns, pixels))] for x in own]
        self._exist = [code.is_inside(column, columns, pixels) for column in own]

    def taps(self, axis: int = 0) -> Iterator[tuple[Term, ...]]:
        """Nested loops over the window."""
        if axis == len(self._slides):
            yield ()
            return
        count = self._slides[axis].taps
        is_small = math.prod(x.taps for x in self._slides[axis:]) <= _MOST_UNROLLED_TAPS**2
        for tap in self.code.loop(
            0, count, unroll=count if is_small and self._device.is_gpu else 1
        ):
            for later in self.taps(axis + 1):
                yield tap, *later

    def sources(self, taps: Sequence[Term]) -> Iterator[tuple[list[Term], Test]]:
        """For each pixel: the input's index at these taps but for the channel, and if it exists."""
        for place in self._places:
            first = len(place) - len(taps)
            reads = [s.read(*at) for s, *at in zip(self._slides, place[first:], taps, strict=True)]
            yield [*place[:first], *(at for at, _ in reads)], all_of(test for _, test in reads)

    def launch(self, name: str, totals: Sequence[Sequence[Term]]) -> Launch:
        """Stores a run of totals for each pixel."""
        ending = Ending(self.code, self._to)
        for place, exists, run in zip(self._places, self._exist, totals, strict=True):
            ending.store([*place, self.channel], run, when=exists)
        return self.code.launch(name, self._groups)
