"""Ways to reshape and cut a value that several frontends need."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphir.errors import ShapeError
from graphir.graph import Graph, Value
from graphir.graph.indexing import from_the_front
from graphir.layers import Cast, Slice
from graphir.layers.sizing import Range
from graphir.sizes import (
    at_least,
    is_open,
    is_positive,
    is_zero,
    larger,
    needed,
    never_negative,
    same,
    smaller,
    symbols_of,
)
from graphir.sizes.conditions import assumed
from graphir.tensor import DType, Quantization, Shape

SLICE_MASKS = ("begin", "end", "shrink_axis", "ellipsis", "new_axis")


def along(x: Value, axis: int, index: int | slice) -> Value:
    return x[(slice(None),) * x.info.axis(axis) + (index,)]


def sliced(x: Value, starts: Shape, sizes: Shape) -> Value:
    """A size of -1 reaches the end of its axis."""
    axes = zip(x.shape, starts, sizes, strict=True)
    counts = tuple(_unless_minus_one(size, n - start) for n, start, size in axes)
    for n, start, count in zip(x.shape, starts, counts, strict=True):
        if not (at_least(start, 0) and at_least(count, 0) and at_least(n, start + count)):
            raise ShapeError(f"a slice of {sizes} from {starts} leaves shape {x.shape}")
    if counts == x.shape:
        return x
    return x.graph.add(Slice(starts=tuple(starts), sizes=counts, steps=(1,) * len(counts)), x)


def _unless_minus_one(size: int, otherwise: int) -> int:
    if is_signed(size):
        return size + (otherwise + 1) * is_zero(size + 1)
    return otherwise if size == -1 else size


def strided(
    x: Value,
    starts: Shape,
    ends: Shape,
    steps: Shape,
    masks: Mapping[str, int],
    offset: bool = False,
) -> Value:
    """TensorFlow's strided slice, with its SLICE_MASKS. With `offset`, ends count from starts."""

    def flagged(mask: str, position: int) -> bool:
        return bool(masks[mask] >> position & 1)

    def size_at(position: int) -> int:
        """Entries that follow an ellipsis count their axes from the end."""
        named = [each for each in range(len(starts)) if not flagged("new_axis", each)]
        from_end = any(flagged("ellipsis", each) for each in range(position))
        return x.shape[x.info.axis(named.index(position) - from_end * len(named))]

    key: list[Any] = []
    for position, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        first = None if flagged("begin", position) else start
        if flagged("ellipsis", position):
            key.append(...)
        elif flagged("new_axis", position):
            key.append(None)
        elif flagged("shrink_axis", position):
            key.append(first or 0)
        else:
            if offset and step:
                end += _first_picked(first, step, size_at(position))
            key.append(slice(first, None if flagged("end", position) else end, step))
    return x[tuple(key)]


def _first_picked(start: int | None, step: int, size: int) -> int:
    low, high = (0, size) if step > 0 else (-1, size - 1)
    if start is None:
        return low if step > 0 else high
    return smaller(larger(from_the_front(start, size), low), high)


def parts_of(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if not same(sum(sizes), x.shape[axis]) or not all(at_least(size, 0) for size in sizes):
        raise ShapeError(f"cannot split axis {axis} of {x.shape} into {len(sizes)} parts {sizes}")
    before, after = x.info.axis(axis), x.info.rank - 1 - x.info.axis(axis)
    return [
        sliced(x, (*[0] * before, start, *[0] * after), (*[-1] * before, size, *[-1] * after))
        for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    ]


def is_signed(size: int) -> bool:
    """Whether it is a number from the data that may be negative."""
    return not never_negative(size) and any(each.signed for each in symbols_of(size))


def reshaped_by(x: Value, sizes: Sequence[int]) -> Value:
    """As `x.reshape`, where any size that comes from the data may turn out to be the -1."""
    if -1 in sizes or not any(map(is_signed, sizes)):
        return x.reshape(sizes)
    if not all(at_least(size, -1) for size in sizes):
        raise ShapeError(f"shape {tuple(sizes)} has a negative size")
    rest = x.info.size // math.prod(map(abs, sizes))
    return x.reshape([n + (rest + 1) * is_positive(-n) if is_signed(n) else n for n in sizes])


def with_new_axis(x: Value, axis: int) -> Value:
    rank = x.info.rank + 1
    if not -rank <= axis < rank:
        raise ShapeError(f"cannot insert axis {axis} into shape {x.shape}")
    return x.reshape((*x.shape[: axis % rank], 1, *x.shape[axis % rank :]))


def squeezed(x: Value, axes: Iterable[int] | None) -> Value:
    """x without these axes, or without all of size 1."""
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    dropped = ones if axes is None else set(map(x.info.axis, axes))
    for size in filter(is_open, x.shape if axes is None else ()):
        if not assumed(size - 2):
            raise needed(size, f"needs to know whether {size} is 1")
    if not all(same(x.shape[axis], 1) for axis in dropped):
        raise ShapeError(f"axes {sorted(dropped - ones)} of shape {x.shape} are not of size 1")
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


def stood_along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return vector.reshape([vector.info.size if each == axis else 1 for each in range(rank)])


def counted(graph: Graph, count: int, dtype: DType = DType.INT64) -> Value:
    """0, 1, 2 and so on, as a vector."""
    layer = Range(count=count, dtype=dtype)
    return graph.add(layer) if is_open(count) else graph.constant(layer.numbers())


def swap_last_axes(x: Value) -> Value:
    return x.transpose((*range(x.info.rank - 2), -1, -2))


def relabelled(x: Value, quantization: Quantization | None) -> Value:
    """The same stored numbers, in another quantization or in none."""
    if x.info.quantization == quantization:
        return x
    return x.graph.add(Cast(dtype=x.info.dtype, quantization=quantization), x)
