"""SVDF: filters over the features, and then over the history of each result."""

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.shapes import relabelled
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.frontends.tflite.products import bias_for, weights_for
from graphir.graph import Value
from graphir.layers import Cast, Clip, Concat, Conv, FullyConnected, Reduce
from graphir.tensor import DType, Quantization, TensorInfo


@converts("SVDF")
def svdf(op: Operator) -> Value:
    x, state, rank = op.input(0), op.input(4), op.option("rank")
    over_features, over_time = (weights_for(op, x, op.input(slot)) for slot in (1, 2))
    batch, features = x.info.dims("NI")
    filters, memory = over_time.info.dims("OT")
    if rank < 1 or filters % rank:
        raise ShapeError(f"rank {rank} does not divide {filters} filters")
    units, bias = filters // rank, bias_for(op, x, 3)
    if is_float := x.info.dtype.is_float:
        newest = op.add(FullyConnected(), x, over_features)
    else:
        rows = x.reshape((batch, 1, features))
        newest = _integer_sums(op, rows, over_features[:, None], None, state.info)
    older = state.reshape((batch, filters, memory))[..., 1:]
    history = op.add(Concat(axis=2), older, newest.reshape((batch, filters, 1)))
    op.update(4, history.reshape(state.shape))
    if is_float:
        terms = (history * over_time).reshape((batch, units, rank * memory))
        y = op.add(Reduce(function="sum", axes=(2,)), terms)
        return op.activated(y if bias is None else y + bias)
    # On integers LiteRT leaves the activation to the output's range.
    rows = history.reshape((batch, 1, filters * memory))
    weights = over_time.reshape((units, 1, rank * memory))
    return _integer_sums(op, rows, weights, bias, op.output().info, units).reshape((batch, units))


def _integer_sums(
    op: Operator, x: Value, w: Value, bias: Value | None, result: TensorInfo, groups: int = 1
) -> Value:
    """A convolution in 16 bits, since that layer rescales its sums in the same fixed point."""
    x_codes, w_codes, y_codes = (_whole(info) for info in (x.info, w.info, result))
    # LiteRT works this out in float32, and the last bit can tip a rounding.
    factor = np.float32(x_codes.scale) * np.float32(w_codes.scale) / np.float32(y_codes.scale)
    steps = Quantization(1.0, y_codes.zero_point)
    x = op.add(Cast(dtype=DType.INT16, quantization=Quantization(1.0, x_codes.zero_point)), x)
    if bias is None:  # Without one, the sums would be rescaled as 64-bit ones are.
        bias = op.graph.constant(np.zeros(w.shape[0], np.int32))
    layer = Conv(strides=(1,), dilations=(1,), padding=((0, 0),), groups=groups, quantization=steps)
    y = op.add(layer, x, relabelled(w, Quantization(factor)), bias)
    limits, zero = np.iinfo(result.dtype.numpy), y_codes.zero_point
    y = op.add(Clip(low=float(limits.min - zero), high=float(limits.max - zero)), y)
    return op.add(Cast(dtype=result.dtype, quantization=y_codes), y)


def _whole(info: TensorInfo) -> Quantization:
    if info.quantization is None or info.quantization.axis is not None:
        raise ShapeError(f"takes floats, or integers with one scale for each tensor, not {info}")
    return info.quantization
