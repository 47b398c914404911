"""Runs passes under watch, and names the one that breaks a graph."""

import bisect
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import islice

import attrs
import networkx as nx
import numpy as np
import numpy.typing as npt

from graphir.closeness import TOLERANCES, mismatch
from graphir.errors import GraphError, InputError, error_context
from graphir.graph import Graph, Value
from graphir.graph.inference import check_types
from graphir.passes.feeds import fitting_sizes, given_for, made_up_feed
from graphir.passes.interpreter import every_tensor
from graphir.rewrite import Pass, RewritePass, is_ready_for_symbols, rewrites, run_pass
from graphir.sizes import Sizes
from graphir.tensor import Array, TensorInfo

# A pass may regroup the arithmetic of several layers, where a kernel has only its own.
_LEEWAY = 10


def checked(
    passes: Iterable[Pass], inputs: Mapping[str, npt.ArrayLike] | None = None
) -> list[Pass]:
    """The same passes, each of which raises a GraphError if it breaks the graph.

    After each, the graph is validated, and its results on `ref` are compared with those from
    before. `inputs` that are not given are made up.
    """
    listed = list(passes) if isinstance(passes, Iterable) else [None]
    if not all(map(callable, listed)):
        raise InputError(f"checked() takes a list of functions of a graph, not {passes!r}")
    return [_Checked(each, inputs or {}) for each in listed if each is not None]


@attrs.frozen(repr=False)
class _Checked:
    inner: Pass
    inputs: Mapping[str, npt.ArrayLike]

    def __repr__(self) -> str:
        return f"<checked {self.inner!r}>"

    @property
    def takes_symbols(self) -> bool:
        return is_ready_for_symbols(self.inner)

    def __call__(self, graph: Graph) -> None:
        before = _Baseline.of(graph.copy(), self.inputs)
        name = getattr(self.inner, "name", None) or getattr(self.inner, "__name__", self.inner)
        with error_context(f"pass {name!r}"):
            run_pass(self.inner, graph)
            _validate(graph, before.graph)
            if (fault := before.departure(graph)) is not None:
                raise GraphError(f"{self._culprit(before)} the results: {fault}")

    def _culprit(self, before: "_Baseline") -> str:
        """Finds the first rewrite that does harm, by replaying a shorter and shorter run."""
        if not isinstance(self.inner, RewritePass):
            return "it changes"
        rules = self.inner.rules
        steps = [(each.name, node.origins) for each, node in rewrites(before.graph.copy(), rules)]

        def is_broken_after(step: int) -> bool:
            graph = before.graph.copy()
            deque(islice(rewrites(graph, rules), step + 1), maxlen=0)
            return before.departure(graph) is not None

        name, origins = steps[bisect.bisect_left(range(len(steps) - 1), True, key=is_broken_after)]
        return f"rule {name}, at layer {origins[-1]!r}, changes"


@attrs.frozen
class _Baseline:
    """A graph before a pass, and all that it computes."""

    graph: Graph
    feed: Mapping[str, Array]
    sizes: Sizes
    tensors: Mapping[tuple[str, TensorInfo], Array]
    results: Mapping[str, Array]

    @staticmethod
    def of(graph: Graph, given: Mapping[str, npt.ArrayLike]) -> "_Baseline":
        given = given_for(graph, given)
        sizes = fitting_sizes(graph, given)
        # Negative numbers show a lost ReLU, but under a root they would leave nothing to compare.
        for is_signed in (True, False):
            feed = made_up_feed(graph, given, sizes, is_signed)
            tensors = every_tensor(graph, feed, sizes=dict(sizes))
            results = {name: tensors[value] for name, value in _ends(graph).items()}
            if not any(np.isnan(y).any() for y in results.values()):
                break
        by_name = {(x.name, x.info): y for x, y in tensors.items()}
        return _Baseline(graph, feed, sizes, by_name, results)

    def departure(self, graph: Graph) -> str | None:
        tensors = every_tensor(graph, self.feed, self._without_rounding, dict(self.sizes))
        for name, value in _ends(graph).items():
            if fault := _mismatch(tensors[value], self.results[name], value.info):
                return f"in {name}, {fault}"
        return None

    def _without_rounding(self, value: Value, data: Array) -> Array:
        """The tensor as it was before the pass, if only rounding tells the two apart.

        Or else a quantization or an argmax further on could turn a last digit into a false alarm.
        """
        old = self.tensors.get((value.name, value.info))
        return data if old is None or _mismatch(data, old, value.info) else old


def _mismatch(actual: Array, expected: Array, info: TensorInfo) -> str | None:
    tolerance = _LEEWAY * TOLERANCES.get(info.dtype, 0)
    return mismatch(actual, expected, tolerance=tolerance, steps=1 if info.quantization else 0)


def _ends(graph: Graph) -> dict[str, Value]:
    outputs = {f"output {name!r}": value for name, value in graph.outputs.items()}
    return outputs | {f"state {name!r}": end for name, (_, end) in graph.states.items()}


def _validate(graph: Graph, original: Graph) -> None:
    """Finds what the Graph's own methods would have refused, had the pass gone through them."""
    for node in graph.dag:
        with error_context(f"layer {node.name!r} ({node.layer.kind})"):
            edges = {(slot, source) for source, _, slot in graph.dag.in_edges(node, keys=True)}
            if node not in graph or edges != {(i, x.node) for i, x in enumerate(node.inputs)}:
                raise GraphError("was changed behind the graph's back; use set_input and rename")
            check_types(node)
    if not nx.is_directed_acyclic_graph(graph.dag):
        raise GraphError("leaves a cycle")
    if (now := _interface(graph)) != (then := _interface(original)):
        raise GraphError(f"changes the inputs and outputs from {then} to {now}")


def _interface(graph: Graph) -> list[str]:
    return [f"{name}: {x.info}" for name, x in (*graph.inputs.items(), *_ends(graph).items())]
