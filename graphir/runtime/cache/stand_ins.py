"""Stand for what a cached model was compiled from and by, until a call needs a new program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from graphir.graph.template import Template
from graphir.host.memory import return_memory

if TYPE_CHECKING:
    from graphir.graph import Graph
    from graphir.runtime.program import Runnable
    from graphir.runtime.specialiser import Compiler
    from graphir.sizes import Condition, Sizes
    from graphir.tensor import Array, Shape


def description_of(template: Template) -> dict[str, Any]:
    """The fields of a LazyTemplate that stands for this one."""
    names = (field.name for field in attrs.fields(Template) if field.name != "origin")
    return {name: getattr(template, name) for name in names} | {
        "usual": template.usual_shapes(),
        "given_shapes": getattr(template, "shapes", None),
    }


@attrs.define(kw_only=True, eq=False)
class LazyTemplate(Template):
    usual: dict[str, Shape]
    given_shapes: dict[str, Shape] | None
    """Those of a graph that has its symbols already."""
    read: Callable[[], Template]
    awake: Template | None = None
    rests: bool = False

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        return self._real().specialise(shapes, values)

    def graph_for(
        self, shapes: Mapping[str, Shape], sizes: Sizes, values: Mapping[str, Array]
    ) -> Graph:
        return self._real().graph_for(shapes, sizes, values)

    def open_shapes(self, ranks: Mapping[str, int], apart: bool = False) -> dict[str, Shape]:
        if self.given_shapes is not None:
            return dict(self.given_shapes)
        return super().open_shapes(ranks, apart)

    def usual_shapes(self) -> dict[str, Shape]:
        return dict(self.usual)

    def where_inputs_meet(self, first: str, second: str) -> str:
        return "" if self.given_shapes is None else self._real().where_inputs_meet(first, second)

    def rest(self) -> None:
        if self.rests:
            self.awake = None
            return_memory()

    def _real(self) -> Template:
        if (awake := self.awake) is None:
            awake = self.awake = self.read()
        return awake


@attrs.define(eq=False)
class LazyCompiler:
    create: Callable[[], Compiler]
    _made: list[Compiler] = attrs.field(init=False, factory=list)

    def why_static(self) -> str | None:
        return self._real().why_static()

    def build(
        self, graph: Graph, outputs: Sequence[str] | None
    ) -> tuple[Runnable, list[Condition]]:
        return self._real().build(graph, outputs)

    def _real(self) -> Compiler:
        if not self._made:
            self._made.append(self.create())
        return self._made[0]
