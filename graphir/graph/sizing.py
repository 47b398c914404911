"""The open sizes of a graph: which it has, what they must satisfy, and putting others for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from graphir.errors import ShapeError, error_context
from graphir.graph.inference import inferred
from graphir.graph.node import L, Node, Value
from graphir.layers import Constant, Input, Layer, Output
from graphir.layers.control import Control
from graphir.layers.sizing import FromSizes, Sizing
from graphir.sizes import Condition, Dim, at_least, noting, substituted, symbols_of
from graphir.sizes.conditions import strictest
from graphir.sizes.dim import Symbol
from graphir.tensor import TensorInfo

if TYPE_CHECKING:
    from graphir.graph.dag import Graph


def symbols_made(node: Node[Layer]) -> frozenset[Symbol]:
    return symbols_of(*node.layer.new_sizes) if isinstance(node.layer, Sizing) else frozenset()


def symbols_needed(node: Node[Layer]) -> frozenset[Symbol]:
    """Those that must be known before the node runs."""
    shapes = (size for value in (*node.inputs, *node.outputs) for size in value.shape)
    found = symbols_of(*shapes, *_sizes_in(node.layer))
    if isinstance(node.layer, Control):
        found = found.union(*map(free_symbols, node.layer.bodies.values()))
    return found - symbols_made(node)


def size_names(node: Node[Layer]) -> set[str]:
    """All that an input has, or that a layer and its bodies make."""
    names = {each.name for each in symbols_of(*_sizes_in(node.layer))}
    bodies = node.layer.bodies.values() if isinstance(node.layer, Control) else ()
    return names.union(*(body._size_names for body in bodies))


def free_symbols(graph: Graph) -> frozenset[Symbol]:
    """Those that the graph has, and gives no value to."""
    used = symbols_of(*(each.excess for each in graph.conditions))
    used = used.union(*map(symbols_needed, graph.dag))
    return used.difference(*map(symbols_made, graph.dag))


def every_size(graph: Graph) -> Iterator[int]:
    """The sizes of all its tensors, and the open ones in its layers' fields, in order."""
    for node in graph:
        yield from (size for value in node.outputs for size in value.shape)
        yield from _sizes_in(node.layer)
        for body in node.layer.bodies.values() if isinstance(node.layer, Control) else ():
            yield from every_size(body)


def needed_for(
    roots: Iterable[Node[Layer]],
    sizings: Iterable[Node[Layer]],
    within: Callable[[Node[Layer]], bool] = lambda node: True,
) -> set[Node[Layer]]:
    """The roots, their ancestors, and the `sizings` that they wait for, while `within` holds."""
    makers = {symbol: node for node in sizings for symbol in symbols_made(node)}
    found: set[Node[Layer]] = set()
    pending = list(roots)
    while pending:
        if (node := pending.pop()) not in found and within(node):
            found.add(node)
            pending += [value.node for value in node.inputs]
            if makers:
                pending += [makers[each] for each in symbols_needed(node) if each in makers]
    return found


def conditions_of(graph: Graph) -> list[Condition]:
    """All that its layers, and whoever made it, take for granted."""
    conditions = list(graph.conditions)
    for node in graph:
        conditions += _assumed_in_bodies(node.layer)
        infos = [value.info for value in (*node.inputs, *node.outputs)]
        if all(info.is_static for info in infos) and not any(_sizes_in(node.layer)):
            continue
        with noting() as noted:
            inferred(node.layer, infos[: len(node.inputs)])
            for size in (size for value in node.outputs for size in value.shape):
                at_least(size, 0)
        conditions += [each._replace(layer=node.name) for each in noted]
    return strictest(conditions)


def _assumed_in_bodies(layer: Layer) -> Iterator[Condition]:
    """On the sizes of the model's inputs. Only its reader can make a body for others."""
    for body in layer.bodies.values() if isinstance(layer, Control) else ():
        yield from (c for c in body.conditions if not any(x.late for x in symbols_of(c.excess)))
        for node in body.dag:
            yield from _assumed_in_bodies(node.layer)


def with_sizes(setting: Any, sizes: Mapping[str, int]) -> Any:
    """A layer, a TensorInfo or one of their fields, with other sizes for some of the symbols."""
    if isinstance(setting, Dim):
        return substituted(setting, sizes)
    if type(setting) is tuple:
        return tuple(with_sizes(each, sizes) for each in setting)
    if isinstance(setting, Control):
        bodies: dict[str, Any] = {n: resized(body, sizes) for n, body in setting.bodies.items()}
        shapes, new_sizes = with_sizes((setting.shapes, setting.new_sizes), sizes)
        return attrs.evolve(setting, shapes=shapes, new_sizes=new_sizes, **bodies)
    if isinstance(setting, Layer | TensorInfo) and any(_sizes_in(setting)):
        fields = (field for field in attrs.fields(type(setting)) if field.init)
        changes = {f.alias: with_sizes(getattr(setting, f.name), sizes) for f in fields}
        return attrs.evolve(setting, **changes)
    return setting


def resized(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    """A copy with other sizes for some of the symbols. Each layer is checked again."""
    result = type(graph)()
    result.metadata = dict(graph.metadata)
    twins: dict[Value, Value] = {}
    for node in graph:
        add_twin(result, node, twins, sizes)
    result.conditions = conditions_with(graph.conditions, sizes)
    return result


def conditions_with(conditions: Iterable[Condition], sizes: Mapping[str, int]) -> list[Condition]:
    """Those that are still open. One that is now false is an error."""
    left = []
    for each in conditions:
        if isinstance(excess := substituted(each.excess, sizes), Dim):
            left.append(each._replace(excess=excess))
        elif not each.holds(sizes):
            raise ShapeError(f"layer {each.layer!r} needs {each}")
    return left


def add_twin(
    graph: Graph, node: Node[L], twins: dict[Value, Value], sizes: Mapping[str, int]
) -> Node[Layer]:
    """Adds a node of another graph, on the `twins` of its inputs, and notes its outputs'."""
    with error_context(f"layer {node.name!r} ({node.layer.kind})"):
        layer = with_sizes(node.layer, sizes) if sizes else node.layer
        if isinstance(layer, FromSizes) and not any(_sizes_in(layer)):
            layer = Constant(data=layer.numbers())
    twin = graph.add_node(layer, *(twins[value] for value in node.inputs), name=node.name)
    twin.origins, twin.hint = node.origins, node.hint
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        twins[old], new.label = new, old.label
    return twin


def excerpt(
    nodes: Iterable[Node[Layer]], inputs: Sequence[Value], outputs: Sequence[Value], into: Graph
) -> Graph:
    """A graph of some nodes of another, which come inputs first. Its ports are numbered."""
    twins: dict[Value, Value] = {}
    for position, value in enumerate(inputs):
        twin = into.add(Input(name=str(position), info=value.info), name=f"{value.name}/input")
        twins[value], twin.label = twin, value.name
    for node in nodes:
        add_twin(into, node, twins, {})
    for position, value in enumerate(outputs):
        into.add_node(Output(name=str(position)), twins[value], name=f"{value.name}/output")
    return into


def _sizes_in(setting: object) -> Iterator[Dim]:
    if isinstance(setting, Dim):
        yield setting
    elif type(setting) is tuple:
        for each in setting:
            yield from _sizes_in(each)
    elif isinstance(setting, TensorInfo):
        yield from _sizes_in(setting.shape)
    elif isinstance(setting, Layer):
        for field in attrs.fields(type(setting)):
            yield from _sizes_in(getattr(setting, field.name))
