"""Depthwise convolution. A work-item makes a small block of pixels, for a vector of channels."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.heavy.text import all_of, fill, vector_width
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.syntax import load, offset, unravel
from graphir.backends.cl.windows import Slide
from graphir.kernel.views import View
from graphir.multiples import ceil_div

_MOST_UNROLLED_TAPS = 49
_MOST_UNROLLED_PRODUCTS = 200

# Each input pixel is loaded once, and added to every output whose window holds it.
_KERNEL = """
if (get_global_id(0) >= $count) return;
const int image = $image, top = $top, left = $left, channel = $channel;
$vector sums[$rows][$columns] = {{($vector)0}};
#pragma unroll $unroll_rows
for (int v = 0; v < $span_rows; v++)
    #pragma unroll $unroll_columns
    for (int u = 0; u < $span_columns; u++) {
        const $vector pixel = $is_there ? $pixel : ($vector)0;
        #pragma unroll
        for (int at = 0; at < $rows * $columns; at++) {
            const int i = at / $columns, j = at % $columns;
            const int tap_row = v - i * $row_stride, tap_column = u - j * $column_stride;
            if ((uint)tap_row < $window_rows && (uint)tap_column < $window_columns)
                sums[i][j] = fma(pixel, $weight, sums[i][j]);
        }
    }
#pragma unroll
for (int at = 0; at < $rows * $columns; at++) {
    const int row = top + at / $columns, column = left + at % $columns;
    const $vector total = sums[at / $columns][at % $columns];
    if ($is_inside) $store
}"""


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
        runs = ((1, 2, 4) if s.dilation == s.spread == 1 else (1,) for s in self.slides)
        blocks = [Block(*each) for each in itertools.product(*runs, sorted(widths))]
        most_pixels = max(_MOST_UNROLLED_PRODUCTS // self._taps, 1) if self._is_unrolled else 1
        return sorted((b for b in blocks if b.rows * b.columns <= most_pixels), key=self._cycles)

    def launch(self, block: Block) -> Launch:
        count, items = math.prod(self._grid(block)), min(128, self.device.largest_group)
        return Launch(
            name="depthwise",
            body=self._body(block),
            reads={"x": self.x, "weights": self.weights, **self.to.reads},
            writes=self.to.writes,
            global_size=(ceil_div(count, items) * items,),
            local_size=(items,),
        )

    @property
    def _multiplier(self) -> int:
        return self.to.output.shape[-1] // self.x.shape[-1]

    @property
    def _taps(self) -> int:
        return math.prod(slide.taps for slide in self.slides)

    @property
    def _is_unrolled(self) -> bool:
        return self._taps <= _MOST_UNROLLED_TAPS

    def _grid(self, block: Block) -> list[int]:
        return list(map(ceil_div, self.to.output.shape, (1, *block)))

    def _spans(self, block: Block) -> list[int]:
        return [(n - 1) * s.stride + s.taps for n, s in zip(block[:2], self.slides, strict=True)]

    def _cycles(self, block: Block) -> float:
        """Large blocks load less for each result, but leave fewer work-items to hide the waits."""
        loads = math.prod(self._spans(block)) + self._taps
        sums = block.rows * block.columns * block.channels
        each = loads * (4 + block.channels) + sums * (self._taps + 4)
        items = math.prod(self._grid(block)) / self.device.compute_units
        return each * (items + 400) * (1 + sums / 64)

    def _body(self, block: Block) -> str:
        grid, (span_rows, span_columns), width = (
            self._grid(block),
            self._spans(block),
            block.channels,
        )
        image, top, left, channel = unravel("get_global_id(0)", grid)
        # The last blocks may overhang the output, so their reads need checks too.
        down, across = (
            attrs.evolve(slide, outputs=count * size)
            for slide, count, size in zip(self.slides, grid[1:3], block[:2], strict=True)
        )
        (row, row_tests), (column, column_tests) = down.read("top", "v"), across.read("left", "u")
        pixel = offset(["image", row, column, f"channel / {self._multiplier}"], self.x.strides)
        weight = offset(["tap_row", "tap_column", "channel"], self.weights.strides)
        edges = zip(("row", "column"), self.to.output.shape[1:3], block[:2], strict=True)
        totals = [f"total.s{lane}" for lane in range(width)] if width > 1 else ["total"]
        return fill(
            _KERNEL,
            count=math.prod(grid),
            image=image,
            top=f"{top} * {block.rows}",
            left=f"{left} * {block.columns}",
            channel=f"{channel} * {width}",
            vector=f"float{width}" if width > 1 else "float",
            rows=block.rows,
            columns=block.columns,
            span_rows=span_rows,
            span_columns=span_columns,
            unroll_rows=span_rows if self._is_unrolled else 1,
            unroll_columns=span_columns if self._is_unrolled else 4,
            row_stride=down.stride,
            column_stride=across.stride,
            window_rows=down.taps,
            window_columns=across.taps,
            is_there=all_of(row_tests + column_tests),
            pixel=load("x", pixel, self.x.dtype, width),
            weight=load("weights", weight, self.weights.dtype, width),
            is_inside=all_of([f"{name} < {size}" for name, size, step in edges if size % step]),
            store=self.to.store(totals, ["image", "row", "column", "channel"]),
        )
