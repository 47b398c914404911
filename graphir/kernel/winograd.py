"""The matrices that compute an m x m tile of a 3 x 3 convolution in (m + 2)**2 products.

Y = A' [(G g G') * (B' d B)] A, for weights g and inputs d.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from graphir.tensor import Array

# Where the polynomials are sampled, besides 0 and infinity; each also with the opposite sign.
# For m = 4, 3/4 and 3/2 lose a quarter of the precision that the textbook 1 and 2 do.
_POINTS = {2: (1.0,), 4: (0.75, 1.5)}
TILE_SIZES = tuple(_POINTS)


class Transforms(NamedTuple):
    inputs: Array
    """B', of shape (m + 2, m + 2)."""
    weights: Array
    """G, of shape (m + 2, 3)."""
    outputs: Array
    """A', of shape (m, m + 2)."""


@cache
def transforms(m: int) -> Transforms:
    """The Toom-Cook matrices, with every division moved into G."""
    points = np.array([0.0, *(sign * point for point in _POINTS[m] for sign in (1, -1))])
    from_roots = np.polynomial.polynomial.polyfromroots
    others = [np.delete(points, at) for at in range(len(points))]
    inputs = np.array([*(np.append(from_roots(rest), 0) for rest in others), from_roots(points)])
    divisors = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return Transforms(inputs, powers(3) / np.append(divisors, 1)[:, None], powers(m).T)
