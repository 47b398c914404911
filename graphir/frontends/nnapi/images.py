"""Operations on images, which come as NHWC or, by a flag, as NCHW."""

import math
from collections.abc import Callable

import numpy as np

from graphir.errors import GraphError
from graphir.frontends.nnapi.codes import OperandCode
from graphir.frontends.nnapi.operation import Operation, converter
from graphir.graph import Value
from graphir.layers import BatchToSpace, DepthToSpace, Normalize, Resize, SpaceToBatch, SpaceToDepth
from graphir.layers.resize import Coordinates
from graphir.sizes import at_least, is_open, needed

_FINEST_STEPS = 16


def in_nhwc(op: Operation, layout_flag: int, compute: Callable[[Value], Value]) -> Value:
    """`compute` of input 0, which it sees as NHWC whatever the flag at that position says."""
    x = op.tensor(0)
    if not op.flag(layout_flag):
        x.info.dims("NHWC")
        return compute(x)
    x.info.dims("NCHW")
    return compute(x.transpose((0, 2, 3, 1))).transpose((0, 3, 1, 2))


@converter("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", inputs=(2, 3))
def blocks(op: Operation) -> Value:
    kind = SpaceToDepth if op.name == "SPACE_TO_DEPTH" else DepthToSpace
    return in_nhwc(op, 2, lambda x: op.add(kind(block=op.integer(1)), x))


@converter("SPACE_TO_BATCH_ND", inputs=(3, 4))
def space_to_batch(op: Operation) -> Value:
    top, bottom, left, right = op.integers(2, count=4)
    layer = SpaceToBatch(blocks=op.integers(1, count=2), padding=((top, bottom), (left, right)))
    return in_nhwc(op, 3, lambda x: op.add(layer, x))


@converter("BATCH_TO_SPACE_ND", inputs=(2, 3))
def batch_to_space(op: Operation) -> Value:
    layer = BatchToSpace(blocks=op.integers(1, count=2), crops=((0, 0), (0, 0)))
    return in_nhwc(op, 2, lambda x: op.add(layer, x))


@converter("INSTANCE_NORMALIZATION", inputs=5)
def instance_normalization(op: Operation) -> Value:
    def normalize(x: Value) -> Value:
        gamma, beta = op.graph.operands(op.real(1), op.real(2), like=x)
        return op.add(Normalize(axes=(1, 2), epsilon=op.real(3)), x, gamma, beta)

    return in_nhwc(op, 4, normalize)


@converter("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", inputs=(3, 4, 5, 6))
def resize(op: Operation) -> Value:
    align_corners, half_pixel = op.flag(4), op.flag(5)
    if align_corners and half_pixel:
        raise GraphError("align_corners and half_pixel_centers cannot both be set")
    coordinates: Coordinates = (
        "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
    )

    def resample(x: Value) -> Value:
        n, h, w, c = x.shape
        layer = Resize(
            shape=(n, _new_size(op, 2, h), _new_size(op, 1, w), c),
            method="linear" if op.name == "RESIZE_BILINEAR" else "nearest",
            coordinates=coordinates,
            nearest="floor" if coordinates == "asymmetric" else "half_up",
            quantization=op.quantization,
        )
        return op.add(layer, x)

    return in_nhwc(op, 3, resample)


def _new_size(op: Operation, position: int, size: int) -> int:
    """An input holds either the size itself or a scale."""
    if op.inputs[position].code is OperandCode.INT32:
        wanted: float = op.integer(position)
    elif is_open(size):
        # These scales leave nothing for float32 to round, at any size that a picture has.
        steps = op.real(position) * _FINEST_STEPS
        if not (steps.is_integer() and 0 < steps <= _FINEST_STEPS**2):
            raise needed(size, f"needs the value of {size} to round its product with a scale")
        at_least(scaled := size * int(steps) // _FINEST_STEPS, 1)
        return scaled
    else:
        # The product is rounded to float32 first: 10 times 0.7 is then 7, not just under.
        with np.errstate(over="ignore"):
            wanted = float(np.float32(size * op.real(position)))
    if not 1 <= wanted < 2**31:
        raise GraphError(f"input {position} resizes {size} pixels to {wanted:g}")
    return math.floor(wanted)
