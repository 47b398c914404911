"""Reads a few layers of arithmetic as a polynomial, so that a pattern matches in any grouping."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from graphir.graph import Value
from graphir.layers import Binary, Unary
from graphir.passes.matching import scalar

Term: TypeAlias = tuple[Value, ...]
Polynomial: TypeAlias = dict[Term, float]
"""The coefficient of each product of values."""

# The patterns are small. These limits keep the work for each node small too.
_DEEPEST = 5
_MOST_TERMS = 4


def term(*factors: Value) -> Term:
    return tuple(sorted(factors, key=id))


def expand(x: Value) -> Polynomial:
    """x in terms of values that have several users, or that other layers make."""
    return _expand(x, _DEEPEST)


def variables(polynomial: Polynomial) -> list[Value]:
    found = {value for factors in polynomial for value in factors}
    return sorted(found, key=lambda value: (value.node.name, value.slot))


def matches(found: Polynomial, wanted: Polynomial, like: Value) -> bool:
    """Whether the two are equal, but for the rounding of constants in the type of `like`."""
    tolerance = 8 * float(np.finfo(like.info.dtype.numpy).eps)
    return found.keys() == wanted.keys() and all(
        math.isclose(found[factors], number, rel_tol=tolerance)
        for factors, number in wanted.items()
    )


def _expand(x: Value, depth: int) -> Polynomial:
    if (number := scalar(x)) is not None:
        return {(): number}
    layer = x.node.layer
    if depth and isinstance(layer, Unary | Binary) and (depth == _DEEPEST or x.sole_user):
        result = _apply(layer.function, x.node.inputs, depth - 1)
        if result is not None and len(result) <= _MOST_TERMS:
            return result
    return {(x,): 1.0}


def _apply(function: str, inputs: tuple[Value, ...], depth: int) -> Polynomial | None:
    first, last = inputs[0], inputs[-1]
    match function:
        case "add":
            return _total([*_expand(first, depth).items(), *_expand(last, depth).items()])
        case "sub":
            negated = _product(_expand(last, depth), {(): -1.0})
            return _total([*_expand(first, depth).items(), *negated.items()])
        case "neg":
            return _product(_expand(first, depth), {(): -1.0})
        case "mul" | "square":
            return _product(_expand(first, depth), _expand(last, depth))
        case "div" if divisor := scalar(last):
            return _product(_expand(first, depth), {(): 1 / divisor})
        case "pow" if scalar(last) in (2, 3):
            base = _expand(first, depth)
            square = _product(base, base)
            return square if scalar(last) == 2 else _product(square, base)
    return None


def _product(p: Polynomial, q: Polynomial) -> Polynomial:
    return _total((term(*s, *t), a * b) for s, a in p.items() for t, b in q.items())


def _total(terms: Iterable[tuple[Term, float]]) -> Polynomial:
    # Terms that cancel stay, with coefficient 0: x - x is NaN where x is infinite.
    total: Polynomial = defaultdict(float)
    for factors, number in terms:
        total[factors] += number
    return dict(total)
