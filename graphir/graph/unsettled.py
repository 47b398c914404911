"""What `load` gives for a file that does not settle one graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphir.errors import InputError
from graphir.graph.dag import Graph

if TYPE_CHECKING:
    from graphir.graph.template import Template

_PARTS_OF_A_GRAPH = frozenset(vars(Graph()))


class OpenGraph(Graph):
    """Has a template and no layers: it can be compiled and saved, but not read or edited."""

    def __init__(self, template: Template, reason: str) -> None:
        self.template = self._template = template
        self.metadata = dict(template.metadata)
        self._reason = reason

    def __getattr__(self, name: str) -> object:
        if name in _PARTS_OF_A_GRAPH:
            raise InputError(self._reason)
        raise AttributeError(name)

    def copy(self) -> OpenGraph:
        twin = OpenGraph(self._template, self._reason)
        twin.metadata = dict(self.metadata)
        return twin

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<open Graph: {list(self._template.inputs)} -> {list(self._template.outputs)}>"

    __str__ = __repr__

    def _repr_svg_(self) -> None:
        return None


def hints_of(graph: Graph) -> dict[str, str]:
    """The backend that each layer asks for, if it does. An open graph has no layer to ask."""
    nodes = () if isinstance(graph, OpenGraph) else graph
    return {node.name: node.hint for node in nodes if node.hint}
