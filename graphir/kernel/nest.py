"""A loop nest: one formula, run over every element of some views."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache

import attrs

from graphir.kernel import functions
from graphir.kernel.casts import limits
from graphir.kernel.formula import Expr, Formula, identity, operand
from graphir.kernel.views import View
from graphir.layers.reduction import ReduceFunction
from graphir.tensor import DType, Shape

OUTPUT = -1
"""Stands for the output in a Lookup, which then scatters."""


@attrs.frozen
class Lookup:
    """Moves an operand by `stride` times the integer that another operand holds at this place.

    The integer may be of any type, and several lookups may move one operand. A negative integer
    counts from `size`. One that is out of range is taken for 0, and is a fault of the run.
    """

    operand: int
    index_operand: int
    stride: int
    size: int


@attrs.frozen
class Nest:
    """output = formula(*operands), where all the views have one shape.

    The formula's operands and result have the views' types. An operand may be the output itself.

    With `reduce`, the results along the `reduced` axes are combined into one element, in any
    order, so the output's stride on them is 0. They are numbers: integers wrap round, `max` and
    `min` pass NaN on, and `mean` is for floats. With no terms, the result is `neutral`.

    Places that differ only on the `ordered` axes are visited one after another, in row-major
    order, and each sees what those before it stored. That makes a scan (an operand is the output,
    one step back) and a scatter (a lookup moves the output). No nest both reduces and is ordered.
    """

    output: View
    formula: Formula
    operands: tuple[View, ...]
    lookups: tuple[Lookup, ...] = ()
    reduce: ReduceFunction | None = None
    reduced: Shape = ()
    ordered: Shape = ()
    fault: str = ""
    """The InputError's message for an index that is out of range; empty if none can be."""


def neutral(function: ReduceFunction, dtype: DType) -> float:
    """What a reduction starts from."""
    if function in ("max", "min"):
        return limits(dtype)[function == "min"]
    return int(function == "prod")


@cache
def combining(function: ReduceFunction, dtype: DType) -> Formula:
    """A reduction's next total, from its total so far and one more term."""
    ways = {"max": functions.maximum, "min": functions.minimum, "prod": operator.mul}
    return Formula.of(ways.get(function, operator.add)(operand(0, dtype), operand(1, dtype)))


def compute(output: View, expr: Expr | Formula, *operands: View) -> Nest:
    """An element-wise nest. The operands are broadcast."""
    formula = expr if isinstance(expr, Formula) else Formula.of(expr)
    return Nest(output, formula, tuple(each.broadcast(output.shape) for each in operands))


def copy(output: View, source: View) -> Nest:
    return compute(output, identity(source.dtype), source)


def reduce(
    output: View,
    function: ReduceFunction,
    axes: Sequence[int],
    *operands: View,
    expr: Expr | None = None,
) -> Nest:
    """Reduces `expr` of the operands (by default the first) to `output`, which keeps its axes."""
    shape = operands[0].shape
    return Nest(
        output.broadcast(shape),
        Formula.of(operand(0, operands[0].dtype) if expr is None else expr),
        tuple(each.broadcast(shape) for each in operands),
        reduce=function,
        reduced=tuple(axes),
    )
