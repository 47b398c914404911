"""Arithmetic that numpy lacks, or leaves undefined."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from graphir.tensor import Array


def is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The lowest and the highest value of a type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def convert(numbers: npt.ArrayLike, dtype: np.dtype[Any]) -> Array:
    """numpy's cast, but floats that become integers saturate, and NaN becomes 0."""
    x = np.asarray(numbers)
    if dtype.kind not in "iu" or x.dtype.kind in "iub":
        return x.astype(dtype)
    low, high = limits(dtype)
    real: Array = np.nan_to_num(x.astype(np.float64))
    # Compared, not clipped: float64 cannot hold the highest int64.
    return np.asarray(np.where(real >= high, high, np.maximum(real, low).astype(dtype)))


def divide(x: Array, y: Array) -> Array:
    """x / y. Integers round toward zero, and give 0 where y is 0."""
    return np.asarray((x - np.fmod(x, y)) // y if is_integer(x) else x / y)


def power(x: Array, y: Array) -> Array:
    if not is_integer(x):
        return np.asarray(np.power(x, y))
    # Toward zero, a negative power leaves nothing of any base but 1 and -1.
    inverse = np.where(np.abs(x) == 1, np.power(x, y % 2), 0)
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0)))


def erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64).reshape(x.shape)


def matmul(a: Array, b: Array) -> Array:
    """a @ b. Integers are exact, and wrap round as their type does."""
    if is_integer(a) and _magnitude(a) * _magnitude(b) * a.shape[-1] < 2**53:
        # No sum can leave the whole numbers of float64, which is many times faster.
        product = a.astype(np.float64) @ b.astype(np.float64)
        return product.astype(np.int64).astype(np.result_type(a, b))
    return np.asarray(a @ b)


def _magnitude(x: Array) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))
