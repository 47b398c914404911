"""Runs a graph for the sake of tensors inside it."""

from collections.abc import Sequence
from typing import Self

from graphir.graph import Graph, Value
from graphir.layers import Output
from graphir.runtime.compiler import compile
from graphir.tensor import Array
from graphir.tools.quantizer.samples import Sample


class Observer:
    """Called with a sample, it gives the arrays of `values`. The graph is left as it is."""

    def __init__(self, graph: Graph, values: Sequence[Value]) -> None:
        twin = graph.copy()
        taken = [*graph.outputs, *graph.states]
        prefix = "_" * (1 + max(map(len, taken), default=0))
        self._names = [f"{prefix}{number}" for number in range(len(values))]
        for name, value in zip(self._names, values, strict=True):
            twin.add_node(Output(name=name), twin[value.node.name].outputs[value.slot])
        self._model = compile(twin, ["cpu_simd", "ref"])

    def __call__(self, sample: Sample) -> list[Array]:
        results = self._model.run(sample)
        return [results[name] for name in self._names]

    def restart(self) -> None:
        self._model.reset_state()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._model.close()
