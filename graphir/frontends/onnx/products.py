"""Matrix products."""

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import FullyConnected, MatMul
from graphir.layers.base import check_fits
from graphir.layers.composing import widen
from graphir.sizes import same_shape
from graphir.tensor import DType, Quantization


@converts("MatMul")
def matmul(op: Operator, a: Value, b: Value) -> Value:
    return multiply(op, a, b)


def multiply(op: Operator, a: Value, b: Value, quantization: Quantization | None = None) -> Value:
    """numpy's matmul, in which a vector stands for a row on the left and a column on the right."""
    if b.info.rank == 2 and op.is_weight(b):
        if not same_shape(a.shape[-1:], b.shape[:1]):
            raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        layer = FullyConnected(quantization=quantization, rounding="half_even")
        return op.add(layer, a, op.transpose(b, (1, 0)))
    is_row, is_column = a.info.rank == 1, b.info.rank == 1
    y = op.add(
        MatMul(quantization=quantization, rounding="half_even"),
        a[None] if is_row else a,
        b[:, None] if is_column else b,
    )
    *batch, rows, columns = y.shape
    return y.reshape((*batch, *[rows] * (not is_row), *[columns] * (not is_column)))


@converts("Gemm")
def gemm(
    op: Operator,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    if abs(alpha) < 1 and a.info.dtype is DType.FLOAT16:
        # The product may only fit its type once it is scaled.
        wide = widen(a), widen(b), c and widen(c)
        y = gemm(op, *wide, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
        return op.cast(y, a.info.dtype)
    if trans_a and a.info.rank > 1:
        a = op.transpose(a, (*range(a.info.rank - 2), -1, -2))
    w = b if trans_b else op.transpose(b, (1, 0))
    outputs, _ = w.info.dims("NK")
    if c is None or beta == 0:
        return _scaled(op, op.add(FullyConnected(), a, w), alpha)
    check_fits(c.shape, (*a.shape[:-1], outputs))
    if alpha == 1 and c.shape in ((outputs,), (1, outputs)):
        return op.add(FullyConnected(), a, w, _scaled(op, c, beta).reshape((outputs,)))
    return _scaled(op, op.add(FullyConnected(), a, w), alpha) + _scaled(op, c, beta)


def _scaled(op: Operator, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if x.info.dtype.is_float or factor.is_integer():
        return x * factor
    return op.cast(op.cast(x, DType.FLOAT64) * factor, x.info.dtype)
