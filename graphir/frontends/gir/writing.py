"""From a Graph to a .gir file."""

from typing import Any

import attrs

from graphir.errors import UnsupportedError, error_context
from graphir.frontends.gir import container
from graphir.frontends.gir.fields import Encoder, Fields
from graphir.frontends.gir.schema import (
    Description,
    StoredBody,
    StoredCondition,
    StoredNode,
    StoredOutput,
    stored_name,
)
from graphir.frontends.source import Source, SourceTemplate
from graphir.graph import Graph
from graphir.graph.inference import check_reassigned
from graphir.graph.unsettled import OpenGraph, hints_of
from graphir.sizes.conditions import strictest


def encoded(graph: Graph) -> list[memoryview]:
    """The pieces of the graph's file, in order. Most weights among them are not copies."""
    encoder = _GraphEncoder()
    if graph.template is None:
        stored = _stored(graph, encoder)
        description = Description(
            nodes=stored.nodes, conditions=stored.conditions, metadata=graph.metadata
        )
    else:
        description = Description(source=_source(graph), metadata=graph.metadata)
    text = encoder.record(Description, description)
    if encoder.has_bodies or encoder.sizes.entries:
        return container.pack(text | {"sizes": encoder.sizes.entries}, encoder.arrays.pieces, 2)
    del text["conditions"]
    return container.pack(text, encoder.arrays.pieces, 1)


class _GraphEncoder(Encoder):
    has_bodies = False

    def body(self, value: Graph) -> dict[str, Any]:
        self.has_bodies = True
        return self.record(StoredBody, _stored(value, self))

    def named_layer(self, kind: Any, value: Any) -> dict[str, Any]:
        return {"class": stored_name(type(value)), "fields": self.record(type(value), value)}


def _stored(graph: Graph, encoder: Encoder) -> StoredBody:
    check_reassigned(graph)
    conditions = (StoredCondition(**each._asdict()) for each in strictest(graph.conditions))
    return StoredBody(nodes=_nodes(graph, encoder), conditions=tuple(conditions))


def _source(graph: Graph) -> Source:
    if not isinstance(graph.template, SourceTemplate):
        raise UnsupportedError("a model stays dynamic only if it was read from a file")
    source = graph.template.source
    return source if isinstance(graph, OpenGraph) else attrs.evolve(source, hints=hints_of(graph))


def _nodes(graph: Graph, encoder: Encoder) -> tuple[StoredNode, ...]:
    # The order of the Input nodes is the order of the arguments, even if edits came between.
    starts = [*graph.inputs.values(), *(start for start, _ in graph.states.values())]
    nodes = dict.fromkeys([*(value.node for value in starts), *graph])
    position = {node: index for index, node in enumerate(nodes)}
    stored = []
    for node in nodes:
        with error_context(f"layer {node.name!r} ({node.layer.kind})"):
            name = stored_name(cls := type(node.layer))
            fields = Fields(encoder.record(cls, node.layer))
        outputs = [
            StoredOutput(dtype=y.info.dtype, shape=y.shape, label=y.label) for y in node.outputs
        ]
        stored.append(
            StoredNode(
                name=node.name,
                layer=name,
                fields=fields,
                inputs=tuple((position[x.node], x.slot) for x in node.inputs),
                outputs=tuple(outputs),
                origins=node.origins,
                hint=node.hint,
            )
        )
    return tuple(stored)
