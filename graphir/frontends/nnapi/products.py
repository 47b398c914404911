"""Matrix products."""

import math

from graphir.errors import ShapeError
from graphir.frontends.nnapi.operation import Operation, converter
from graphir.frontends.recurrent import ACTIVATIONS
from graphir.frontends.shapes import swap_last_axes
from graphir.graph import Value
from graphir.layers import Concat, FullyConnected, MatMul, Pad, Reduce


def check_scales(op: Operation, w: Value) -> None:
    """Checks what the layers assume of quantized weights `w` [O, ...] and of the bias, input 2."""
    x, weights, bias = op.inputs[0].info.quantization, w.info.quantization, op.inputs[2]
    if x is None or weights is None:
        return
    if weights.axis not in (None, 0):
        raise ShapeError("the filter's scales must run along its output channels")
    if weights.axis is None and bias.scale:
        product = x.scale * weights.scale
        if not math.isclose(bias.scale, product, rel_tol=0.01):
            raise ShapeError(
                f"the bias has scale {bias.scale:g}, but it must be the input's times the "
                f"weights', {product:g}"
            )


@converter("FULLY_CONNECTED", inputs=4)
def fully_connected(op: Operation) -> Value:
    x, w, bias = map(op.tensor, range(3))
    check_scales(op, w)
    rows = x.reshape((-1, w.info.dims("OI")[1]))
    return op.activate(op.add(FullyConnected(quantization=op.quantization), rows, w, bias), 3)


@converter("BATCH_MATMUL", inputs=4)
def batch_matmul(op: Operation) -> Value:
    a, b = (swap_last_axes(op.tensor(i)) if op.flag(i + 2) else op.tensor(i) for i in range(2))
    return op.add(MatMul(quantization=op.quantization), a, b)


@converter("SVDF", inputs=7, optional=[3])
def svdf(op: Operation) -> tuple[Value, Value]:
    """Each unit sums `rank` filters, and each filter weighs its latest responses to x."""
    x, feature_weights, time_weights, state = map(op.tensor, (0, 1, 2, 4))
    (batch, _), (filters, memory) = x.info.dims("BI"), time_weights.info.dims("FM")
    rank = op.integer(5)
    if rank < 1 or filters % rank:
        raise ShapeError(f"rank {rank} does not divide the {filters} filters")
    newest = op.add(FullyConnected(), x, feature_weights)[..., None]
    responses = op.add(Concat(axis=2), state.reshape((batch, filters, memory))[..., :-1], newest)
    weighed = (responses * time_weights).reshape((batch, filters // rank, rank * memory))
    y = op.add(Reduce(function="sum", axes=(2,)), weighed)
    if (bias := op.optional(3)) is not None:
        y = y + bias
    shifted = op.add(Pad(padding=((0, 0), (0, 0), (0, 1))), responses[..., 1:])
    return shifted.reshape(state.shape), op.choice(6, "activation", ACTIVATIONS)(y)
