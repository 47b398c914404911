"""The fewest loops that walk some axes of a nest."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphir.kernel.views import View
from graphir.sizes import typical


class Loop(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One for each view."""


def loops_over(views: Sequence[View], axes: Iterable[int], leader: int | None = None) -> list[Loop]:
    """In the memory order of view number `leader`, or without one in the order given."""
    loops = [Loop(views[0].shape[at], tuple(view.strides[at] for view in views)) for at in axes]
    if leader is not None:
        loops.sort(key=lambda loop: -abs(typical(loop.strides[leader])))
    merged: list[Loop] = []
    for loop in loops:
        if loop.size == 1:
            continue
        if merged and merged[-1].strides == tuple(loop.size * stride for stride in loop.strides):
            loop = Loop(merged.pop().size * loop.size, loop.strides)
        merged.append(loop)
    return merged
