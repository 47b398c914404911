"""numpy's basic indexing as a Slice, for shapes and indices that may be open."""

from typing import Any

from graphir.errors import ShapeError
from graphir.layers import Slice
from graphir.limits import LONGEST_AXIS
from graphir.sizes import is_open, is_positive, larger, never_negative, smaller, typical
from graphir.sizes.conditions import assumed
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Shape

# In x[1:] or x[:-2], the axis is taken to be that long. In x[:100] it may well be shorter.
_LARGEST_ASSUMED_BOUND = 2


def basic_index(shape: Shape, key: tuple[Any, ...]) -> tuple[Slice, Shape]:
    """The Slice that `key` makes, and the shape that numpy would give the result."""
    spare = len(shape) - sum(item is not None and item is not ... for item in key)
    ellipses = [position for position, item in enumerate(key) if item is ...]
    if spare < 0 or len(ellipses) > 1:
        raise ShapeError(f"index {key} has too many parts for shape {shape}")
    at = ellipses[0] if ellipses else len(key)
    picks: list[tuple[int, int, int]] = []
    result: list[int] = []
    for item in (*key[:at], *[slice(None)] * spare, *key[at + 1 :]):
        if item is None:
            result.append(1)
            continue
        try:
            picks.append(_pick(shape[len(picks)], item))
        except (IndexError, TypeError, ValueError):
            raise ShapeError(f"cannot index axis {len(picks)} of {shape} with {item!r}") from None
        if isinstance(item, slice):
            result.append(picks[-1][1])
    starts, sizes, steps = zip(*picks, strict=True) if picks else ((), (), ())
    return Slice(starts=starts, sizes=sizes, steps=steps), tuple(result)


def from_the_front(index: int, size: int) -> int:
    """A negative index counts from the end."""
    if never_negative(index) or (typical(index) >= 0 and assumed(index)):
        return index
    if never_negative(-index - 1) or assumed(-index - 1):
        return index + size
    return index + size * is_positive(-index)


def _pick(size: int, item: Any) -> tuple[int, int, int]:
    """The start, the count and the step."""
    ends: tuple[Any, ...] = (item.start, item.stop) if isinstance(item, slice) else (item,)
    if not is_open(size, *ends):
        pick = range(size)[item]
        pick = pick if isinstance(pick, range) else range(pick, pick + 1)
        return pick.start if pick else 0, len(pick), pick.step if len(pick) > 1 else 1
    ends = tuple(end if end is None or is_open(end) else range(end).stop for end in ends)
    if not isinstance(item, slice):
        return from_the_front(ends[0], size), 1, 1
    step = range(0, 0, 1 if item.step is None else item.step).step
    edges = (0, size) if step > 0 else (size - 1, -1)
    start, stop = (
        edge if end is None else _clamped(end, size, *edges[:: 1 if step > 0 else -1])
        for end, edge in zip(ends, edges, strict=True)
    )
    span = stop - start if step > 0 else start - stop
    is_likely = all(end is None or _is_likely_inside(end) for end in ends)
    span = span if is_likely and assumed(span) else larger(span, 0)
    return start, ceil_div(span, abs(step)), step


def _clamped(bound: int, size: int, low: int, high: int) -> int:
    if not is_open(bound) and abs(bound) >= LONGEST_AXIS:
        return high if bound > 0 else low
    index = from_the_front(bound, size)
    if _is_likely_inside(bound) and assumed(index - low) and assumed(high - index):
        return index
    return smaller(larger(index, low), high)


def _is_likely_inside(bound: int) -> bool:
    return is_open(bound) or not _LARGEST_ASSUMED_BOUND < abs(bound) < LONGEST_AXIS
