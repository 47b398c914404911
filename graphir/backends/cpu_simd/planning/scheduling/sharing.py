"""The cost model for a chain: how threads share it, and how tall its bands are.

A longer chain saves trips to memory and barriers. It costs the rows that neighbouring threads
both compute, and a pass over the weights for each band if they do not fit in the cache.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphir.backends.cpu_simd.planning.operation import RowOperation
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    even_ranges,
    useful_threads,
)
from graphir.backends.cpu_simd.target import COSTS, Target
from graphir.kernel.views import View
from graphir.sizes.multiples import ceil_div, round_up

# A band has about this many pixels too few for its tiles to be full.
_PIXELS_LOST_PER_BAND = 1.5


class Sharing(NamedTuple):
    """`row_shares` times `part_shares` threads, each going `band` rows at a time."""

    cycles: float
    row_shares: int
    part_shares: int
    band: int


def best_sharing(chain: Sequence[RowOperation], target: Target, threads: int) -> Sharing:
    images, parts = chain[-1].output.shape[0], chain[0].parts if len(chain) == 1 else 1
    useful = useful_threads(images * sum(each.cycles for each in chain), threads)
    choices = [
        _estimate(chain, target, useful // part_shares, part_shares)
        for part_shares in range(1, min(useful, parts) + 1)
        if useful % part_shares == 0
    ]
    best = min(choices)
    if useful == 1 < threads:
        # Its neighbours are likely shared, so half of its data changes cores, there and back.
        ends = chain[0].source, chain[-1].output
        moved = images * sum(_row_bytes(x) * x.shape[1] for x in ends) / COSTS.other_core_rate
        return min(best._replace(cycles=best.cycles + moved), _estimate(chain, target, 2, 1))
    return best


def _row_bytes(image: View) -> int:
    """Pixels overlap where a long window has been made one tap of many channels."""
    (_, _, width, channels), (_, _, pitch, step) = image.shape, image.strides
    fresh = min(abs(pitch), channels) if step == 1 else channels
    return image.dtype.itemsize * ((width - 1) * fresh + channels)


def _rows_needed(chain: Sequence[RowOperation], rows: range) -> list[int]:
    """For some rows of the result: how many of the source, and of each operation's output."""
    counts = []
    for each in reversed(chain):
        multiple, height = each.row_multiple, each.output.shape[1]
        stop = min(round_up(rows.stop, multiple), height)
        rows = range(rows.start // multiple * multiple, stop)
        counts.append(len(rows))
        rows = range(*each.rows_read(rows))
    return [len(rows), *reversed(counts)]


def _estimate(
    chain: Sequence[RowOperation], target: Target, row_shares: int, part_shares: int
) -> Sharing:
    """The time of the busiest thread."""
    last, multiple = chain[-1], chain[-1].row_multiple
    images, height = last.output.shape[:2]
    units = range(ceil_div(height, multiple))
    shares = even_ranges(units, max(1, row_shares // images))
    mine = max(shares[len(shares) // 2 :], key=len)
    repeats = max(1, images / row_shares) if len(shares) == 1 else 1
    fraction = ceil_div(last.parts, part_shares) / last.parts

    views = [chain[0].source, *(each.output for each in chain)]
    row_bytes = [_row_bytes(view) for view in views]
    weights = fraction * sum(each.weight_bytes for each in chain)
    fixed = weights + max(each.scratch_bytes for each in chain)
    room = target.cache_bytes / 2
    resident = fixed < 1.2 * room

    def footprint(bands: int) -> float:
        band = mine[: ceil_div(len(mine), bands)]
        needed = _rows_needed(chain, range(band.start * multiple, band.stop * multiple))
        source, *inner, result = (n * size for n, size in zip(needed, row_bytes, strict=True))
        if inner:
            return sum(inner) + (source + result) / 2
        # With the weights at hand, bands are cheap, and the next one is prefetched.
        return 2 * (source + result) if resident else source

    bands, budget = 1, max(room - fixed, room / 3) if resident else room
    while bands < len(mine) and footprint(bands) > budget:
        bands = min(len(mine), bands + 1 + bands // 4)

    source_rows, *made = _rows_needed(chain, range(mine.start * multiple, mine.stop * multiple))
    compute = (
        repeats
        * fraction
        * sum(
            each.cycles
            / each.output.shape[1]
            * (rows + bands * _PIXELS_LOST_PER_BAND / each.output.shape[2])
            for each, rows in zip(chain, made, strict=True)
        )
    )
    read, written = repeats * source_rows * row_bytes[0], repeats * made[-1] * row_bytes[-1]
    traffic = sum(n if n > room / 2 else n / 4 for n in (read, written * fraction))
    if len(chain) > 1 and footprint(bands) > 1.5 * room:
        traffic += 2 * repeats * bands * footprint(bands)
    # Weights are prefetched, so they mostly arrive while the arithmetic goes on.
    fetch = weights * (1 if resident else bands * repeats) / COSTS.shared_cache_rate
    # A thread with some of the channels reads rows that others made, and others read its own.
    foreign = (read + 2 * written * fraction) * (1 - fraction)
    cycles = (
        max(compute, fetch)
        + 0.25 * min(compute, fetch)
        + traffic / COSTS.shared_cache_rate
        + foreign / COSTS.other_core_rate
        + bands * repeats * len(chain) * COSTS.call
        + COSTS.barrier * (row_shares * part_shares > 1)
    )
    return Sharing(cycles, row_shares, part_shares, ceil_div(len(mine), bands) * multiple)
