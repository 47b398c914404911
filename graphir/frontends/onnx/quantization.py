"""Between real values and codes, which in ONNX are plain integers beside a scale and a zero."""

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.block_weights import dequantized_blocks
from graphir.frontends.onnx.conversion import Operator, converts
from graphir.frontends.shapes import counted
from graphir.graph import Value
from graphir.layers import Cast, Clip, Dequantize, DynamicQuantize, Gather, Quantize
from graphir.layers.composing import widen
from graphir.sizes import same_shape
from graphir.tensor import Array, DType, Quantization, TensorInfo


def quantization_of(x: TensorInfo, scale: Array, zero: Array | None, axis: int) -> Quantization:
    """For all of `x` if there is one scale, and otherwise for each index along `axis`."""
    along = None if scale.size == 1 else x.axis(axis)
    return Quantization(scale, 0 if zero is None else zero, along)


def labelled(op: Operator, codes: Value, quantization: Quantization) -> Value:
    """Plain integers as a quantized tensor."""
    if codes.constant is not None:
        return op.graph.constant(codes.constant, quantization)
    return op.add(Cast(dtype=codes.info.dtype, quantization=quantization), codes)


def unlabelled(op: Operator, x: Value) -> Value:
    return op.add(Cast(dtype=x.info.dtype), x)


def to_codes(op: Operator, x: Value, quantization: Quantization, dtype: DType) -> Value:
    layer = Quantize(dtype=dtype, quantization=quantization, rounding="half_even")
    return unlabelled(op, op.add(layer, x))


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    op: Operator,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType = DType.UINT8,
    precision: DType | None = None,
    saturate: bool = True,
) -> Value:
    dtype = output_dtype if zero is None else zero.info.dtype
    if not dtype.is_integer:
        raise ShapeError(f"codes are integers, not {dtype}")
    precision = precision or (scale.info.dtype if scale.info.dtype.is_float else DType.FLOAT32)
    real = op.cast(x, precision)
    if precision is DType.FLOAT32 and (fixed := _fixed(x, scale, zero, axis, block_size)):
        return to_codes(op, real, fixed, dtype)
    divisor = op.cast(_spread(op, scale, x, axis, block_size), precision)
    steps = op.unary("round", widen(real / divisor))
    if zero is not None:
        steps = steps + op.cast(_spread(op, zero, x, axis, block_size), steps.info.dtype)
    limits = np.iinfo(dtype.numpy)
    return op.cast(op.add(Clip(low=float(limits.min), high=float(limits.max)), steps), dtype)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    op: Operator,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Value:
    dtype = output_dtype or scale.info.dtype
    if fixed := _fixed(x, scale, zero, axis, block_size):
        return op.add(Dequantize(dtype=dtype), labelled(op, x, fixed))
    codes, scales, zeros = x.constant, scale.constant, None if zero is None else zero.constant
    in_blocks = block_size and scale.info.size > 1 and x.info.dtype in (DType.INT8, DType.UINT8)
    if in_blocks and codes is not None and scales is not None and (zero is None) == (zeros is None):
        scales = scales.astype(np.float32 if dtype is DType.FLOAT32 else scales.dtype, copy=False)
        real = dequantized_blocks(op.graph, codes, scales, zeros, x.info.axis(axis), block_size)
        return op.cast(real, dtype)
    steps = op.cast(x, DType.FLOAT32)
    if zero is not None:
        steps = steps - op.cast(_spread(op, zero, x, axis, block_size), DType.FLOAT32)
    return op.cast(steps * op.cast(_spread(op, scale, x, axis, block_size), DType.FLOAT32), dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(op: Operator, x: Value) -> tuple[Value, ...]:
    return op.graph.add_node(DynamicQuantize(), x).outputs


def _fixed(
    x: Value, scale: Value, zero: Value | None, axis: int, block_size: int
) -> Quantization | None:
    """The quantization, unless it is computed, comes in blocks or has a scale that is not one."""
    scales = scale.constant
    if scales is None or block_size or (zero is not None and zero.constant is None):
        return None
    if not np.all((scales > 0) & np.isfinite(scales)):
        return None
    return quantization_of(x.info, scales, None if zero is None else zero.constant, axis)


def _spread(op: Operator, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, made to broadcast against x."""
    if parameter.info.size == 1:
        return parameter.reshape(())
    axis = x.info.axis(axis)
    length = x.shape[axis]
    if not block_size:
        return parameter.reshape((length, *[1] * (x.info.rank - 1 - axis)))
    blocks = (*x.shape[:axis], -(-length // block_size), *x.shape[axis + 1 :])
    if not same_shape(parameter.shape, blocks):
        raise ShapeError(f"blocks of {block_size} need scales {blocks}, not {parameter.shape}")
    block = op.binary("floor_div", counted(op.graph, length), block_size)
    return op.add(Gather(axis=axis), parameter, block)
