"""What every tool starts from: a model's graph as its file has it, and inputs for it."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from graphir.errors import InputError, error_context
from graphir.frontends.graph_template import GraphTemplate
from graphir.frontends.loading import read_template
from graphir.graph import Graph
from graphir.graph.sizing import free_symbols
from graphir.graph.unsettled import OpenGraph, hints_of
from graphir.runtime.arguments import as_input
from graphir.runtime.model import Model
from graphir.runtime.signatures import Signature
from graphir.runtime.staging import is_driven
from graphir.template import HasTemplate, Template, ValuesNeeded
from graphir.tensor import Array, TensorInfo
from graphir.tools.samples import input_named, made_up, with_shapes_alike

ModelSource: TypeAlias = Graph | str | os.PathLike[str] | Template | HasTemplate
"""Whatever `compile` takes."""
Inputs: TypeAlias = Mapping[str, Any] | None


def opened(model: ModelSource) -> Graph | Template:
    if isinstance(model, Graph):
        if model.template is None and free_symbols(model):
            return GraphTemplate.of(model)
        return model.template or model
    if isinstance(model, Template):
        return model
    if isinstance(model, Model):
        raise InputError("the tools compile a model themselves; give them its path or its Graph")
    return model.template() if isinstance(model, HasTemplate) else read_template(model)


def input_infos(model: Graph | Template) -> dict[str, TensorInfo]:
    if isinstance(model, Template):
        return dict(model.inputs)
    return {name: value.info for name, value in model.inputs.items()}


def graph_and_inputs(model: ModelSource, inputs: Inputs = None) -> tuple[Graph, dict[str, Array]]:
    """A graph that may be edited, and its inputs. Those that are not given are made up."""
    if not isinstance(inputs, Mapping | None):
        raise InputError(f"inputs must be a dict of arrays by name, not a {type(inputs).__name__}")
    source, given = opened(model), inputs or {}
    required = input_infos(source)
    known = required | (source.optional_inputs if isinstance(source, Template) else {})
    arrays = {name: as_input(name, input_named(name, known), x) for name, x in given.items()}
    settled = with_shapes_alike(known, {name: x.shape for name, x in arrays.items()})
    arrays |= made_up({name: settled[name] for name in required if name not in given})
    arrays = {name: arrays[name] for name in known if name in arrays}
    if isinstance(source, Graph):
        return source.copy(), arrays
    graph = _specialised(source, arrays)
    graph.template = None if source.is_static else source
    if isinstance(model, Graph) and not isinstance(model, OpenGraph):
        hints = hints_of(model)
        for node in graph:
            node.hint = hints.get(node.name)
    return graph, arrays


def _specialised(template: Template, arrays: Mapping[str, Array]) -> Graph:
    shapes = {name: x.shape for name, x in arrays.items()}
    values: dict[str, Array] = {}
    where = Signature(template, {name: x.ndim for name, x in arrays.items()}).describe(shapes)
    while True:
        try:
            with error_context(where):
                graph = template.specialise(shapes, values)
            read = {n for n, x in graph.inputs.items() if any(map(is_driven, x.users))}
            if read and template.takes_values:
                raise ValuesNeeded(read)
            return graph
        except ValuesNeeded as need:
            values |= {name: arrays[name].copy() for name in need.names}
