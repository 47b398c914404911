"""`draw`: a graph as boxes and arrows."""

from collections.abc import Mapping
from typing import Any

import attrs

from graphir.display.boxes import Box, backend_colours
from graphir.display.svg import svg_for_a_notebook, to_svg
from graphir.display.text import Report, printable, shortened
from graphir.graph import Graph
from graphir.graph.sketch import Sketch
from graphir.runtime.program import NO_SIZES
from graphir.sizes import Sizes
from graphir.tools.compiled import Compiled
from graphir.tools.drawing.sketch import CompiledSketch
from graphir.tools.subject import Inputs, ModelSource, Subject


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
        return svg_for_a_notebook(self.boxes, self.arrows)


def draw(
    model: ModelSource, inputs: Inputs = None, *, compiled: bool = True, **options: Any
) -> Picture:
    """The layers that run, coloured by backend; or with `compiled=False`, the graph as it is read.

    `inputs` settle open sizes, and `options` go to `compile`.
    """
    subject = Subject.of(model, inputs)
    if compiled:
        return picture_of_compiled(Compiled(subject, options))
    return picture_of(*subject.graph())


def picture_of(graph: Graph, sizes: Sizes = NO_SIZES) -> Picture:
    (sketch := Sketch(sizes)).add_graph(graph)
    return Picture(sketch.boxes, list(sketch.arrows))


def picture_of_compiled(compiled: Compiled, seconds: Mapping[str, float] | None = None) -> Picture:
    (sketch := CompiledSketch(compiled.sizes, compiled.layers, seconds)).add_part(compiled.whole)
    return Picture(sketch.boxes, list(sketch.arrows))


def _dot_text(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
