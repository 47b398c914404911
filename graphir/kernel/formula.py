"""Scalar expressions: what a kernel computes at one element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import attrs
import numpy as np

from graphir.tensor import DType

# fmt: off
Operation: TypeAlias = Literal[
    "operand", "constant", "cast", "select",
    "add", "sub", "mul", "div", "multiply_add", "neg", "abs", "sqrt", "copysign",
    "less", "less_equal", "equal", "and", "or", "not",
    "ldexp",     # x * 2**n for a whole number n in [-252, 254]
    "exponent",  # floor(log2(x)) of a positive, normal x
]
# fmt: on
Term: TypeAlias = "Expr | float"
T = TypeVar("T")


@attrs.frozen(eq=False, repr=False)
class Expr:
    """A float32 or bool expression. Other types can only be loaded, cast and stored."""

    operation: Operation
    arguments: tuple[Expr, ...] = ()
    dtype: DType = DType.FLOAT32
    number: float = 0
    """A constant's value, or an operand's position."""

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
        return apply("abs", self)

    def __lt__(self, other: Term) -> Expr:
        return apply("less", self, other)

    def __gt__(self, other: Term) -> Expr:
        return apply("less", other, self)

    def __le__(self, other: Term) -> Expr:
        return apply("less_equal", self, other)

    def __ge__(self, other: Term) -> Expr:
        return apply("less_equal", other, self)

    def __and__(self, other: Expr) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Expr) -> Expr:
        return apply("or", self, other)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def equals(self, other: Term) -> Expr:
        return apply("equal", self, other)

    def cast(self, dtype: DType) -> Expr:
        return self if dtype is self.dtype else Expr("cast", (self,), dtype)


def operand(position: int, dtype: DType = DType.FLOAT32) -> Expr:
    return Expr("operand", dtype=dtype, number=position)


def constant(number: float) -> Expr:
    with np.errstate(over="ignore"):
        return Expr("constant", number=float(np.float32(number)))


def apply(operation: Operation, *terms: Term) -> Expr:
    arguments = tuple(term if isinstance(term, Expr) else constant(term) for term in terms)
    compares = operation in ("less", "less_equal", "equal")
    return Expr(operation, arguments, DType.BOOL if compares else arguments[-1].dtype)


def select(condition: Expr, then: Term, otherwise: Term) -> Expr:
    return apply("select", condition, then, otherwise)


class Statement(NamedTuple):
    """An Expr whose arguments are the positions of earlier statements."""

    operation: Operation
    arguments: tuple[int, ...]
    dtype: DType
    number: str
    """As text, since 0.0 equals -0.0 and NaN does not equal itself."""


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
            statement = Statement(expr.operation, arguments, expr.dtype, repr(expr.number))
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
            operands,
            lambda s, arguments: Expr(s.operation, (*arguments,), s.dtype, float(s.number)),
        )

    @property
    def cost(self) -> int:
        """Roughly, its instructions."""
        return sum(
            each.operation not in ("operand", "constant", "select") for each in self.statements
        )


def identity(dtype: DType = DType.FLOAT32) -> Formula:
    return Formula.of(operand(0, dtype))
