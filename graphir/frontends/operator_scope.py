"""What the frontends share while they turn a file's operators into layers."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import networkx as nx

from graphir.errors import FileError, UnsupportedError, error_context
from graphir.graph import Graph
from graphir.layers import Cast, Constant, Dequantize, Reshape, Transpose
from graphir.limits import check_layer_count, check_nesting
from graphir.sizes import noting

_GLUE = (Cast, Constant, Dequantize, Reshape, Transpose)


@contextmanager
def operator_scope(graph: Graph, name: str, operator: str) -> Iterator[None]:
    """Nodes added inside stand for one operator of the file, and errors inside name it.

    The node that does the operator's work gets its name; the others are named after it.
    """
    with (
        error_context(f"layer {name!r} ({operator})"),
        graph.scope(name) as added,
        noting() as noted,
    ):
        yield
    graph.conditions += [each._replace(layer=name) for each in noted]
    # What a body's operators added has names of its own, and some may be gone.
    added = [node for node in added if node in graph]
    if added:
        principal = next((node for node in added if not isinstance(node.layer, _GLUE)), added[-1])
        graph.rename(principal, name)


@contextmanager
def damage_reported() -> Iterator[None]:
    """The flatbuffers package verifies nothing: a bad offset fails wherever it is followed."""
    try:
        yield
    except (struct.error, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise FileError(
            f"is damaged or truncated ({error}); fetch or export the model again"
        ) from None


def check_calls(main: str, callees: Mapping[str, Sequence[str]]) -> None:
    """Checks that writing out every call comes to an end, and soon.

    `callees` has the operators of `main` and of each function or subgraph, which may name others.
    """
    uses: nx.DiGraph[str] = nx.DiGraph()
    uses.add_node(main)
    uses.add_edges_from((a, b) for a, called in callees.items() for b in called if b in callees)
    if not nx.is_directed_acyclic_graph(uses):
        raise FileError(f"{nx.find_cycle(uses)[0][0]} calls itself")
    counts: dict[str, int] = {}
    depths: dict[str, int] = {}
    for name in reversed(list(nx.topological_sort(uses))):
        counts[name] = 1 + sum(counts.get(callee, 1) for callee in callees[name])
        depths[name] = max((1 + depths[callee] for callee in uses[name]), default=0)
        check_layer_count(counts[name])
        check_nesting(depths[name])


def refuse_operators(unknown: Iterable[tuple[str, str]]) -> None:
    """Raises one error for all the (operator, layer name) pairs, if there are any."""
    layers = defaultdict(list)
    for operator, name in unknown:
        layers[operator].append(name)
    if layers:
        listed = "; ".join(
            f"{operator} (layer {names[0]!r}"
            + (f" and {len(names) - 1} more)" if len(names) > 1 else ")")
            for operator, names in layers.items()
        )
        raise UnsupportedError(
            f"unsupported operators: {listed}. Export the model without them, or define them "
            "as docs/custom-layers.md shows; docs/operators.md lists those that graphir takes"
        )
