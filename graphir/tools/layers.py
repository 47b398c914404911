"""Describes the layers of a compiled graph in the terms of the user's file."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import attrs

from graphir.display.text import sizes
from graphir.graph import Graph, Node, Value
from graphir.graph.sketch import title_of
from graphir.kernel.fusion import Fused
from graphir.layers import (
    Boundary,
    Cast,
    Dequantize,
    Input,
    Layer,
    Quantize,
    Reshape,
    Seed,
    Transpose,
)
from graphir.layers.control import Control
from graphir.layers.sizing import FromSizes
from graphir.tensor import Shape
from graphir.tools.costs import main_layer, operations, traffic

# Frontends put these around an operator's real work.
_GLUE = (Boundary, Cast, Dequantize, Quantize, Reshape, Transpose)
_GLUE_KINDS = {kind.__name__ for kind in _GLUE}
_MOST_KINDS_SHOWN = 3


@attrs.frozen(kw_only=True)
class LayerInfo:
    """A layer that runs."""

    name: str
    kind: str
    title: str
    """Its kind, its window and what was fused into it, as in `Conv 3x3 /2 + Clip`."""
    origins: tuple[str, ...]
    """The layers of the file that it stands for."""
    backend: str
    refusals: dict[str, str]
    """Why each backend that was asked earlier declined."""
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    dtype: str
    operations: int
    bytes: int
    """Like `operations`, in all its runs."""
    within: tuple[str, ...] = ()
    """The bodies that it is in, outermost first, such as `body of loop`."""
    runs: int = 1
    """How often the call runs it. Its shapes are those of the first time."""

    @property
    def shapes(self) -> str:
        """The first input's and the first output's."""
        return " -> ".join(sizes(shape) for shape in (*self.inputs[:1], *self.outputs[:1]))


class _Unfused(NamedTuple):
    name: str
    kind: str
    origins: frozenset[str]


class History:
    """Remembers a graph's layers as the file has them, and as the passes leave them."""

    def __init__(self, graph: Graph) -> None:
        self.file_layers = dict.fromkeys(name for n in computed_nodes(graph) for name in n.origins)
        """The names of those that depend on an input."""
        self._optimised: dict[str, list[_Unfused]] = defaultdict(list)

    def note_optimised(self, graph: Graph) -> None:
        """After the passes: whatever is missing later was fused by a backend."""
        for node in computed_nodes(graph):
            if node.origins and not is_glue(node):
                unfused = _Unfused(node.name, node.layer.kind, frozenset(node.origins))
                self._optimised[node.origins[0]].append(unfused)

    def describe(self, nodes: Sequence[Node[Layer]]) -> list[LayerInfo]:
        running = {node.name for node in nodes}
        return [self._describe(node, running) for node in nodes]

    def _describe(self, node: Node[Layer], running: Collection[str]) -> LayerInfo:
        return LayerInfo(
            name=node.name,
            kind=node.layer.kind,
            title=title(node) + self._fused(node, running),
            origins=tuple(name for name in node.origins if name in self.file_layers),
            backend=str(node.backend),
            refusals=dict(node.refusals),
            inputs=tuple(value.shape for value in node.inputs),
            outputs=tuple(value.shape for value in node.outputs),
            dtype=str(node.outputs[0].info.dtype) if node.outputs else "",
            operations=operations(node),
            bytes=traffic(node),
        )

    def _fused(self, node: Node[Layer], running: Collection[str]) -> str:
        if len(node.origins) == 1 and not isinstance(node.layer, Fused):
            return ""  # Other parts of the same layer may have been fused, but not into this one.
        kinds = [
            each.kind
            for origin in node.origins
            for each in self._optimised.get(origin, ())
            if each.origins.issubset(node.origins)
            and (each.name == node.name or each.name not in running)
        ]
        if node.layer.kind in kinds:
            kinds.remove(node.layer.kind)
        elif not (isinstance(node.layer, Fused) and node.layer.kind in _GLUE_KINDS):
            return ""  # It is a part of what those layers were decomposed into.
        if len(kinds) > _MOST_KINDS_SHOWN:
            return f" + {len(kinds)} more"
        return "".join(f" + {kind}" for kind in kinds)


def computed_nodes(graph: Graph) -> list[Node[Layer]]:
    """The layers that depend on an input, an open size or a random number, in order."""
    live: dict[Node[Layer], None] = {}
    for node in graph:
        is_source = isinstance(node.layer, Input | FromSizes | Seed)
        if is_source or any(value.node in live for value in node.inputs):
            live[node] = None
    return [x for x in live if isinstance(x.layer, Control) or not isinstance(x.layer, Boundary)]


def is_glue(node: Node[Layer]) -> bool:
    return isinstance(node.layer, _GLUE)


def title(node: Node[Layer]) -> str:
    return title_of(node, main_layer(node))


def named_tensors(graph: Graph) -> dict[str, Value]:
    """What the file's layers compute, by name, in order. The steps inside a layer are left out."""
    tensors: dict[str, Value] = {}
    for node in computed_nodes(graph):
        for value in node.outputs:
            if value.label or any(user.origins != node.origins for user in value.users):
                tensors.setdefault(value.name, value)
    return tensors
