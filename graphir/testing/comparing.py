"""Runs a graph on a backend and on `ref`, and says how the two differ."""

from collections.abc import Iterable, Mapping
from unittest import SkipTest

import numpy as np

from graphir.backends import Backend, get_backend
from graphir.errors import InputError
from graphir.graph import Graph, Node
from graphir.graph.sizing import symbols_needed
from graphir.layers import Boundary, Layer
from graphir.layers.control import Control
from graphir.passes.interpreter import every_tensor
from graphir.reference.closeness import TOLERANCES, mismatch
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
    model = _guarded_model(backend := get_backend(wanted), graph, exact, threads)
    _skip_if_idle(backend, graph, model.placement.values())
    return model


def check_calls(
    wanted: str | Backend,
    graph: Graph,
    calls: Iterable[Mapping[str, Array]],
    *,
    exact: bool = False,
) -> None:
    """For a graph with open sizes: one model answers, or refuses, each call as `ref` does."""
    model = _guarded_model(backend := get_backend(wanted), graph, exact, threads=2)
    reference, used = compile(graph, ["ref"], passes=[]), set[str]()
    for inputs in calls:
        where = "at the shapes " + str({name: np.shape(x) for name, x in inputs.items()})
        results, expected = (_answer(each, inputs) for each in (model, reference))
        if isinstance(results, InputError) or isinstance(expected, InputError):
            for who, outcome, other in (
                (backend.name, results, expected),
                ("ref", expected, results),
            ):
                if not isinstance(other, InputError):
                    raise AssertionError(f"{where}, only {who} refuses: {outcome}")
            continue
        used.update(model.placement.values())
        if fault := _first_fault(graph, results, expected, exact):
            raise AssertionError(f"{where}, {fault}")
    _skip_if_idle(backend, graph, used)


def check_results(
    graph: Graph, inputs: Mapping[str, Array], results: Mapping[str, Array], *, exact: bool = False
) -> None:
    """Raises an AssertionError unless `results` are what `ref` computes from `inputs`."""
    tensors = every_tensor(graph, inputs)
    expected = {name: tensors[value] for name, value in graph.outputs.items()}
    if fault := _first_fault(graph, results, expected, exact):
        raise AssertionError(fault)


def _guarded_model(backend: Backend, graph: Graph, exact: bool, threads: int) -> Model:
    backends: list[Backend | str] = [guarded(backend), *["ref"] * (backend.name != "ref")]
    return compile(graph, backends, passes=[], exact=exact, threads=threads)


def _skip_if_idle(backend: Backend, graph: Graph, used: Iterable[str]) -> None:
    if backend.name not in used:
        nodes = (node for node in computing_nodes(graph) if not symbols_needed(node))
        reasons = filter(None, map(backend.why_not, nodes))
        raise SkipTest(f"{backend.name} {next(reasons, 'is left with no layer to run')}")


def _answer(model: Model, inputs: Mapping[str, Array]) -> dict[str, Array] | InputError:
    try:
        return model.run(inputs)
    except InputError as error:
        return error


def _first_fault(
    graph: Graph, results: Mapping[str, Array], expected: Mapping[str, Array], exact: bool
) -> str | None:
    count = _count_of_layers(graph)
    for name, value in graph.outputs.items():
        tolerance = TOLERANCES.get(value.info.dtype, 0) * min(count, _MOST_TOLERANCES)
        steps = count if value.info.quantization and not exact else 0
        if fault := mismatch(results[name], expected[name], tolerance=tolerance, steps=steps):
            return f"output {name!r} is not ref's{' (exact=True)' * exact}: {fault}"
    return None


def _count_of_layers(graph: Graph) -> int:
    controls = (node.layer for node in graph if isinstance(node.layer, Control))
    bodies = (body for layer in controls for body in layer.bodies.values())
    return len(computing_nodes(graph)) + sum(map(_count_of_layers, bodies))
