"""Decides which operations run as one chain, and how threads share each chain.

A chain saves trips to memory and barriers. It costs the rows that neighbouring threads both
compute, and a pass over the weights for each band if they do not fit in the cache.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from graphir.backends.cpu_simd.native.calls import Task
from graphir.backends.cpu_simd.planning.bands import chain_calls
from graphir.backends.cpu_simd.planning.operation import RowOperation
from graphir.backends.cpu_simd.planning.splitting import (
    BARRIER_CYCLES,
    chunks_per_thread,
    even_ranges,
    useful_threads,
)
from graphir.backends.cpu_simd.planning.standalone import Standalone
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.nest import Nest
from graphir.kernel.views import Buffer, View

Chain: TypeAlias = list[RowOperation]

_LONGEST_CHAIN = 10
_SHARED_CACHE_BYTES_PER_CYCLE = 20
_CALL_CYCLES = 150


def link_chains(
    work: Sequence[Nest | Standalone | RowOperation], ports: Collection[Buffer]
) -> list[Nest | Standalone | Chain]:
    """Groups operations of which each is the only reader of the one before, at the last's turn."""
    uses = Counter(view.buffer for each in work for view in views_of(each))
    open_chains: dict[Buffer, int] = {}
    linked: list[Nest | Standalone | Chain] = []
    for each in work:
        if not isinstance(each, RowOperation):
            linked.append(each)
            continue
        chain = [each]
        if (at := open_chains.get(each.source.buffer)) is not None:
            earlier = linked[at]
            assert isinstance(earlier, list)
            made, read = earlier[-1].output, each.source
            if (made.shape, made.offset, made.strides[1:]) == (
                read.shape,
                read.offset,
                read.strides[1:],
            ):
                earlier.append(each)
                chain, linked[at] = earlier, []
        made = each.output
        if uses[made.buffer] == 2 and made.buffer not in ports and made.is_dense:
            open_chains[made.buffer] = len(linked)
        linked.append(chain)
    return [each for each in linked if each]


def views_of(work: Nest | Standalone | RowOperation) -> Sequence[View]:
    if isinstance(work, RowOperation):
        return work.output, work.source, *work.other_inputs
    return (work.output, *work.operands) if isinstance(work, Nest) else work.views


class _Split(NamedTuple):
    """How a chain is shared: among `row_shares` times `part_shares` threads."""

    cycles: float
    row_shares: int
    part_shares: int
    band: int


def chain_tasks(chain: Chain, target: Target, threads: int) -> Iterator[Task]:
    """Cuts a chain where that is cheapest, and gives a task for each piece."""
    best: list[tuple[float, int]] = [(0, 0)]
    for stop in range(1, len(chain) + 1):
        starts = range(max(0, stop - _LONGEST_CHAIN), stop)
        best.append(
            min((best[at][0] + _split(chain[at:stop], target, threads).cycles, at) for at in starts)
        )
    cuts = [len(chain)]
    while cuts[-1]:
        cuts.append(best[cuts[-1]][1])
    for start, stop in zip(cuts[:0:-1], cuts[-2::-1], strict=True):
        yield _task(chain[start:stop], _split(chain[start:stop], target, threads), target)


def _split(chain: Chain, target: Target, threads: int) -> _Split:
    images, parts = chain[-1].output.shape[0], chain[0].parts if len(chain) == 1 else 1
    threads = useful_threads(images * sum(each.cycles for each in chain), threads)
    return min(
        _estimate(chain, target, threads // part_shares, part_shares)
        for part_shares in range(1, min(threads, parts) + 1)
        if threads % part_shares == 0
    )


def _rows_needed(chain: Chain, rows: int) -> list[int]:
    """For some rows of the result: how many of the source, and of each operation's output."""
    needed = [rows]
    for each in reversed(chain):
        axis, multiple = each.window.vertical, each.row_multiple
        if each is not chain[-1]:
            needed[-1] = min(needed[-1] + multiple - 1, each.output.shape[1])
        needed.append(min((needed[-1] - 1) * axis.stride + axis.reach, each.source.shape[1]))
    return needed[::-1]


def _estimate(chain: Chain, target: Target, row_shares: int, part_shares: int) -> _Split:
    """The time of the busiest thread."""
    last = chain[-1]
    images, height = last.output.shape[:2]
    units = -(-height // last.row_multiple)
    share = -(-images * units // row_shares) / units
    rows = min(height, math.ceil(share * units) * last.row_multiple)
    repeats, fraction = max(share, 1), -(-last.parts // part_shares) / last.parts
    views = [chain[0].source, *(each.output for each in chain)]
    row_bytes = [view.dtype.itemsize * view.shape[2] * view.shape[3] for view in views]

    # A share at the edge of the image has a halo on one side only.
    needed = _rows_needed(chain, rows)
    computed = [
        (n if row_shares > 2 else (n + rows * each.output.shape[1] / height) / 2)
        if share < 1
        else n
        for n, each in zip(needed[1:], chain, strict=True)
    ]
    compute = sum(e.cycles * n / e.output.shape[1] for e, n in zip(chain, computed, strict=True))
    weights = fraction * sum(each.weight_bytes for each in chain)
    scratch = max(each.scratch_bytes for each in chain)

    room = 0.5 * target.cache_bytes
    resident = weights + scratch < 1.2 * room
    budget = max(room - weights - scratch, room / 3) if resident else room

    def footprint(band: int) -> float:
        sizes = [n * size for n, size in zip(_rows_needed(chain, band), row_bytes, strict=True)]
        if len(chain) > 1:
            return sum(sizes[1:-1]) + sizes[0] / 2 + sizes[-1] / 2
        # With the weights at hand, bands are cheap, and the next one is prefetched.
        return 2 * sum(sizes) if resident else sizes[0]

    bands, most = 1, -(-rows // last.row_multiple)
    while bands < most and footprint(-(-most // bands) * last.row_multiple) > budget:
        bands += 1 + bands // 4
    band = -(-most // min(bands, most)) * last.row_multiple
    bands = -(-rows // band)
    traffic = weights * (1 if resident else bands * repeats)
    if len(chain) > 1 and footprint(band) > 1.5 * room:
        traffic += 2 * repeats * bands * footprint(band)
    read, written = needed[0] * row_bytes[0] * repeats, rows * row_bytes[-1] * repeats * fraction
    traffic += sum(n if n > room / 2 else n / 4 for n in (read, written))
    # Tiles are only as tall as a band has pixels.
    thin = (
        sum(
            e.cycles * n / e.output.shape[1] * 6 / (n / bands * e.output.shape[2] + 6)
            for e, n in zip(chain, computed, strict=True)
        )
        / 4
    )
    cycles = (
        (compute + thin) * repeats * fraction
        + traffic / _SHARED_CACHE_BYTES_PER_CYCLE
        + bands * repeats * len(chain) * _CALL_CYCLES
        + BARRIER_CYCLES * (row_shares * part_shares > 1)
    )
    return _Split(cycles, row_shares, part_shares, band)


def _task(chain: Chain, split: _Split, target: Target) -> Task:
    last, multiple = chain[-1], chain[-1].row_multiple
    images, height = last.output.shape[:2]
    units = -(-height // multiple)
    shares = split.row_shares
    if (len(chain) == 1 and split.band < height / shares) or images >= 4 * shares:
        shares *= chunks_per_thread(split.cycles * shares, shares)
    task = []
    for parts in even_ranges(range(last.parts), split.part_shares):
        for share in even_ranges(range(images * units), shares):
            chunk = []
            for number in range(share.start // units, -(-share.stop // units)):
                mine = range(
                    max(share.start - number * units, 0), min(share.stop - number * units, units)
                )
                bands = [
                    range(band.start * multiple, min(band.stop * multiple, height))
                    for band in even_ranges(mine, -(-len(mine) * multiple // split.band))
                ]
                if len(chain) > 1:
                    chunk += chain_calls(chain, number, bands, target.lanes)
                    continue
                for band in bands:
                    chunk += last.calls(last.source, last.output, number, band, parts)
            task.append(chunk)
    return task
