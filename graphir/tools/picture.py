"""`draw`: a graph as boxes and arrows."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from graphir.errors import UnsupportedError
from graphir.graph import Graph, Node
from graphir.layers import Constant, Input, Layer, Output
from graphir.tools.boxes import Box, backend_colours
from graphir.tools.compiled import Compiled
from graphir.tools.layers import LayerInfo, title
from graphir.tools.subject import Inputs, ModelSource, graph_and_inputs
from graphir.tools.svg import to_svg
from graphir.tools.text import Report, printable, shortened, sizes

_MOST_LAYERS_IN_A_NOTEBOOK = 1000


@attrs.frozen(repr=False)
class Picture(Report):
    """A box for each input, layer and output. A notebook shows it; `print` gives DOT."""

    boxes: list[Box]
    arrows: list[tuple[int, int]]
    """From one box to another, by their positions."""

    def svg(self) -> str:
        """Needs Graphviz's `dot` program, for the layout."""
        return to_svg(self.boxes, self.arrows)

    def lines(self) -> list[str]:
        colours = backend_colours(self.boxes)
        lines = ["digraph {", '  node [shape=box, style="rounded,filled", fontname=Helvetica]']
        for number, box in enumerate(self.boxes):
            label = r"\n".join(map(_dot_text, (box.title, shortened(box.name), box.shape)))
            lines.append(f'  {number} [label="{label}", fillcolor="{colours[box.backend].fill}"]')
        return [*lines, *(f"  {tail} -> {head}" for tail, head in self.arrows), "}"]

    def _repr_svg_(self) -> str | None:
        """None makes a notebook show text instead."""
        try:
            return self.svg() if len(self.boxes) <= _MOST_LAYERS_IN_A_NOTEBOOK else None
        except UnsupportedError:
            return None


def draw(
    model: ModelSource, inputs: Inputs = None, *, compiled: bool = True, **options: Any
) -> Picture:
    """The layers that run, coloured by backend; or with `compiled=False`, the graph as it is read.

    `inputs` settle open sizes, and `options` go to `compile`.
    """
    graph, arrays = graph_and_inputs(model, inputs)
    if not compiled:
        return picture_of(graph)
    result = Compiled(graph, arrays, options)
    return picture_of(result.graph, result.layers)


def picture_of(
    graph: Graph, layers: Sequence[LayerInfo] = (), seconds: Mapping[str, float] | None = None
) -> Picture:
    """Weights are left out, as they would double the number of boxes."""
    described = {layer.name: layer for layer in layers}
    nodes = [node for node in graph if not isinstance(node.layer, Constant)]
    numbers = {node: number for number, node in enumerate(nodes)}
    arrows = (
        (numbers[value.node], numbers[node])
        for node in nodes
        for value in node.inputs
        if value.node in numbers
    )
    boxes = [_box(n, described.get(n.name), (seconds or {}).get(n.name)) for n in nodes]
    return Picture(boxes, list(dict.fromkeys(arrows)))


def _box(node: Node[Layer], info: LayerInfo | None, seconds: float | None) -> Box:
    layer, values = node.layer, node.outputs or node.inputs
    shape = ", ".join(sizes(value.shape) for value in values)
    if isinstance(layer, Input | Output):
        is_state = layer.is_state if isinstance(layer, Output) else layer.initial is not None
        role = f"{'state ' * is_state}{layer.kind.lower()}, {values[0].info.dtype}"
        return Box(name=layer.name, title=role, shape=shape, is_port=True)
    return Box(
        name=node.name,
        title=info.title if info else title(node),
        shape=shape,
        backend=node.backend,
        origins=info.origins if info else node.origins,
        refusals=dict(node.refusals),
        seconds=seconds,
    )


def _dot_text(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
