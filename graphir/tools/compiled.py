"""A model compiled as `compile` would, with all that the tools want to look at."""

from collections.abc import Mapping
from typing import Any

from graphir.backends import HOST_MEMORY, Step
from graphir.errors import memory_errors
from graphir.graph import Graph, Node
from graphir.graph.order import ancestors_first
from graphir.layers import Layer
from graphir.runtime.building import compile_for_inspection
from graphir.runtime.program import Program
from graphir.runtime.scheduler import partitions
from graphir.runtime.settings import checked_passes
from graphir.tensor import Array
from graphir.tools.layers import History


class Compiled:
    """Takes over a graph, and edits it into the one that runs."""

    def __init__(
        self, graph: Graph, arrays: Mapping[str, Array], options: Mapping[str, Any]
    ) -> None:
        self.graph, self._arrays = graph, arrays
        history = History(graph)
        self.file_layers = history.file_layers
        options = {
            **options,
            "passes": [*checked_passes(options.get("passes")), history.note_optimised],
        }
        self.program, backends, settled = compile_for_inspection(graph, **options)
        self.steps, self.threads = self.program.steps, settled.threads
        self.host_backends = {b.name for b in backends if HOST_MEMORY in b.handle_factories()}
        self.layers = history.describe([node for part in partitions(graph) for node in part.nodes])
        """In the order in which they run."""

    def run(self, program: Program | None = None) -> dict[str, Array]:
        """One call, from the initial state. `program` may be a variant of its own."""
        program = program or self.program
        arrays = [self._arrays[name] for name in program.input_names]
        with memory_errors("while running"):
            results = program.run([*arrays, *program.initial_state.values()])
        return dict(zip(program.output_names, results, strict=False))


def nodes_of(step: Step) -> list[Node[Layer]]:
    """Those between its inputs and its outputs, in order."""
    outside = {value.node for value in step.inputs}
    return ancestors_first(
        (value.node for value in step.outputs),
        lambda node: node.backend is not None and node not in outside,
    )
