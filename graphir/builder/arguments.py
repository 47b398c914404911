"""Turns what a user passes into the plain numbers and tuples that layers hold."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphir.errors import GraphError
from graphir.graph import Value
from graphir.layers.spatial import Padding
from graphir.sizes import Dim
from graphir.tensor import Shape

Sizes: TypeAlias = int | Sequence[int]
Pairs: TypeAlias = int | Sequence[int | Sequence[int]]
"""A (before, after) for each axis. A lone number serves both sides, or all axes."""


def whole(name: str, value: object) -> int:
    if isinstance(value, Dim):
        return value
    if not isinstance(value, numbers.Integral):
        raise GraphError(f"{name} takes whole numbers, not {value!r}")
    return int(value)


def real(name: str, value: object) -> float:
    """`value` as a Python number. An int stays one, since a float would round a large one."""
    if isinstance(value, numbers.Integral | Dim):
        return whole(name, value)
    if not isinstance(value, numbers.Real):
        raise GraphError(f"{name} takes a number, not {value!r}")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, numbers.Integral | np.bool):
        raise GraphError(f"{name} is True or False, not {value!r}")
    return bool(value)


def items(name: str, value: object, count: int | None = None) -> list[Any]:
    """The entries of a sequence, checked to be `count`. A lone entry is repeated that often."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value] * (1 if count is None else count)
    entries = list(value)
    if count not in (None, len(entries)):
        raise GraphError(f"{name} takes {count} entries, not {value!r}")
    return entries


def wholes(name: str, value: object, count: int | None = None) -> Shape:
    return tuple(whole(name, entry) for entry in items(name, value, count))


def pairs(name: str, value: object, count: int) -> Padding:
    sides = (wholes(name, entry, 2) for entry in items(name, value, count))
    return tuple((before, after) for before, after in sides)


def axis_of(x: Value, axis: object) -> int:
    return x.info.axis(whole("axis", axis))


def axes_of(x: Value, axes: object) -> Shape:
    """The axes counted from the front, in order. None is all of them."""
    if axes is None:
        return tuple(range(x.info.rank))
    return tuple(sorted(x.info.axis(axis) for axis in wholes("axes", axes)))
