"""Operators that combine the elements along some axes."""

from graphir.frontends.onnx.conversion import Ints, Operator, converts
from graphir.frontends.onnx.movement import distinct_axes
from graphir.graph import Value
from graphir.layers import ArgReduce, CumSum, Reduce
from graphir.layers.composing import widen
from graphir.layers.reduction import ReduceFunction, reduce_keeping_dims
from graphir.tensor import DType, Shape

_PLAIN: dict[str, ReduceFunction] = {
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceSum": "sum",
}
_SUMS = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")


@converts(*_PLAIN, *_SUMS)
def reduce(
    op: Operator,
    x: Value,
    axes: Ints = (),
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    if not axes and not noop_with_empty_axes:
        axes = tuple(range(x.info.rank))
    axes = tuple(sorted(distinct_axes(x.info, axes)))
    if function := _PLAIN.get(op.call.operator):
        return op.add(Reduce(function=function, axes=axes, keep_dims=keepdims), x) if axes else x
    y = op.cast(_sum_of_terms(op, x, axes), x.info.dtype)
    return y if keepdims else y.reshape([n for axis, n in enumerate(x.shape) if axis not in axes])


def _sum_of_terms(op: Operator, x: Value, axes: Shape) -> Value:
    def total(terms: Value) -> Value:
        return reduce_keeping_dims("sum", terms, axes) if axes else terms

    real = widen(x) if x.info.dtype.is_float else op.cast(x, DType.FLOAT64)
    match op.call.operator:
        case "ReduceL1":
            return total(op.unary("abs", x))
        case "ReduceSumSquare":
            return total(op.unary("square", widen(x)))
        case "ReduceL2":
            return op.unary("sqrt", total(op.unary("square", real)))
        case "ReduceLogSum":
            return op.unary("log", total(real))
    # Shifting by the largest term keeps exp in range, unless that term is infinite itself.
    peak = reduce_keeping_dims("max", real, axes)
    shift = op.select(op.compare("less", op.unary("abs", peak), float("inf")), peak, 0)
    return op.unary("log", total(op.unary("exp", real - shift))) + shift


@converts("ArgMax", "ArgMin")
def arg_reduce(
    op: Operator, x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
) -> Value:
    layer = ArgReduce(
        function="max" if op.call.operator == "ArgMax" else "min",
        axis=x.info.axis(axis),
        keep_dims=keepdims,
        last=select_last_index,
        dtype=DType.INT64,
    )
    return op.add(layer, x)


@converts("CumSum", "CumProd")
def running_total(
    op: Operator, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    product = op.call.operator == "CumProd"
    layer = CumSum(axis=x.info.axis(axis), exclusive=exclusive, reverse=reverse, product=product)
    return op.add(layer, x)
