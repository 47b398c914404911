"""The matrices that compute an m x m tile of a 3 x 3 convolution in (m + 2)**2 products.

Y = A' [(G g G') * (B' d B)] A, for weights g and inputs d. Along one axis, m outputs of r taps
take m + r - 1 products: y = A' [(G g) * (B' d)].
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from graphir.tensor import Array

# For m + r - 1 points: those besides 0 and infinity, each also with the opposite sign.
# For m = 4, 3/4 and 3/2 lose a quarter of the precision that the textbook 1 and 2 do.
_POINTS = {4: (1.0,), 6: (0.75, 1.5), 8: (0.5, 1.0, 2.0)}
TILE_SIZES = (2, 4)


class Transforms(NamedTuple):
    inputs: Array
    """B', of shape (m + r - 1, m + r - 1)."""
    weights: Array
    """G, of shape (m + r - 1, r)."""
    outputs: Array
    """A', of shape (m, m + r - 1)."""


@cache
def transforms(m: int, r: int = 3) -> Transforms:
    """The Toom-Cook matrices, with every division moved into G."""
    points = np.array([0.0, *(sign * point for point in _POINTS[m + r - 1] for sign in (1, -1))])
    from_roots = np.polynomial.polynomial.polyfromroots
    others = [np.delete(points, at) for at in range(len(points))]
    inputs = np.array([*(np.append(from_roots(rest), 0) for rest in others), from_roots(points)])
    divisors = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return Transforms(inputs, powers(r) / np.append(divisors, 1)[:, None], powers(m).T)
