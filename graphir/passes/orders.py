"""Arithmetic on orders of axes. An order is a Transpose's `perm`."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from graphir.sizes import typical
from graphir.tensor import Shape

Order: TypeAlias = tuple[int, ...]
T = TypeVar("T")


def permute(items: Sequence[T], order: Order) -> tuple[T, ...]:
    """The items of each axis after a transpose. Given an order, it composes the two."""
    return tuple(items[axis] for axis in order)


def identity(rank: int) -> Order:
    return tuple(range(rank))


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def moves_data(shape: Shape, order: Order) -> bool:
    """False if only axes of size 1 change places, so that a reshape would do."""
    long_axes = [axis for axis in order if shape[axis] != 1]
    return long_axes != sorted(long_axes)


def across_reshape(shape: Shape, order: Order, target: Shape) -> Order | None:
    """The order of `target`'s axes that lays elements out as `order` lays out those of `shape`.

    None if the reshape joins axes that the order parts. The shapes must not be empty.
    """
    blocks = _blocks(shape, target)
    if sum(len(old) for old, _ in blocks.values()) < sum(size != 1 for size in shape):
        return None
    pending = [axis for axis in order if shape[axis] != 1]
    moved: list[int] = []
    while pending:
        block = blocks.get(pending[0])
        if block is None or pending[: len(block[0])] != block[0]:
            return None
        del pending[: len(block[0])]
        moved += block[1]
    long_axes = iter(moved)
    return tuple(axis if size == 1 else next(long_axes) for axis, size in enumerate(target))


def _blocks(shape: Shape, target: Shape) -> dict[int, tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes, by their first axis.

    They end early where open sizes cannot be seen to match.
    """
    old = (axis for axis, size in enumerate(shape) if size != 1)
    new = (axis for axis, size in enumerate(target) if size != 1)
    blocks: dict[int, tuple[list[int], list[int]]] = {}
    for first in old:
        sources: list[int] = [first]
        results: list[int] = []
        have, made = shape[first], 1
        while have != made:
            grows = typical(made) < typical(have)
            if (axis := next(new if grows else old, None)) is None:
                return blocks
            (results if grows else sources).append(axis)
            have, made = (have, made * target[axis]) if grows else (have * shape[axis], made)
        blocks[first] = sources, results
    return blocks


def simplest(shape: Shape, order: Order) -> tuple[Shape, Order]:
    """The same transpose with no axes of size 1, and with axes that stay neighbours joined."""
    long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    runs: list[tuple[int, int]] = []
    previous = None
    for axis in order:
        if shape[axis] != 1:
            place = long_axes.index(axis)
            first, size = runs.pop() if previous == place - 1 else (place, 1)
            runs.append((first, size * shape[axis]))
            previous = place
    stored = sorted(runs)
    return tuple(size for _, size in stored), tuple(map(stored.index, runs))
