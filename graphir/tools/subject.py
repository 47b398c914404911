"""What every tool starts from: a model, and the inputs of one call."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from graphir.errors import InputError
from graphir.frontends.graph_template import GraphTemplate
from graphir.frontends.loading import read_template
from graphir.graph import Graph
from graphir.graph.inference import check_reassigned
from graphir.graph.sizing import free_symbols
from graphir.graph.template import HasTemplate, Template
from graphir.graph.unsettled import hints_of
from graphir.runtime.arguments import as_input
from graphir.runtime.cases import Case
from graphir.runtime.model import Model
from graphir.runtime.program import Runnable
from graphir.runtime.routine import Routine
from graphir.runtime.specialiser import Compiler, Specialiser
from graphir.sizes import Condition, Sizes
from graphir.tensor import Array
from graphir.tools.samples import input_named, made_up, with_shapes_alike

ModelSource: TypeAlias = Graph | str | os.PathLike[str] | Template | HasTemplate
"""Whatever `compile` takes."""
Inputs: TypeAlias = Mapping[str, Any] | None


def opened(model: ModelSource) -> Template:
    if isinstance(model, Graph):
        if model.template is not None:
            return model.template
        check_reassigned(model)
        (template := GraphTemplate.of(model)).check_closed()
        return template
    if isinstance(model, Template):
        return model
    if isinstance(model, Model):
        raise InputError("the tools compile a model themselves; give them its path or its Graph")
    return model.template() if isinstance(model, HasTemplate) else read_template(model)


@attrs.frozen(eq=False)
class Subject:
    template: Template
    arrays: dict[str, Array]
    hints: dict[str, str]
    """Those of a loaded graph, which its template lacks."""
    is_dynamic: bool
    """Backends pick other kernels for such a model, even where all its sizes are fixed."""
    sizes: Sizes | None = None
    """Of a variant, whose inputs need not tell them."""

    @staticmethod
    def of(model: ModelSource, inputs: Inputs = None) -> Subject:
        """The inputs that are not given are made up."""
        if not isinstance(inputs, Mapping | None):
            kind = type(inputs).__name__
            raise InputError(f"inputs must be a dict of arrays by name, not a {kind}")
        template, given = opened(model), inputs or {}
        known = template.inputs | template.optional_inputs
        arrays = {name: as_input(name, input_named(name, known), x) for name, x in given.items()}
        settled = with_shapes_alike(known, {name: x.shape for name, x in arrays.items()})
        arrays |= made_up({name: settled[name] for name in template.inputs if name not in given})
        arrays = {name: arrays[name] for name in known if name in arrays}
        hints = hints_of(model) if isinstance(model, Graph) else {}
        return Subject(template, arrays, hints, not template.is_static)

    @property
    def is_usual(self) -> bool:
        """Whether the model has a static program for just these shapes."""
        return self.sizes is None and self._shapes == self.template.usual_shapes()

    def program(self, compiler: Compiler) -> tuple[Runnable, Sizes]:
        """What a Model would run for this call."""
        specialiser = Specialiser(self.template, compiler, has_usual_case=True)
        if self.sizes is None:
            return specialiser.program(self._shapes, self.arrays)
        ranks = tuple((name, info.rank) for name, info in self.template.inputs.items())
        return specialiser.find(Case(ranks), sizes := dict(self.sizes), self.arrays), sizes

    def graph(self, is_static: bool = False) -> tuple[Graph, Sizes]:
        """The one that this call's program starts from, to be edited, and its open sizes."""
        _, sizes = self.program(reader := _Reader(is_static))
        for node in reader.graph:
            node.hint = self.hints.get(node.name, node.hint)
        names = {each.name for each in free_symbols(reader.graph)}
        return reader.graph, {name: size for name, size in sizes.items() if name in names}

    def variant(self, graph: Graph, sizes: Sizes, more: Mapping[str, Array]) -> Subject:
        """For an edit of that graph, which may take `more` inputs."""
        return Subject(GraphTemplate.of(graph), {**self.arrays, **more}, {}, self.is_dynamic, sizes)

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: x.shape for name, x in self.arrays.items()}


class _Reader:
    """A Compiler that only keeps the graph."""

    def __init__(self, is_static: bool) -> None:
        self._is_static, self.graph = is_static, Graph()

    def why_static(self) -> str | None:
        return "a static graph is wanted" if self._is_static else None

    def build(
        self, graph: Graph, outputs: Sequence[str] | None
    ) -> tuple[Runnable, list[Condition]]:
        self.graph = graph
        ports: dict[str, Any] = {"input_names": [], "output_names": [], "initial_state": {}}
        return Routine(**ports, stages=(), tensors=(), results=(), parts=()), []


def graph_and_inputs(model: ModelSource, inputs: Inputs = None) -> tuple[Graph, dict[str, Array]]:
    """The graph at the shapes of its inputs, and those."""
    subject = Subject.of(model, inputs)
    return subject.graph(is_static=True)[0], subject.arrays
