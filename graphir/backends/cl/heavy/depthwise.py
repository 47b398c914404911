"""Depthwise convolution. A work-item makes a small block of pixels, for a vector of channels."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from graphir.backends.cl import ptx
from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Index, Term, all_of, vector_width
from graphir.backends.cl.epilogue import Ending, Epilogue
from graphir.backends.cl.heavy import trials
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.windows import Slide
from graphir.kernel.views import View
from graphir.sizes import typical
from graphir.sizes.multiples import ceil_div

_MOST_TAPS_ACROSS = 16
_MOST_SUMS = 128
_RESIDENT_GROUPS = 4
# With more products of vectors than this, the rows of the window are a loop.
_MOST_UNROLLED_PRODUCTS = 200


class Block(NamedTuple):
    rows: int
    columns: int
    channels: int


@attrs.frozen
class Depthwise:
    """x is [N, H, W, C], the weights are [H, W, O], and O is a multiple of C."""

    x: View
    weights: View
    slides: tuple[Slide, ...]
    to: Epilogue
    device: Device

    @property
    def key(self) -> str:
        images, _, _, channels = self.to.output.shape
        return f"depthwise {self.x.dtype} {images}x{channels} {' '.join(map(str, self.slides))}"

    def candidates(self) -> Sequence[Block]:
        widest = min(
            vector_width(view, 16 // view.dtype.itemsize) for view in (self.x, self.weights)
        )
        widths = {1} if self._multiplier > 1 else {widest, min(widest, 4), min(widest, 2)}
        down, across = (s.dilation == s.spread == 1 and self._is_narrow for s in self.slides)
        runs = (1, 2, 4) if down else (1,), (1, 2, 4, 7, 8) if across else (1,), sorted(widths)
        blocks = [Block(*each) for each in itertools.product(*runs)]
        return sorted((b for b in blocks if self._fits(b)), key=self._cycles)

    def launch(self, block: Block) -> Launch:
        """Each input pixel is loaded once, and added to every output whose window holds it."""
        code = Code(min(128, self.device.largest_group), self.device.has_ptx)
        if trials.has_warpgroups(self.device):
            ptx.allow_registers(code, _RESIDENT_GROUPS if math.prod(block) <= 64 else 2)
        grid, width = self._grid(block), block.channels
        (image, top, left, channel), groups = code.spread(grid)
        top, left, channel = top * block.rows, left * block.columns, channel * width
        # The last blocks may overhang the output, so their reads need checks too.
        down, across = (
            attrs.evolve(slide, outputs=count * size)
            for slide, count, size in zip(self.slides, grid[1:3], block[:2], strict=True)
        )
        x, weights = code.read(self.x, "x"), code.read(self.weights, "weights")
        ending, kind = Ending(code, self.to), f"float{width}" if width > 1 else "float"
        sums = [[code.variable(kind, 0) for _ in range(block.columns)] for _ in range(block.rows)]

        def pixel(v: Index, u: Index) -> Term:
            (row, in_rows), (column, in_columns) = down.read(top, v), across.read(left, u)
            index = [image, row, column, channel // self._multiplier]
            return code.vector(x.run_or_zeros(index, width, all_of([in_rows, in_columns])))

        def weight(v: Index, u: Index) -> Term:
            return code.vector(weights.run([v, u, channel], width))

        span_rows, span_columns = self._spans(block)
        is_unrolled = (
            self._is_narrow and block.rows * block.columns * self._taps <= _MOST_UNROLLED_PRODUCTS
        )
        for v in range(span_rows) if is_unrolled else code.loop(0, span_rows):
            if not self._is_narrow:
                for u in code.loop(0, span_columns, unroll=4):
                    sums[0][0].set(code.apply("fma", pixel(v, u), weight(v, u), sums[0][0]))
                continue
            pixels = [pixel(v, u) for u in range(span_columns)]
            for i, row_sums in enumerate(sums):
                tap = v - i * down.stride
                if isinstance(tap, int) and not 0 <= tap < down.taps:
                    continue
                with code.when(isinstance(tap, int) or block.rows == 1 or tap.is_within(down.taps)):
                    for at, (j, total) in itertools.product(
                        range(across.taps), enumerate(row_sums)
                    ):
                        total.set(
                            code.apply(
                                "fma", pixels[j * across.stride + at], weight(tap, at), total
                            )
                        )

        _, height, breadth, _ = self.to.output.shape
        for i, j in itertools.product(range(block.rows), range(block.columns)):
            tests = (
                code.is_inside(top + i, height, block.rows),
                code.is_inside(left + j, breadth, block.columns),
            )
            # The first is always there, and what it loads may serve the others.
            exists = i == j == 0 or all_of(tests)
            ending.store([image, top + i, left + j, channel], sums[i][j].lanes, when=exists)
        return code.launch("depthwise", groups)

    @property
    def _multiplier(self) -> int:
        return self.to.output.shape[-1] // self.x.shape[-1]

    @property
    def _taps(self) -> int:
        return math.prod(slide.taps for slide in self.slides)

    @property
    def _is_narrow(self) -> bool:
        return self.slides[1].taps <= _MOST_TAPS_ACROSS

    def _fits(self, block: Block) -> bool:
        """Compilers for CPUs take long over much code, and gain little by it."""
        products = block.rows * block.columns * self.slides[1].taps
        return math.prod(block) <= _MOST_SUMS and (self.device.is_gpu or products <= 32)

    def _grid(self, block: Block) -> list[int]:
        return list(map(ceil_div, self.to.output.shape, (1, *block)))

    def _spans(self, block: Block) -> list[int]:
        return [(n - 1) * s.stride + s.taps for n, s in zip(block[:2], self.slides, strict=True)]

    def _cycles(self, block: Block) -> float:
        """Large blocks load less for each result, but leave fewer work-items to hide the waits."""
        loads = math.prod(self._spans(block)) + self._taps
        sums = block.rows * block.columns * block.channels
        each = loads * (4 + block.channels) + sums * (self._taps + 4)
        items = typical(math.prod(self._grid(block))) / self.device.compute_units
        return each * (items + 400) * (1 + sums / 64)
