"""Makes branches and loops from functions that add layers.

A function adds its layers to the graph around it, where it can read any tensor. What it added is
then copied into a body, and is left unused, to be pruned.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import attrs
import numpy as np

from graphir.errors import ShapeError
from graphir.graph.dag import Graph
from graphir.graph.node import Node, Value
from graphir.graph.sizing import add_twin, conditions_with, excerpt, needed_for, symbols_made
from graphir.layers import Boundary, Constant, Input, Layer
from graphir.layers.control import If, While
from graphir.layers.sizing import FromSizes, ReadSizes, Sizing
from graphir.sizes import Condition, as_symbol, larger, symbols_of
from graphir.tensor import DType, Shape, TensorInfo

_NO_LIMIT = 2**63 - 1


class Step(NamedTuple):
    """What one step of a loop gives."""

    carried: Sequence[Value]
    collected: Sequence[Value] = ()
    condition: Value | None = None
    """Whether to go on. None never stops the loop."""
    padded: Sequence[int] = ()
    """Which of the collected tensors may differ in size between steps."""


@attrs.frozen(kw_only=True)
class Argument(Boundary):
    """Stands for an input of a body while its layers are added."""

    info: TensorInfo

    def infer(self) -> tuple[TensorInfo]:
        return (self.info,)


def add_branch(
    condition: Value,
    then: Callable[[], Sequence[Value]],
    otherwise: Callable[[], Sequence[Value]],
    name: str | None = None,
) -> tuple[Value, ...]:
    """The results of `then` if the condition holds, and else those of `otherwise`."""
    graph = condition.graph
    first, second = (_Trace.of(graph, (), function) for function in (then, otherwise))
    if len(first.results) != len(second.results):
        raise ShapeError(
            f"the branches give {len(first.results)} and {len(second.results)} tensors"
        )
    new_sizes: list[int] = []
    shapes = []
    for x, y in zip(first.results, second.results, strict=True):
        if x.info.rank != y.info.rank:
            raise ShapeError(f"one branch gives {x.info} and the other {y.info}; match their ranks")
        differing = [a != b or first.makes(a) for a, b in zip(x.shape, y.shape, strict=True)]
        shapes.append(_opened(graph, x.shape, differing, new_sizes))
    captures = list(dict.fromkeys([*first.captures, *second.captures]))
    layer = If(
        then=first.body(captures),
        otherwise=second.body(captures),
        shapes=tuple(shapes),
        new_sizes=tuple(new_sizes),
    )
    return graph.add_node(layer, condition, *captures, name=name).outputs


def add_loop(
    graph: Graph,
    step: Callable[[Value, Sequence[Value]], Step],
    carried: Sequence[Value],
    limit: Value | int | None = None,
    condition: Value | None = None,
    name: str | None = None,
) -> tuple[Value, ...]:
    """Calls `step(number, carried)` for the layers of a step, perhaps several times.

    Returns the last carried tensors, and then the collected ones. `condition` lets it start.
    """
    infos, always = [value.info for value in carried], graph.constant(np.array(True))
    new_sizes: list[int] = []
    padded: list[int] = []

    def results(number: Value, *arguments: Value) -> list[Value]:
        made = step(number, arguments)
        if len(made.carried) != len(carried):
            raise ShapeError(f"a step gives {len(made.carried)} of {len(carried)} carried tensors")
        padded[:] = made.padded
        return [made.condition or always, *made.carried, *made.collected]

    # Each round opens the axes along which a step changed a carried tensor.
    while True:
        trace = _Trace.of(graph, [TensorInfo((), DType.INT64), *infos], results)
        opened = len(new_sizes)
        for at, (x, y) in enumerate(zip(infos, trace.results[1:], strict=False)):
            if x.rank != y.info.rank:
                raise ShapeError(f"a step turns a carried {x} into {y.info}; keep its rank")
            pairs = zip(x.shape, y.shape, strict=True)
            changed = [a != b and a not in new_sizes for a, b in pairs]
            infos[at] = x.with_shape(_opened(graph, x.shape, changed, new_sizes))
        if len(new_sizes) == opened:
            break
    shapes, growing = [info.shape for info in infos], symbols_of(*new_sizes)
    if collected := trace.results[1 + len(infos) :]:
        flags = [each.constant for each in (condition or always, trace.results[0])]
        if isinstance(limit, Value | None) or not all(x is not None and x.all() for x in flags):
            new_sizes.append(count := graph.new_size("steps"))
        else:
            count = larger(limit, 0)
        for y in collected:
            inner = [trace.makes(n) or bool(symbols_of(n) & growing) for n in y.shape]
            shapes.append((count, *_opened(graph, y.shape, inner, new_sizes)))
    layer = While(
        body=trace.body(trace.captures),
        carried=len(carried),
        padded=tuple(padded),
        shapes=tuple(shapes),
        new_sizes=tuple(new_sizes),
    )
    if not isinstance(limit, Value):
        limit = graph.size_tensor(_NO_LIMIT if limit is None else limit)
    inputs = limit, condition or always, *carried, *trace.captures
    return graph.add_node(layer, *inputs, name=name).outputs


def with_branch_taken(graph: Graph, branch: Node[If[Graph]], condition: bool) -> Graph:
    """A copy in which one body of the branch stands in its place."""
    body = branch.layer.then if condition else branch.layer.otherwise
    sizes = {
        symbol.name: size
        for shape, result in zip(branch.layer.shapes, body.outputs.values(), strict=True)
        for new, size in zip(shape, result.shape, strict=True)
        if new in branch.layer.new_sizes and (symbol := as_symbol(new))
    }
    result = Graph()
    result.metadata = dict(graph.metadata)
    twins: dict[Value, Value] = {}
    for node in graph:
        if node is not branch:
            add_twin(result, node, twins, sizes)
            continue
        twins |= zip(body.inputs.values(), map(twins.__getitem__, node.inputs[1:]), strict=True)
        for inner in body:
            if not body.is_port(inner):
                add_twin(result, inner, twins, {})
        twins |= zip(node.outputs, map(twins.__getitem__, body.outputs.values()), strict=True)
    result.conditions = conditions_with([*graph.conditions, *body.conditions], sizes)
    result.prune()
    return result


@attrs.frozen
class _Trace:
    """What a function added to a graph, as far as its results need it."""

    arguments: list[Value]
    nodes: list[Node[Layer]]
    captures: list[Value]
    results: list[Value]
    conditions: list[Condition]
    left_out: list[Node[Layer]]

    @staticmethod
    def of(
        graph: Graph, infos: Sequence[TensorInfo], function: Callable[..., Sequence[Value]]
    ) -> _Trace:
        arguments = [graph.add(Argument(info=info)) for info in infos]
        mark, known = len(graph), len(graph.conditions)
        try:
            results = list(function(*arguments))
        finally:
            conditions, graph.conditions[known:] = graph.conditions[known:], []
        added = [node for node in islice(graph.dag, mark, None) if not _is_outermost(node)]
        sizings = [node for node in added if isinstance(node.layer, Sizing)]
        inside = needed_for((y.node for y in results), sizings, set(added).__contains__)
        nodes = [node for node in added if node in inside]
        read = dict.fromkeys([*(x for node in nodes for x in node.inputs), *results])
        outside = [x for x in read if x.node not in inside and x not in set(arguments)]
        # A body has its own copies of constants, which its passes and backends must see.
        copied = [x.node for x in outside if isinstance(x.node.layer, Constant | FromSizes)]
        captures = [x for x in outside if x.node not in set(copied)]
        left_out = [node for node in sizings if node not in inside]
        return _Trace(arguments, copied + nodes, captures, results, conditions, left_out)

    def makes(self, size: int) -> bool:
        """Whether the size only has a value inside the body."""
        return any(symbols_of(size) & symbols_made(node) for node in self.nodes)

    def body(self, captures: Sequence[Value]) -> Graph:
        body = excerpt(self.nodes, [*self.arguments, *captures], self.results, Graph())
        # A condition on a size that was read, and then not used, goes with it.
        read = frozenset().union(*map(symbols_made, self.left_out))
        body.conditions = [c for c in self.conditions if not symbols_of(c.excess) & read]
        return body


def _is_outermost(node: Node[Layer]) -> bool:
    """A state is known from the start of a call, as are the sizes that inputs hold."""
    if isinstance(node.layer, Input):
        return True
    return isinstance(node.layer, ReadSizes) and not any(x.late for x in symbols_made(node))


def _opened(graph: Graph, shape: Shape, which: Sequence[bool], new_sizes: list[int]) -> Shape:
    """The shape with a new size along some axes. Those are added to `new_sizes`."""
    sizes = [graph.new_size("size") if new else n for n, new in zip(shape, which, strict=True)]
    new_sizes += [size for size, new in zip(sizes, which, strict=True) if new]
    return tuple(sizes)
