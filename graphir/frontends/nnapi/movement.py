"""Operations that reshape, cut, join and pad tensors."""

import math

import numpy as np

from graphir.errors import GraphError, ShapeError
from graphir.frontends.nnapi.operation import Operation, converter
from graphir.frontends.shapes import (
    along,
    parts_of,
    reshaped_by,
    sliced,
    squeezed,
    with_new_axis,
)
from graphir.graph import Value
from graphir.layers import BroadcastTo, Concat, Pad, Tile
from graphir.layers.movement import PadMode
from graphir.layers.spatial import Padding
from graphir.sizes import same

_MIRROR_MODES: dict[int, PadMode] = {0: "reflect", 1: "symmetric"}


def at_least_1d(x: Value) -> Value:
    """An NNAPI tensor that has lost its last axis has the shape (1,)."""
    return x.reshape(x.shape or (1,))


def _part_size(x: Value, axis: int, parts: int) -> int:
    if parts < 1 or not same(x.shape[axis] % parts, 0):
        raise ShapeError(f"axis {axis} of shape {x.shape} does not divide into {parts} parts")
    return x.shape[axis] // parts


@converter("RESHAPE", inputs=2)
def reshape(op: Operation) -> Value:
    return reshaped_by(op.tensor(0), op.sizes(1))


@converter("EXPAND_DIMS", inputs=2)
def expand_dims(op: Operation) -> Value:
    return with_new_axis(op.tensor(0), op.integer(1))


@converter("SQUEEZE", inputs=2, optional=[1])
def squeeze(op: Operation) -> Value:
    return at_least_1d(squeezed(op.tensor(0), None if op.optional(1) is None else op.integers(1)))


@converter("TRANSPOSE", inputs=2, optional=[1])
def transpose(op: Operation) -> Value:
    x = op.tensor(0)
    return x.transpose(range(x.info.rank)[::-1] if op.optional(1) is None else op.integers(1))


@converter("CHANNEL_SHUFFLE", inputs=3)
def channel_shuffle(op: Operation) -> Value:
    x, groups = op.tensor(0), op.integer(1)
    axis = x.info.axis(op.integer(2))
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    grouped = x.reshape((before, groups, _part_size(x, axis, groups), after))
    return grouped.transpose((0, 2, 1, 3)).reshape(x.shape)


@converter("REVERSE", inputs=2)
def reverse(op: Operation) -> Value:
    (axis,) = op.integers(1, count=1)
    return along(op.tensor(0), axis, slice(None, None, -1))


@converter("SLICE", inputs=3)
def slice_(op: Operation) -> Value:
    x = op.tensor(0)
    return sliced(x, op.sizes(1, x.info.rank), op.sizes(2, x.info.rank))


@converter("STRIDED_SLICE", inputs=7)
def strided_slice(op: Operation) -> Value:
    x = op.tensor(0)
    begins, ends = (op.sizes(position, x.info.rank) for position in (1, 2))
    strides = op.integers(3, x.info.rank)
    begin_mask, end_mask, shrink_mask = map(op.integer, (4, 5, 6))
    if 0 in strides:
        raise GraphError(f"strides {strides} must not be 0")
    key = (
        slice(
            None if begin_mask >> axis & 1 else begin, None if end_mask >> axis & 1 else end, step
        )
        for axis, (begin, end, step) in enumerate(zip(begins, ends, strides, strict=True))
    )
    y, shrunk = x[tuple(key)], [axis for axis in range(x.info.rank) if shrink_mask >> axis & 1]
    for axis in shrunk:
        if strides[axis] < 0 or not same(y.shape[axis], 1):
            raise ShapeError(
                f"axis {axis} is shrunk, so it needs one element and a positive stride, "
                f"not {y.shape[axis]} and {strides[axis]}"
            )
    return at_least_1d(squeezed(y, shrunk))


@converter("SPLIT", inputs=3)
def split(op: Operation) -> list[Value]:
    x, parts = op.tensor(0), op.integer(2)
    axis = x.info.axis(op.integer(1))
    if parts != len(op.outputs):
        raise GraphError(f"makes {parts} parts, but has {len(op.outputs)} outputs")
    return parts_of(x, axis, [_part_size(x, axis, parts)] * parts)


@converter("CONCATENATION", inputs=None)
def concatenation(op: Operation) -> Value:
    first, last = op.tensor(0), len(op.inputs) - 1
    if first.info.rank > 4:
        raise ShapeError(f"NNAPI joins tensors of up to 4 axes, not of shape {first.shape}")
    layer = Concat(axis=first.info.axis(op.integer(last)), quantization=op.quantization)
    return op.add(layer, *map(op.tensor, range(last)))


@converter("PACK", inputs=None)
def pack(op: Operation) -> Value:
    axis, rank = op.integer(0), op.tensor(1).info.rank + 1
    parts = [with_new_axis(op.tensor(i), axis) for i in range(1, len(op.inputs))]
    return op.add(Concat(axis=axis % rank, quantization=op.quantization), *parts)


@converter("TILE", inputs=2)
def tile(op: Operation) -> Value:
    return op.add(Tile(repeats=op.sizes(1)), op.tensor(0))


def _padding(op: Operation) -> Padding:
    sizes = op.sizes(1, count=2 * op.tensor(0).info.rank)
    return tuple(zip(sizes[::2], sizes[1::2], strict=True))


@converter("PAD", inputs=2)
def pad(op: Operation) -> Value:
    return op.add(Pad(padding=_padding(op)), op.tensor(0))


@converter("PAD_V2", inputs=3)
def pad_with_value(op: Operation) -> Value:
    x = op.tensor(0)
    value = op.real(2) if x.info.dtype.is_float else float(op.integer(2))
    if (quantization := x.info.quantization) is not None:
        value = (value - quantization.zero_point) * quantization.scale
    return op.add(Pad(padding=_padding(op), value=value), x)


@converter("MIRROR_PAD", inputs=3)
def mirror_pad(op: Operation) -> Value:
    mode = op.choice(2, "mode", _MIRROR_MODES)
    return op.add(Pad(padding=_padding(op), mode=mode), op.tensor(0))


@converter("FILL", inputs=2)
def fill(op: Operation) -> Value:
    return op.add(BroadcastTo(shape=op.sizes(0)), op.tensor(1))


@converter("RANK", inputs=1)
def rank(op: Operation) -> Value:
    return op.graph.constant(np.array(op.tensor(0).info.rank, np.int32))
