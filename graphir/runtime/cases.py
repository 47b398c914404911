"""Which calls of a dynamic model share a program, and the checks that tell."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

import attrs

from graphir.limits import LARGEST_TENSOR_BYTES, LONGEST_AXIS
from graphir.sizes import Condition, Evaluation, Sizes, is_open, larger, symbols_of
from graphir.sizes.conditions import strictest
from graphir.tensor import Array

if TYPE_CHECKING:
    from graphir.graph import Graph


class Case(NamedTuple):
    """What one program takes for granted. The first that a call tries leaves all else open."""

    ranks: tuple[tuple[str, int], ...]
    """Of the inputs that are fed."""
    apart: bool = False
    """Whether sizes that the file names alike may differ."""
    outputs: tuple[str, ...] | None = None
    sizes: frozenset[tuple[str, int]] = frozenset()
    values: frozenset[tuple[str, bytes]] = frozenset()
    branches: tuple[bool, ...] = ()
    """The way of each branch that the inputs decide, in the order of the graph."""

    @property
    def name(self) -> str:
        """The same in every process, as the order of a set is not."""
        sizes = sorted((name, int(size)) for name, size in self.sizes)
        return repr(
            (self.ranks, self.apart, self.outputs, sizes, sorted(self.values), self.branches)
        )


@attrs.frozen(kw_only=True)
class Question:
    """Stands in the place of a program, where one cannot serve all the calls of a case."""

    reason: str = ""
    sizes: frozenset[str] = frozenset()
    values: frozenset[str] = frozenset()
    """The inputs whose values must be known."""
    branch: Evaluation | None = None
    is_lasting: bool = True
    """False if another process might not have to ask, or would have to warn."""

    def narrowed(self, case: Case, sizes: Sizes, arrays: Mapping[str, Array]) -> Case:
        if (asked := _asked.get()) is not None:
            asked.append((self, {name: sizes[name] for name in sorted(self.sizes)}))
        if self.branch is not None:
            return case._replace(branches=(*case.branches, bool(self.branch(sizes)[0])))
        return case._replace(
            sizes=case.sizes | {(name, sizes[name]) for name in self.sizes},
            values=case.values | {(name, arrays[name].tobytes()) for name in self.values},
        )


_asked: ContextVar[list[tuple[Question, Sizes]] | None] = ContextVar("questions", default=None)


@contextmanager
def questions_asked() -> Iterator[list[tuple[Question, Sizes]]]:
    """Gives a list of those that calls meet inside it, each with the sizes that it fixed."""
    asked: list[tuple[Question, Sizes]] = []
    token = _asked.set(asked)
    try:
        yield asked
    finally:
        _asked.reset(token)


class Checks:
    """Conditions, made quick to test."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._conditions = sorted(strictest(conditions), key=lambda each: each.is_exact)
        self._loose = sum(not each.is_exact for each in self._conditions)
        self._evaluate = Evaluation([each.excess for each in self._conditions])

    def objection(self, sizes: Sizes) -> Question | None:
        """None if all hold. Else it asks for the sizes in one that does not: for those at 0 or
        1 if there are any, since these are few, and mostly what breaks a condition."""
        excesses = self._evaluate(sizes)
        if min(excesses, default=0) >= 0 and not any(excesses[self._loose :]):
            return None
        pairs = zip(self._conditions, excesses, strict=True)
        broken = next(each for each, n in pairs if n < 0 or (n and each.is_exact))
        names = frozenset(each.name for each in symbols_of(broken.excess))
        small = frozenset(name for name in names if sizes[name] in (0, 1))
        return Question(reason=f"layer {broken.layer!r} needs {broken}", sizes=small or names)


def within_limits(graph: Graph) -> Iterator[Condition]:
    """What `check_tensor` asks of static tensors."""
    makers = {y.info: node.name for node in graph.dag for y in node.outputs if not y.info.is_static}
    for info, name in makers.items():
        fixed = math.prod(size or 1 for size in info.shape if not is_open(size))
        most = LARGEST_TENSOR_BYTES // (fixed * info.dtype.itemsize)
        sizes = list(filter(is_open, info.shape))
        yield Condition(most - math.prod(larger(size, 1) for size in sizes), layer=name)
        yield from (Condition(LONGEST_AXIS - size, layer=name) for size in sizes)
