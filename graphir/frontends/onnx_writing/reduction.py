"""Layers that combine or rank the elements along some axes."""

from graphir.errors import UnsupportedError
from graphir.frontends.onnx_writing.lowering import in_type_of, real
from graphir.frontends.onnx_writing.writer import Laid, Writer, Written, writes
from graphir.frontends.shapes import along
from graphir.graph import Node, Value
from graphir.layers import ArgReduce, CumSum, Pad, Reduce, Softmax, TopK
from graphir.passes.orders import Order
from graphir.sizes import is_open
from graphir.tensor import DType, Shape


def _left(order: Order, axes: Shape, keep_dims: bool) -> Order:
    """The order of the result's axes."""
    kept = [axis for axis in order if keep_dims or axis not in axes]
    return tuple(sorted(kept).index(axis) for axis in kept)


@writes
def reduce(node: Node[Reduce], out: Writer) -> Written:
    layer, (x,) = node.layer, node.inputs
    if not layer.axes:
        return x
    name, order = out.laid(x)
    axes = out.ints([order.index(axis) for axis in layer.axes])
    y = out.op(f"Reduce{layer.function.capitalize()}", name, axes, keepdims=int(layer.keep_dims))
    return Laid(y, _left(order, layer.axes, layer.keep_dims))


@writes
def arg_reduce(node: Node[ArgReduce], out: Writer) -> Written:
    layer, (name, order) = node.layer, out.laid(node.inputs[0])
    y = out.op(
        f"Arg{layer.function.capitalize()}",
        name,
        axis=order.index(layer.axis),
        keepdims=int(layer.keep_dims),
        select_last_index=int(layer.last),
    )
    return Laid(out.cast(y, DType.INT64, layer.dtype), _left(order, (layer.axis,), layer.keep_dims))


@writes
def softmax(node: Node[Softmax], out: Writer) -> Written:
    layer, (x,) = node.layer, node.inputs
    name, order = out.laid(x if layer.beta == 1 else x * layer.beta)
    operator = "LogSoftmax" if layer.log else "Softmax"
    return Laid(out.op(operator, name, axis=order.index(layer.axis)), order)


@writes
def top_k(node: Node[TopK], out: Writer) -> list[Written]:
    layer, (x,) = node.layer, node.inputs
    if x.info.quantization is not None:
        values, indices = node.graph.add_node(layer, real(x)).outputs
        return [in_type_of(x.info, values), indices]
    options = {"axis": layer.axis, "largest": int(layer.largest)}
    best, places = out.op_with(2, "TopK", out.name(x), out.ints([layer.k]), **options)
    return [best, out.cast(places, DType.INT64, layer.dtype)]


@writes
def cumulative(node: Node[CumSum], out: Writer) -> Written:
    layer, (x,) = node.layer, node.inputs
    if layer.product:
        return _running_product(layer, x)
    options = {"exclusive": int(layer.exclusive), "reverse": int(layer.reverse)}
    return out.op("CumSum", out.name(x), out.sizes.scalar(layer.axis), **options)


def _running_product(layer: CumSum, x: Value) -> Value:
    """Each round doubles how many factors an element holds."""
    axis, length = layer.axis, x.shape[layer.axis]
    if is_open(length):
        raise UnsupportedError("ONNX has no running product along an open size; settle that size")

    def shifted(x: Value, count: int) -> Value:
        margin = (0, count) if layer.reverse else (count, 0)
        padding = tuple(margin if each == axis else (0, 0) for each in range(x.info.rank))
        padded = x.graph.add(Pad(padding=padding, value=1), x)
        return along(padded, axis, slice(margin[1], margin[1] + length))

    y = shifted(x, 1) if layer.exclusive else x
    for power in range(max(length - 1, 0).bit_length()):
        y = y * shifted(y, 1 << power)
    return y
