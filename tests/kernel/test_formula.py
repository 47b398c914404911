"""Formulas are flat, typed, and equal exactly when they compute the same."""

import math

import numpy as np
import pytest

from graphir import DType
from graphir.kernel.formula import Formula, operand, select
from tests.kernel.running import evaluate


def test_a_repeated_expression_is_one_statement():
    formula = Formula.of((operand(0) + 1) * (operand(0) + 1))

    assert [each.operation for each in formula.statements] == ["operand", "constant", "add", "mul"]


def test_constants_are_compared_by_their_bits():
    assert Formula.of(operand(0) + math.nan) == Formula.of(operand(0) + math.nan)
    assert Formula.of(operand(0) + 0.0) != Formula.of(operand(0) + -0.0)


def test_a_long_chain_needs_no_recursion():
    expr = operand(0)
    for _ in range(5000):
        expr += 1

    assert Formula.of(expr).cost == 5000


def test_a_formula_can_be_applied_to_other_operands():
    inner = Formula.of(operand(0) - operand(1))

    assert Formula.of(inner(operand(1), operand(0) * 2)) == Formula.of(operand(1) - operand(0) * 2)


def test_a_number_takes_the_type_of_its_neighbours_and_keeps_all_its_digits():
    x = np.array([-1, 1], np.int64)

    assert evaluate(lambda x: select(x < 0, 2**62 + 1, x), x).tolist() == [2**62 + 1, 1]


def test_types_do_not_mix():
    with pytest.raises(AssertionError, match="mixed"):
        operand(0) + operand(1, DType.INT32)


def test_a_product_is_rounded_before_it_is_added():
    x = np.array([1 + 2**-12], np.float32)

    assert evaluate(lambda x: x * x - 1, x) == x * x - 1
