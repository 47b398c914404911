"""Operators that rearrange a tensor in ways that are known before the run."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

from graphir.errors import FileError, ShapeError
from graphir.frontends.onnx.conversion import Ints, Operator, Sizes, converts
from graphir.frontends.onnx.windows import channels_first, channels_last, pad_pairs
from graphir.frontends.shapes import counted, is_signed, parts_of, reshaped_by, sliced, squeezed
from graphir.graph import Value
from graphir.layers import BroadcastTo, Concat, DepthToSpace, Pad, SpaceToDepth, Tile
from graphir.layers.base import broadcast_shapes
from graphir.layers.spatial import Padding
from graphir.sizes import at_least, is_open, is_zero, larger, smaller
from graphir.sizes.conditions import assumed
from graphir.tensor import Shape, TensorInfo


def distinct_axes(x: TensorInfo, axes: Ints) -> Shape:
    """The axes counted from the front."""
    found = tuple(x.axis(axis) for axis in axes)
    if len(set(found)) != len(found):
        raise ShapeError(f"axes {axes} name an axis of {x.shape} twice")
    return found


@converts("Reshape", since=5)
def reshape(op: Operator, x: Value, shape: Sizes, *, allowzero: bool = False) -> Value:
    if allowzero:
        return reshaped_by(x, shape)
    if 0 in shape[x.info.rank :]:
        raise ShapeError(f"a 0 in shape {shape} copies an axis that {x.shape} lacks")
    return reshaped_by(x, [*map(_unless_zero, shape, x.shape), *shape[x.info.rank :]])


def _unless_zero(size: int, otherwise: int) -> int:
    """A count of elements that turns out to be 0 is taken as it is meant."""
    if size == otherwise or not is_open(size):
        return size or otherwise
    if assumed(size - 1) or not is_signed(size):
        return size
    return size + otherwise * is_zero(size)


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
    split: Sizes | None = None,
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
        split = tuple(larger(smaller(most, length - part * most), 0) for part in range(count))
    if len(split) != count:
        raise ShapeError(f"has {count} outputs, but the sizes {split}")
    return parts_of(x, axis, split)


@converts("Slice")
def strided_slice(
    op: Operator,
    x: Value,
    starts: Sizes,
    ends: Sizes,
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
        is_near = step > 0 or start == -1
        key[axis] = slice(start if is_near else larger(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


@converts("Pad", since=2)
def pad(
    op: Operator,
    x: Value,
    pads: Sizes,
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
    is_inside = op.add(Pad(padding=growth), op.add(BroadcastTo(shape=x.shape), op.constant(True)))
    return op.select(is_inside, op.add(Pad(padding=growth), x), fill)


def _cropped(x: Value, padding: Sequence[tuple[int, int]]) -> tuple[Value, Padding]:
    """Cuts off what negative padding asks for, and returns the padding that is left to add."""
    if all(assumed(margin) for pair in padding for margin in pair):
        return x, tuple(padding)
    starts, kept, growth = [], [], []
    for size, (before, after) in zip(x.shape, padding, strict=True):
        if not at_least(total := size + before + after, 0):
            raise ShapeError(f"padding {padding} removes more than shape {x.shape} holds")
        starts.append(smaller(larger(-before, 0), size))
        kept.append(larger(size + smaller(after, 0) - starts[-1], 0))
        first = smaller(larger(before, 0), total)
        growth.append((first, total - first - kept[-1]))
    return sliced(x, tuple(starts), tuple(kept)), tuple(growth)


@converts("Tile", since=6)
def tile(op: Operator, x: Value, repeats: Sizes) -> Value:
    return op.add(Tile(repeats=repeats), x)


@converts("Expand")
def expand(op: Operator, x: Value, shape: Sizes) -> Value:
    # A number from the data may well be 1, which keeps the size that x has.
    pairs = zip_longest(reversed(shape), reversed(x.shape), fillvalue=1)
    sizes = [n + (own - 1) * is_zero(n - 1) if is_signed(n) else n for n, own in pairs][::-1]
    shape = broadcast_shapes(x.shape, tuple(sizes))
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
    diagonals = counted(op.graph, x.shape[-1]) - counted(op.graph, x.shape[-2])[:, None]
    edge = 0 if k is None else k.reshape(())
    return op.select(op.compare("greater_equal" if upper else "less_equal", diagonals, edge), x, 0)
