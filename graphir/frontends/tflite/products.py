"""Matrix products, and the weights that they share with convolutions."""

from graphir.errors import ShapeError, UnsupportedError
from graphir.frontends.shapes import swap_last_axes
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import Cast, FullyConnected, MatMul
from graphir.sizes import same
from graphir.tensor import DType


def symmetric(op: Operator, w: Value) -> Value:
    """Dynamic-range weights as signed codes: old files declare them uint8, but store int8."""
    if (quantization := w.info.quantization) is None:
        return w
    if any(quantization.zero_points):
        raise UnsupportedError(f"beside floats, weights need the zero point 0, but are {w.info}")
    signed = Cast(dtype=DType.INT8, quantization=quantization)
    return op.add(signed, w) if w.info.dtype is DType.UINT8 else w


def weights_for(op: Operator, x: Value, w: Value) -> Value:
    """Beside a float input, dynamic-range and half-precision weights become floats of its type."""
    return op.as_float(symmetric(op, w), x.info.dtype) if x.info.dtype.is_float else w


def bias_for(op: Operator, x: Value, slot: int) -> Value | None:
    bias = op.optional(slot)
    if bias is None or not bias.info.size:
        return None
    return weights_for(op, x, bias).reshape((-1,))


@converts("FULLY_CONNECTED")
def fully_connected(op: Operator) -> Value:
    if op.option("weights_format"):
        raise UnsupportedError("shuffled weights are not supported; export the model without them")
    x = op.widened(op.input(0))
    w = weights_for(op, x, op.input(1))
    _, depth = w.info.dims("OI")
    if not op.option("keep_num_dims"):
        if not depth or not same(x.info.size % depth, 0):
            raise ShapeError(f"input {x.shape} does not divide into rows of {depth} features")
        x = x.reshape((x.info.size // depth, depth))
    layer = FullyConnected(quantization=op.quantization)
    return op.activated(op.add(layer, x, w, bias_for(op, x, 2)))


@converts("BATCH_MATMUL")
def batch_matmul(op: Operator) -> Value:
    a = op.input(0)
    b = weights_for(op, a, op.input(1))
    a = swap_last_axes(a) if op.option("adj_x") else a
    b = swap_last_axes(b) if op.option("adj_y") else b
    return op.add(MatMul(quantization=op.quantization), a, b)
