"""The products into which ONNX Runtime's optimiser folds their neighbours."""

import math
from collections.abc import Callable
from typing import Unpack

from graphir.errors import FileError, UnsupportedError
from graphir.frontends.onnx import convolution, elementwise, products, retired
from graphir.frontends.onnx.conversion import Floats, Operator, converts
from graphir.frontends.onnx.windows import WindowAttributes
from graphir.graph import Value
from graphir.layers import Clip

# Each takes the operator, x, and then the activation's parameters in the order of the file.
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "": lambda op, x: x,
    "Clip": lambda op, x, low=-math.inf, high=math.inf: op.add(Clip(low=low, high=high), x),
    "Elu": lambda op, x, a=1.0: elementwise.elu(op, x, alpha=a),
    "HardSigmoid": lambda op, x, a=0.2, b=0.5: elementwise.hard_sigmoid(op, x, alpha=a, beta=b),
    "HardSwish": lambda op, x, *_: op.unary("hard_swish", x),
    "LeakyRelu": lambda op, x, a=0.01: elementwise.leaky_relu(op, x, alpha=a),
    "ParametricSoftplus": lambda op, x, a, b: retired.parametric_softplus(op, x, alpha=a, beta=b),
    "Relu": elementwise.relu,
    "ScaledTanh": lambda op, x, a, b: retired.scaled_tanh(op, x, alpha=a, beta=b),
    "Selu": lambda op, x, a, g: elementwise.selu(op, x, alpha=a, gamma=g),
    "Sigmoid": lambda op, x: op.unary("sigmoid", x),
    "Softplus": lambda op, x: op.unary("softplus", x),
    "Softsign": elementwise.softsign,
    "Tanh": lambda op, x: op.unary("tanh", x),
    "ThresholdedRelu": lambda op, x, a=1.0: elementwise.thresholded_relu(op, x, alpha=a),
}


def _activated(op: Operator, x: Value, name: str, parameters: Floats) -> Value:
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"activation {name!r} is not one of {[*filter(None, _ACTIVATIONS)]}")
    try:
        return _ACTIVATIONS[name](op, x, *parameters)
    except TypeError:
        raise FileError(f"activation {name!r} cannot take the parameters {parameters}") from None


@converts("com.microsoft.FusedConv")
def fused_conv(
    op: Operator,
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    group: int = 1,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    y = convolution.conv(op, x, w, bias, group=group, **attributes)
    return _activated(op, y if residual is None else y + residual, activation, activation_params)


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    op: Operator,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    y = products.gemm(op, a, b, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
    given = activation_alpha, activation_beta, activation_gamma
    if activation_alpha is None and given != (None,) * 3:
        raise FileError("attribute 'activation_alpha' is missing")
    return _activated(op, y, activation, tuple(p for p in given if p is not None))


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    op: Operator,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_batch_a: bool = False,
    trans_batch_b: bool = False,
) -> Value:
    a, b = _arranged(op, a, trans_a, trans_batch_a), _arranged(op, b, trans_b, trans_batch_b)
    y = products.matmul(op, a, b)
    return y if alpha == 1 else y * alpha


def _arranged(op: Operator, x: Value, is_transposed: bool, has_rows_first: bool) -> Value:
    if x.info.rank < 2 or not (is_transposed or has_rows_first):
        return x
    *batch, rows, columns = range(x.info.rank)
    if has_rows_first:
        rows, *batch = *batch, rows
    return op.transpose(x, (*batch, columns, rows) if is_transposed else (*batch, rows, columns))


@converts("com.microsoft.GemmFastGelu")
def gemm_gelu(op: Operator, x: Value, w: Value, bias: Value | None = None) -> Value:
    y = products.matmul(op, x, w)
    return op.unary("gelu_tanh", y if bias is None else y + bias)
