"""Sampling an image at places that arrive as a tensor."""

import functools
import itertools
import math
import operator
from typing import Literal, TypeAlias

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Operator, Sizes, converts
from graphir.frontends.onnx.windows import channels_first, channels_last, image_size
from graphir.graph import Value
from graphir.layers import Clip, Gather, Range, SizeTensor
from graphir.layers.composing import widen
from graphir.sizes import is_open, larger, same_shape
from graphir.tensor import DType

Mode: TypeAlias = Literal["nearest", "linear", "cubic", "bilinear", "bicubic"]
Outside: TypeAlias = Literal["zeros", "border", "reflection"]

_CUBIC = -0.75


@converts("AffineGrid")
def affine_grid(op: Operator, theta: Value, size: Sizes, *, align_corners: bool = False) -> Value:
    batch, _, *image = size
    rank = len(image)
    if rank not in (2, 3) or not same_shape(theta.shape, (batch, rank, rank + 1)):
        raise ShapeError(f"matrices of shape {theta.shape} do not fit an image of {size}")
    matrices = widen(theta).reshape((batch, *[1] * rank, rank, rank + 1))
    grid, dtype = matrices[..., rank], matrices.info.dtype
    for axis, n in enumerate(image):
        span = SizeTensor(sizes=(larger(n - align_corners, 1),), shape=(), dtype=dtype)
        places = op.add(Range(count=n, start=1 - n, step=2, dtype=dtype)) / op.add(span)
        # The matrices take the width first.
        grid = grid + matrices[..., rank - 1 - axis] * places.reshape((n, *[1] * (rank - axis)))
    return op.cast(grid, theta.info.dtype)


@converts("GridSample")
def grid_sample(
    op: Operator,
    x: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: Mode = "linear",
    padding_mode: Outside = "zeros",
) -> Value:
    image, (batch, channels) = image_size(x), x.shape[:2]
    if grid.info.rank != x.info.rank or not same_shape(
        grid.shape[:: x.info.rank - 1], (batch, len(image))
    ):
        raise ShapeError(f"a grid of shape {grid.shape} does not fit an image of {x.shape}")
    grid = widen(grid)
    pixels = channels_last(op, op.cast(x, grid.info.dtype))
    pixels = pixels.reshape((batch, math.prod(image), channels))
    taps = []
    for axis, size in enumerate(image):
        # The grid lists the width first, and runs from -1 to 1.
        share = (grid[..., -1 - axis] + 1) / 2
        place = share * (size - 1) if align_corners else share * size - 0.5
        taps.append(_taps(op, place, size, mode, padding_mode, align_corners))
    terms = []
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        flat = indices[0]
        for index, size in zip(indices[1:], image[1:], strict=True):
            flat = flat * size + index
        found = op.add(Gather(axis=1, batch_dims=1), pixels, flat)
        terms.append(found * functools.reduce(operator.mul, weights)[..., None])
    return channels_first(op.cast(functools.reduce(operator.add, terms), x.info.dtype))


def _taps(
    op: Operator, place: Value, size: int, mode: Mode, outside: Outside, aligned: bool
) -> list[tuple[Value, Value]]:
    """The index and the weight of each pixel that counts, along one axis."""
    low = op.unary("round" if mode == "nearest" else "floor", place)
    taps = []
    for offset, weight in _weights(place - low, mode).items():
        at = low + offset
        if outside == "reflection":
            period = larger(2 * (size - aligned), 1)
            at = op.binary("floor_mod", at, period)
            at = op.binary("minimum", at, (period - (not aligned)) - at)
        inside = clamped(op, op.select(op.compare("equal", at, at), at, 0), size - 1)
        if outside == "zeros":
            weight = op.select(op.compare("equal", at, inside), weight, 0)
        taps.append((op.cast(inside, DType.INT32), weight))
    return taps


def clamped(op: Operator, x: Value, last: int) -> Value:
    """Between 0 and a size."""
    if is_open(last):
        return op.binary("minimum", op.add(Clip(), x), last)
    return op.add(Clip(high=last), x)


def _weights(fraction: Value, mode: Mode) -> dict[int, Value]:
    if mode == "nearest":
        return {0: fraction * 0 + 1}
    rest = 1 - fraction
    if mode.endswith("linear"):
        return {0: rest, 1: fraction}

    def near(distance: Value) -> Value:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1

    far = _CUBIC * fraction * rest
    return {-1: far * rest, 0: near(fraction), 1: near(rest), 2: far * fraction}
