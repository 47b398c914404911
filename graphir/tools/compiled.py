"""Compiles a graph as `compile` does, but keeps what the tools want to look at."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import attrs

from graphir.backends import Backend, Options, Partition, Step, get_backend
from graphir.errors import FallbackWarning
from graphir.graph import Graph
from graphir.passes import default_passes
from graphir.runtime.compiler import DEFAULT_BACKENDS, compile
from graphir.runtime.program import Program


@attrs.frozen
class Compiled:
    graph: Graph
    program: Program
    steps: list[Step | None]
    threads: int


def compile_for_inspection(
    graph: Graph, backends: Any = None, passes: Any = None, **options: Any
) -> Compiled:
    graphs: list[Graph] = []
    steps = {}
    threads = [1]

    def watched(backend: Backend) -> Backend:
        def compile_(partition: Partition, options: Options) -> Sequence[Step]:
            threads[0] = options.threads
            made = backend.compile(partition, attrs.evolve(options, inspect=True))
            steps.update((id(step.create), step) for step in made)
            return made

        twin = copy.copy(backend)
        vars(twin)["compile"] = compile_
        return twin

    chosen = [watched(get_backend(b)) for b in backends or DEFAULT_BACKENDS]
    passes = [*(default_passes() if passes is None else passes), graphs.append]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FallbackWarning)
        program = compile(graph, chosen, passes=passes, **options)._latest
    assert program
    found = [steps.get(id(each.create)) for each in program.instructions]
    return Compiled(graphs[0], program, found, threads[0])
