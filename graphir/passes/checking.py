"""Runs passes under watch, and names the one that breaks a graph."""

import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import attrs
import networkx as nx
import numpy as np
import numpy.typing as npt

from graphir.errors import GraphError, InputError, error_context
from graphir.graph import Graph, Node, Value
from graphir.graph.decomposing import decomposition
from graphir.graph.inference import check_types
from graphir.layers import Custom, While
from graphir.passes.feeds import fitting_sizes, given_for, made_up_feed
from graphir.passes.interpreter import every_tensor
from graphir.reference.closeness import TOLERANCES, mismatch
from graphir.rewriting.rules import (
    Pass,
    RewritePass,
    Rewriter,
    Rule,
    is_ready_for_symbols,
    rewrites,
    rule,
    run_pass,
    takes_symbols,
)
from graphir.sizes import Sizes
from graphir.tensor import Array, TensorInfo

# A pass may regroup the arithmetic of several layers, where a kernel has only its own.
_LEEWAY = 10
# Inputs this large reach the upper bounds of clips. Rounding grows with them, and so may leeway.
_WIDE_SPANS = (16, 256)


def checked(
    passes: Iterable[Pass], inputs: Mapping[str, npt.ArrayLike] | None = None
) -> list[Pass]:
    """The same passes, each of which raises a GraphError if it breaks the graph.

    After each, the graph is validated, and its results on `ref` are compared with those from
    before. `inputs` that are not given are made up, in several ranges. A custom layer's
    `decompose` is compared with its `compute` in the same way.
    """
    listed = list(passes) if isinstance(passes, Iterable) else [None]
    if not all(map(callable, listed)):
        raise InputError(f"checked() takes a list of functions of a graph, not {passes!r}")
    return [
        _Checked(each, inputs or {}, not at) for at, each in enumerate(listed) if each is not None
    ]


@attrs.frozen(repr=False)
class _Checked:
    inner: Pass
    inputs: Mapping[str, npt.ArrayLike]
    is_first: bool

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
            is_changed = _wiring(graph) != _wiring(before.graph)
            for baseline in before.with_wider(self.inputs) if is_changed else [before]:
                if (fault := baseline.departure(graph)) is not None:
                    raise GraphError(f"{self._culprit(baseline)} the results: {fault}")
        if self.is_first or is_changed:
            _check_decompositions(graph, self.inputs)

    def _culprit(self, before: "_Baseline") -> str:
        if not isinstance(self.inner, RewritePass):
            return "it changes"
        name, layer = _first_harm(before, self.inner.rules)
        return f"rule {name}, at layer {layer!r}, changes"


def _first_harm(before: "_Baseline", rules: Sequence[Rule]) -> tuple[str, str]:
    """The rule and the layer of the first rewrite that does harm, found by replaying runs."""
    steps = [(each.name, node.origins) for each, node in rewrites(before.graph.copy(), rules)]

    def is_broken_after(step: int) -> bool:
        graph = before.graph.copy()
        deque(islice(rewrites(graph, rules), step + 1), maxlen=0)
        return before.departure(graph) is not None

    name, origins = steps[bisect.bisect_left(range(len(steps) - 1), True, key=is_broken_after)]
    return name, origins[-1]


@takes_symbols
@rule
def _decompose(node: Node[Custom], edit: Rewriter) -> Sequence[Value] | None:
    return decomposition(node.layer, node.inputs, [y.info for y in node.outputs])


def _check_decompositions(graph: Graph, inputs: Mapping[str, npt.ArrayLike]) -> None:
    if not any(isinstance(node.layer, Custom) for node in graph.dag):
        return
    if not list(rewrites(in_parts := graph.copy(), [_decompose])):
        return
    for baseline in _Baseline.of(graph, inputs).with_wider(inputs):
        if (fault := baseline.departure(in_parts)) is not None:
            _, layer = _first_harm(baseline, [_decompose])
            raise GraphError(f"layer {layer!r}: decompose() disagrees with compute(): {fault}")


def _wiring(graph: Graph) -> list[object]:
    return [(node.name, id(node.layer), [x.name for x in node.inputs]) for node in graph]


@attrs.frozen
class _Baseline:
    """A graph before a pass, and all that it computes."""

    graph: Graph
    feed: Mapping[str, Array]
    sizes: Sizes
    tensors: Mapping[tuple[str, TensorInfo], Array]
    results: Mapping[str, Array]
    span: float

    @staticmethod
    def of(graph: Graph, given: Mapping[str, npt.ArrayLike], span: float = 1) -> "_Baseline":
        given = given_for(graph, given)
        sizes = fitting_sizes(graph, given)
        # Negative numbers show a lost ReLU, but under a root they would leave nothing to compare.
        for is_signed in (True, False):
            feed = made_up_feed(graph, given, sizes, is_signed, span)
            tensors = every_tensor(graph, feed, sizes=dict(sizes))
            results = {name: tensors[value] for name, value in _ends(graph).items()}
            if not any(np.isnan(y).any() for y in results.values()):
                break
        by_name = {(x.name, x.info): y for x, y in tensors.items()}
        return _Baseline(graph, feed, sizes, by_name, results, span)

    def with_wider(self, given: Mapping[str, npt.ArrayLike]) -> Iterator["_Baseline"]:
        """This one, and those on larger made-up floats, as long as nothing overflows."""
        yield self
        made_up = self.graph.inputs.keys() - given_for(self.graph, given).keys()
        if not any(self.graph.inputs[name].info.dtype.is_float for name in made_up):
            return
        # Floats that become indices or the ends of loops may not bear it.
        if any(isinstance(node.layer, While) for node in self.graph.dag):
            return
        for span in _WIDE_SPANS:
            try:
                wider = _Baseline.of(self.graph, given, span)
            except InputError:
                return
            if wider._overflows() > self._overflows():
                return
            yield wider

    def _overflows(self) -> int:
        return sum(not np.isfinite(y).all() for y in self.tensors.values())

    def departure(self, graph: Graph) -> str | None:
        tensors = every_tensor(graph, self.feed, self._without_rounding, dict(self.sizes))
        for name, value in _ends(graph).items():
            if fault := _mismatch(tensors[value], self.results[name], value.info, self.span):
                return f"in {name}, {fault}"
        return None

    def _without_rounding(self, value: Value, data: Array) -> Array:
        """The tensor as it was before the pass, if only rounding tells the two apart.

        Or else a quantization or an argmax further on could turn a last digit into a false alarm.
        """
        old = self.tensors.get((value.name, value.info))
        return data if old is None or _mismatch(data, old, value.info, self.span) else old


def _mismatch(actual: Array, expected: Array, info: TensorInfo, span: float) -> str | None:
    tolerance = span * _LEEWAY * TOLERANCES.get(info.dtype, 0)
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
