"""Operations that combine, rank or normalise the elements along some axes."""

from graphir.errors import GraphError
from graphir.frontends.nnapi.movement import at_least_1d
from graphir.frontends.nnapi.operation import Operation, converter
from graphir.graph import Value
from graphir.layers import ArgReduce, L2Normalize, LocalResponseNorm, Reduce, Softmax, TopK
from graphir.layers.reduction import ReduceFunction

_REDUCTIONS: dict[str, ReduceFunction] = {
    "MEAN": "mean",
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod",
    "REDUCE_SUM": "sum",
}


@converter(*_REDUCTIONS, inputs=3)
def reduce(op: Operation) -> Value:
    x = op.tensor(0)
    layer = Reduce(
        function=_REDUCTIONS[op.name],
        axes=tuple(sorted({x.info.axis(axis) for axis in op.integers(1)})),
        keep_dims=op.integer(2) > 0 if op.name == "MEAN" else op.flag(2),
        quantization=op.quantization,
    )
    return at_least_1d(op.add(layer, x))


@converter("ARGMAX", "ARGMIN", inputs=2)
def arg_reduce(op: Operation) -> Value:
    x = op.tensor(0)
    axis = x.info.axis(op.integer(1))
    layer = ArgReduce(function="max" if op.name == "ARGMAX" else "min", axis=axis)
    return at_least_1d(op.add(layer, x))


@converter("TOPK_V2", inputs=2)
def top_k(op: Operation) -> tuple[Value, ...]:
    x = op.tensor(0)
    layer = TopK(k=op.size(1), axis=x.info.axis(-1))
    return op.graph.add_node(layer, x).outputs


@converter("SOFTMAX", "LOG_SOFTMAX", inputs=(2, 3))
def softmax(op: Operation) -> Value:
    x, beta = op.tensor(0), op.real(1)
    if op.name == "SOFTMAX" and not beta > 0:
        raise GraphError(f"beta must be positive, not {beta}")
    layer = Softmax(
        axis=x.info.axis(op.integer(2, default=-1)),
        beta=beta,
        log=op.name == "LOG_SOFTMAX",
        quantization=op.quantization,
    )
    return op.add(layer, x)


@converter("L2_NORMALIZATION", inputs=(1, 2))
def l2_normalization(op: Operation) -> Value:
    x = op.tensor(0)
    axis = x.info.axis(op.integer(1, default=-1))
    return op.add(L2Normalize(axes=(axis,), quantization=op.quantization), x)


@converter("LOCAL_RESPONSE_NORMALIZATION", inputs=(5, 6))
def local_response_normalization(op: Operation) -> Value:
    x = op.tensor(0)
    layer = LocalResponseNorm(
        axes=(x.info.axis(op.integer(5, default=-1)),),
        size=2 * op.integer(1) + 1,
        bias=op.real(2),
        alpha=op.real(3),
        beta=op.real(4),
    )
    return op.add(layer, x)
