"""Ways to see the tensors inside a model."""

import difflib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs

from graphir.backends import Backend, QueueDescriptor, Workload
from graphir.errors import InputError
from graphir.frontends.loading import load
from graphir.graph import Graph, Node, Value
from graphir.layers import Layer, Output
from graphir.layers.control import Control
from graphir.runtime.compiling.settings import checked_backends
from graphir.tensor import Array, TensorInfo
from graphir.tools.compiled import Compiled
from graphir.tools.layers import computed_nodes, named_tensors
from graphir.tools.subject import Inputs, ModelSource, Subject

Names = str | Iterable[str] | None


def with_outputs(model: Graph | str | os.PathLike[str], names: Names = None) -> Graph:
    """A graph that also gives these tensors, or all, as outputs. A layer's name will do too.

    It has the sizes that `load` gives it. What is computed in a body cannot be an output.
    """
    graph = model.copy() if isinstance(model, Graph) else load(model)
    present = graph.outputs
    for name, value in _chosen([graph, *([] if names is None else _bodies(graph))], names):
        if value.graph is not graph:
            raise InputError(
                f"{name!r} is computed inside a branch or a loop, so it cannot be an output; "
                "watch() shows it each time"
            )
        if name not in present:
            graph.add_node(Output(name=name), value)
    return graph


def watch(
    model: ModelSource,
    callback: Callable[[str, Array], object],
    inputs: Inputs = None,
    *,
    names: Names = None,
    **options: Any,
) -> dict[str, Array]:
    """Runs a model once, and calls `callback(name, array)` as each tensor is computed.

    In a loop that is at each step. The arrays are the callback's to keep.
    `options` go to `compile`. Returns the outputs.
    """
    if not callable(callback):
        raise InputError(
            f"the callback must be a function of a name and an array, not {callback!r}"
        )
    subject = Subject.of(model, inputs)
    graph, sizes = subject.graph()
    outputs = list(graph.outputs)
    _own_bodies(graph)
    for name, value in _chosen([graph, *_bodies(graph)], names):
        home, users = value.graph, value.users
        tap = home.add_node(_Tap(tensor=name), value)
        tap.hint = _TapBackend.name
        home.replace(value, tap.output, users)
        if not users and home is graph:
            graph.add_node(Output(name=f"{tap.name} of {name}"), tap.output)
    backends = [*checked_backends(options.pop("backends", None)), _TapBackend(callback)]
    results = Compiled(subject.variant(graph, sizes, {}), {**options, "backends": backends}).results
    return {name: results[name] for name in outputs}


def _bodies(graph: Graph) -> Iterator[Graph]:
    for node in graph:
        for body in node.layer.bodies.values() if isinstance(node.layer, Control) else ():
            yield body
            yield from _bodies(body)


def _own_bodies(graph: Graph) -> None:
    """Gives it copies of them, to be edited."""
    for node in graph:
        if isinstance(node.layer, Control):
            copies: dict[str, Any] = {role: body.copy() for role, body in node.layer.bodies.items()}
            for body in copies.values():
                _own_bodies(body)
            node.layer = attrs.evolve(node.layer, **copies)


def _chosen(graphs: Sequence[Graph], names: Names) -> list[tuple[str, Value]]:
    """Of a graph, and then some bodies in it."""
    if names is None:
        return [each for graph in graphs for each in named_tensors(graph).items()]
    known: dict[str, Value] = {}
    for graph in reversed(graphs):
        # A layer of the file may be several nodes, of which the last gives its result.
        known |= {origin: n.outputs[0] for n in computed_nodes(graph) for origin in n.origins}
        known |= (graph.inputs | graph.outputs) if graph is graphs[0] else {}
        known |= named_tensors(graph)
    chosen = {}
    for name in [names] if isinstance(names, str) else names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=3, cutoff=0.4)
            advice = f"did you mean {' or '.join(map(repr, close))}?" if close else "None gives all"
            raise InputError(f"the model computes no tensor called {name!r}; {advice}")
        chosen[name] = known[name]
    return list(chosen.items())


@attrs.frozen(kw_only=True)
class _Tap(Layer):
    """Passes a tensor on, and shows it to the callback."""

    tensor: str

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        return (x,)


class _TapBackend(Backend):
    name = "watch"
    takes_symbols = True

    def __init__(self, callback: Callable[[str, Array], object]) -> None:
        self._callback = callback

    def why_not(self, node: Node[Layer]) -> str | None:
        return None if isinstance(node.layer, _Tap) else "only watches"

    def create_workload(self, queue: QueueDescriptor) -> Workload:
        def run() -> None:
            array = queue.inputs[0].copy_out()
            queue.outputs[0].copy_in(array)
            self._callback(queue.layer.tensor, array)

        return run
