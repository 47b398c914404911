"""When two results count as the same."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from graphir.tensor import Array

TOLERANCES: Mapping[str, float] = MappingProxyType(
    {"float64": 1e-11, "float32": 2e-5, "float16": 2**-9, "bfloat16": 2**-6}
)
"""An element may be off by this share of its own size plus the tensor's root mean square."""


def mismatch(
    actual: Array, expected: Array, *, tolerance: float | None = None, steps: int = 0
) -> str | None:
    """None if the arrays agree; else how many elements differ, and the worst of them.

    Floats may be off by `tolerance`, and integers by `steps`. NaN and infinity must be the same.
    """
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
        return f"got {found}, expected {wanted}"
    if expected.dtype.name in TOLERANCES:
        allowed = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
        errors, limit = _relative_errors(actual, expected), f"the tolerance of {allowed:.2g}"
    else:
        # Unsigned differences are exact, even between the ends of int64.
        high, low = (f(actual, expected).astype(np.uint64) for f in (np.maximum, np.minimum))
        errors, allowed, limit = np.subtract(high, low), steps, f"{steps} steps"
    if not (count := np.count_nonzero(errors > allowed)):
        return None
    worst = np.unravel_index(np.argmax(errors), expected.shape)
    return (
        f"{count} of {expected.size} elements are off by more than {limit}; "
        f"at {list(map(int, worst))} got {actual[worst]!s}, expected {expected[worst]!s}"
    )


def _relative_errors(actual: Array, expected: Array) -> Array:
    with np.errstate(all="ignore"):
        found, wanted = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.abs(wanted[np.isfinite(wanted)])
        # Divided by the largest first, so that the squares cannot overflow.
        largest = finite.max(initial=0)
        typical = largest * np.sqrt(np.mean(np.square(finite / largest))) if largest else 0
        # Fast kernels flush denormals.
        floor = np.finfo(np.float32).tiny / TOLERANCES["float32"]
        errors = np.abs(found - wanted) / (np.abs(wanted) + max(typical, floor))
    same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    return np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))
