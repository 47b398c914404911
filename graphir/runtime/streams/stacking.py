"""The compiler of a stream's programs, and what it notes of their caches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import attrs

from graphir.runtime.program import Runnable
from graphir.runtime.specialiser import Compiler
from graphir.runtime.streams.carrying import Pairs
from graphir.sizes import Condition, Evaluation, symbols_of

if TYPE_CHECKING:
    from graphir.graph import Graph


class Stacking(NamedTuple):
    """Some carried inputs, which a program takes and gives as one tensor."""

    port: str
    """The name of that input, and of that output."""
    names: tuple[str, ...]
    axis: int
    """Of one cache. The stack has one more in front."""
    length: Evaluation
    """Along that axis, after the step."""
    capacity: str | None
    """The name of the size of that axis in the stack; None if it is just one more than needed."""


@attrs.frozen
class InPlaceCompiler:
    """Compiles for streams. The weights are shared with the model's other programs."""

    compiler: Compiler
    pairs: Pairs
    stackings: WeakKeyDictionary[Runnable, list[Stacking]] = attrs.Factory(WeakKeyDictionary)

    def why_static(self) -> str | None:
        return self.compiler.why_static()

    def build(
        self, graph: Graph, outputs: Sequence[str] | None
    ) -> tuple[Runnable, list[Condition]]:
        from graphir.runtime.streams.in_place import stacked

        if (found := stacked(graph, self.pairs)) is None:
            return self.compiler.build(graph, outputs)
        graph, stackings = found
        ports = [each.port for each in stackings]
        program, conditions = self.compiler.build(graph, outputs and [*outputs, *ports])
        self.stackings[program] = stackings
        own = {each.capacity for each in stackings}
        names = ({each.name for each in symbols_of(c.excess)} for c in conditions)
        return program, [c for c, its in zip(conditions, names, strict=True) if not its & own]
