"""Matrix products, and the weights that they share with convolutions."""

from graphir.errors import ShapeError, UnsupportedError
from graphir.frontends.arranging import swap_last_axes
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import Cast, Concat, FullyConnected, MatMul, Reduce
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
        if not depth or x.info.size % depth:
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


@converts("SVDF")
def svdf(op: Operator) -> Value:
    """Filters over the features, and then over the history of each result."""
    x, state, rank = op.input(0), op.input(4), op.option("rank")
    if not x.info.dtype.is_float:
        raise UnsupportedError(f"takes floats, not {x.info}; leave this operator unquantized")
    over_features, over_time = (weights_for(op, x, op.input(slot)) for slot in (1, 2))
    batch, _ = x.info.dims("NI")
    filters, memory = over_time.info.dims("OT")
    if rank < 1 or filters % rank:
        raise ShapeError(f"rank {rank} does not divide {filters} filters")
    newest = op.add(FullyConnected(), x, over_features)[..., None]
    history = op.add(Concat(axis=2), state.reshape((batch, filters, memory))[..., 1:], newest)
    op.update(4, history.reshape(state.shape))
    terms = (history * over_time).reshape((batch, filters // rank, rank * memory))
    y, bias = op.add(Reduce(function="sum", axes=(2,)), terms), bias_for(op, x, 3)
    return op.activated(y if bias is None else y + bias)
