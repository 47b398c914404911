"""Rewrite rules, and the driver that runs them to a fixed point."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import typing
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, overload

import attrs
import numpy as np

from graphir.errors import GraphError, GraphirError, OpenSizeError, error_context
from graphir.graph import Graph, Node, Value
from graphir.layers import Constant, Layer
from graphir.rewriting.pattern import Match, Pattern, scalar_in
from graphir.tensor import Array, Quantization

Pass: TypeAlias = Callable[[Graph], None]
"""A function that edits a graph in place, and keeps what it computes."""

Replacement: TypeAlias = Value | Sequence[Value] | None
T = TypeVar("T")


def run_pass(each: Callable[[Graph], object], graph: Graph) -> None:
    """Refuses a pass that returns its work, as those of other frameworks do: it would be lost."""
    if isinstance(result := each(graph), Graph) and result is not graph:
        name = getattr(each, "__name__", each)
        raise GraphError(f"{name} returned another graph; a pass edits the one that it is given")


def takes_symbols(work: T) -> T:
    """Marks a pass, a rule or a layer's class as one that takes graphs with open sizes.

    Without the mark, `compile` gives it a static graph for each shape that is fed.
    """
    marked: Any = work.function if isinstance(work, Rule) else work
    marked.takes_symbols = True
    return work


def is_ready_for_symbols(work: object) -> bool:
    """For a pass, a rule or a layer: whether it is graphir's own, or says so."""
    if isinstance(work, RewritePass):
        return all(map(is_ready_for_symbols, work.rules))
    work = work.function if isinstance(work, Rule) else work
    is_own = str(getattr(work, "__module__", "")).startswith("graphir.")
    return bool(getattr(work, "takes_symbols", is_own))


@attrs.frozen
class Rewriter:
    """What a rule adds nodes through. Nodes that end up unused are dropped again."""

    graph: Graph

    def add(self, layer: Layer, *inputs: Value) -> Value:
        """Adds a layer that has one output."""
        return self.graph.add(layer, *inputs)

    def constant(self, data: Array, quantization: Quantization | None = None) -> Value:
        return self.graph.constant(data, quantization)


@attrs.frozen
class Rule:
    """A function that offers a replacement for a node whose layer is one of `kinds`."""

    name: str
    kinds: Any
    function: Callable[[Node[Any], Rewriter], Replacement] = attrs.field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, as a function is pickled: in its module, that name now stands for the rule."""
        return pkgutil.resolve_name, (f"{self.function.__module__}:{self.function.__qualname__}",)


@overload
def rule(target: Callable[[Node[Any], Rewriter], Replacement], /) -> Rule: ...
@overload
def rule(
    target: Pattern, /, *, shared: bool = False
) -> Callable[[Callable[..., Replacement]], Rule]: ...
def rule(target: Any, /, *, shared: bool = False) -> Any:
    """Makes a Rule of a function that returns what replaces a node's outputs, or None.

    Under `@rule(pattern)`, the function takes by name whatever it needs of the pattern's names,
    `node` (the root) and `edit` (a Rewriter). A name annotated `float` matches only a scalar
    constant and one annotated `np.ndarray` only a constant, and both arrive as their numbers.
    Nothing else may read an inner layer's result, unless `shared` allows that layer to stay.

    Under a bare `@rule`, it is `function(node: Node[SomeLayer], edit: Rewriter)`, and sees every
    node of that kind.
    """
    if isinstance(target, Pattern):
        return lambda function: _pattern_rule(target, function, shared)
    if not inspect.isfunction(target):
        raise GraphError(f"@rule takes a Pattern or stands on a function, not {target!r}")
    first = next(iter(inspect.signature(target).parameters), "node")
    kinds = typing.get_args(_annotations(target).get(first))
    if not kinds or kinds[0] is Any:
        raise GraphError(f"rule {target.__name__}: annotate `{first}` as Node[SomeLayer]")
    return Rule(target.__name__, kinds[0], target)


def _pattern_rule(pattern: Pattern, function: Callable[..., Replacement], shared: bool) -> Rule:
    annotations = _annotations(function)
    wanted = {name: annotations.get(name) for name in inspect.signature(function).parameters}
    if unknown := sorted(wanted.keys() - (known := pattern.names | {"node", "edit"})):
        raise GraphError(f"rule {function.__name__}: `{unknown[0]}` is none of {sorted(known)}")

    @functools.wraps(function)
    def offer(node: Node[Layer], edit: Rewriter) -> Replacement:
        for match in pattern.matches(node, Match()):
            if not match.is_on_one_backend or not (shared or match.is_sealed):
                continue
            found = {"node": node, "edit": edit, **match.named}
            arguments = {name: _as(kind, found[name], match) for name, kind in wanted.items()}
            is_complete = all(each is not None for each in arguments.values())
            if is_complete and (replacement := function(**arguments)) is not None:
                return replacement
        return None

    return Rule(function.__name__, pattern.kinds, offer)


def _annotations(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function)
    except NameError as error:
        raise GraphError(f"rule {function.__name__}: in its annotations, {error}") from None


def _as(annotation: Any, found: Any, match: Match) -> Any:
    """What a parameter so annotated gets, or None if the value is not of that kind."""
    if not isinstance(found, Value):
        return found
    if annotation in (float, int):
        return scalar_in(found, match.nodes)
    is_array = annotation == Array or (typing.get_origin(annotation) or annotation) is np.ndarray
    return found.constant if is_array else found


@attrs.frozen
class RewritePass:
    """A pass that applies its rules until none has anything to offer."""

    name: str
    rules: tuple[Rule, ...] = attrs.field(repr=False)

    def __call__(self, graph: Graph) -> None:
        apply_rules(graph, self.rules)


def rewrite_pass(name: str, rules: Iterable[Rule]) -> RewritePass:
    """A pass of `rules`. On each node, the first rule that offers a replacement wins."""
    listed = tuple(rules) if isinstance(rules, Iterable) else (None,)
    if not all(isinstance(each, Rule) for each in listed):
        raise GraphError(f"pass {name!r} takes a list of functions under @rule, not {rules!r}")
    return RewritePass(name, listed)


# Real pipelines need a few rewrites for each node; rules that undo each other never end.
_REWRITES_PER_NODE = 100

# Without a limit, merging a chain of n layers one by one would take n * n steps.
_MOST_ORIGINS = 64


def apply_rules(graph: Graph, rules: Sequence[Rule], backend: str | None = None) -> None:
    """Runs rules to a fixed point: on every node, or on those assigned to `backend`."""
    deque(rewrites(graph, rules, backend), maxlen=0)


def rewrites(
    graph: Graph, rules: Sequence[Rule], backend: str | None = None
) -> Iterator[tuple[Rule, Node[Layer]]]:
    """Does what `apply_rules` does, pausing after each rule that has replaced a node."""
    graph.prune()
    pending = deque(graph)
    queued = set(pending)
    rules_for: dict[type[Layer], list[Rule]] = {}
    budget = _REWRITES_PER_NODE * (len(pending) + 10)
    while pending:
        node = pending.popleft()
        queued.discard(node)
        if node not in graph or (backend is not None and node.backend != backend):
            continue
        if (kind := type(node.layer)) not in rules_for:
            rules_for[kind] = [each for each in rules if isinstance(node.layer, each.kinds)]
        if rules_for[kind] and (applied := try_rules(node, rules_for[kind])):
            each, touched = applied
            fresh = [near for near in dict.fromkeys(touched) if near not in queued]
            pending.extendleft(reversed(fresh))
            queued.update(fresh)
            if (budget := budget - 1) < 0:
                raise GraphError(f"rule {each.name} never settles: it keeps rewriting {node}")
            yield each, node


def try_rules(node: Node[Layer], rules: Sequence[Rule]) -> tuple[Rule, list[Node[Layer]]] | None:
    """Applies the first rule that matches. Returns it, with the nodes worth another look."""
    graph, edit = node.graph, Rewriter(node.graph)
    with graph.scope(node.name, node.origins) as added:
        for each in rules:
            try:
                offer = each.function(node, edit)
                if offer is None and not added:
                    continue
                if (touched := _accept(offer, node, added)) is not None:
                    return each, touched
            except OpenSizeError:
                graph.prune(added)  # It would hold at some sizes only, if at any.
            except (GraphirError, MemoryError):
                # Most attempts end at once, and so are cheaper than entering this would be.
                with error_context(f"{each.name} at layer {node.name!r}"):
                    raise
            added.clear()
    return None


def _accept(
    offer: Replacement, node: Node[Layer], added: Sequence[Node[Layer]]
) -> list[Node[Layer]] | None:
    values = [offer] if isinstance(offer, Value) else offer
    if values is not None and not _are_values(values):
        raise GraphError(f"a rule returns a Value, several or None, not {offer!r}")
    if values is None or tuple(values) == node.outputs:
        node.graph.prune(added)
        return None
    return substitute(node, values, added)


def _are_values(offer: object) -> bool:
    return isinstance(offer, Sequence) and all(isinstance(each, Value) for each in offer)


def substitute(
    node: Node[Layer], values: Sequence[Value], added: Sequence[Node[Layer]]
) -> list[Node[Layer]]:
    """Puts `values`, made with the `added` nodes, in place of the outputs of `node`.

    Returns the nodes around the change, inputs first.
    """
    graph, new = node.graph, set(added)
    if len(values) != len(node.outputs):
        raise GraphError(f"{len(values)} values cannot replace {len(node.outputs)} outputs")
    users: list[Node[Layer]] = []
    for old, value in zip(node.outputs, values, strict=True):
        # A replacement may be built on the old value; its own nodes keep reading that.
        readers = [user for user in old.users if user not in new]
        graph.replace(old, value, readers)
        users += readers
        if value.node in new:
            value.label = old.label
    removed = [gone for gone in graph.prune([*added, node]) if gone not in new]
    kept = [each for each in added if each in graph]
    _inherit(kept, node, removed, values[0].node)
    # A value that lost a user may now have a sole one, which some rule was waiting for.
    freed = [value for gone in removed for value in gone.inputs if value.node in graph]
    return [*kept, *users, *filter(None, (value.sole_user for value in freed))]


def joined_origins(nodes: Iterable[Node[Layer]]) -> tuple[str, ...]:
    """The origins of all the nodes. Of very many, only the first and the last are kept."""
    origins = tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))
    if len(origins) <= _MOST_ORIGINS:
        return origins
    return origins[: _MOST_ORIGINS // 2] + origins[-_MOST_ORIGINS // 2 :]


def _inherit(
    kept: Sequence[Node[Layer]],
    root: Node[Layer],
    removed: Sequence[Node[Layer]],
    last: Node[Layer],
) -> None:
    """Gives new nodes the origins, placement and names of the nodes that they replace."""
    gone = [node for node in reversed(removed) if not isinstance(node.layer, Constant)]
    if root not in gone:
        gone.append(root)
    origins = joined_origins(gone)
    hint = next((node.hint for node in gone if node.hint), None)
    unclaimed = [node for node in gone if node not in node.graph]
    unnamed = []
    for node in kept:
        node.origins = origins
        if not isinstance(node.layer, Constant):
            node.hint, node.backend, node.refusals = hint, root.backend, dict(root.refusals)
        twin = next((old for old in unclaimed if old.layer.kind == node.layer.kind), None)
        if twin is None:
            unnamed.append(node)
        else:
            unclaimed.remove(twin)
            node.graph.rename(node, twin.name)
    if root in unclaimed and last in unnamed:
        last.graph.rename(last, root.name)
