"""Operators that combine the elements along some axes."""

from graphir.frontends.tflite.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import (
    ArgReduce,
    CumSum,
    L2Normalize,
    LocalResponseNorm,
    NonMaxSuppression,
    Reduce,
    Softmax,
    TopK,
)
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
    x, log = op.widened(op.input()), op.kind == "LOG_SOFTMAX"
    beta = 1.0 if log else op.option("beta", 0.0)
    return op.add(
        Softmax(axis=x.info.axis(-1), beta=beta, log=log, quantization=op.quantization), x
    )


@converts("L2_NORMALIZATION")
def l2_normalization(op: Operator) -> Value:
    x = op.input()
    return op.activated(
        op.add(L2Normalize(axes=(x.info.axis(-1),), quantization=op.quantization), x)
    )


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(op: Operator) -> Value:
    x = op.input()
    layer = LocalResponseNorm(
        axes=(x.info.axis(-1),),
        size=2 * op.option("radius") + 1,
        alpha=op.option("alpha", 0.0),
        beta=op.option("beta", 0.0),
        bias=op.option("bias", 0.0),
    )
    return op.add(layer, x)


@converts("CUMSUM")
def cumsum(op: Operator) -> Value:
    x = op.input(0)
    layer = CumSum(
        axis=x.info.axis(op.integer(1)),
        exclusive=bool(op.option("exclusive")),
        reverse=bool(op.option("reverse")),
    )
    return op.add(layer, x)


@converts("TOPK_V2")
def top_k(op: Operator) -> tuple[Value, ...]:
    x = op.input(0)
    layer = TopK(k=op.size(1), axis=x.info.axis(-1), dtype=op.output(1).dtype)
    return op.graph.add_node(layer, x).outputs


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(op: Operator) -> tuple[Value, ...]:
    soft = op.kind == "NON_MAX_SUPPRESSION_V5"
    layer = NonMaxSuppression(
        max_detections=op.size(2),
        iou_threshold=op.number(3),
        score_threshold=op.number(4),
        sigma=op.number(5) if soft else 0.0,
    )
    indices, scores, count = op.graph.add_node(layer, op.input(0), op.input(1)).outputs
    return (indices, scores, count) if soft else (indices, count)
