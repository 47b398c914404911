"""Collects a picture's boxes and arrows from what a graph was compiled to."""

from collections.abc import Mapping, Sequence
from functools import partial

import attrs

from graphir.display.boxes import Box
from graphir.graph import Graph, Node
from graphir.graph.sketch import Sketch, Sources, box_of
from graphir.layers import Layer
from graphir.runtime.compiling.staging import is_driven
from graphir.sizes import Sizes
from graphir.tools.layers import LayerInfo, title
from graphir.tools.parts import Part, Piece


class CompiledSketch(Sketch):
    def __init__(
        self, known: Sizes, layers: Sequence[LayerInfo], seconds: Mapping[str, float] | None
    ) -> None:
        super().__init__(known)
        self._layers, self._seconds = {layer.name: layer for layer in layers}, seconds or {}

    def add_part(self, part: Part, inputs: Sequence[Sources] | None = None) -> list[Sources]:
        if part.parts:
            return self._add_stages(part, inputs)
        ends = [
            self.add_graph(piece.graph, inputs, partial(self._box, piece)) for piece in part.pieces
        ]
        if not ends:  # It has not run, and is compiled only then.
            return self.add_graph(part.given or part.graph, inputs)
        return [[box for sources in each for box in sources] for each in zip(*ends, strict=True)]

    def _add_stages(self, whole: Part, inputs: Sequence[Sources] | None) -> list[Sources]:
        """A stage's ports are named for the tensors of the graph that it was cut from."""
        graph, parts = whole.graph, {part.given: part for part in whole.parts}
        pairs = zip(graph.inputs.values(), inputs or (), strict=False)
        made: dict[str, Sources] = {x.name: sources for x, sources in pairs}
        waiting = [x for x in graph if is_driven(x) or (inputs is None and graph.is_port(x))]

        def add_body(body: Graph, sources: Sequence[Sources]) -> list[Sources]:
            return self.add_part(parts[body], sources)

        def add_what_is_ready() -> None:
            for node in list(waiting):
                if all(x.name in made or x.constant is not None for x in node.inputs):
                    sources = [box for x in node.inputs for box in made.get(x.name, ())]
                    last = self._add_node(node, sources, add_body)
                    made.update({y.name: (last,) for y in node.outputs})
                    waiting.remove(node)

        add_what_is_ready()
        for stage, part in parts.items():
            if stage is not None and part.within == whole.within:
                ends = self.add_part(part, [made.get(x.name, ()) for x in stage.inputs.values()])
                made |= zip((y.name for y in stage.outputs.values()), ends, strict=True)
                add_what_is_ready()
        return [made.get(y.name, ()) for y in graph.outputs.values()]

    def _box(self, piece: Piece, node: Node[Layer]) -> Box:
        if (box := box_of(node, piece.sizes)).is_port:
            return box
        if (info := self._layers.get(piece.names.get(node.name, ""))) is None:
            return attrs.evolve(box, title=title(node))
        seconds = self._seconds.get(info.name)
        return attrs.evolve(
            box, name=info.name, title=info.title, origins=info.origins, seconds=seconds
        )
