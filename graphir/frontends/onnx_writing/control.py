"""Branches, loops, sizes as tensors, and random numbers."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from graphir.frontends.onnx_writing.document import described, element_type
from graphir.frontends.onnx_writing.writer import OnDemand, Writer, Written, writes
from graphir.graph import Graph, Node, Value
from graphir.layers import If, Range, ReadSizes, Seed, SizeTensor, While
from graphir.layers.composing import cast
from graphir.layers.control import Control
from graphir.tensor import DType, TensorInfo

_FLAG = TensorInfo((), DType.BOOL)


@writes
def size_tensor(node: Node[SizeTensor], out: Writer) -> Written:
    layer, sizes = node.layer, out.ints(node.layer.sizes)
    shaped = sizes if len(layer.shape) == 1 else out.op("Reshape", sizes, out.ints(layer.shape))
    return out.cast(shaped, DType.INT64, layer.dtype)


@writes
def range_(node: Node[Range], out: Writer) -> Written:
    layer = node.layer
    numbers = out.op("Range", *map(out.sizes.scalar, (0, layer.count, 1)))
    if layer.step != 1:
        numbers = out.op("Mul", numbers, out.ints([layer.step]))
    if layer.start != 0:
        numbers = out.op("Add", numbers, out.ints([layer.start]))
    return out.cast(numbers, DType.INT64, layer.dtype)


@writes
def read_sizes(node: Node[ReadSizes], out: Writer) -> Sequence[Written]:
    numbers = cast(node.inputs[0], DType.INT64).reshape((len(node.layer.new_sizes),))
    for at, size in enumerate(node.layer.new_sizes):
        out.sizes.define(size, functools.partial(out.name, numbers[at : at + 1]))
    return ()


@writes
def seed(node: Node[Seed], out: Writer) -> Written:
    given = None if node.layer.seed is None else float(node.layer.seed)
    dtype = element_type(DType.FLOAT64)
    number = out.op("RandomUniform", shape=[1], dtype=dtype, high=2.0**53, seed=given)
    return out.cast(out.op("Squeeze", number), DType.FLOAT64, DType.UINT64)


@writes
def branch(node: Node[If[Graph]], out: Writer) -> Sequence[Written]:
    condition, *others = node.inputs
    then, otherwise = (_body(out, body, {}, others) for body in node.layer.bodies.values())
    flag = out.name(condition.reshape(()))
    names = out.op_with(len(node.outputs), "If", flag, then_branch=then, else_branch=otherwise)
    return _with_sizes_read(node, names, out)


@writes
def loop(node: Node[While[Graph]], out: Writer) -> Sequence[Written]:
    (limit, condition, *others), count = node.inputs, node.layer.carried
    number, *carried = [x.info for x in node.layer.body.inputs.values()][: 1 + count]
    padded = [count + at for at in node.layer.padded]

    def written(change: Callable[[int, str], list[onnx.NodeProto]]) -> list[str]:
        """`change` gives the nodes that make another result of each one that is to be padded."""
        own = {out.document.new_name(f"{node.name}/argument"): info for info in (number, *carried)}
        body = _body(out, node.layer.body, own, others[count:])
        body.input.insert(1, described(out.document.new_name(f"{node.name}/goes_on"), _FLAG))
        for at in padded:
            body.node.extend(change(at, body.output[1 + at].name))
            body.output[1 + at].CopyFrom(onnx.ValueInfoProto(name=body.node[-1].output[0]))
        inputs = map(out.name, (limit.reshape(()), condition.reshape(()), *others[:count]))
        return out.op_with(len(node.outputs), "Loop", *inputs, body=body)

    def step(operator: str, *inputs: str, **attributes: Any) -> onnx.NodeProto:
        result = out.document.new_name(f"{node.name}/{operator}")
        return helper.make_node(operator, inputs, [result], **attributes)

    def grown(at: int, row: str) -> list[onnx.NodeProto]:
        shape, (zeros, longest) = step("Shape", row), sizes[at]
        after = step("Sub", longest, shape.output[0])
        pads = step("Concat", zeros, after.output[0], axis=0)
        return [shape, after, pads, step("Pad", row, pads.output[0])]

    # ONNX stacks only rows of one shape, so a first run of the loop finds the largest.
    shapes = written(lambda at, row: [step("Shape", row)]) if padded else []
    sizes = {}
    for at in padded:
        rank = node.outputs[at].info.rank - 1
        rows = out.op("Reshape", shapes[at], out.ints([-1, rank]))
        zeros = out.ints([0] * rank)
        sizes[at] = (
            zeros,
            out.op("Max", zeros, out.op("ReduceMax", rows, out.ints([0]), keepdims=0)),
        )
    return _with_sizes_read(node, written(grown), out)


def _with_sizes_read(node: Node[Control[Graph]], names: list[str], out: Writer) -> list[str]:
    for name, y in zip(names, node.outputs, strict=True):
        out.sizes.read_from(name, tuple(n if n in node.layer.new_sizes else 0 for n in y.shape))
    return names


def _body(
    out: Writer, body: Graph, own: Mapping[str, TensorInfo], captures: Sequence[Value]
) -> onnx.GraphProto:
    """Its first inputs are `own`, which only a loop has. It reads the others from outside."""
    graph = body.copy()
    outside = (OnDemand(functools.partial(out.name, x), out.order(x)) for x in captures)
    given: list[Written] = [*own, *outside]
    inner = Writer(out.document, graph, dict(zip(graph.inputs.values(), given, strict=True)), out)
    for name, info in own.items():
        inner.sizes.read_from(name, info.shape)
    results = list(graph.outputs.values())
    inner.write_all()
    if own:
        results[0] = results[0].reshape(())
    outputs = [described(inner.op("Identity", inner.name(y)), y.info, False) for y in results]
    inputs = [described(name, info, False) for name, info in own.items()]
    return helper.make_graph(inner.nodes, inner.body_name, inputs, outputs)
