"""A loop nest: one formula, run over every element of some views."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from graphir.kernel.formula import Expr, Formula, identity, operand
from graphir.kernel.views import View
from graphir.layers.reduction import ReduceFunction
from graphir.tensor import Shape


@attrs.frozen
class Lookup:
    """Moves an operand by `stride` times the integer that another operand holds at this place.

    A negative integer counts from `size`. One that is out of range is a fault of the run.
    """

    operand: int
    index_operand: int
    stride: int
    size: int


@attrs.frozen
class Nest:
    """output = formula(*operands), where all the views have one shape.

    With `reduce`, the results along the `reduced` axes are combined into one element, so the
    output's stride on them is 0.
    """

    output: View
    formula: Formula
    operands: tuple[View, ...]
    lookups: tuple[Lookup, ...] = ()
    reduce: ReduceFunction | None = None
    reduced: Shape = ()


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
        Formula.of(operand(0) if expr is None else expr),
        tuple(each.broadcast(shape) for each in operands),
        reduce=function,
        reduced=tuple(axes),
    )
