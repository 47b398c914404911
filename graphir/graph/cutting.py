"""Finds a graph's tensors by name, and takes out the part that lies between some of them."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

from graphir.errors import GraphError, ShapeError
from graphir.graph.node import Node, Value
from graphir.graph.sizing import (
    add_twin,
    conditions_with,
    every_size,
    free_symbols,
    resized,
    symbols_made,
    symbols_needed,
)
from graphir.layers import Input, Layer, Output
from graphir.sizes import as_symbol, is_open, substituted, symbol, symbols_of
from graphir.sizes.dim import Symbol

if TYPE_CHECKING:
    from graphir.graph.dag import Graph

Ends: TypeAlias = Mapping[str, Value | str] | Iterable[Value | str]
"""Tensors or their names; in a mapping, by the names that they are to have."""

# Any product of a network's strides divides this, so it shows by how much a size was shrunk.
_MANY_STRIDES = 2**12 * 3**3 * 5**2 * 7**2


def find_tensor(graph: Graph, name: str) -> Value:
    values = [value for node in graph for value in node.outputs]
    known = {value.node.name: value for value in values if not value.slot}
    known |= {value.name: value for value in values} | graph.outputs | graph.inputs
    if name not in known:
        alike = difflib.get_close_matches(str(name), known)
        advice = f"the nearest are {alike}" if alike else "print(graph) shows them all"
        raise GraphError(f"the graph has no tensor called {name!r}; {advice}")
    return known[name]


def cut(graph: Graph, inputs: Ends, outputs: Ends | None) -> Graph:
    starts = _by_name(graph, inputs)
    ends = graph.outputs if outputs is None else _by_name(graph, outputs)
    if not ends:
        raise GraphError("a graph needs at least one output")
    if len(set(starts.values())) < len(starts):
        raise GraphError(f"two of the inputs {list(starts)} are the same tensor")
    needed = _needed(graph, starts, ends)
    # The part's new inputs tell their sizes themselves, where that can be worked out.
    part = _part(graph, starts, ends, needed)
    for name in starts:
        for axis in range(part.inputs[name].info.rank):
            part = _with_own_size(part, name, axis)
    untold = free_symbols(part) - _told(part.inputs.values())
    if late := sorted(each.name for each in untold if each.late):
        raise GraphError(f"the new inputs do not tell size {late[0]!r}; cut before its layer")
    if untold:
        tellers = [x.node for x in graph.inputs.values() if untold & _told([x])]
        part = _part(graph, starts, ends, needed.union(tellers))
        if any(each.late for each in free_symbols(part)):
            raise GraphError(f"the new inputs do not tell size {min(untold).name!r}; cut earlier")
    return part


def _by_name(graph: Graph, ends: Ends) -> dict[str, Value]:
    if isinstance(ends, str | Value):
        ends = [ends]
    if not isinstance(ends, Iterable):
        raise GraphError(f"takes a list or a dict of tensors or their names, not {ends!r}")
    if not isinstance(ends, Mapping):
        ends = {each.name if isinstance(each, Value) else each: each for each in ends}
    found = {}
    for name, each in ends.items():
        if not isinstance(name, str) or not name:
            raise GraphError(f"a name is a string that is not empty, not {name!r}")
        found[name] = each if isinstance(each, Value) else find_tensor(graph, each)
        if found[name].node not in graph:
            raise GraphError(f"{name!r} is not part of this graph; give the tensor by its name")
    return found


def _needed(graph: Graph, starts: dict[str, Value], ends: dict[str, Value]) -> set[Node[Layer]]:
    """The nodes from the starts to the ends, with the updates of the states that they read."""
    given = symbols_of(*(size for value in starts.values() for size in value.shape))
    makers = {each: node for node in graph for each in symbols_made(node) - given}
    updates = {
        graph.states[node.layer.name][0].node: node
        for node in graph
        if isinstance(node.layer, Output) and node.layer.is_state
    }
    fed, found = set(starts.values()), set()
    pending = [value.node for value in ends.values() if value not in fed]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [value.node for value in node.inputs if value not in fed]
            pending += [makers[each] for each in symbols_needed(node) if each in makers]
            pending += [updates[node]] if node in updates else []
            if both := symbols_made(node) & given:
                raise GraphError(
                    f"layer {node.name!r} is still needed, and makes size {min(both).name!r} of a "
                    "new input; make inputs of all its results, or of none"
                )
    return found


def _part(
    graph: Graph, starts: dict[str, Value], ends: dict[str, Value], nodes: set[Node[Layer]]
) -> Graph:
    part = type(graph)()
    part.metadata = dict(graph.metadata)
    fed = {x: part.add(Input(name=name, info=x.info), name=name) for name, x in starts.items()}
    twins = dict(fed)
    for node in dict.fromkeys([*(x.node for x in graph.inputs.values()), *graph]):
        if node in nodes:
            add_twin(part, node, twins, {})
            twins.update((y, fed[y]) for y in node.outputs if y in fed)
    for name, value in ends.items():
        part.add_node(Output(name=name), twins[value], name=name)
    known = free_symbols(part).union(*map(symbols_made, part))
    part.conditions = [each for each in graph.conditions if symbols_of(each.excess) <= known]
    return part


def _told(inputs: Iterable[Value]) -> set[Symbol]:
    """The symbols that a call reads off these inputs' shapes."""
    symbols = (as_symbol(size) for value in inputs for size in value.shape)
    return {each for each in symbols if each and not each.late}


def _with_own_size(part: Graph, name: str, axis: int) -> Graph:
    """Restates the graph in terms of one size of an input, if nothing in it needs to know more.

    A map that is (height + 1) // 2 high does not tell the height. But where the lowest and the
    highest height that give it lead to the same layers, any of them will do.
    """
    size = part.inputs[name].shape[axis]
    if not (unknown := sorted(symbols_of(size) - _told(part.inputs.values()))):
        return part
    own = symbol(unknown[0].name if as_symbol(size) else f"{name}_{axis}")
    ways = [way for way in _inverses(size, own, unknown) if substituted(size, way) == own]
    bare = part.copy()
    bare.conditions = []
    with contextlib.suppress(ShapeError):
        results = [resized(bare, way) for way in ways]
        if len(ways) >= len(unknown) and len({tuple(every_size(each)) for each in results}) == 1:
            results[0].conditions = conditions_with(part.conditions, ways[0])
            return results[0]
    return part


def _inverses(size: int, own: int, unknown: list[Symbol]) -> Iterator[dict[str, int]]:
    """Values for the unknown symbols that may make `size` equal `own`: the extreme ones."""
    names = [each.name for each in unknown]
    if len(names) > 1:
        yield from ({other: own if other == name else 1 for other in names} for name in names)
        return

    def at(value: int) -> int:
        return substituted(size, {names[0]: value})

    growth = at(2 * _MANY_STRIDES) - at(_MANY_STRIDES)
    if is_open(at(_MANY_STRIDES), growth) or growth <= 0:
        return
    stride, target = _MANY_STRIDES // growth, at(_MANY_STRIDES)
    near = range(_MANY_STRIDES - stride, _MANY_STRIDES + stride)
    if alike := [value for value in near if at(value) == target]:
        # A whole multiple of the stride comes first, since files often take that for granted.
        for value in _MANY_STRIDES, alike[0], alike[-1]:
            yield {names[0]: value + stride * (own - target)}
