"""Whole graphs as parts of a new one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from graphir.builder.base import BuilderBase, layer_name
from graphir.errors import GraphError, ShapeError
from graphir.graph import Graph, Operand, Value
from graphir.graph.sizing import add_twin, conditions_with, symbols_made, with_sizes
from graphir.layers import BroadcastTo, Input, Output
from graphir.layers.control import Control
from graphir.sizes import as_symbol, same_shape
from graphir.sizes.dim import Symbol


class IncludingMethods(BuilderBase):
    def include(
        self, graph: Graph, inputs: Mapping[str, Operand] | None = None, *, name: str | None = None
    ) -> dict[str, Value]:
        """Adds all the layers of a graph, and returns its outputs by name.

        `inputs` feeds its inputs with tensors or numbers; one number fills a whole input. The
        others become inputs here. With `name`, its layers and states are called `name/...`.
        """
        if not isinstance(graph, Graph) or not isinstance(inputs, Mapping | None):
            raise GraphError("include() takes a Graph, and a dict by the names of its inputs")
        prefix = "" if name is None else f"{layer_name(name)}/"
        if graph.states:
            self._check_outermost("include")
        with self._checked_in_each_call("include", name):
            twins, sizes = self._feeds(graph, inputs or {})
        for each in _symbols_made_in(graph):
            sizes[each.name] = self._graph.new_size(each.name, each.signed)
        for node in graph:
            layer = node.layer
            if isinstance(layer, Input) and layer.initial is not None:
                twins[node.output] = self._graph.add(
                    attrs.evolve(layer, name=prefix + layer.name), name=prefix + node.name
                )
            elif isinstance(layer, Output) and layer.is_state:
                self.update_state(prefix + layer.name, twins[node.inputs[0]])
            elif not graph.is_port(node):
                twin = add_twin(self._graph, node, twins, sizes)
                if prefix:
                    self._graph.rename(twin, prefix + node.name)
                    for value in twin.outputs:
                        value.label = value.label and prefix + value.label
        self._graph.conditions += conditions_with(graph.conditions, sizes)
        self._graph.metadata = graph.metadata | self._graph.metadata
        return {output: twins[value] for output, value in graph.outputs.items()}

    def _feeds(
        self, graph: Graph, given: Mapping[str, Operand]
    ) -> tuple[dict[Value, Value], dict[str, int]]:
        """What stands for each input of the graph, and for each of its open sizes."""
        wanted = graph.inputs
        if unknown := [name for name in given if name not in wanted]:
            raise GraphError(f"there is no input {unknown[0]!r}; the graph takes {list(wanted)}")
        fed = {name: self._feed(wanted[name], x) for name, x in given.items()}
        sizes: dict[str, int] = {}
        for name, x in fed.items():
            for theirs, size in zip(map(as_symbol, wanted[name].shape), x.shape, strict=False):
                if theirs:
                    sizes.setdefault(theirs.name, size)
        twins = {}
        for name, value in wanted.items():
            info = with_sizes(value.info, sizes)
            if name not in fed:
                fed[name] = self.input(name, info.shape, info.dtype, info.quantization)
            x = fed[name]
            if info.rank and not x.info.rank and not isinstance(given[name], Value):
                x = self._graph.add(BroadcastTo(shape=info.shape), x)
            if x.info.with_shape(info.shape) != info or not same_shape(x.shape, info.shape):
                raise ShapeError(f"input {name!r} of the included graph is {info}, not {x.info}")
            twins[value] = x.reshape(info.shape)
        return twins, sizes

    def _feed(self, port: Value, x: Operand) -> Value:
        if port.info.quantization is None or isinstance(x, Value):
            return self._tensor(x, port.info.dtype)
        return self.constant(x, port.info.dtype, port.info.quantization)


def _symbols_made_in(graph: Graph) -> Iterator[Symbol]:
    for node in graph:
        yield from sorted(symbols_made(node))
        for body in node.layer.bodies.values() if isinstance(node.layer, Control) else ():
            yield from _symbols_made_in(body)
