"""ONNX Runtime's own small operators, most of which the standard has since taken up."""

from typing import Literal, Unpack

from graphir.errors import ShapeError
from graphir.frontends.onnx import (
    constants,
    convolution,
    indexing,
    integer_products,
    movement,
    recurrent,
    sampling,
)
from graphir.frontends.onnx.conversion import Ints, Operator, Results, converts
from graphir.frontends.onnx.quantization import dequantize, quantize
from graphir.frontends.onnx.windows import WindowAttributes
from graphir.graph import Value
from graphir.layers import Gather, Reduce
from graphir.sizes import at_least
from graphir.tensor import DType

converts("com.microsoft.GatherND")(indexing.gather_nd)
converts("com.microsoft.GridSample")(sampling.grid_sample)
converts("com.microsoft.MatMulInteger16")(integer_products.integer_matmul)
converts("com.microsoft.Pad")(movement.pad)
converts("com.microsoft.Range")(constants.arange)
converts("com.microsoft.Trilu")(movement.triangle)


@converts("com.microsoft.ExpandDims")
def expand_dims(op: Operator, x: Value, axis: int) -> Value:
    return movement.unsqueeze(op, x, (axis,))


@converts("com.microsoft.UnfoldTensor")
def unfold(op: Operator, x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    """Windows along one axis, each of which becomes a new last axis."""
    axis = x.info.axis(dim)
    if min(size, step) < 1 or not at_least(x.shape[axis], size):
        raise ShapeError(f"windows of {size}, {step} apart, do not fit axis {dim} of {x.shape}")
    starts = indexing.counting(op, (x.shape[axis] - size) // step + 1, 0, 2) * step
    windows = op.add(Gather(axis=axis), x, starts + indexing.counting(op, size, 1, 2))
    return windows.transpose((*(a for a in range(x.info.rank + 1) if a != axis + 1), axis + 1))


@converts("com.microsoft.CDist")
def distances(
    op: Operator, a: Value, b: Value, *, metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean"
) -> Value:
    gaps = op.binary("squared_difference", a[:, None], b[None])
    squares = op.add(Reduce(function="sum", axes=(2,)), gaps)
    return squares if metric == "sqeuclidean" else op.unary("sqrt", squares)


@converts("com.microsoft.ConvTransposeWithDynamicPads")
def conv_transpose(
    op: Operator,
    x: Value,
    w: Value,
    padding: Ints | None = None,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Ints = (),
    **attributes: Unpack[WindowAttributes],
) -> Value:
    if padding:
        attributes["pads"] = padding
    return convolution.conv_transpose(
        op, x, w, bias, group=group, output_padding=output_padding, **attributes
    )


@converts("com.microsoft.GatedAdd")
def gated_add(op: Operator, x: Value, y: Value, gate: Value) -> Value:
    return x + y * gate


@converts("com.microsoft.ScaledSiLU")
def scaled_silu(op: Operator, x: Value, scale: Value | None = None, *, alpha: float = 1.0) -> Value:
    z = x * (alpha if scale is None else op.cast(scale, x.info.dtype))
    return z * op.unary("sigmoid", z)


@converts("com.microsoft.QLinearWhere")
def quantized_where(
    op: Operator,
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    left, right = dequantize(op, a, a_scale, a_zero), dequantize(op, b, b_scale, b_zero)
    return quantize(op, op.select(condition, left, right), y_scale, y_zero)


@converts("com.microsoft.DynamicQuantizeLSTM")
def quantized_lstm(
    op: Operator,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    p: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    input_forget: bool = False,
    **attributes: Unpack[recurrent.Attributes],
) -> Results:
    """In floats, without the error that ONNX Runtime adds by quantizing x and each step's h."""

    def real(codes: Value, scale: Value, zero: Value) -> Value:
        # There is a scale for each direction, or for each of its columns.
        shape = (codes.shape[0], 1, -1)
        steps = op.cast(codes, DType.FLOAT32) - op.cast(zero, DType.FLOAT32).reshape(shape)
        return (steps * scale.reshape(shape)).transpose((0, 2, 1))

    weights = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    rest = b, sequence_lens, initial_h, initial_c, p
    return recurrent.lstm(op, x, *weights, *rest, input_forget=input_forget, **attributes)
