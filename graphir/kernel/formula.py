"""Scalar expressions: what a kernel computes at one element.

Every expression has a type. An operation's arguments are of one type, which is also the result's,
unless the table says otherwise; a Python number takes the type of its neighbours.

| Operation | Types | Meaning |
| --- | --- | --- |
| operand | any | The element of the operand at position `number` |
| constant | no halves | `Statement.value`; it may be infinite or NaN |
| table | no halves | `Statement.table[index]`, for an int32 index that is in range |
| select | any | (bool condition, then, otherwise); both sides may be computed |
| cast | | C's conversion; see `Expr.cast` |
| bitcast | no bool | The same bits as another type of the same size |
| add, sub, mul, neg | numbers | Integers wrap round. Floats round each time: never contracted |
| div | numbers | Floats round correctly. Integers round toward 0; the divisor is not 0 or -1 |
| multiply_add | floats | x * y + z, rounded once or twice |
| abs, sqrt, copysign | floats | As in IEEE 754 |
| ldexp | float32 | x * 2**n, for a whole number n in [-252, 254] |
| exponent | float32 | floor(log2(x)) of a positive, normal x |
| less, less_equal, equal | numbers | A bool, which is false if either side is NaN |
| and, or, xor, not | bool, integers | Logical, or bit by bit |
| shift_left, shift_right | integers | By 0 to bits - 1. A signed type keeps its sign to the right |

Floats are float32 and float64, and numbers are floats and integers of 8 to 64 bits. The halves,
float16 and bfloat16, are only 16 bits to load, select, bitcast and store, except that float16 is
cast to and from float32. A bool is a byte in memory.

Everything else is written in these: see `casts`, `integers`, `functions` and `quantized`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import attrs
import numpy as np

from graphir.tensor import Array, DType

# fmt: off
Operation: TypeAlias = Literal[
    "operand", "constant", "table", "select", "cast", "bitcast",
    "add", "sub", "mul", "div", "neg", "multiply_add", "abs", "sqrt", "copysign",
    "ldexp", "exponent", "less", "less_equal", "equal",
    "and", "or", "xor", "not", "shift_left", "shift_right",
]
# fmt: on
Term: TypeAlias = "Expr | float"
T = TypeVar("T")

HALVES = (DType.FLOAT16, DType.BFLOAT16)
LONGEST_TABLE = 1024
"""A table is part of the code. A longer one is a constant that a nest looks up."""


@attrs.frozen(eq=False, repr=False)
class Expr:
    """An operation on other expressions. Python's operators make new ones."""

    operation: Operation
    arguments: tuple[Expr, ...] = ()
    dtype: DType = DType.FLOAT32
    number: str = ""
    """An operand's position, a constant's value, or a table's bytes in hexadecimal.

    It is text, since 0.0 equals -0.0 and NaN does not equal itself.
    """

    def __add__(self, other: Term) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Term) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Term) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Term) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Term) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Term) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Term) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Term) -> Expr:
        return apply("div", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self) if self.dtype.is_float else select(self < 0, -self, self)

    def __lt__(self, other: Term) -> Expr:
        return apply("less", self, other)

    def __gt__(self, other: Term) -> Expr:
        return apply("less", other, self)

    def __le__(self, other: Term) -> Expr:
        return apply("less_equal", self, other)

    def __ge__(self, other: Term) -> Expr:
        return apply("less_equal", other, self)

    def __and__(self, other: Term) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Term) -> Expr:
        return apply("or", self, other)

    def __xor__(self, other: Term) -> Expr:
        return apply("xor", self, other)

    def __lshift__(self, count: Term) -> Expr:
        return self if count == 0 else apply("shift_left", self, count)

    def __rshift__(self, count: Term) -> Expr:
        return self if count == 0 else apply("shift_right", self, count)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def equals(self, other: Term) -> Expr:
        return apply("equal", self, other)

    def cast(self, dtype: DType) -> Expr:
        """Between numbers, from bool to a number, and between float32 and float16.

        Integers wrap round, and the way to a float rounds to the nearest. From a float to an
        integer it rounds toward zero, and the result must fit. `casts.convert` has no such limits.
        """
        return self if dtype is self.dtype else Expr("cast", (self,), dtype)

    def bitcast(self, dtype: DType) -> Expr:
        assert dtype.itemsize == self.dtype.itemsize
        return self if dtype is self.dtype else Expr("bitcast", (self,), dtype)

    def like(self, term: Term) -> Expr:
        """`term`, as a constant of this type if it is a Python number."""
        return term if isinstance(term, Expr) else constant(term, self.dtype)


def operand(position: int, dtype: DType = DType.FLOAT32) -> Expr:
    return Expr("operand", dtype=dtype, number=str(position))


def constant(number: float, dtype: DType = DType.FLOAT32) -> Expr:
    assert dtype not in HALVES
    if not dtype.is_float:
        return Expr("constant", dtype=dtype, number=str(int(dtype.numpy.type(int(number)))))
    with np.errstate(over="ignore"):
        return Expr("constant", dtype=dtype, number=repr(float(dtype.numpy.type(number))))


def table(entries: Array, index: Expr) -> Expr:
    """entries[index], for an integer that is in range whatever the operands hold."""
    assert entries.ndim == 1 and len(entries) <= LONGEST_TABLE
    dtype = DType.of(entries.dtype)
    return Expr("table", (index.cast(DType.INT32),), dtype, entries.tobytes().hex())


def apply(operation: Operation, *terms: Term) -> Expr:
    arguments = _alike(terms)
    compares = operation in ("less", "less_equal", "equal")
    return Expr(operation, arguments, DType.BOOL if compares else arguments[0].dtype)


def select(condition: Expr, then: Term, otherwise: Term) -> Expr:
    """If both sides are Python numbers, the result is float32."""
    sides = _alike((then, otherwise))
    return Expr("select", (condition, *sides), sides[0].dtype)


def _alike(terms: Sequence[Term]) -> tuple[Expr, ...]:
    dtype, *others = {term.dtype for term in terms if isinstance(term, Expr)} or {DType.FLOAT32}
    assert not others, f"{dtype} is mixed with {others[0]}"
    return tuple(term if isinstance(term, Expr) else constant(term, dtype) for term in terms)


class Statement(NamedTuple):
    """An Expr whose arguments are the positions of earlier statements."""

    operation: Operation
    arguments: tuple[int, ...]
    dtype: DType
    number: str

    @property
    def value(self) -> float:
        """A constant's value: an int, unless its type is a float."""
        return float(self.number) if self.dtype.is_float else int(self.number)

    @property
    def table(self) -> Array:
        return np.frombuffer(bytes.fromhex(self.number), self.dtype)


@attrs.frozen(cache_hash=True)
class Formula:
    """An expression as a flat list without repeats, which is cheap to compare and to hash."""

    statements: tuple[Statement, ...]

    @staticmethod
    def of(result: Expr) -> Formula:
        statements: dict[Statement, int] = {}
        positions: dict[Expr, int] = {}
        stack = [result]
        while stack:
            expr = stack[-1]
            if missing := [each for each in expr.arguments if each not in positions]:
                stack += reversed(missing)
                continue
            arguments = tuple(positions[each] for each in stack.pop().arguments)
            statement = Statement(expr.operation, arguments, expr.dtype, expr.number)
            positions[expr] = statements.setdefault(statement, len(statements))
        return Formula(tuple(statements))

    def evaluate(self, operands: Sequence[T], step: Callable[[Statement, list[T]], T]) -> T:
        """Folds the formula: `step` makes a statement's result from its arguments' results."""
        results: list[T] = []
        for statement in self.statements:
            if statement.operation == "operand":
                results.append(operands[int(statement.number)])
            else:
                results.append(step(statement, [results[at] for at in statement.arguments]))
        return results[-1]

    def __call__(self, *operands: Expr) -> Expr:
        """The formula as an expression of other operands."""
        return self.evaluate(
            operands, lambda s, arguments: Expr(s.operation, (*arguments,), s.dtype, s.number)
        )

    @property
    def dtype(self) -> DType:
        return self.statements[-1].dtype

    @cached_property
    def cost(self) -> int:
        """Roughly, its instructions."""
        free = ("operand", "constant", "select", "bitcast")
        return sum(each.operation not in free for each in self.statements)


@cache
def identity(dtype: DType = DType.FLOAT32) -> Formula:
    return Formula.of(operand(0, dtype))
