"""Operators that rearrange a tensor in ways that are known before the run."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from graphir.errors import FileError, ShapeError
from graphir.frontends.arranging import parts_of, squeezed
from graphir.frontends.onnx.converting import Ints, Operator, converts
from graphir.frontends.onnx.windows import channels_first, channels_last, pad_pairs
from graphir.graph import Value
from graphir.layers import BroadcastTo, Concat, DepthToSpace, Pad, SpaceToDepth, Tile
from graphir.layers.base import broadcast_shapes
from graphir.layers.spatial import Padding
from graphir.limits import check_made
from graphir.tensor import Shape, TensorInfo


def distinct_axes(x: TensorInfo, axes: Ints) -> Shape:
    """The axes counted from the front."""
    found = tuple(x.axis(axis) for axis in axes)
    if len(set(found)) != len(found):
        raise ShapeError(f"axes {axes} name an axis of {x.shape} twice")
    return found


@converts("Reshape", since=5)
def reshape(op: Operator, x: Value, shape: Ints, *, allowzero: bool = False) -> Value:
    if allowzero:
        return x.reshape(shape)
    if 0 in shape[x.info.rank :]:
        raise ShapeError(f"a 0 in shape {shape} copies an axis that {x.shape} lacks")
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


@converts("Flatten")
def flatten(op: Operator, x: Value, *, axis: int = 1) -> Value:
    cut = axis if axis == x.info.rank else x.info.axis(axis)
    return x.reshape((math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@converts("Squeeze")
def squeeze(op: Operator, x: Value, axes: Ints | None = None) -> Value:
    return squeezed(x, axes)


@converts("Unsqueeze")
def unsqueeze(op: Operator, x: Value, axes: Ints) -> Value:
    shape = list(x.shape)
    for axis in sorted(distinct_axes(TensorInfo((*shape, *[1] * len(axes))), axes)):
        shape.insert(axis, 1)
    return x.reshape(shape)


@converts("Transpose")
def transpose(op: Operator, x: Value, *, perm: Ints = ()) -> Value:
    return op.transpose(x, perm or range(x.info.rank)[::-1])


@converts("Concat")
def concat(op: Operator, first: Value, *others: Value, axis: int) -> Value:
    return op.add(Concat(axis=first.info.axis(axis)), first, *others)


@converts("Split")
def split(
    op: Operator,
    x: Value,
    split: Ints | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Value]:
    axis = x.info.axis(axis)
    length, count = x.shape[axis], len(op.call.outputs)
    if not count or num_outputs not in (None, count):
        raise FileError(f"num_outputs is {num_outputs}, but there are {count} outputs")
    if not split:
        most = -(-length // count)
        split = tuple(max(min(most, length - part * most), 0) for part in range(count))
    if len(split) != count:
        raise ShapeError(f"has {count} outputs, but the sizes {split}")
    return parts_of(x, axis, split)


@converts("Slice")
def strided_slice(
    op: Operator,
    x: Value,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Value:
    axes = distinct_axes(x.info, axes or tuple(range(len(starts))))
    steps = steps or (1,) * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ShapeError(
            f"starts {starts}, ends {ends}, axes {axes}, steps {steps} differ in length"
        )
    key = [slice(None)] * x.info.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backward from before the first element gives that one, where Python gives none.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


@converts("Pad", since=2)
def pad(
    op: Operator,
    x: Value,
    pads: Ints,
    constant_value: Value | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    value: float = 0.0,
) -> Value:
    axes = tuple(range(x.info.rank)) if axes is None else distinct_axes(x.info, axes)
    pairs = dict(zip(axes, pad_pairs(pads, len(axes)), strict=True))
    padding = [pairs.get(axis, (0, 0)) for axis in range(x.info.rank)]
    x, growth = _cropped(x, padding)
    if mode != "constant" or constant_value is None or not constant_value.info.size:
        return op.add(Pad(padding=growth, mode=mode, value=value), x)
    fill = constant_value.reshape(())
    if constant_value.constant is not None:
        return op.add(Pad(padding=growth, value=constant_value.constant.item()), x)
    is_inside = op.add(Pad(padding=growth), op.constant(np.broadcast_to(True, x.shape)))
    return op.select(is_inside, op.add(Pad(padding=growth), x), fill)


def _cropped(x: Value, padding: Sequence[tuple[int, int]]) -> tuple[Value, Padding]:
    """Cuts off what negative padding asks for, and returns the padding that is left to add."""
    parts, growth = [], []
    for size, (before, after) in zip(x.shape, padding, strict=True):
        if (total := size + before + after) < 0:
            raise ShapeError(f"padding {padding} removes more than shape {x.shape} holds")
        kept = range(size)[max(-before, 0) : max(size + after, 0)]
        first = min(max(before, 0), total)
        parts.append(slice(kept.start, kept.stop))
        growth.append((first, total - first - len(kept)))
    return x[tuple(parts)], tuple(growth)


@converts("Tile", since=6)
def tile(op: Operator, x: Value, repeats: Ints) -> Value:
    return op.add(Tile(repeats=repeats), x)


@converts("Expand")
def expand(op: Operator, x: Value, shape: Ints) -> Value:
    shape = broadcast_shapes(x.shape, shape)
    return x if shape == x.shape else op.add(BroadcastTo(shape=shape), x)


@converts("DepthToSpace")
def depth_to_space(
    op: Operator, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    layer = DepthToSpace(block=blocksize, channels_first=mode == "CRD")
    return channels_first(op.add(layer, channels_last(op, x)))


@converts("SpaceToDepth")
def space_to_depth(
    op: Operator, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    y = op.add(SpaceToDepth(block=blocksize), channels_last(op, x))
    if mode == "CRD":
        patches = y.reshape((*y.shape[:3], blocksize**2, x.shape[1]))
        y = patches.transpose((0, 1, 2, 4, 3)).reshape(y.shape)
    return channels_first(y)


@converts("Trilu")
def triangle(op: Operator, x: Value, k: Value | None = None, *, upper: bool = True) -> Value:
    if x.info.rank < 2:
        raise ShapeError(f"takes matrices, not shape {x.shape}")
    check_made("a range", max(x.shape[-2:]))
    rows, columns = np.indices(x.shape[-2:], np.int64, sparse=True)
    diagonals = op.constant(columns) - rows
    edge = 0 if k is None else k.reshape(())
    return op.select(op.compare("greater_equal" if upper else "less_equal", diagonals, edge), x, 0)
