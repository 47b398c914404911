"""Ways to reshape and cut a value that several frontends need."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphir.errors import ShapeError
from graphir.graph import Value
from graphir.layers import Cast
from graphir.tensor import Quantization, Shape


def along(x: Value, axis: int, index: int | slice) -> Value:
    return x[(slice(None),) * x.info.axis(axis) + (index,)]


def sliced(x: Value, starts: Shape, sizes: Shape) -> Value:
    """A size of -1 reaches the end of its axis."""
    key = []
    for n, start, size in zip(x.shape, starts, sizes, strict=True):
        end = n if size == -1 else start + size
        if not 0 <= start <= end <= n:
            raise ShapeError(f"a slice of {sizes} from {starts} leaves shape {x.shape}")
        key.append(slice(start, end))
    return x[tuple(key)]


def strided(x: Value, starts: Shape, ends: Shape, steps: Shape, masks: Mapping[str, int]) -> Value:
    """TensorFlow's strided slice. Its masks are begin, end, ellipsis, new_axis and shrink_axis."""
    key: list[Any] = []
    for position, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        flags = {name for name, mask in masks.items() if mask >> position & 1}
        first = None if "begin" in flags else start
        if "ellipsis" in flags:
            key.append(...)
        elif "new_axis" in flags:
            key.append(None)
        elif "shrink_axis" in flags:
            key.append(first or 0)
        else:
            key.append(slice(first, None if "end" in flags else end, step))
    return x[tuple(key)]


def parts_of(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ShapeError(f"cannot split axis {axis} of {x.shape} into {len(sizes)} parts {sizes}")
    edges = itertools.accumulate(sizes, initial=0)
    return [along(x, axis, slice(start, end)) for start, end in itertools.pairwise(edges)]


def with_new_axis(x: Value, axis: int) -> Value:
    rank = x.info.rank + 1
    if not -rank <= axis < rank:
        raise ShapeError(f"cannot insert axis {axis} into shape {x.shape}")
    return x.reshape((*x.shape[: axis % rank], 1, *x.shape[axis % rank :]))


def squeezed(x: Value, axes: Iterable[int] | None) -> Value:
    """x without these axes, or without all of size 1."""
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    dropped = ones if axes is None else set(map(x.info.axis, axes))
    if not dropped <= ones:
        raise ShapeError(f"axes {sorted(dropped - ones)} of shape {x.shape} are not of size 1")
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


def stood_along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return vector.reshape([vector.info.size if each == axis else 1 for each in range(rank)])


def swap_last_axes(x: Value) -> Value:
    return x.transpose((*range(x.info.rank - 2), -1, -2))


def relabelled(x: Value, quantization: Quantization | None) -> Value:
    """The same stored numbers, in another quantization or in none."""
    if x.info.quantization == quantization:
        return x
    return x.graph.add(Cast(dtype=x.info.dtype, quantization=quantization), x)
