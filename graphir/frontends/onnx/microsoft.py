"""The operators that ONNX Runtime's quantizer and optimiser write into ordinary models."""

from typing import Literal, Unpack

from graphir.errors import FileError
from graphir.frontends.onnx import elementwise, movement, normalization, pooling, products
from graphir.frontends.onnx.conversion import Operator, Results, converts
from graphir.frontends.onnx.integer_products import centred, integer_matmul
from graphir.frontends.onnx.quantization import dequantize, dynamic_quantize, quantize
from graphir.frontends.onnx.windows import WindowAttributes
from graphir.graph import Value
from graphir.layers.composing import widen
from graphir.tensor import DType


def _like(op: Operator, codes: Value, y: Value, scale: Value, zero: Value | None) -> Value:
    """`y` in codes of the type of `codes`."""
    return quantize(op, y, scale, zero, output_dtype=codes.info.dtype)


@converts("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def quantized_binary(
    op: Operator,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    left, right = dequantize(op, a, a_scale, a_zero), dequantize(op, b, b_scale, b_zero)
    y = left + right if op.call.operator.endswith("Add") else left * right
    return _like(op, a, y, y_scale, y_zero)


@converts("com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu")
def quantized_activation(
    op: Operator,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    real = dequantize(op, x, x_scale, x_zero)
    if op.call.operator.endswith("Sigmoid"):
        return _like(op, x, op.unary("sigmoid", real), y_scale, y_zero)
    return _like(op, x, elementwise.leaky_relu(op, real, alpha=alpha), y_scale, y_zero)


@converts("com.microsoft.QLinearSoftmax")
def quantized_softmax(
    op: Operator,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    softmax = normalization.softmax if opset >= 13 else normalization.softmax_of_rows
    y = softmax(op, dequantize(op, x, x_scale, x_zero), axis=axis)
    return _like(op, x, y, y_scale, y_zero)


@converts("com.microsoft.QLinearGlobalAveragePool")
def quantized_global_pool(
    op: Operator,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y_scale: Value,
    y_zero: Value,
    *,
    channels_last: Literal[0] = 0,
) -> Value:
    y = pooling.global_pool(op, dequantize(op, x, x_scale, x_zero))
    return _like(op, x, y, y_scale, y_zero)


@converts("com.microsoft.QLinearAveragePool")
def quantized_pool(
    op: Operator,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    ceil_mode: bool = False,
    channels_last: Literal[0] = 0,
    count_include_pad: bool = False,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    real = dequantize(op, x, x_scale, x_zero)
    y = pooling.average_pool(
        op, real, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **attributes
    )
    return _like(op, x, y, y_scale, y_zero)


@converts("com.microsoft.QLinearConcat")
def quantized_concat(
    op: Operator, y_scale: Value, y_zero: Value, *triples: Value, axis: int
) -> Value:
    if not triples or len(triples) % 3:
        raise FileError("takes codes, a scale and a zero point for each tensor")
    parts = [dequantize(op, *triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return quantize(op, movement.concat(op, *parts, axis=axis), y_scale, y_zero)


@converts("com.microsoft.QGemm")
def quantized_gemm(
    op: Operator,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    a, b = centred(op, a, a_zero, axis=0), centred(op, b, b_zero, axis=0 if trans_b else 1)
    sums = products.gemm(op, a, b, c, trans_a=trans_a, trans_b=trans_b)
    y = op.cast(sums, DType.FLOAT32) * (a_scale * b_scale * alpha)
    return y if y_scale is None else quantize(op, y, y_scale, y_zero)


@converts("com.microsoft.MatMulIntegerToFloat")
def scaled_matmul(
    op: Operator,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = op.cast(integer_matmul(op, a, b, a_zero, b_zero), a_scale.info.dtype) * (a_scale * b_scale)
    return y if bias is None else y + bias


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    op: Operator,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    codes, a_scale, a_zero = dynamic_quantize(op, a)
    return scaled_matmul(op, codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(op: Operator, x: Value, bias: Value | None = None) -> Value:
    is_fast = op.call.operator.endswith("FastGelu")
    return op.unary("gelu_tanh" if is_fast else "gelu", x if bias is None else x + bias)


@converts("com.microsoft.QuickGelu")
def quick_gelu(op: Operator, x: Value, *, alpha: float = 1.702) -> Value:
    return x * op.unary("sigmoid", x * alpha)


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    op: Operator,
    x: Value,
    skip: Value,
    scale: Value,
    offset: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = normalization.skipped(x, skip, bias)
    scale, offset = widen(scale), None if offset is None else widen(offset)
    y, *statistics = normalization.layer_norm(op, total, scale, offset, epsilon=epsilon)
    results = [op.cast(y, x.info.dtype), *statistics]
    return [*results, op.cast(total, x.info.dtype)] if op.wants(3) else results
