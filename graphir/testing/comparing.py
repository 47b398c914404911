"""Runs a graph on a backend and on `ref`, and says how the two differ."""

from collections.abc import Mapping
from unittest import SkipTest

from graphir.backends import Backend, get_backend
from graphir.closeness import TOLERANCES, mismatch
from graphir.graph import Graph, Node
from graphir.layers import Boundary, Layer
from graphir.passes.evaluation import every_tensor
from graphir.runtime.compiler import compile
from graphir.runtime.model import Model
from graphir.tensor import Array
from graphir.testing.guards import guarded

# Rounding errors add up over a graph's layers, but they also average out.
_MOST_TOLERANCES = 10


def computing_nodes(graph: Graph) -> list[Node[Layer]]:
    return [node for node in graph if not isinstance(node.layer, Boundary)]


def compile_for(
    wanted: str | Backend, graph: Graph, *, exact: bool = False, threads: int = 2
) -> Model:
    """The graph under guard, with `ref` for what the backend declines. Skips if that is all."""
    backend = guarded(get_backend(wanted))
    backends: list[Backend | str] = [backend] if backend.name == "ref" else [backend, "ref"]
    model = compile(graph, backends, passes=[], exact=exact, threads=threads)
    if backend.name not in model.placement.values():
        reasons = filter(None, map(backend.why_not, computing_nodes(graph)))
        raise SkipTest(f"{backend.name} {next(reasons, 'is left with no layer to run')}")
    return model


def check_results(
    graph: Graph, inputs: Mapping[str, Array], results: Mapping[str, Array], *, exact: bool = False
) -> None:
    """Raises an AssertionError unless `results` are what `ref` computes from `inputs`."""
    tensors, count = every_tensor(graph, inputs), len(computing_nodes(graph))
    for name, value in graph.outputs.items():
        tolerance = TOLERANCES.get(value.info.dtype, 0) * min(count, _MOST_TOLERANCES)
        steps = count if value.info.quantization and not exact else 0
        if fault := mismatch(results[name], tensors[value], tolerance=tolerance, steps=steps):
            raise AssertionError(f"output {name!r} is not ref's{' (exact=True)' * exact}: {fault}")
