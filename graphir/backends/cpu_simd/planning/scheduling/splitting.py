"""Dividing work among threads."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from graphir.backends.cpu_simd.native.calls import Chunk, Let, Loop, counter
from graphir.backends.cpu_simd.target import COSTS
from graphir.sizes import is_open, larger, smaller

# A thread's share is cut further, so that others can take over from one that falls behind.
_CHUNK_CYCLES = 200_000
_MOST_CHUNKS_PER_THREAD = 4


class Span(NamedTuple):
    """A range whose ends may be open."""

    start: int
    stop: int


Stretch: TypeAlias = range | Span


def span(start: int, stop: int) -> Stretch:
    return Span(start, stop) if is_open(start, stop) else range(start, stop)


def length(stretch: Stretch) -> int:
    return len(stretch) if isinstance(stretch, range) else stretch.stop - stretch.start


def share_of(whole: Stretch, number: int, count: int) -> Span:
    """One of `count` pieces whose lengths differ by at most 1."""
    return Span(*(whole.start + length(whole) * (number + n) // count for n in (0, 1)))


def each_piece(whole: Stretch, count: int, name: str, work: Callable[[Stretch], Chunk]) -> Chunk:
    """The work for each of `count` even pieces: written out, or else as a loop of that name."""
    if isinstance(whole, range) and not is_open(count):
        return [each for piece in even_ranges(whole, count) for each in work(piece)]
    number, piece = counter(name), Span(counter(f"{name} start"), counter(f"{name} stop"))
    ends = map(Let, piece, share_of(whole, number, count))
    return [Loop(number, 0, count, [*ends, *work(piece)])]


def shared_out(whole: Stretch, cycles: int, threads: int) -> list[Span]:
    """A piece for each thread that the work is worth. With open sizes, some may be empty."""
    useful = useful_threads(cycles, threads)
    if not is_open(useful, *(whole.start, whole.stop)):
        return [Span(x.start, x.stop) for x in even_ranges(range(whole.start, whole.stop), useful)]
    count = threads if is_open(useful) else useful
    ends = [whole.start + length(whole) * smaller(at, useful) // useful for at in range(1, count)]
    return list(map(Span, [whole.start, *ends], [*ends, whole.stop]))


def useful_threads(cycles: float, threads: int) -> int:
    worth = cycles // (3 * COSTS.barrier // 2)
    return larger(1, smaller(threads, worth if is_open(worth) else int(worth)))  # type: ignore[arg-type]


def chunks_per_thread(cycles: float, threads: int) -> int:
    if threads == 1:
        return 1
    return max(1, min(_MOST_CHUNKS_PER_THREAD, int(cycles / threads // _CHUNK_CYCLES)))


def even_ranges(whole: range, count: int) -> list[range]:
    """At most `count` pieces, none empty, whose lengths differ by at most 1."""
    count = min(count, len(whole))
    return [whole[len(whole) * at // count : len(whole) * (at + 1) // count] for at in range(count)]
