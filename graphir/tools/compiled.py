"""A model compiled as `compile` would, with all that the tools want to look at."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import attrs

from graphir.backends import HOST_MEMORY, Step
from graphir.errors import memory_errors
from graphir.graph import Node
from graphir.graph.order import ancestors_first
from graphir.layers import Layer
from graphir.runtime.cases import questions_asked
from graphir.runtime.compiling.building import inspecting_compiler
from graphir.runtime.program import Program
from graphir.sizes import Sizes, substituted
from graphir.tensor import Array
from graphir.tools.layers import LayerInfo
from graphir.tools.parts import Listener, Part, Piece
from graphir.tools.subject import Subject


@attrs.frozen
class Fixed:
    """What a call's program takes for granted. Other values get a program of their own."""

    sizes: dict[str, int]
    inputs: list[str]
    """Those whose values it is compiled for."""
    reason: str


class Compiled:
    """For one call. A model with branches, loops or sizes from data is run, to see what it does."""

    def __init__(self, subject: Subject, options: Mapping[str, Any]) -> None:
        self.subject, self._listeners = subject, list[Listener]()
        self.whole = Part(self._listeners)
        compiler = inspecting_compiler(self.whole, subject.is_dynamic, **options)
        compiler.graph_hints, self.threads = subject.hints, compiler.options.threads
        memories = {backend.name: backend.handle_factories() for backend in compiler.backends}
        self.host_backends = {name for name, its in memories.items() if HOST_MEMORY in its}
        with questions_asked() as self._asked:
            self.program, self.sizes = subject.program(compiler)
            if isinstance(self.program, Program):
                _Counter().starting(self.whole.pieces[-1], self.sizes)
            else:
                with self.heard_by(_Counter()):
                    _ = self.results
        self.pieces = [piece for part in self.whole.walk() for piece in self._shown(part)]
        self.layers: list[LayerInfo] = []
        """In the order in which they run. A body's stand where its branch or loop does."""
        self.nodes: dict[str, Node[Layer]] = {}
        for piece in self.pieces:
            self._describe(piece)
        self.file_layers = {name: None for each in self.pieces for name in each.history.file_layers}

    @cached_property
    def results(self) -> dict[str, Array]:
        """Of the first call."""
        return self.run()

    @property
    def fixed(self) -> list[Fixed]:
        found: list[Fixed] = []
        for question, sizes in self._asked:
            reason = question.reason or "the inputs decide a branch, and only that way is compiled"
            if (fixed := Fixed(dict(sizes), sorted(question.values), reason)) not in found:
                found.append(fixed)
        told = self.whole.open_names.union(*(each.sizes for each in found))
        usual = {name: size for name, size in self.sizes.items() if name not in told}
        if usual and self.subject.is_usual:
            found.insert(0, Fixed(usual, [], "the model's usual shapes have a static program"))
        return found

    def run(self) -> dict[str, Array]:
        """One call, from the initial state."""
        program = self.program
        arrays = [self.subject.arrays[name] for name in program.input_names]
        with memory_errors("while running"):
            results = program.run([*arrays, *program.initial_state.values()], None, self.sizes)
        return dict(zip(program.output_names, results, strict=False))

    @contextmanager
    def heard_by(self, listener: Listener) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def _shown(self, part: Part) -> list[Piece]:
        """Those that run; else, as in a branch that is not taken, the one that is ready."""
        part.pieces = [piece for piece in part.pieces if piece.runs] or part.pieces[:1]
        for piece in part.pieces:
            piece.sizes = piece.sizes if piece.runs else self.sizes
        return part.pieces

    def _describe(self, piece: Piece) -> None:
        runs = [(dict(sizes), count) for sizes, count in piece.runs.items()]
        nodes = piece.nodes
        for node, layer in zip(nodes, piece.history.describe(nodes), strict=True):
            name, copies = node.name, 1
            while name in self.nodes:
                name = f"{node.name} ({(copies := copies + 1)})"
            piece.names[node.name], self.nodes[name] = name, node
            at_sizes = attrs.evolve(
                layer,
                name=name,
                inputs=piece.at_sizes(layer.inputs),
                outputs=piece.at_sizes(layer.outputs),
                operations=sum(substituted(layer.operations, at) * count for at, count in runs),
                bytes=sum(substituted(layer.bytes, at) * count for at, count in runs),
                within=piece.within,
                runs=piece.runs.total(),
            )
            self.layers.append(at_sizes)


class _Counter(Listener):
    def starting(self, piece: Piece, sizes: Sizes) -> None:
        piece.sizes = piece.sizes if piece.runs else dict(sizes)
        piece.runs[tuple(sizes.items())] += 1


def nodes_of(step: Step) -> list[Node[Layer]]:
    """Those between its inputs and its outputs, in order."""
    outside = {value.node for value in step.inputs}
    return ancestors_first(
        (value.node for value in step.outputs),
        lambda node: node.backend is not None and node not in outside,
    )
