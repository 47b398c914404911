"""What must hold of open sizes for a graph, or a program, to be right.

Code checks sizes with `same` and `at_least`, as it would with `==` and `>=`. Where the answer
depends on the call, they say yes, and note a condition that each call is checked against.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from graphir.sizes.dim import (
    Dim,
    from_terms,
    is_open,
    larger,
    never_negative,
    smaller,
    substituted,
    symbol,
    symbols_of,
)


class Condition(NamedTuple):
    """`excess` is at least 0, or with `is_exact` just 0."""

    excess: int
    is_exact: bool = False
    layer: str = ""

    def holds(self, values: Mapping[str, int]) -> bool:
        excess = substituted(self.excess, values)
        return excess == 0 if self.is_exact else never_negative(excess)

    def __str__(self) -> str:
        terms = self.excess.terms if isinstance(self.excess, Dim) else {(): self.excess}
        left = from_terms({product: max(factor, 0) for product, factor in terms.items()})
        return f"{left} {'==' if self.is_exact else '>='} {left - self.excess}"


_noted: ContextVar[list[Condition] | None] = ContextVar("conditions", default=None)
_may_assume = ContextVar("may_assume", default=True)


class noting:  # noqa: N801 (used like a function; a class is several times quicker to enter)
    """Gives a list of the conditions that are noted inside it, and no further in."""

    def __enter__(self) -> list[Condition]:
        conditions: list[Condition] = []
        self._token = _noted.set(conditions)
        return conditions

    def __exit__(self, *_: object) -> None:
        _noted.reset(self._token)


@contextmanager
def without_assumptions() -> Iterator[None]:
    """For a graph that must be right at every size, since nothing can build it anew."""
    token = _may_assume.set(False)
    try:
        yield
    finally:
        _may_assume.reset(token)


def at_least(size: int, least: int) -> bool:
    """False if `size` is sure to be less."""
    excess = size - least
    if never_negative(excess):
        return True
    if never_negative(-excess - 1):
        return False
    return _note(Condition(excess))


def assumed(excess: int) -> bool:
    """Takes `excess` for at least 0, where a call that proves this wrong can be compiled anew.

    The caller must have another way, which is right at every size, for when this is False.
    """
    if never_negative(excess):
        return True
    if _noted.get() is None or not _may_assume.get():
        return False
    if any(each.late or each.signed for each in symbols_of(excess)):
        return False
    return at_least(excess, 0)


def same(size: int, other: int) -> bool:
    """False if the two are sure to differ."""
    if size == other or not is_open(size, other):
        return size == other
    excess = size - other
    if never_negative(excess - 1) or never_negative(-excess - 1):
        return False
    return _note(Condition(excess, is_exact=True))


def same_shape(shape: Sequence[int], other: Sequence[int]) -> bool:
    return len(shape) == len(other) and all(map(same, shape, other))


def plainest(sizes: Iterable[int]) -> int:
    """Of sizes that are the same, the one to go on with."""
    return min(sizes, key=lambda size: (len(str(size)) * is_open(size), str(size)))


def is_single(size: int) -> bool:
    """Whether an axis of this size broadcasts: it is 1, or open and never more, as x[:1] is."""
    return never_negative(1 - size) if is_open(size) else size == 1


def stretches(size: int, wanted: int) -> bool:
    """False if an axis of this size is sure not to broadcast to the other."""
    return at_least(size, smaller(wanted, 1)) if is_single(size) else same(size, wanted)


def is_positive(size: int) -> int:
    """1 or 0, as a size."""
    return smaller(larger(size, 0), 1)


def is_zero(size: int) -> int:
    """1 or 0, as a size."""
    return 1 - is_positive(size) - is_positive(-size)


def strictest(conditions: Iterable[Condition]) -> list[Condition]:
    """Without those that another implies by its constant alone."""
    kept: dict[tuple[int, bool], Condition] = {}
    for each in conditions:
        if not isinstance(each.excess, Dim):
            continue
        varying = each.excess if each.is_exact else each.excess - each.excess.terms.get((), 0)
        known = kept.get(key := (varying, each.is_exact))
        if known is None or each.excess < known.excess:
            kept[key] = each
    return list(kept.values())


def solution(conditions: Iterable[Condition]) -> dict[str, int]:
    """For each size that the exact conditions make a function of the others: that function."""
    solved: dict[str, int] = {}
    for excess in dict.fromkeys(each.excess for each in conditions if each.is_exact):
        excess = substituted(excess, solved)
        for name, signed, late in sorted(symbols_of(excess), key=lambda s: (-len(s.name), s.name)):
            size = symbol(name, signed=signed, late=late)
            ways = (size - excess, size + excess)
            free = [way for way in ways if substituted(way, {name: 0}) == way]
            if free and never_negative(free[0]):
                solved = {n: substituted(x, {name: free[0]}) for n, x in solved.items()}
                solved[name] = free[0]
                break
    return solved


def _note(condition: Condition) -> bool:
    if (conditions := _noted.get()) is not None:
        conditions.append(condition)
    return True
