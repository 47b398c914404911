"""Cuts a nest into chunks for the threads."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from graphir.backends.cpu_simd.native.calls import Call, Chunk, Task, when
from graphir.backends.cpu_simd.planning.nest_walk import NestWalk
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    Span,
    Stretch,
    chunks_per_thread,
    even_ranges,
    length,
    useful_threads,
)
from graphir.kernel.nest import Nest
from graphir.sizes import is_open, is_positive, smaller
from graphir.sizes.multiples import ceil_div

# Steps of a transposition that are done at a time, so that the lines it reads are still there
# when it comes back for their next elements.
_TRANSPOSE_BLOCK = 256
# A loop is worth cutting if each thread gets this many steps of it.
_STEPS_PER_SHARE = 4


def nest_task(nest: Nest, lanes: int, threads: int, fault: int = 0, dynamic: bool = False) -> Task:
    """With `dynamic`, a nest over dense rows gets a kernel that serves it at every size."""
    views = (nest.output, *nest.operands)
    has_open_sizes = any(is_open(*view.shape, *view.strides) for view in views)
    walk = NestWalk(nest, lanes, fault, dynamic or has_open_sizes)
    if not walk.results:
        return []
    cost = walk.cost + nest.formula.cost / 2
    if not has_open_sizes:
        cycles = walk.results * walk.terms / lanes * cost
        threads = useful_threads(cycles, threads)
        return _chunks(walk, threads * chunks_per_thread(cycles, threads))
    useful = useful_threads(walk.results * walk.terms * round(cost) // lanes, threads)
    count = threads if is_open(useful) else useful
    if walk.rows is None:
        return _open_chunks(walk, useful, count)
    fits = is_positive(smaller(walk.rows.size, walk.vector.size) + 1 - walk.side)
    squares = _open_squares(walk, useful, count)
    thin = _open_chunks(NestWalk(nest, lanes, fault, True, may_transpose=False), useful, count)
    return [
        when(fits, this) + when(1 - fits, that) for this, that in zip(squares, thin, strict=True)
    ]


def nest_calls(nest: Nest, lanes: int) -> Chunk:
    return [call for chunk in nest_task(nest, lanes, threads=1) for call in chunk]


def _chunks(walk: NestWalk, count: int) -> Task:
    if walk.rows is not None:
        return [[call] for call in _squares(walk, walk.rows.size, count)]
    vectors = range(ceil_div(walk.vector.size, walk.steps))
    first, *others = [range(loop.size) for loop in walk.outer] or [range(1)]
    if walk.reduces_lanes or len(first) >= min(_STEPS_PER_SHARE * count, len(vectors)):
        pieces = [(part, vectors) for part in even_ranges(first, count)]
    else:
        pieces = [(first, part) for part in even_ranges(vectors, count)]
    blocked = (walk.jumps or walk.walks_columns) and bool(walk.outer) and not walk.reduces_lanes
    width = walk.steps if walk.walks_columns else _TRANSPOSE_BLOCK

    def call(outer: range, block: range) -> Call:
        along = range(block.start * walk.steps, min(block.stop * walk.steps, walk.vector.size))
        return walk.call([*[outer, *others][: len(walk.outer)], along])

    return [
        [
            call(outer, block)
            for block in even_ranges(
                part, ceil_div(len(part) * walk.steps, width) if blocked else 1
            )
        ]
        for outer, part in pieces
    ]


def _squares(walk: NestWalk, rows: int, count: int) -> Iterator[Call]:
    ranges = [*(range(loop.size) for loop in walk.outer), range(rows), range(walk.vector.size)]
    units = [*[1] * len(walk.outer), walk.side, walk.side]
    most = _STEPS_PER_SHARE * count
    cut = max(range(len(ranges)), key=lambda at: min(len(ranges[at]) // units[at], most))
    size, unit = len(ranges[cut]), units[cut]
    for part in even_ranges(range(size // unit), count):
        ranges[cut] = range(
            part.start * unit, size if part.stop == size // unit else part.stop * unit
        )
        yield walk.transposing_call(ranges)


def _open_chunks(walk: NestWalk, useful: int, count: int) -> Task:
    sizes = [loop.size for loop in walk.outer]
    # A row of known length keeps the code that is written for it, if there is more to share.
    keeps_rows = walk.reduces_lanes or (not is_open(walk.vector.size) and is_open(*sizes))
    if keeps_rows:
        shares = _open_shares(tuple(sizes), (1,) * len(sizes), useful, count)
        whole: Stretch = Span(0, walk.vector.size)
        return [when(is_used, [walk.call([*parts, whole])]) for is_used, parts in shares]
    units = (*[1] * len(sizes), walk.steps)
    shares = _open_shares((*sizes, walk.vector.size), units, useful, count)
    return [when(is_used, [walk.call(parts)]) for is_used, parts in shares]


def _open_squares(walk: NestWalk, useful: int, count: int) -> Task:
    assert walk.rows is not None
    sizes = (*(loop.size for loop in walk.outer), walk.rows.size, walk.vector.size)
    units = (*[1] * len(walk.outer), walk.side, walk.side)
    return [
        when(smaller(is_used, *map(length, parts[-2:])), [walk.transposing_call(parts)])
        for is_used, parts in _open_shares(sizes, units, useful, count)
    ]


@lru_cache(maxsize=256)
def _open_shares(
    sizes: tuple[int, ...], units: tuple[int, ...], useful: int, count: int
) -> list[tuple[int, Sequence[Stretch]]]:
    """For each of `count` chunks: whether it runs, and its part of each loop.

    Each call cuts the first loop that is long enough, or else the last, into `useful` parts.
    Those end at multiples of the loop's unit, but for the last.
    """
    if count == 1 or not sizes:
        return [(int(not at), [Span(0, size) for size in sizes]) for at in range(count)]
    is_left, is_cut = 1, []
    for size, unit in zip(sizes[:-1], units, strict=False):
        is_cut.append(smaller(is_left, is_positive(size // unit + 1 - _STEPS_PER_SHARE * count)))
        is_left -= is_cut[-1]
    is_cut.append(is_left)
    shares: list[tuple[int, Sequence[Stretch]]] = []
    for at in range(count):
        parts = []
        for size, unit, cuts in zip(sizes, units, is_cut, strict=True):
            start, stop = (size // unit * (at + n) // useful * unit for n in (0, 1))
            goes_on = smaller(cuts, is_positive(useful - 1 - at))
            parts.append(Span(cuts * start, size + goes_on * (stop - size)))
        shares.append((is_positive(useful - at), parts))
    return shares
