"""Convolutions and matrix products of codes."""

from typing import Unpack

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Operator, converts
from graphir.frontends.onnx.convolution import convolve
from graphir.frontends.onnx.products import multiply
from graphir.frontends.onnx.quantization import labelled, quantization_of, to_codes, unlabelled
from graphir.frontends.onnx.windows import WindowAttributes
from graphir.graph import Value
from graphir.tensor import Array, DType, Quantization


@converts("QLinearConv", "com.microsoft.QLinearConv")
def quantized_conv(
    op: Operator,
    x: Value,
    x_scale: Array,
    x_zero: Array,
    w: Value,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Value | None = None,
    *,
    group: int = 1,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    x = labelled(op, x, Quantization(x_scale, x_zero))
    w = labelled(op, w, quantization_of(w.info, w_scale, w_zero, axis=0))
    y = convolve(op, x, w, bias, group, attributes, _in_type_of(x, y_scale, y_zero))
    return _codes(op, y, y_scale, y_zero)


@converts("QLinearMatMul")
def quantized_matmul(
    op: Operator,
    a: Value,
    a_scale: Array,
    a_zero: Array,
    b: Value,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Value:
    a = labelled(op, a, quantization_of(a.info, a_scale, a_zero, axis=-2))
    b = labelled(op, b, quantization_of(b.info, b_scale, b_zero, axis=-1))
    return _codes(op, multiply(op, a, b, _in_type_of(a, y_scale, y_zero)), y_scale, y_zero)


def _in_type_of(x: Value, scale: Array, zero: Array) -> Quantization:
    """A layer's output has its input's type, so between int8 and uint8 the zero point shifts."""
    if zero.itemsize != x.info.dtype.itemsize:
        raise ShapeError(f"cannot turn codes of {x.info.dtype} into {zero.dtype}")
    shift = np.iinfo(x.info.dtype.numpy).min - np.iinfo(zero.dtype).min
    return Quantization(scale, zero.astype(np.int64) + shift)


def _codes(op: Operator, y: Value, scale: Array, zero: Array) -> Value:
    if (dtype := DType.of(zero.dtype)) is y.info.dtype:
        return unlabelled(op, y)
    return to_codes(op, y, Quantization(scale, zero), dtype)


@converts("ConvInteger")
def integer_conv(
    op: Operator,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int = 1,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    x, w = centred(op, x, x_zero, axis=1), centred(op, w, w_zero, axis=0)
    return convolve(op, x, w, None, group, attributes)


@converts("MatMulInteger")
def integer_matmul(
    op: Operator, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return multiply(op, centred(op, a, a_zero, axis=-2), centred(op, b, b_zero, axis=-1))


def centred(op: Operator, codes: Value, zero: Value | None, axis: int) -> Value:
    """The codes less their zero point, in int32. A vector of zero points runs along `axis`."""
    if not codes.info.dtype.is_integer:
        raise ShapeError(f"codes are integers, not {codes.info}")
    wide = op.cast(codes, DType.INT32)
    if zero is None or (zero.constant is not None and not zero.constant.any()):
        return wide
    if zero.info.size == 1:
        zero = zero.reshape(())
    elif zero.info.rank == 1:
        axis = codes.info.axis(axis)
        zero = zero.reshape((codes.shape[axis], *[1] * (codes.info.rank - 1 - axis)))
    return wide - op.cast(zero, DType.INT32)
