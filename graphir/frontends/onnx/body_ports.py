"""Hands tensors and sequences through branches and loops.

A sequence must have one form on all paths. When a body shows that the form so far will not do, its
layers are left unused, and it is converted again with a wider one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, NoReturn

import attrs

from graphir.errors import ShapeError
from graphir.frontends.onnx.tensor_sequences import (
    Held,
    Listed,
    Packed,
    Tensors,
    conformed,
    joined,
    rebuilt,
    tensors_in,
    widened,
)
from graphir.frontends.shapes import counted
from graphir.graph import Graph, Value
from graphir.graph.bodies import Step, add_branch, add_loop
from graphir.graph.selecting import read_count, true_positions
from graphir.graph.sizing import symbols_made
from graphir.layers import Compare, Gather, Input
from graphir.sizes import symbols_of
from graphir.sizes.dim import Symbol
from graphir.tensor import DType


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
    firsts: list[Held] = []

    def tensors_of(branch: Callable[[], Sequence[Held]]) -> list[Value]:
        results = branch()
        firsts[:] = firsts or results
        if len(results) != len(firsts):
            raise ShapeError(f"the branches give {len(firsts)} and {len(results)} results")
        seen = [_seen_part(held, like) for held, like in zip(results, firsts, strict=True)]
        forms.likes = forms.likes or list(seen)
        return forms.tensors(seen)

    while True:
        try:
            tensors = add_branch(condition, lambda: tensors_of(then), lambda: tensors_of(otherwise))
        except _Retry as retry:
            if retry.owner is not forms:
                raise
        else:
            return list(map(_in_place_of, firsts, forms.rebuilt(tensors)))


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
    added: Tensors = attrs.Factory(lambda: Listed((), DType.FLOAT32))

    def length(self) -> int:
        self.give_up()

    def packed(self) -> Packed:
        self.give_up()

    def appended(self, x: Value) -> Tensors:
        return _Tail(self.give_up, self.added.appended(x))


def _seen_part(held: Held, like: Held) -> Held:
    """If both are tails of one sequence, what `held` adds to it. Else neither can stay a tail."""
    if isinstance(held, _Tail) and isinstance(like, _Tail) and held.give_up is like.give_up:
        return held.added
    for each in like, held:
        if isinstance(each, _Tail):
            each.give_up()
    return held


def _in_place_of(like: Held, seen: Held) -> Held:
    """Undoes `_seen_part`."""
    if isinstance(like, _Tail) and isinstance(seen, Tensors):
        return _Tail(like.give_up, seen)
    return seen


class _Rows(NamedTuple):
    """How the steps' additions to a sequence are collected."""

    ragged: frozenset[int]
    is_counted: bool
    """Whether the steps may add different numbers of tensors."""

    def joined(self, columns: Iterator[Value]) -> Packed:
        """From what the loop has stacked."""
        tensors = [next(columns) for _ in range(1 + bool(self.ragged))]
        graph, (steps, most, *_) = tensors[0].graph, tensors[0].shape
        tensors = [x.reshape((steps * most, *x.shape[2:])) for x in tensors]
        if self.is_counted:
            is_real = graph.add(Compare(function="less"), counted(graph, most), next(columns))
            positions = true_positions(is_real, read_count)
            tensors = [graph.add(Gather(axis=0), x, positions) for x in tensors]
        return Packed(tensors[0], self.ragged, *tensors[1:])


class _Loop:
    def __init__(
        self, graph: Graph, turn: Callable[[Value, Sequence[Held]], Turn], starts: Sequence[Held]
    ) -> None:
        self._graph, self._turn, self._starts = graph, turn, starts
        likes = [x if isinstance(x, Value) else self._tail(at) for at, x in enumerate(starts)]
        self.forms = _Forms(graph, list(likes))
        self._rows: dict[int, _Rows] = {}
        self._collected = 0
        """How many tensors the file's own loop collects."""

    def added(self, limit: Value | int | None, condition: Value | None) -> list[Held]:
        starts = self.forms.tensors(self._starts)
        tensors = add_loop(self._graph, self._step, starts, limit, condition)
        own = len(starts) + self._collected
        results, columns = self.forms.rebuilt(tensors[:own]), iter(tensors[own:])
        for at, rows in self._rows.items():
            seen = _seen_part(start := self._starts[at], start)
            assert isinstance(seen, Tensors)
            results[at] = _in_place_of(start, joined(seen, rows.joined(columns)))
        return results

    def _tail(self, at: int) -> _Tail:
        def give_up() -> NoReturn:
            if isinstance(start := self._starts[at], _Tail):
                start.give_up()
            self.forms.likes[at] = start
            raise _Retry(self.forms)

        return _Tail(give_up)

    def _step(self, number: Value, arguments: Sequence[Value]) -> Step:
        carried, collected, condition = self._turn(number, self.forms.rebuilt(arguments))
        self._rows, self._collected, columns = {}, len(collected), list(collected)
        for at, (like, held) in enumerate(zip(self.forms.likes, carried, strict=True)):
            if isinstance(like, _Tail):
                added = _seen_part(held, like)
                if not isinstance(added, Tensors) or added.is_empty:
                    like.give_up()
                columns += self._columns(at, added.packed())
        padded = range(len(collected), len(columns)) if any(map(any, self._rows.values())) else ()
        return Step(self.forms.tensors(carried), columns, condition, padded)

    def _columns(self, at: int, added: Packed) -> list[Value]:
        known = self.forms.known()
        is_counted, *varies = (not symbols_of(size) <= known for size in added.data.shape)
        ragged = added.ragged | {axis for axis in range(added.rank) if varies[axis]}
        self._rows[at] = _Rows(ragged, is_counted)
        counts = [self._graph.size_tensor([added.length()])] if is_counted else []
        return [*tensors_in(added.with_ragged(ragged)), *counts]
