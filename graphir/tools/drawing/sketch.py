"""Collects a picture's boxes and arrows, from a graph or from what it was compiled to."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from graphir.graph import Graph, Node, Value
from graphir.graph.sizing import with_sizes
from graphir.layers import Constant, Input, Layer, Output, ReadSizes
from graphir.layers.control import Control
from graphir.runtime.compiling.staging import is_driven
from graphir.sizes import Sizes
from graphir.tools.drawing.boxes import Box
from graphir.tools.layers import LayerInfo, title
from graphir.tools.parts import Part, Piece
from graphir.tools.text import sizes

Sources: TypeAlias = Sequence[int]
"""The boxes that a tensor comes from. Weights have none, as they would double the boxes."""


class Sketch:
    """A branch or a loop has a box at its start and one at its end, and its bodies between."""

    def __init__(
        self,
        known: Sizes,
        layers: Sequence[LayerInfo] = (),
        seconds: Mapping[str, float] | None = None,
    ) -> None:
        self.boxes: list[Box] = []
        self.arrows: dict[tuple[int, int], None] = {}
        self._known, self._seconds = known, seconds or {}
        self._layers = {layer.name: layer for layer in layers}

    def add_graph(
        self, graph: Graph, inputs: Sequence[Sources] | None = None, piece: Piece | None = None
    ) -> list[Sources]:
        """With the sources of its `inputs`, its ports get no boxes. Returns its outputs'."""
        made: dict[Value, Sources] = dict(zip(graph.inputs.values(), inputs or (), strict=False))
        for node in graph:
            if isinstance(node.layer, Constant) or (inputs is not None and graph.is_port(node)):
                continue
            sources = [box for x in node.inputs for box in made.get(x, ())]
            last = self._add_node(node, sources, self.add_graph, piece)
            made |= dict.fromkeys(node.outputs, (last,))
        return [made.get(y, ()) for y in graph.outputs.values()]

    def add_part(self, part: Part, inputs: Sequence[Sources] | None = None) -> list[Sources]:
        if part.parts:
            return self._add_stages(part, inputs)
        ends = [self.add_graph(piece.graph, inputs, piece) for piece in part.pieces]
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

    def _add_node(
        self,
        node: Node[Layer],
        sources: Sources,
        add_body: Callable[[Graph, Sequence[Sources]], list[Sources]],
        piece: Piece | None = None,
    ) -> int:
        if not isinstance(node.layer, Control):
            return self._add(self._box(node, piece), sources)
        start = self._add(Box(name=node.name, title=node.layer.kind, shape=""), sources)
        ends: list[int] = []
        for role, body in node.layer.bodies.items():
            first = self._add(Box(name=node.name, title=role, shape="", is_port=True), [start])
            count = len(self.boxes)
            results = add_body(body, [[first]] * len(body.inputs))
            ends += [box for each in results for box in each] or [first]
            # Layers that follow from constants and sizes alone are in the body too.
            heads = {head for _, head in self.arrows}
            self.arrows |= {
                (first, n): None for n in range(count, len(self.boxes)) if n not in heads
            }
        end = Box(name=node.name, title=f"end of {node.layer.kind}", shape=self._shapes(node, None))
        return self._add(end, ends)

    def _add(self, box: Box, sources: Sources) -> int:
        self.boxes.append(box)
        self.arrows |= {(source, len(self.boxes) - 1): None for source in sources}
        return len(self.boxes) - 1

    def _box(self, node: Node[Layer], piece: Piece | None) -> Box:
        layer, shape = node.layer, self._shapes(node, piece)
        if isinstance(layer, Input | Output):
            is_state = layer.is_state if isinstance(layer, Output) else layer.initial is not None
            dtype = (node.outputs or node.inputs)[0].info.dtype
            role = f"{'state ' * is_state}{layer.kind.lower()}, {dtype}"
            return Box(name=layer.name, title=role, shape=shape, is_port=True)
        info = self._layers.get(piece.names.get(node.name, "")) if piece else None
        return Box(
            name=info.name if info else node.name,
            title=info.title if info else title(node),
            shape=sizes(layer.new_sizes) if isinstance(layer, ReadSizes) else shape,
            backend=node.backend,
            origins=info.origins if info else node.origins,
            refusals=dict(node.refusals),
            seconds=self._seconds.get(info.name) if info else None,
        )

    def _shapes(self, node: Node[Layer], piece: Piece | None) -> str:
        known = piece.sizes if piece else self._known
        return ", ".join(sizes(with_sizes(x.shape, known)) for x in node.outputs or node.inputs)
