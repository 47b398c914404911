"""Operators that combine the elements along some axes."""

from graphir.frontends.tflite.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import ArgReduce, Reduce, Softmax
from graphir.layers.reduction import ReduceFunction

_REDUCTIONS: dict[str, ReduceFunction] = {
    "SUM": "sum",
    "MEAN": "mean",
    "REDUCE_PROD": "prod",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}


@converts(*_REDUCTIONS)
def reduce(op: Operator) -> Value:
    x = op.input(0)
    # A scalar has nothing to reduce, whatever axes are given.
    axes = {x.info.axis(axis) for axis in op.integers(1)} if x.shape else set()
    layer = Reduce(
        function=_REDUCTIONS[op.kind],
        axes=tuple(sorted(axes)),
        keep_dims=bool(op.option("keep_dims")),
        quantization=op.quantization,
    )
    return op.add(layer, x)


@converts("ARG_MAX", "ARG_MIN")
def arg_reduce(op: Operator) -> Value:
    x = op.input(0)
    layer = ArgReduce(
        function="max" if op.kind == "ARG_MAX" else "min",
        axis=x.info.axis(op.integer(1)),
        dtype=op.output().dtype,
    )
    return op.add(layer, x)


@converts("SOFTMAX", "LOG_SOFTMAX")
def softmax(op: Operator) -> Value:
    x, log = op.input(), op.kind == "LOG_SOFTMAX"
    beta = 1.0 if log else op.option("beta", 0.0)
    return op.add(
        Softmax(axis=x.info.axis(-1), beta=beta, log=log, quantization=op.quantization), x
    )
