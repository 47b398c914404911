"""Splits weights so that the 16-bit sums of `pmaddubsw` cannot overflow, whatever the inputs are.

Inputs go up to 255, so the positive weights of one sum may total 128, and so may the negative
ones. What is over that is the excess. In most models few dots have any, and those are done again.
"""

import numpy as np

from graphir.tensor import Array

_ROOM = (2**15 - 1) // 255


def without_excess(dots: Array) -> Array:
    """`dots` is int16 [..., depth]. Of each four weights, two go to one sum and two to another."""
    kept = np.empty_like(dots)
    for first in (0, 2):
        above, below = np.int16(_ROOM), np.int16(-_ROOM)
        for at in range(first, dots.shape[-1], 4):
            for term in (at, at + 1):
                kept[..., term] = taken = np.clip(dots[..., term], below, np.minimum(above, 127))
                above, below = above - np.maximum(taken, 0), below - np.minimum(taken, 0)
    return kept


def excess_dots(excess: Array) -> tuple[Array, Array, Array]:
    """Dots that are each safe alone, and add up to `excess`, int16 [vectors, steps, lanes, 4].

    Returns their vectors in rising order, their steps and their weights.
    """
    vectors, steps = np.nonzero(np.ascontiguousarray(excess).view(np.int64).any(axis=(2, 3)))
    rest = excess[vectors, steps]
    rounds = [(vectors[:0], steps[:0], rest[:0])]
    while len(rest):
        rounds.append((vectors, steps, kept := without_excess(rest)))
        more = (rest != kept).any(axis=(1, 2))
        vectors, steps, rest = vectors[more], steps[more], (rest - kept)[more]
    vectors, steps, weights = map(np.concatenate, zip(*rounds, strict=True))
    order = np.lexsort((steps, vectors))
    return vectors[order], steps[order], weights[order].astype(np.int8)
