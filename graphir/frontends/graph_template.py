"""A graph with open sizes, as the template of its static ones."""

from collections.abc import Mapping
from typing import Self

import attrs
import networkx as nx

from graphir.errors import GraphError, InputError
from graphir.graph import Graph
from graphir.graph.sizing import free_symbols, resized
from graphir.graph.snapshot import Snapshot
from graphir.graph.template import Template
from graphir.sizes import Sizes, as_symbol, is_open, substituted
from graphir.tensor import Array, Shape, TensorInfo


@attrs.define(kw_only=True, eq=False)
class GraphTemplate(Template):
    takes_symbols: bool = True
    takes_values: bool = False
    snapshot: Snapshot
    shapes: dict[str, Shape]
    """The inputs', with their symbols."""

    @classmethod
    def of(cls, graph: Graph) -> Self:
        inputs, outputs = (
            {name: value.info for name, value in ports.items()}
            for ports in (graph.inputs, graph.outputs)
        )
        return cls(
            inputs={name: _declared(info) for name, info in inputs.items()},
            outputs={name: _declared(info) for name, info in outputs.items()},
            size_names={
                name: tuple(str(size) if is_open(size) else None for size in info.shape)
                for name, info in (outputs | inputs).items()
            },
            open_sizes=frozenset(each.name for each in free_symbols(graph)),
            metadata=dict(graph.metadata),
            snapshot=Snapshot(graph),
            shapes={name: info.shape for name, info in inputs.items()},
        )

    def check_closed(self) -> None:
        """For a whole model, whose inputs must tell all the sizes that it does not work out."""
        told = {
            each.name for shape in self.shapes.values() for each in map(as_symbol, shape) if each
        }
        if untold := self.open_sizes - told:
            raise GraphError(f"no input has size {min(untold)!r} as one of its own; give one that")

    def open_shapes(self, ranks: Mapping[str, int], apart: bool = False) -> dict[str, Shape]:
        return dict(self.shapes)

    def usual_shapes(self) -> dict[str, Shape]:
        return {name: info.shape for name, info in self.inputs.items() if info.is_static}

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        sizes: dict[str, int] = {}
        for name, shape in shapes.items():
            for symbol, size in zip(map(as_symbol, self.shapes[name]), shape, strict=True):
                if symbol:
                    sizes.setdefault(symbol.name, size)
        for name, shape in shapes.items():
            if (wanted := tuple(substituted(size, sizes) for size in self.shapes[name])) != shape:
                raise InputError(f"input {name!r} is {self.shapes[name]}, so {wanted}, not {shape}")
        return self.graph_for(shapes, sizes, values)

    def graph_for(
        self, shapes: Mapping[str, Shape], sizes: Sizes, values: Mapping[str, Array]
    ) -> Graph:
        graph = self.snapshot.restore(Graph())
        return resized(graph, sizes) if sizes else graph

    def where_inputs_meet(self, first: str, second: str) -> str:
        graph = self.snapshot.restore(Graph())
        one, other = (
            nx.descendants(graph.dag, graph.inputs[name].node) for name in (first, second)
        )
        layer = next((node for node in graph if node in one and node in other), None)
        return f", for layer {layer.name!r}" if layer else ""


def _declared(info: TensorInfo) -> TensorInfo:
    return attrs.evolve(info, shape=[None if is_open(size) else size for size in info.shape])
