"""Keeps what is compiled for a call: a program, or the stages and bodies of a routine."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import attrs

from graphir.backends import Handles, Workload
from graphir.graph import Graph, Node
from graphir.graph.sizing import free_symbols, with_sizes
from graphir.layers import Layer
from graphir.layers.control import Control
from graphir.runtime.compiling.observer import Observer
from graphir.runtime.compiling.scheduler import partitions
from graphir.runtime.program import Instruction, Program
from graphir.sizes import Sizes
from graphir.tools.layers import History

T = TypeVar("T")


class Listener:
    """Is told of each step that runs."""

    def starting(self, piece: Piece, sizes: Sizes) -> None:
        pass

    def ran(self, piece: Piece, step: int, start: float, end: float) -> None:
        pass


@attrs.define(eq=False)
class Piece:
    """One Program, and the graph that it runs."""

    graph: Graph
    program: Program
    history: History
    within: tuple[str, ...]
    listeners: list[Listener]
    runs: Counter[tuple[tuple[str, int], ...]] = attrs.Factory(Counter)
    """How often one call runs it, at each set of sizes."""
    sizes: Sizes = attrs.Factory(dict)
    """Those of its first run, or as many as are known."""
    names: dict[str, str] = attrs.Factory(dict)
    """For its layers, names that no other piece has."""

    @property
    def nodes(self) -> list[Node[Layer]]:
        """In the order in which they run."""
        return [node for part in partitions(self.graph) for node in part.nodes]

    def at_sizes(self, setting: T) -> T:
        """A size, a shape or a TensorInfo."""
        settled: T = with_sizes(setting, self.sizes)
        return settled

    def heard(self) -> Program:
        """The program, whose steps tell the listeners."""
        instructions = [
            attrs.evolve(each, create=partial(self._bind, number, each))
            for number, each in enumerate(self.program.instructions)
        ]
        return attrs.evolve(self.program, instructions=instructions)

    def _bind(self, number: int, instruction: Instruction, handles: Handles) -> Callable[[], None]:
        workload: Workload = instruction.create(handles)

        def run() -> None:
            for listener in self.listeners if number == 0 else ():
                listener.starting(self, handles.sizes)
            start = time.perf_counter()
            workload()
            end = time.perf_counter()
            for listener in self.listeners:
                listener.ran(self, number, start, end)

        return run


class Part(Observer):
    """The model, a stage or a body. It has `parts` if it is cut up, and otherwise `pieces`:
    one, unless it needs a program for each of some sizes."""

    def __init__(
        self, listeners: list[Listener], given: Graph | None = None, within: tuple[str, ...] = ()
    ) -> None:
        self.given, self.within, self._listeners = given, within, listeners
        self.graph = Graph()
        """The latest that was compiled."""
        self.open_names: set[str] = set()
        self.parts: list[Part] = []
        self.pieces: list[Piece] = []
        self._history = History(self.graph)

    def walk(self) -> Iterator[Part]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def starting(self, graph: Graph) -> None:
        self.graph, self._history = graph, History(graph)
        self.open_names = {each.name for each in free_symbols(graph)}

    def of_part(self, graph: Graph) -> Part:
        titles = (
            f"{role} of {node.name}"
            for node in self.graph.dag
            if isinstance(node.layer, Control)
            for role, body in node.layer.bodies.items()
            if body is graph
        )
        self.parts.append(Part(self._listeners, graph, (*self.within, *titles)))
        return self.parts[-1]

    def optimised(self, graph: Graph) -> None:
        self._history.note_optimised(graph)

    def compiled(self, graph: Graph, program: Program) -> Program:
        self.pieces.append(Piece(graph, program, self._history, self.within, self._listeners))
        return self.pieces[-1].heard()
