"""Experimental operators that the standard dropped, but old files have and ONNX Runtime runs."""

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Floats, Ints, Operator, converts
from graphir.frontends.onnx.movement import strided_slice
from graphir.frontends.shapes import stood_along
from graphir.graph import Value
from graphir.layers.reduction import reduce_keeping_dims
from graphir.sizes import at_least


@converts("Affine")
def affine(op: Operator, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@converts("Scale")
def scaled(op: Operator, x: Value, *, scale: float = 1.0) -> Value:
    return x * scale


@converts("ScaledTanh")
def scaled_tanh(op: Operator, x: Value, *, alpha: float, beta: float) -> Value:
    return op.unary("tanh", x * beta) * alpha


@converts("ParametricSoftplus")
def parametric_softplus(op: Operator, x: Value, *, alpha: float, beta: float) -> Value:
    return op.unary("softplus", x * beta) * alpha


@converts("ImageScaler")
def image_scaler(op: Operator, x: Value, *, bias: Floats = (), scale: float = 1.0) -> Value:
    _, channels, _, _ = x.info.dims("NCHW")
    if not bias:
        return x * scale
    if len(bias) != channels:
        raise ShapeError(f"has {len(bias)} biases for {channels} channels")
    return x * scale + stood_along(op.constant(bias, x.info.dtype), 1, 4)


@converts("Crop")
def crop(op: Operator, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """`scale` is the size to keep, in which case the right and bottom borders do not count."""
    _, _, height, width = x.info.dims("NCHW")
    left, top, right, bottom = border
    rows, columns = scale or (height - top - bottom, width - left - right)
    spare = *border, rows, columns, height - top - rows, width - left - columns
    if not all(at_least(each, 0) for each in spare):
        raise ShapeError(f"border {border} and scale {scale} do not fit in {height}x{width}")
    return x[:, :, top : top + rows, left : left + columns]


converts("DynamicSlice")(strided_slice)


@converts("MeanVarianceNormalization")
def standardize_by_flags(
    op: Operator, x: Value, *, across_channels: bool = False, normalize_variance: bool = True
) -> Value:
    axes = tuple(axis for axis in range(x.info.rank) if across_channels or axis != 1)
    centred = x - reduce_keeping_dims("mean", x, axes)
    if not normalize_variance:
        return centred
    return centred / op.unary("sqrt", reduce_keeping_dims("mean", centred * centred, axes))
