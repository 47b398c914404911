"""Operators that reshape, cut, join and pad."""

import numpy as np

from graphir.errors import FileError, ShapeError, error_context
from graphir.frontends.shapes import (
    SLICE_MASKS,
    along,
    parts_of,
    reshaped_by,
    sliced,
    squeezed,
    strided,
    with_new_axis,
)
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import BroadcastTo, Concat, Pad, Tile
from graphir.layers.spatial import Padding
from graphir.sizes import same, same_shape


@converts("RESHAPE")
def reshape(op: Operator) -> Value:
    x, target = op.input(0), op.optional(1)
    if target is not None and target.info.rank == 1:
        shape, source = op.sizes(1), f"the shape in {target.name!r}"
    else:
        shape, source = op.option("new_shape", ()), "the option new_shape"
        shape = () if shape == (0,) else shape  # How early converters wrote a scalar's.
    with error_context(source):
        return reshaped_by(x, shape)


@converts("SQUEEZE")
def squeeze(op: Operator) -> Value:
    return squeezed(op.input(), op.option("squeeze_dims", ()) or None)


@converts("EXPAND_DIMS")
def expand_dims(op: Operator) -> Value:
    return with_new_axis(op.input(0), op.integer(1))


@converts("TRANSPOSE")
def transpose(op: Operator) -> Value:
    x = op.input(0)
    return x.transpose(op.integers(1, x.info.rank))


@converts("CONCATENATION")
def concatenation(op: Operator) -> Value:
    parts = op.inputs()
    layer = Concat(axis=parts[0].info.axis(op.option("axis")), quantization=op.quantization)
    return op.activated(op.add(layer, *parts))


@converts("PACK")
def pack(op: Operator) -> Value:
    axis = op.option("axis")
    parts = [with_new_axis(x, axis) for x in op.inputs()]
    if not all(same_shape(x.shape, parts[0].shape) for x in parts):
        raise ShapeError(f"cannot stack shapes {[x.shape for x in op.inputs()]}")
    return op.add(Concat(axis=parts[0].info.axis(axis)), *parts)


@converts("UNPACK")
def unpack(op: Operator) -> list[Value]:
    x, count = op.input(), len(op.record.outputs)
    axis = x.info.axis(op.option("axis"))
    if not same(x.shape[axis], count):
        raise ShapeError(f"cannot unpack axis {axis} of {x.shape} into {count} tensors")
    return [along(x, axis, index) for index in range(count)]


@converts("SPLIT")
def split(op: Operator) -> list[Value]:
    x = op.input(1)
    axis, outputs = x.info.axis(op.integer(0)), op.record.outputs
    return parts_of(x, axis, [x.shape[axis] // len(outputs) for _ in outputs])


@converts("SPLIT_V")
def split_v(op: Operator) -> list[Value]:
    x, sizes = op.input(0), list(op.sizes(1, len(op.record.outputs)))
    axis = x.info.axis(op.integer(2))
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return parts_of(x, axis, sizes)


@converts("SLICE")
def slice_(op: Operator) -> Value:
    x = op.input(0)
    return sliced(x, op.sizes(1, x.info.rank), op.sizes(2, x.info.rank))


@converts("STRIDED_SLICE")
def strided_slice(op: Operator) -> Value:
    x, starts = op.input(0), op.sizes(1)
    ends, steps = op.sizes(2, len(starts)), op.integers(3, len(starts))
    masks = {mask: op.option(f"{mask}_mask") for mask in SLICE_MASKS}
    return strided(x, starts, ends, steps, masks, op.option("offset"))


@converts("REVERSE_V2")
def reverse(op: Operator) -> Value:
    x = op.input(0)
    axes = {x.info.axis(axis) for axis in op.integers(1)}
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.info.rank))]


def pairs(op: Operator, slot: int, count: int) -> Padding:
    """An input of `count` (before, after) rows."""
    numbers = op.sizes(slot, 2 * count)
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


@converts("PAD", "PADV2")
def pad(op: Operator) -> Value:
    x, value = op.input(0), 0.0
    if op.has(2):
        value = op.number(2)
        if quantization := x.info.quantization:
            value = float(np.float32(quantization.scale) * (value - quantization.zero_point))
    return op.add(Pad(padding=pairs(op, 1, x.info.rank), value=value), x)


@converts("MIRROR_PAD")
def mirror_pad(op: Operator) -> Value:
    x, symmetric = op.input(0), op.option("mode")
    if symmetric not in (0, 1):
        raise FileError(f"mode number {symmetric} is neither REFLECT nor SYMMETRIC")
    padding = pairs(op, 1, x.info.rank)
    return op.add(Pad(padding=padding, mode="symmetric" if symmetric else "reflect"), x)


@converts("TILE")
def tile(op: Operator) -> Value:
    return op.add(Tile(repeats=op.sizes(1)), op.input(0))


@converts("BROADCAST_TO")
def broadcast_to(op: Operator) -> Value:
    return op.add(BroadcastTo(shape=op.sizes(1)), op.input(0))
