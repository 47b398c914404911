"""From the bytes of a .gir file to its Template."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs

from graphir.errors import FileError, error_context
from graphir.frontends.gir import container
from graphir.frontends.gir.fields import Decoder, layer_classes
from graphir.frontends.gir.schema import (
    Description,
    StoredBody,
    StoredCondition,
    StoredNode,
    layer_class,
)
from graphir.frontends.gir.sizes import SizeReader
from graphir.frontends.graph_template import GraphTemplate
from graphir.frontends.source import Source
from graphir.graph import Graph, Node
from graphir.graph.sizing import free_symbols, symbols_made, symbols_needed
from graphir.graph.template import Template
from graphir.layers import Layer, While
from graphir.layers.control import Control
from graphir.limits import check_nesting
from graphir.sizes import Condition, as_symbol, same_shape, symbols_of
from graphir.sizes.dim import Symbol
from graphir.tensor import Array, DType, Shape


@attrs.define(kw_only=True, eq=False)
class GirTemplate(Template):
    """A file that holds one static graph."""

    graph: Graph

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        return self.graph.copy()


def read(file: memoryview) -> Template:
    """The model in `file`. Its weights are views of those bytes."""
    text, data = container.unpack(file)
    if not isinstance(text, dict):
        raise FileError("the .gir file's description is not a JSON object")
    decoder = _GraphDecoder(data, SizeReader(text.pop("sizes", [])))
    with _senseless_values():
        description: Description = decoder.record(Description, text)
    if description.source is not None and description.nodes is None:
        template = _embedded(description.source)
        if description.metadata is not None:
            template.metadata = description.metadata
        return template
    if description.source is not None or description.nodes is None:
        raise FileError("a .gir file holds either nodes or a source")
    graph = _graph(description.nodes, description.conditions, decoder)
    if any(symbols_needed(node) or symbols_made(node) for node in graph.dag) or graph.conditions:
        graph.metadata = description.metadata or {}
        (opened := GraphTemplate.of(graph)).check_closed()
        return opened
    return GirTemplate(
        inputs={name: value.info for name, value in graph.inputs.items()},
        outputs={name: value.info for name, value in graph.outputs.items()},
        metadata=description.metadata or {},
        graph=graph,
    )


def _embedded(source: Source) -> Template:
    for file in source.data, *source.external_data.values():
        if file.dtype != DType.UINT8.numpy or file.ndim != 1 or not file.flags.c_contiguous:
            raise FileError("an embedded file is not a plain run of bytes")
    with error_context(f"its embedded {source.format} model"):
        return source.read(None)


class _GraphDecoder(Decoder):
    _depth = 0

    def body(self, value: Any) -> Graph:
        self._depth += 1
        check_nesting(self._depth)
        stored: StoredBody = self.record(StoredBody, value)
        body = _graph(stored.nodes, stored.conditions, self)
        self._depth -= 1
        if body.states:
            raise FileError("a body cannot have a state")
        return body

    def named_layer(self, kind: Any, value: Any) -> Layer:
        if not issubclass(cls := layer_class(str(value["class"])), layer_classes(kind)):
            raise FileError(f"cannot be a {cls.__name__}")
        if not isinstance(value["fields"], dict):
            raise FileError(f"the fields of its {cls.__name__} are not a JSON object")
        layer: Layer = self.record(cls, value["fields"])
        return layer


def _graph(
    stored_nodes: Sequence[StoredNode], conditions: Sequence[StoredCondition], decoder: Decoder
) -> Graph:
    """Built as any other graph is, so every layer checks its fields and its inputs."""
    graph = Graph()
    graph.conditions = [Condition(each.excess, each.is_exact, each.layer) for each in conditions]
    nodes: list[Node[Layer]] = []
    used: set[Symbol] = set()
    for stored in stored_nodes:
        where = f"layer {stored.name!r} ({stored.layer})"
        with error_context(where), _senseless_values():
            layer = decoder.record(layer_class(stored.layer), stored.fields)
        for index, slot in stored.inputs:
            if not (0 <= index < len(nodes) and 0 <= slot < len(nodes[index].outputs)):
                raise FileError(f"{where} reads output {slot} of node {index}, which is not there")
        inputs = [nodes[index].outputs[slot] for index, slot in stored.inputs]
        with _senseless_values(f"{where}: "):
            node = graph.add_node(layer, *inputs, name=stored.name)
        found = [(str(y.info.dtype), y.shape) for y in node.outputs]
        promised = [(str(y.dtype), y.shape) for y in stored.outputs]
        # Another release may spell an open size in another way.
        pairs = zip(found, promised, strict=False)
        if len(found) != len(promised) or not all(
            a == b and same_shape(x, y) for (a, x), (b, y) in pairs
        ):
            raise FileError(f"{where} gives {found}, but gave {promised} when it was saved")
        if node.name != stored.name:
            raise FileError(f"{where} has no name of its own")
        if early := [each.name for each in symbols_made(node) & used if each.late]:
            raise FileError(
                f"{where} gives a value to size {min(early)!r}, which is in use already"
            )
        if isinstance(layer, Control) and (unset := _sizes_without_values(layer)):
            raise FileError(f"{where} gives no value to its size {min(unset).name!r}")
        used |= symbols_needed(node) | symbols_made(node)
        node.origins, node.hint = stored.origins, stored.hint
        for value, output in zip(node.outputs, stored.outputs, strict=True):
            value.label = output.label
        nodes.append(node)
    return graph


def _sizes_without_values(layer: Control[Graph]) -> frozenset[Symbol]:
    """Its new sizes come from its results' shapes. A body sees only those of carried tensors."""

    def told_by(shapes: Sequence[Shape]) -> set[Symbol | None]:
        return {as_symbol(size) for shape in shapes for size in shape}

    made = symbols_of(*layer.new_sizes)
    inside = made & frozenset().union(*map(free_symbols, layer.bodies.values()))
    carried = layer.shapes[: layer.carried] if isinstance(layer, While) else ()
    return (made - told_by(layer.shapes)) | (inside - told_by(carried))


@contextmanager
def _senseless_values(prefix: str = "") -> Iterator[None]:
    """A value of the right type may still be one that no class expects."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise FileError(f"{prefix}a stored value makes no sense: {error}") from None
