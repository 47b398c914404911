"""What the frontends share while they turn a file's operators into layers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from graphir.errors import UnsupportedError, error_context
from graphir.graph import Graph
from graphir.layers import Cast, Constant, Dequantize, Reshape, Transpose

_GLUE = (Cast, Constant, Dequantize, Reshape, Transpose)


@contextmanager
def operator_scope(graph: Graph, name: str, operator: str) -> Iterator[None]:
    """Nodes added inside stand for one operator of the file, and errors inside name it.

    The node that does the operator's work gets its name; the others are named after it.
    """
    with error_context(f"layer {name!r} ({operator})"), graph.scope(name) as added:
        yield
    if added:
        principal = next((node for node in added if not isinstance(node.layer, _GLUE)), added[-1])
        graph.rename(principal, name)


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
