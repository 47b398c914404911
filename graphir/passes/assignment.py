"""Gives each layer the first backend that takes it, and lets backends fuse their own."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from graphir.backends import Backend, available_backends
from graphir.errors import BackendError, UnsupportedError
from graphir.graph import Graph, Node, Value
from graphir.graph.decomposing import decomposition
from graphir.graph.sizing import symbols_needed
from graphir.layers import Attention, Boundary, Layer
from graphir.passes.evaluation import run_on_ref
from graphir.rewriting.rules import Rewriter, apply_rules, rule, substitute, try_rules

Refusals: TypeAlias = dict[str, dict[str, str]]
"""By a layer's name, each backend's reason."""

_LAYERS_LISTED = 8


def assign_backends(
    graph: Graph, backends: Sequence[Backend], handed_back: Refusals | None = None
) -> None:
    """Sets every computing node's `backend`, and keeps the reasons of those that declined.

    A backend that declines a composite layer is offered its decomposition before the next
    backend is asked.
    """
    graph.prune()
    _check_hints(graph, backends)
    homeless = []
    for node in graph:
        if isinstance(node.layer, Boundary):
            continue
        node.backend, node.refusals = None, {}
        known: Mapping[str, str] = (handed_back or {}).get(node.name, {})
        for backend in in_order_of_preference(node, backends):
            if (reason := known.get(backend.name, why_not_even_in_parts(node, backend))) is None:
                _hand_over(node, backend)
                break
            node.refusals[backend.name] = reason
        else:
            homeless.append(node)
    if homeless:
        raise UnsupportedError(_explain(homeless))


def fuse(graph: Graph, backends: Sequence[Backend]) -> None:
    for backend in backends:
        if rules := backend.fusion_rules():
            apply_rules(graph, rules, backend.name)


def why_not_even_in_parts(node: Node[Layer], backend: Backend) -> str | None:
    """None if the backend takes the node, or all that it decomposes into; else its reason."""
    if (reason := _why_not(node, backend)) is None:
        return None
    graph = node.graph
    with graph.scope(node.name) as parts:
        possible = _decomposition(node) is not None
    known = {value for value in node.inputs if value.constant is not None}
    computed = []
    for part in parts:
        if known.issuperset(part.inputs) and not symbols_needed(part):
            known.update(part.outputs)
        else:
            computed.append(part)
    possible = possible and not any(why_not_even_in_parts(part, backend) for part in computed)
    graph.discard(parts)
    return None if possible else reason


def _why_not(node: Node[Layer], backend: Backend) -> str | None:
    """A backend that knows only an attention's scale and mask would ignore its other fields."""
    if isinstance(node.layer, Attention) and not node.layer.is_plain([x.info for x in node.inputs]):
        is_own = type(backend).__module__.startswith("graphir.backends.")
        if not getattr(backend, "takes_any_attention", is_own):
            return "takes attention with only a scale and a mask"
    return backend.why_not(node)


def _decomposition(node: Node[Layer]) -> Sequence[Value] | None:
    return decomposition(node.layer, node.inputs, [y.info for y in node.outputs])


@rule
def _fold(node: Node[Layer], edit: Rewriter) -> Sequence[Value] | None:
    inputs = [value.constant for value in node.inputs if value.constant is not None]
    if len(inputs) < len(node.inputs) or symbols_needed(node):
        return None
    results = zip(run_on_ref(node, inputs), node.outputs, strict=True)
    return [edit.constant(data, value.info.quantization) for data, value in results]


def _hand_over(whole: Node[Layer], backend: Backend) -> None:
    whole.backend = backend.name
    pending = deque([whole])
    while pending:
        node = pending.popleft()
        if node not in node.graph or isinstance(node.layer, Boundary):
            continue
        if node is not whole and try_rules(node, [_fold]):
            continue
        if _why_not(node, backend) is not None:
            with node.graph.scope(node.name, node.origins) as parts:
                offer = _decomposition(node)
            assert offer is not None, "the backend was found to take this node in parts"
            substitute(node, offer, parts)
            pending.extendleft(reversed(parts))


def in_order_of_preference(node: Node[Layer], backends: Sequence[Backend]) -> Sequence[Backend]:
    if node.hint is None:
        return backends
    return sorted(backends, key=lambda backend: backend.name != node.hint)


def _check_hints(graph: Graph, backends: Sequence[Backend]) -> None:
    """A graph may be compiled without a backend that it hints at, but that one must exist."""
    names = [backend.name for backend in backends]
    strange = {node.hint: node for node in graph.dag if node.hint not in (None, *names)}
    for hint, node in strange.items():
        if hint not in available_backends():
            raise BackendError(f"layer {node.name!r} asks for {hint!r}, which is not in {names}")


def _explain(homeless: Sequence[Node[Layer]]) -> str:
    lines = [
        f"layer {node.name!r} ({node.layer.kind}): "
        + "; ".join(f"{backend} {reason}" for backend, reason in node.refusals.items())
        for node in homeless[:_LAYERS_LISTED]
    ]
    if len(homeless) > _LAYERS_LISTED:
        lines.append(f"and {len(homeless) - _LAYERS_LISTED} more")
    advice = "" if "ref" in homeless[0].refusals else ' (add "ref" to the backends)'
    return f"no backend takes {len(homeless)} layer(s){advice}:\n  " + "\n  ".join(lines)
