"""Runs a whole graph on `ref`, layer by layer, and keeps every tensor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from graphir.graph import Graph, Node, Value
from graphir.graph.sizing import add_twin, symbols_needed, with_sizes
from graphir.layers import Constant, If, Input, Layer, ReadSizes, Seed, While
from graphir.passes.evaluation import run_on_ref
from graphir.sizes import as_symbol, substituted
from graphir.tensor import Array

Adjust: TypeAlias = Callable[[Value, Array], Array]


def every_tensor(
    graph: Graph,
    feed: Mapping[str, Array],
    adjust: Adjust = lambda value, data: data,
    sizes: dict[str, int] | None = None,
) -> dict[Value, Array]:
    """All that a graph computes in its first call. `adjust` may swap each result for another.

    `sizes` has the open sizes that no input tells, and gains the others. Random numbers are the
    same each time.
    """
    sizes = {} if sizes is None else sizes
    for name, value in graph.inputs.items():
        _note(value.shape, feed[name].shape, sizes)
    tensors: dict[Value, Array] = {}
    for node in graph:
        layer = node.layer
        if isinstance(layer, Constant):
            tensors[node.output] = layer.data
        elif isinstance(layer, Input):
            tensors[node.output] = feed[layer.name] if layer.initial is None else layer.initial
        elif isinstance(layer, ReadSizes):
            _note(layer.new_sizes, map(int, tensors[node.inputs[0]].flat), sizes)
        elif node.outputs:
            results = _results(node, [tensors[x] for x in node.inputs], sizes)
            tensors.update(zip(node.outputs, map(adjust, node.outputs, results), strict=True))
    return tensors


def _results(node: Node[Layer], inputs: list[Array], sizes: dict[str, int]) -> list[Array]:
    layer = node.layer
    if isinstance(layer, Seed):
        return [np.array(layer.seed or 0).astype(np.uint64)]
    if isinstance(layer, If):
        results = _called(layer.then if inputs[0].item() else layer.otherwise, inputs[1:], sizes)
    elif isinstance(layer, While):
        results = _looped(layer, node, inputs, sizes)
    else:
        static = _at_sizes(node, sizes) if symbols_needed(node) else node
        is_known = isinstance(static.layer, Constant)
        return [np.asarray(static.output.constant)] if is_known else run_on_ref(static, inputs)
    for value, result in zip(node.outputs, results, strict=True):
        _note(value.shape, result.shape, sizes)
    return results


def _at_sizes(node: Node[Layer], sizes: Mapping[str, int]) -> Node[Layer]:
    graph = Graph()
    twins = {
        x: graph.add(Input(name=str(at), info=with_sizes(x.info, sizes)))
        for at, x in enumerate(node.inputs)
    }
    return add_twin(graph, node, twins, sizes)


def _called(body: Graph, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
    tensors = every_tensor(body, dict(zip(body.inputs, inputs, strict=True)), sizes=dict(sizes))
    return [tensors[y] for y in body.outputs.values()]


def _looped(
    layer: While[Graph], node: Node[Layer], inputs: list[Array], sizes: Mapping[str, int]
) -> list[Array]:
    (limit, goes_on), count = inputs[:2], layer.carried
    carried, others, rows = inputs[2 : 2 + count], inputs[2 + count :], list[list[Array]]()
    while goes_on.item() and len(rows) < limit.item():
        number = np.array(len(rows), np.int64)
        goes_on, *results = _called(layer.body, [number, *carried, *others], sizes)
        carried = results[:count]
        rows.append(results[count:])
    if rows:
        return [*carried, *map(np.stack, zip(*rows, strict=True))]
    unseen = dict(sizes)
    _note(layer.new_sizes, [0] * len(layer.new_sizes), unseen)
    return carried + [
        np.empty([0, *(substituted(size, unseen) for size in y.shape[1:])], y.info.dtype.numpy)
        for y in node.outputs[count:]
    ]


def _note(declared: Sequence[int], values: Iterable[int], sizes: dict[str, int]) -> None:
    for symbol, value in zip(map(as_symbol, declared), values, strict=True):
        if symbol:
            sizes[symbol.name] = value
