"""Packs blocks with known lifetimes into one stretch of memory."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import attrs

from graphir.sizes import is_open, larger, typical
from graphir.sizes.multiples import round_up

# How many times longer or shorter than its shelf's first block another may be.
_MOST_MISFIT = 4


@attrs.define(eq=False)
class Block:
    """`size` bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int
    offset: int = 0


def pack(blocks: Sequence[Block], alignment: int) -> int:
    """Sets the offsets so that no two live blocks overlap, and returns the bytes needed.

    Steps are replayed in order, and each block takes the smallest gap that holds it. Memory
    that was just freed is soon used again, while it is still in the cache.
    """
    if is_open(*(block.size for block in blocks)):
        return _pack_open(blocks, alignment)
    starting, ending = defaultdict(list), defaultdict(list)
    for block in blocks:
        if block.size:
            starting[block.first].append(block)
            ending[block.last].append(block)
    gaps: list[tuple[int, int]] = []  # (start, end), sorted and never touching
    top = 0
    for step in sorted(starting.keys() | ending.keys()):
        for block in sorted(starting[step], key=lambda block: -block.size):
            size = round_up(block.size, alignment)
            fitting = [gap for gap in gaps if gap[1] - gap[0] >= size]
            if fitting:
                start, end = min(fitting, key=lambda gap: gap[1] - gap[0])
                at = bisect.bisect_left(gaps, (start, end))
                gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
            else:
                start = gaps.pop()[0] if gaps and gaps[-1][1] == top else top
                top = start + size
            block.offset = start
        for block in ending[step]:
            _free(gaps, block.offset, block.offset + round_up(block.size, alignment))
    return top


def _pack_open(blocks: Sequence[Block], alignment: int) -> int:
    """Blocks take turns on shelves, each as long as the longest that it ever holds."""
    shelves: list[list[Block]] = []
    for block in sorted(blocks, key=lambda block: (block.first, -typical(block.size))):
        free = [shelf for shelf in shelves if shelf[-1].last < block.first]
        best = min(free, key=partial(_misfit, block), default=None)
        if best is None or _misfit(block, best)[0] > _MOST_MISFIT:
            shelves.append(best := [])
        best.append(block)
    top = 0
    for shelf in shelves:
        for block in shelf:
            block.offset = top
        top += round_up(larger(0, *dict.fromkeys(block.size for block in shelf)), alignment)
    return top


def _misfit(block: Block, shelf: Sequence[Block]) -> tuple[float, bool, int]:
    """Least for a shelf of the block's own size, and then for the one used last."""
    mine, theirs = (max(typical(each.size), 1) for each in (block, shelf[0]))
    return max(mine / theirs, theirs / mine), block.size != shelf[0].size, -shelf[-1].last


def _free(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    at = bisect.bisect_left(gaps, (start, end))
    if at < len(gaps) and gaps[at][0] == end:
        end = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, end))
