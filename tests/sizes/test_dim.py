"""A Dim agrees with Python's integers, and what it claims to be sure of is true."""

import itertools
import operator
import pickle
import random

import numpy as np
import pytest

import graphir as gi
from graphir.backends.base import Handles
from graphir.backends.cpu_simd.executable import Executable
from graphir.backends.cpu_simd.planning.nests import nest_task
from graphir.backends.cpu_simd.table import CallTable
from graphir.backends.cpu_simd.target import host_target
from graphir.backends.handles import HOST_MEMORY
from graphir.kernel.script import Script
from graphir.kernel.views import View
from graphir.sizes import Evaluation, at_least, larger, never_negative, noting, same, smaller
from graphir.sizes.conditions import solution
from graphir.sizes.dim import substituted, symbol

A, B, C = symbol("a"), symbol("b"), symbol("c", signed=True)
POINTS = [
    dict(zip("abc", point, strict=True))
    for point in itertools.product((0, 1, 2, 7, 33), (0, 1, 5, 64), (-9, -1, 0, 4))
]
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (lambda x, y: x // y if y != 0 else 0,) * 2,
    (larger, max),
    (smaller, min),
]


def expression(rng, depth):
    """A size, and its value at each point, or None where it divides by an open 0."""
    if not depth or rng.random() < 0.15:
        leaf = rng.choice(["a", "a", "b", "c", -3, 1, 2, 3, 4, 8])
        return {"a": A, "b": B, "c": C}.get(leaf, leaf), [p.get(leaf, leaf) for p in POINTS]
    (x, xs), (y, ys) = expression(rng, depth - 1), expression(rng, depth - rng.choice((1, depth)))
    on_sizes, on_numbers = OPERATIONS[at := rng.randrange(len(OPERATIONS))]
    pairs = zip(xs, ys, strict=True)
    values = [None if None in (u, v) or (at == 3 and not v) else on_numbers(u, v) for u, v in pairs]
    return on_sizes(x, y), values


@pytest.fixture(scope="module")
def expressions():
    rng = random.Random(0)
    return [expression(rng, 4) for _ in range(400)]


def test_arithmetic_is_that_of_integers(expressions):
    evaluate = pickle.loads(pickle.dumps(Evaluation([size for size, _ in expressions])))

    for at, point in enumerate(POINTS):
        for (size, values), found in zip(expressions, evaluate(point), strict=True):
            assert values[at] in (None, found), (size, point)
            assert at % 16 or values[at] in (None, substituted(size, point)), (size, point)


def test_what_is_proved_is_true(expressions):
    for (size, values), shift in itertools.product(expressions, (-1, 0, 1, 3)):
        if never_negative(size + shift):
            assert all(n is None or n + shift >= 0 for n in values), size


def test_native_code_works_out_the_same(expressions):
    script, sizes, target = Script("", True), [size for size, _ in expressions], host_target()
    y = View.new((len(sizes),), gi.DType.INT64)
    for at, size in enumerate(sizes):
        script.store(y.slice(0, at, 1), script.size(size))
    table = CallTable([nest_task(nest, target.lanes, 1) for nest in script.nests], [y.buffer], [])
    result, given = HOST_MEMORY.allocate(gi.TensorInfo(y.shape, y.dtype)), {}
    run = Executable(table, target, 1).bind(Handles([], [result], None, sizes=given))

    for point in POINTS:
        given.update(point)
        run()
        assert result.array.tolist() == Evaluation(sizes)(point)


def test_the_usual_sizes_have_one_form():
    assert ((A + 1) // 2 + 1) // 2 == (A + 3) // 4 == -(-A // 4)
    assert A * B * 384 // (A * 12) == 32 * B
    assert (A * B + A) // (B + 1) == A
    assert smaller(A, A + B) == larger(A // 2, A) == A
    assert (A + 2) - A == 2 and type(A - A) is int
    assert str((A + 1) // 2 - 3 * B) == "(a + 1) // 2 - 3 * b"


@pytest.mark.parametrize("use", [int, range, np.zeros, lambda n: n < 5, lambda n: max(n, B)])
def test_a_value_cannot_be_had_by_accident(use):
    with pytest.raises((gi.GraphError, TypeError)):
        use(A)


def test_checks_become_conditions():
    with noting() as conditions:
        assert same(symbol("total"), A + B) and at_least(A, 3) and at_least(A + 1, 1)
        assert not same(A + 1, A) and not at_least(A, A + B + 1)

    assert list(map(str, conditions)) == ["total == a + b", "a >= 3"]
    assert solution(conditions) == {"total": A + B}
