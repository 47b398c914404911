"""Operators that resample an image, or trade its size for channels or batch."""

from graphir.errors import FileError
from graphir.frontends.shapes import along, relabelled
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.frontends.tflite.movement import pairs
from graphir.graph import Value
from graphir.layers import (
    BatchToSpace,
    Concat,
    DepthToSpace,
    Resize,
    SpaceToBatch,
    SpaceToDepth,
)
from graphir.layers.resize import Coordinates
from graphir.tensor import DType, Quantization

_CODE_TYPES = (DType.UINT8, DType.INT8, DType.INT16)
# By (align_corners, half_pixel_centers).
_COORDINATES: dict[tuple[bool, bool], Coordinates] = {
    (False, False): "asymmetric",
    (True, False): "align_corners",
    (False, True): "half_pixel",
    (True, True): "tf_half_pixel_align_corners",
}


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(op: Operator) -> Value:
    x, linear = op.input(0), op.kind == "RESIZE_BILINEAR"
    batch, _, _, channels = x.info.dims("NHWC")
    flags = bool(op.option("align_corners")), bool(op.option("half_pixel_centers"))
    if linear and all(flags):
        raise FileError("align_corners and half_pixel_centers exclude each other")
    if linear and x.info.dtype in _CODE_TYPES and x.info.quantization is None:
        # Plain integers are interpolated as codes are.
        x = relabelled(x, Quantization(1.0))
    layer = Resize(
        shape=(batch, *op.sizes(1, 2), channels),
        method="linear" if linear else "nearest",
        coordinates=_COORDINATES[flags],
        nearest="half_up" if any(flags) else "floor",
    )
    y = op.add(layer, x)
    for axis in (1, 2):
        # Both flags together move even an axis that keeps its size, by one pixel.
        if all(flags) and not int(y.shape[axis] - x.shape[axis]):
            y = op.add(Concat(axis=axis), *(along(y, axis, slice(at, None)) for at in (1, -1)))
    return y


@converts("SPACE_TO_DEPTH")
def space_to_depth(op: Operator) -> Value:
    return op.add(SpaceToDepth(block=op.option("block_size")), op.input())


@converts("DEPTH_TO_SPACE")
def depth_to_space(op: Operator) -> Value:
    return op.add(DepthToSpace(block=op.option("block_size")), op.input())


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(op: Operator) -> Value:
    blocks = op.integers(1)
    return op.add(SpaceToBatch(blocks=blocks, padding=pairs(op, 2, len(blocks))), op.input(0))


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(op: Operator) -> Value:
    blocks = op.integers(1)
    return op.add(BatchToSpace(blocks=blocks, crops=pairs(op, 2, len(blocks))), op.input(0))
