"""Keeps the inside of a half-precision statistic in float32, where a file spells it out.

The square of 400 is beyond float16, and a rounded mean swamps a small variance.
"""

from graphir.graph import Graph, Node, Value
from graphir.layers import (
    Binary,
    Cast,
    Clip,
    Compare,
    CumSum,
    Layer,
    Reduce,
    Reshape,
    Select,
    Unary,
)
from graphir.layers.composing import cast, widen
from graphir.rewriting.rules import substitute
from graphir.tensor import DType

_HALVES = (DType.FLOAT16, DType.BFLOAT16)
_FOLLOWERS = (Unary, Binary, Clip, Compare, Select, Reduce, CumSum, Reshape)
_GROWING = {"square", "pow", "squared_difference", "exp", "sinh", "cosh", "sum", "mean", "prod"}
_BOUNDED = {"sigmoid", "hard_sigmoid", "tanh", "erf", "atan", "sign"}


def widen_statistics(graph: Graph) -> None:
    """A run of small layers that starts with a power or a sum is rounded once, at its end."""
    wide: dict[Value, Value] = {}
    for node in _runs(graph):
        with graph.scope(node.name, node.origins) as added:
            twin = graph.add(
                node.layer, *(wide.get(x) or _wide_sum(x) or widen(x) for x in node.inputs)
            )
            rounded = cast(twin, node.output.info.dtype)
        wide[rounded] = twin
        substitute(node, [rounded], added)
    if wide:
        graph.prune()


def _runs(graph: Graph) -> list[Node[Layer]]:
    """Their nodes, inputs first. A layer that stands alone computes in float32 as it is."""
    members: dict[Node[Layer], None] = {}
    unrounded: set[Value] = set()
    for node in graph:
        if not isinstance(node.layer, _FOLLOWERS) or node.inputs[-1].info.dtype not in _HALVES:
            continue
        sources = [x.node for x in node.inputs if x in unrounded]
        if continues := bool(sources) or any(map(_wide_sum, node.inputs)):
            members.update(dict.fromkeys([*sources, node]))
        is_bounded = _function(node) in _BOUNDED or isinstance(node.layer, Compare)
        if (continues or _grows(node)) and not is_bounded:
            unrounded.add(node.output)
    return [node for node in graph if node in members]


def _wide_sum(x: Value) -> Value | None:
    """The float32 sum that x is rounded from, as a sum of squares is."""
    rounding = x.made_by(Cast)
    if rounding is None or (source := rounding.inputs[0]).info.dtype is not DType.FLOAT32:
        return None
    return source if source.made_by(Reduce) else None


def _grows(node: Node[Layer]) -> bool:
    if _function(node) == "mul":
        is_summed = any(isinstance(user.layer, Reduce) for user in node.output.users)
        return is_summed or node.inputs[0] is node.inputs[1]
    return _function(node) in _GROWING or isinstance(node.layer, CumSum)


def _function(node: Node[Layer]) -> str | None:
    return node.layer.function if isinstance(node.layer, Unary | Binary | Reduce) else None
