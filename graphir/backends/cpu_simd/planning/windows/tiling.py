"""Chooses register tiles with a cost model, from shapes alone, so results never vary.

Costs are cycles of a core that does two vector multiply-adds and two loads in each.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from graphir.backends.cpu_simd.target import COSTS, MultiplyCost, Target
from graphir.sizes.multiples import ceil_div

_TALLEST_TILE = 14
_WIDEST_TILE = 8
_PAGE = 4096
_WAYS_FOR_PIXELS = 7


class Panels(NamedTuple):
    """`repeats` panels of `columns` output channels each, in tiles of up to `pixels`."""

    first_column: int
    repeats: int
    columns: int
    pixels: int


class Tiling(NamedTuple):
    fold: int
    panels: tuple[Panels, ...]
    """The full ones, then perhaps a narrower one."""
    cycles: float
    """For one run of pixels."""


@cache
def choose_tiling(
    target: Target,
    depth: int,
    columns: int,
    taps: int,
    run: int,
    may_fold: bool,
    tallest: int = _TALLEST_TILE,
    extra: int = 0,
    by_lane: bool = False,
    multiply: MultiplyCost | None = None,
) -> Tiling:
    """The best way to compute `run` neighbouring pixels of `columns` channels.

    Each panel computes `extra` vectors besides its columns. With `by_lane`, tiles that are not
    folded hold a register of inputs for each pixel.
    """
    # Without FMA, a product needs a register of its own.
    multiply = multiply or MultiplyCost(spare=int(target.name == "sse2"))
    choices = []
    for fold in (1, 2, 4, 8, 16) if may_fold else (1,):
        if fold > target.lanes or depth % fold:
            break
        per_vector = target.lanes // fold
        for vectors in range(1, min(_WIDEST_TILE, ceil_div(columns, per_vector)) + 1):
            width = min(columns, vectors * per_vector)
            full, rest = divmod(columns, width)
            panels, cycles = [], 0.0
            for first, count, size in ((0, full, width), (full * width, int(rest > 0), rest)):
                if count:
                    steps = taps * depth // fold
                    cost, pixels = _best_height(
                        target,
                        multiply,
                        ceil_div(size, per_vector) + extra,
                        steps,
                        fold,
                        run,
                        tallest,
                        by_lane and fold == 1,
                    )
                    panels.append(Panels(first, count, size, pixels))
                    cycles += count * cost
            choices.append(Tiling(fold, tuple(panels), cycles))
    # A second kind of panel is a second kernel to compile, so it has to gain something.
    return min(choices, key=lambda tiling: tiling.cycles * (1 + 0.01 * len(tiling.panels)))


def tallest_without_conflicts(pixel_bytes: int) -> int:
    """Pixels that are a multiple of a page apart compete for one set of the nearest cache."""
    sets = _PAGE // math.gcd(pixel_bytes, _PAGE)
    return min(_TALLEST_TILE, sets * _WAYS_FOR_PIXELS)


def _best_height(
    target: Target,
    multiply: MultiplyCost,
    vectors: int,
    steps: int,
    fold: int,
    run: int,
    tallest: int,
    by_lane: bool,
) -> tuple[float, int]:
    # The sums, a row of weights and one splat must fit.
    free = (
        target.registers - (vectors * multiply.holds_weights + 1) * multiply.width - multiply.spare
    )
    tallest = max(1, min(tallest, free // (vectors + by_lane), run))

    def cost(height: int) -> float:
        count = ceil_div(run, height)
        short, tall = divmod(run, count)
        return sum(
            n * _tile_cycles(target, multiply, pixels, vectors, steps, fold, by_lane)
            for n, pixels in ((count - tall, short), (tall, short + 1))
        )

    return min((cost(height), height) for height in range(1, tallest + 1))


def _tile_cycles(
    target: Target,
    multiply: MultiplyCost,
    pixels: int,
    vectors: int,
    steps: int,
    fold: int,
    by_lane: bool,
) -> float:
    products = pixels * vectors
    weights = vectors if multiply.holds_weights else products
    loads = (pixels / (target.lanes if by_lane else 1) + weights) * multiply.width
    fetch = vectors * multiply.width * target.lanes * 4 / COSTS.own_cache_rate
    limit = max(products * multiply.cycles, loads / 2, fetch, multiply.latency)
    # Nothing overlaps perfectly, so the limits that are not reached still cost a little.
    step = limit + 0.08 * loads + 0.1 * fetch
    return steps * step + products * (1 / fold + math.log2(fold)) + 12


def row_widths(pixels: int, widest: int) -> Sequence[int]:
    """Tile widths for an image row. The end tiles differ anyway, so they take up the slack."""
    if pixels <= widest:
        return [pixels]
    middle = ceil_div(pixels, widest) - 2
    ends = pixels - middle * widest
    return [ceil_div(ends, 2), *[widest] * middle, ends // 2]


def run_widths(pixels: int, widest: int) -> dict[int, int]:
    """How many tiles of each width cover a run. Two widths cover nearly every length."""
    count = ceil_div(pixels, widest)
    wide = widest if count * (widest - 1) <= pixels else ceil_div(pixels, count)
    narrow_count = count * wide - pixels
    return {wide: count - narrow_count} | ({wide - 1: narrow_count} if wide > 1 else {})
