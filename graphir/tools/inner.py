"""Ways to see the tensors inside a model."""

import difflib
import os
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from graphir.backends import Backend, QueueDescriptor, Workload
from graphir.errors import InputError
from graphir.frontends.loading import load
from graphir.graph import Graph, Node, Value
from graphir.layers import Layer, Output
from graphir.runtime.compiler import compile
from graphir.runtime.settings import checked_backends
from graphir.tensor import Array, TensorInfo
from graphir.tools.layers import computed_nodes, named_tensors
from graphir.tools.subject import Inputs, ModelSource, graph_and_inputs

Names = str | Iterable[str] | None


def with_outputs(model: Graph | str | os.PathLike[str], names: Names = None) -> Graph:
    """A graph that also gives these tensors, or all, as outputs. A layer's name will do too.

    Its shapes are fixed: settle a file's open sizes with `load(path, shapes=...)`.
    """
    graph = model.copy() if isinstance(model, Graph) else load(model)
    present = graph.outputs
    for name, value in _chosen(graph, names).items():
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

    The arrays are the callback's to keep. `options` go to `compile`. Returns the outputs.
    """
    if not callable(callback):
        raise InputError(
            f"the callback must be a function of a name and an array, not {callback!r}"
        )
    graph, arrays = graph_and_inputs(model, inputs)
    outputs = list(graph.outputs)
    for name, value in _chosen(graph, names).items():
        users = value.users
        tap = graph.add_node(_Tap(tensor=name), value)
        tap.hint = _TapBackend.name
        graph.replace(value, tap.output, users)
        if not users:
            graph.add_node(Output(name=f"{tap.name} of {name}"), tap.output)
    backends = [*checked_backends(options.pop("backends", None)), _TapBackend(callback)]
    results = compile(graph, backends, **options).run(arrays)
    return {name: results[name] for name in outputs}


def _chosen(graph: Graph, names: Names) -> dict[str, Value]:
    tensors = named_tensors(graph)
    if names is None:
        return tensors
    # A layer of the file may be several nodes, of which the last gives its result.
    results = {origin: n.outputs[0] for n in computed_nodes(graph) for origin in n.origins}
    known = results | graph.inputs | graph.outputs | tensors
    chosen = {}
    for name in [names] if isinstance(names, str) else names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=3, cutoff=0.4)
            advice = f"did you mean {' or '.join(map(repr, close))}?" if close else "None gives all"
            raise InputError(f"the model computes no tensor called {name!r}; {advice}")
        chosen[name] = known[name]
    return chosen


@attrs.frozen(kw_only=True)
class _Tap(Layer):
    """Passes a tensor on, and shows it to the callback."""

    tensor: str

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        return (x,)


class _TapBackend(Backend):
    name = "watch"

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
