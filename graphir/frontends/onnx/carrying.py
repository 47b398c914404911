"""Hands tensors and sequences through branches and loops.

A sequence must have one form on all paths. When a body shows that the form so far will not do, its
layers are left unused, and it is converted again with a wider one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple, NoReturn

import attrs

from graphir.errors import ShapeError
from graphir.frontends.onnx.tensor_sequences import (
    Held,
    Packed,
    Tensors,
    conformed,
    joined,
    rebuilt,
    tensors_in,
    widened,
)
from graphir.graph import Graph, Value
from graphir.graph.bodies import Step, add_branch, add_loop
from graphir.graph.sizing import symbols_made
from graphir.layers import Concat, Input
from graphir.sizes import symbols_of
from graphir.sizes.dim import Symbol


class Turn(NamedTuple):
    """A Step, which may carry sequences too."""

    carried: Sequence[Held]
    collected: Sequence[Value] = ()
    condition: Value | None = None


class _Retry(Exception):  # noqa: N818 (a request, not a fault)
    def __init__(self, owner: object) -> None:
        self.owner = owner


def branched(
    condition: Value, then: Callable[[], Sequence[Held]], otherwise: Callable[[], Sequence[Held]]
) -> list[Held]:
    forms = _Forms(condition.graph, [])

    def tensors_of(branch: Callable[[], Sequence[Held]]) -> list[Value]:
        results = branch()
        forms.likes = forms.likes or list(results)
        if len(results) != len(forms.likes):
            raise ShapeError(f"the branches give {len(forms.likes)} and {len(results)} results")
        return forms.tensors(results)

    while True:
        try:
            tensors = add_branch(condition, lambda: tensors_of(then), lambda: tensors_of(otherwise))
            return forms.rebuilt(tensors)
        except _Retry as retry:
            if retry.owner is not forms:
                raise


def looped(
    graph: Graph,
    turn: Callable[[Value, Sequence[Held]], Turn],
    starts: Sequence[Held],
    limit: Value | int | None,
    condition: Value | None = None,
) -> list[Held]:
    """As `add_loop`. A sequence that the steps only add to is collected, and not copied by each."""
    loop = _Loop(graph, turn, starts)
    while True:
        try:
            return loop.added(limit, condition)
        except _Retry as retry:
            if retry.owner is not loop.forms:
                raise


class _Forms:
    def __init__(self, graph: Graph, likes: list[Held]) -> None:
        self.likes, self._graph, self._mark = likes, graph, len(graph)

    def known(self) -> set[Symbol]:
        """The sizes that have values outside the bodies."""
        nodes = list(islice(self._graph.dag, self._mark))
        shapes = (node.output.shape for node in nodes if isinstance(node.layer, Input))
        return set().union(*map(symbols_made, nodes), *(symbols_of(*shape) for shape in shapes))

    def tensors(self, results: Sequence[Held]) -> list[Value]:
        has_empty = any(isinstance(each, Tensors) and each.is_empty for each in results)
        known, tensors, fits = self.known() if has_empty else (), [], True
        for at, (held, like) in enumerate(zip(results, self.likes, strict=True)):
            if isinstance(like, _Tail):
                continue
            if (fitted := conformed(held, like, known)) is None:
                self.likes[at], fits = widened(like, held), False
            else:
                tensors += tensors_in(fitted)
        if not fits:
            raise _Retry(self)
        return tensors

    def rebuilt(self, tensors: Sequence[Value]) -> list[Held]:
        """Any tensors that are left over follow."""
        rest = iter(tensors)
        return [*(x if isinstance(x, _Tail) else rebuilt(x, rest) for x in self.likes), *rest]


@attrs.frozen(eq=False)
class _Tail(Tensors):
    """What one step has added to a sequence that it cannot see."""

    give_up: Callable[[], NoReturn]
    items: tuple[Value, ...] = ()

    def length(self) -> int:
        self.give_up()

    def packed(self) -> Packed:
        self.give_up()

    def appended(self, x: Value) -> Tensors:
        return _Tail(self.give_up, (*self.items, x))


class _Loop:
    def __init__(
        self, graph: Graph, turn: Callable[[Value, Sequence[Held]], Turn], starts: Sequence[Held]
    ) -> None:
        self._graph, self._turn, self._starts = graph, turn, starts
        likes = [x if isinstance(x, Value) else self._tail(at) for at, x in enumerate(starts)]
        self.forms = _Forms(graph, list(likes))

    def added(self, limit: Value | int | None, condition: Value | None) -> list[Held]:
        starts = self.forms.tensors(self._starts)
        results = self.forms.rebuilt(add_loop(self._graph, self._step, starts, limit, condition))
        for at, start in reversed(list(enumerate(self._starts))):
            if isinstance(results[at], _Tail):
                rows = results.pop()
                assert isinstance(start, Tensors) and isinstance(rows, Value)
                steps, each, *sizes = rows.shape
                results[at] = joined(start, Packed(rows.reshape((steps * each, *sizes))))
        return results

    def _tail(self, at: int) -> _Tail:
        def give_up() -> NoReturn:
            self.forms.likes[at] = self._starts[at]
            raise _Retry(self.forms)

        return _Tail(give_up)

    def _step(self, number: Value, arguments: Sequence[Value]) -> Step:
        carried, collected, condition = self._turn(number, self.forms.rebuilt(arguments))
        pairs = zip(self.forms.likes, carried, strict=True)
        rows = [self._rows(like, held) for like, held in pairs if isinstance(like, _Tail)]
        return Step(self.forms.tensors(carried), [*collected, *rows], condition)

    def _rows(self, like: _Tail, held: Held) -> Value:
        if not isinstance(held, _Tail) or held.give_up is not like.give_up:
            like.give_up()
        shapes = {x.shape for x in held.items}
        if len(shapes) != 1 or not symbols_of(*shapes.pop()) <= self.forms.known():
            like.give_up()
        return self._graph.add(Concat(axis=0), *(x[None] for x in held.items))
