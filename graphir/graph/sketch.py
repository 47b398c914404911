"""Collects the boxes and arrows of a graph's picture."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from graphir.display.boxes import Box
from graphir.display.text import sizes
from graphir.graph.node import Node, Value
from graphir.graph.sizing import with_sizes
from graphir.layers import Constant, Conv, Input, Layer, Output, Pool, ReadSizes, TransposeConv
from graphir.layers.control import Control
from graphir.layers.spatial import Windowed
from graphir.sizes import Sizes

if TYPE_CHECKING:
    from graphir.graph.dag import Graph

Sources: TypeAlias = Sequence[int]
"""The boxes that a tensor comes from. Weights have none, as they would double the boxes."""
Labeller: TypeAlias = Callable[[Node[Layer]], Box]


class Sketch:
    """A branch or a loop has a box at its start and one at its end, and its bodies between."""

    def __init__(self, known: Sizes) -> None:
        self.boxes: list[Box] = []
        self.arrows: dict[tuple[int, int], None] = {}
        self._known = known

    def add_graph(
        self, graph: Graph, inputs: Sequence[Sources] | None = None, label: Labeller | None = None
    ) -> list[Sources]:
        """With the sources of its `inputs`, its ports get no boxes. Returns its outputs'."""
        made: dict[Value, Sources] = dict(zip(graph.inputs.values(), inputs or (), strict=False))
        for node in graph:
            if isinstance(node.layer, Constant) or (inputs is not None and graph.is_port(node)):
                continue
            sources = [box for x in node.inputs for box in made.get(x, ())]
            last = self._add_node(node, sources, self.add_graph, label)
            made |= dict.fromkeys(node.outputs, (last,))
        return [made.get(y, ()) for y in graph.outputs.values()]

    def _add_node(
        self,
        node: Node[Layer],
        sources: Sources,
        add_body: Callable[[Graph, Sequence[Sources]], list[Sources]],
        label: Labeller | None = None,
    ) -> int:
        if not isinstance(node.layer, Control):
            return self._add(label(node) if label else box_of(node, self._known), sources)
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
        shape = _shapes(node, self._known)
        return self._add(Box(name=node.name, title=f"end of {node.layer.kind}", shape=shape), ends)

    def _add(self, box: Box, sources: Sources) -> int:
        self.boxes.append(box)
        self.arrows |= {(source, len(self.boxes) - 1): None for source in sources}
        return len(self.boxes) - 1


def box_of(node: Node[Layer], known: Sizes) -> Box:
    layer, shape = node.layer, _shapes(node, known)
    if isinstance(layer, Input | Output):
        is_state = layer.is_state if isinstance(layer, Output) else layer.initial is not None
        dtype = (node.outputs or node.inputs)[0].info.dtype
        role = f"{'state ' * is_state}{layer.kind.lower()}, {dtype}"
        return Box(name=layer.name, title=role, shape=shape, is_port=True)
    return Box(
        name=node.name,
        title=title_of(node, layer),
        shape=sizes(layer.new_sizes) if isinstance(layer, ReadSizes) else shape,
        backend=node.backend,
        origins=node.origins,
        refusals=dict(node.refusals),
    )


def title_of(node: Node[Layer], layer: Layer) -> str:
    """With the window of `layer`, which is the node's own or the main one fused into it."""
    kind = node.layer.kind
    if not isinstance(layer, Windowed):
        return kind
    window = layer.window if isinstance(layer, Pool) else node.inputs[1].shape[1:-1]
    if isinstance(layer, Conv | TransposeConv) and layer.groups > 1:
        kind = f"{'Depthwise' if node.inputs[1].shape[-1] == 1 else 'Grouped'}{kind}"
    strides = layer.strides[:1] if len(set(layer.strides)) == 1 else layer.strides
    return f"{kind} {sizes(window)}" + (f" /{sizes(strides)}" if max(strides) > 1 else "")


def _shapes(node: Node[Layer], known: Sizes) -> str:
    return ", ".join(sizes(with_sizes(x.shape, known)) for x in node.outputs or node.inputs)
