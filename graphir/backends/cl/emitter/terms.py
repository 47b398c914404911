"""Expressions of OpenCL C that know their types. Python's operators make new ones."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn, TypeAlias

if TYPE_CHECKING:
    from graphir.backends.cl.emitter.code import Code


class Term:
    """An expression whose C type is `kind`, such as `int` or `float4`.

    An int keeps its constant part apart, where it can end up in an instruction's address.
    """

    __slots__ = ("_base", "_shift", "code", "kind")

    def __init__(self, code: Code, kind: str, text: str, shift: int = 0) -> None:
        self.code, self.kind, self._base, self._shift = code, kind, text, shift

    def __str__(self) -> str:
        return f"({self._base} + {self._shift})" if self._shift else self._base

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self} is known only in the kernel; use Code.when or Code.select")

    @property
    def scalar(self) -> str:
        return self.kind.rstrip("0123456789")

    @property
    def lanes(self) -> list[Term]:
        if not (width := self.kind.removeprefix(self.scalar)):
            return [self]
        return [Term(self.code, self.scalar, f"{self}.s{lane:x}") for lane in range(int(width))]

    def cast(self, kind: str) -> Term:
        """Converts a scalar, or fills a vector with it."""
        return self if kind == self.kind else Term(self.code, kind, f"(({kind}){self})")

    def bits(self, kind: str) -> Term:
        """The same bits as another type."""
        return self if kind == self.kind else Term(self.code, kind, f"as_{kind}({self})")

    def split(self, period: int) -> tuple[Term, int]:
        """Takes whole periods out of the constant part: two numbers whose sum is this one."""
        rest = self._shift % period
        return Term(self.code, self.kind, self._base, rest), self._shift - rest

    def __add__(self, other: Operand) -> Term:
        if self.kind == "int" and type(other) is int:
            return Term(self.code, "int", self._base, self._shift + other)
        if isinstance(other, Term) and self.kind == other.kind == "int":
            shift = self._shift + other._shift
            bases = [base for base in (self._base, other._base) if base != "0"] or ["0"]
            base = f"({bases[0]} + {bases[1]})" if bases[1:] else bases[0]
            return Term(self.code, "int", base, shift)
        return self._apply(self, "+", other)

    def __mul__(self, other: Operand) -> Term:
        if self.kind == "int" and type(other) is int:
            base = self._base if other == 1 or self._base == "0" else f"({self._base} * {other})"
            return Term(self.code, "int", base if other else "0", self._shift * other)
        return self if str(self) == "0" else self._apply(self, "*", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> Term:
        return self + -other if type(other) is int else self._apply(self, "-", other)

    def __rsub__(self, other: Operand) -> Term:
        return self._apply(other, "-", self)

    def __neg__(self) -> Term:
        return Term(self.code, self.kind, f"(-{self})")

    def __floordiv__(self, other: Index) -> Term:
        """Of ints that are not negative, as is `%`. That makes both cheaper."""
        if self._base == "0" and type(other) is int:
            return Term(self.code, "int", "0", self._shift // other)
        return self if other == 1 else self._unsigned("/", other).cast("int")

    def __mod__(self, other: Index) -> Term:
        if self._base == "0" and type(other) is int:
            return Term(self.code, "int", "0", self._shift % other)
        return self * 0 if other == 1 else self._unsigned("%", other).cast("int")

    def __and__(self, other: Index) -> Term:
        return self._apply(self, "&", other)

    def __or__(self, other: Index) -> Term:
        return self._apply(self, "|", other)

    def __xor__(self, other: Index) -> Term:
        return self._apply(self, "^", other)

    def __lshift__(self, other: Index) -> Term:
        return self._apply(self, "<<", other)

    def __rshift__(self, other: Index) -> Term:
        return self._apply(self, ">>", other)

    def __lt__(self, other: Operand) -> Term:
        return self._apply(self, "<", other, "bool")

    def __gt__(self, other: Operand) -> Term:
        return self._apply(self, ">", other, "bool")

    def __le__(self, other: Operand) -> Term:
        return self._apply(self, "<=", other, "bool")

    def __ge__(self, other: Operand) -> Term:
        return self._apply(self, ">=", other, "bool")

    def equals(self, other: Operand) -> Term:
        return self._apply(self, "==", other, "bool")

    def differs(self, other: Operand) -> Term:
        return self._apply(self, "!=", other, "bool")

    def is_within(self, size: Index) -> Term:
        """Whether this int is from 0 up to, but not, `size`."""
        return self._unsigned("<", size, "bool")

    def _unsigned(self, symbol: str, other: Index, kind: str | None = None) -> Term:
        left, right = (self.code.term(each, "int").cast("uint") for each in (self, other))
        return self._apply(left, symbol, right, kind)

    def _apply(self, left: Operand, symbol: str, right: Operand, kind: str | None = None) -> Term:
        a = left if isinstance(left, Term) else self.code.term(left, self.scalar)
        b = right if isinstance(right, Term) else self.code.term(right, self.scalar)
        assert a.scalar == b.scalar, f"{a.kind} {a} is mixed with {b.kind} {b}"
        return Term(self.code, kind or max(a.kind, b.kind), f"({a} {symbol} {b})")


Index: TypeAlias = Term | int
Operand: TypeAlias = Term | float
Test: TypeAlias = Term | bool
"""A condition, which may be decided already."""


class Variable(Term):
    """A variable, or an element in memory."""

    __slots__ = ()

    def set(self, value: Operand) -> None:
        self.code.line(f"{self} = {self.code.term(value, self.kind)};")

    @property
    def parts(self) -> list[Variable]:
        """Its lanes, to be set one by one."""
        return [Variable(self.code, lane.kind, str(lane)) for lane in self.lanes]


class Pointer:
    """The address of elements of type `kind`, in the memory that `space` names."""

    def __init__(self, code: Code, space: str, kind: str, text: str) -> None:
        self.code, self.space, self.kind, self._text = code, space, kind, text

    def __str__(self) -> str:
        return self._text

    def __add__(self, count: Index) -> Pointer:
        varying, fixed = self.code.term(count, "int").split(1)
        parts = (text for text in map(str, (self, varying, fixed)) if text != "0")
        return Pointer(self.code, self.space, self.kind, f"({' + '.join(parts)})")

    def __getitem__(self, index: Index) -> Variable:
        return Variable(self.code, self.kind, f"(*{self + index})")

    def or_else(self, is_valid: Term, other: Pointer) -> Pointer:
        """This one where it `is_valid`, and else the other."""
        return Pointer(self.code, self.space, self.kind, f"({is_valid} ? {self} : {other})")

    def cast(self, kind: str) -> Pointer:
        return Pointer(self.code, self.space, kind, f"(({self.space} {kind}*){self})")


def all_of(tests: Iterable[Test]) -> Test:
    """With no branch, which `&&` would be."""
    result: Test = True
    for test in tests:
        if test is False:
            return False
        if isinstance(test, Term):
            result = result & test if isinstance(result, Term) else test
    return result
