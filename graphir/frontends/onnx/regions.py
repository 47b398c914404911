"""Operators of detectors that read an image between its pixels: RoiAlign and DeformConv."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias, Unpack

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Operator, converts
from graphir.frontends.onnx.indexing import counting
from graphir.frontends.onnx.windows import (
    WindowAttributes,
    channels_first,
    channels_last,
    window_over,
)
from graphir.graph import Value
from graphir.layers import Clip, Concat, FullyConnected, Gather, MatMul, Reduce
from graphir.layers.composing import widen
from graphir.layers.spatial import reach
from graphir.sizes import same_shape
from graphir.tensor import DType

Taps: TypeAlias = Sequence[tuple[Value, Value]]
"""The index and the weight of the pixels on either side of some places, along one axis."""


@converts("RoiAlign", since=10)
def roi_align(
    op: Operator,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    batch, channels, height, width = x.info.dims("NCHW")
    if boxes.info.dims("RC")[1] != 4 or not same_shape(images.shape, boxes.shape[:1]):
        raise ShapeError(f"takes boxes [R, 4] and images [R], not {boxes.shape} and {images.shape}")
    if min(output_height, output_width, sampling_ratio + 1) < 1:
        raise ShapeError("the output's size must be positive, and sampling_ratio not negative")
    usual = "half_pixel" if op.call.opset >= 16 else "output_half_pixel"
    is_aligned = (coordinate_transformation_mode or usual) == "half_pixel"
    corners = widen(boxes) * spatial_scale - 0.5 * is_aligned

    def along(column: int, bins: int, size: int) -> tuple[Taps, Value, Value]:
        """For [box, bin, sample]: the taps, which samples count, and how many do."""
        start = corners[:, column, None, None]
        span = corners[:, column + 2, None, None] - start
        step = (span if is_aligned else op.binary("maximum", span, 1)) / bins
        count = op.unary("ceil", step) if not sampling_ratio else step * 0 + sampling_ratio
        samples = _floats(op, sampling_ratio or _largest(op, count), 2, 3, step)
        is_used, count = op.compare("less", samples, count), op.binary("maximum", count, 1)
        place = start + _floats(op, bins, 1, 3, step) * step + (samples + 0.5) * step / count
        is_read = op.binary("and", is_used, _is_within(op, place, -1, size))
        taps = _taps(op, op.binary("minimum", op.add(Clip(), place), size - 1), size)
        return [(at, op.select(is_read, weight, 0)) for at, weight in taps], is_used, count

    def as_rows(y: Value) -> Value:
        return y[:, :, :, None, None]

    def as_columns(y: Value) -> Value:
        return y[:, None, None]

    rows, is_row, row_count = along(1, output_height, height)
    columns, is_column, column_count = along(0, output_width, width)
    terms = _weighed(
        op,
        channels_last(op, op.cast(x, corners.info.dtype)).reshape(
            (batch * height * width, channels)
        ),
        op.cast(images, DType.INT64)[:, None, None, None, None],
        [(as_rows(at), as_rows(weight)) for at, weight in rows],
        [(as_columns(at), as_columns(weight)) for at, weight in columns],
        (height, width),
    )
    if mode == "avg":
        sums = op.add(Reduce(function="sum", axes=(2, 4)), functools.reduce(operator.add, terms))
        y = sums / (row_count * column_count)[..., None]
    else:
        # The standard takes the largest of the four weighed pixels, and not their sum.
        best = functools.reduce(functools.partial(op.binary, "maximum"), terms)
        is_used = op.binary("and", as_rows(is_row), as_columns(is_column))[..., None]
        y = op.add(Reduce(function="max", axes=(2, 4)), op.select(is_used, best, -math.inf))
        y = op.select(op.compare("equal", y, -math.inf), op.constant(0, y.info.dtype), y)
    return channels_first(op.cast(y, x.info.dtype))


@converts("DeformConv", since=19)
def deform_conv(
    op: Operator,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    """Gathers each window's pixels, and then multiplies them by the weights."""
    batch, channels, *image = x.info.dims("NCHW")
    outputs, depth, *kernel = w.info.dims("OCHW")
    steps = window_over(tuple(image), attributes, tuple(kernel)).steps
    if min(group, offset_group) < 1 or channels % offset_group or outputs % group:
        raise ShapeError(f"{group} and {offset_group} groups do not fit {x.shape} and {w.shape}")
    axes = [
        *zip(image, kernel, steps["strides"], steps["dilations"], steps["padding"], strict=True)
    ]
    sizes = [(n + sum(pads) - reach(k, d)) // stride + 1 for n, k, stride, d, pads in axes]
    taps = offset_group * math.prod(kernel)
    if depth * group != channels or not same_shape(offsets.shape, (batch, 2 * taps, *sizes)):
        raise ShapeError(f"weights {w.shape} and offsets {offsets.shape} do not fit {x.shape}")
    # Places are [batch, row, column, the window's row, its column, offset group].
    shifts = widen(offsets).reshape((batch, offset_group, *kernel, 2, *sizes))
    shifts = shifts.transpose((4, 0, 5, 6, 2, 3, 1))
    sides = []
    for axis, (size, k, stride, dilation, (before, _)) in enumerate(axes):
        starts = _floats(op, sizes[axis], 1 + axis, 6, shifts) * stride - before
        place = shifts[axis] + (starts + _floats(op, k, 3 + axis, 6, shifts) * dilation)
        sides.append(_taps(op, place, size))
    planes = op.cast(x, shifts.info.dtype).reshape(
        (batch * offset_group, channels // offset_group, *image)
    )
    pixels = channels_last(op, planes).reshape(
        (batch * offset_group * math.prod(image), channels // offset_group)
    )
    plane = counting(op, batch, 0, 6) * offset_group + counting(op, offset_group, 5, 6)
    patches = functools.reduce(operator.add, _weighed(op, pixels, plane, sides[0], sides[1], image))
    if mask is not None:
        shares = widen(mask).reshape((batch, offset_group, *kernel, *sizes))
        patches *= shares.transpose((0, 4, 5, 2, 3, 1))[..., None]
    places, window = batch * math.prod(sizes), math.prod(kernel)
    rows = op.cast(patches, x.info.dtype).reshape((places, window, group, depth))
    filters = channels_last(op, w).reshape((outputs, window * depth))
    if group == 1:
        y = op.add(FullyConnected(), rows.reshape((places, window * depth)), filters)
    else:
        rows = rows.transpose((2, 0, 1, 3)).reshape((group, places, window * depth))
        filters = filters.reshape((group, outputs // group, window * depth)).transpose((0, 2, 1))
        y = op.add(MatMul(), rows, filters).transpose((1, 0, 2))
    y = y.reshape((batch, *sizes, outputs))
    return channels_first(y if bias is None else y + bias)


def _floats(op: Operator, count: int, axis: int, rank: int, like: Value) -> Value:
    return op.cast(counting(op, count, axis, rank), like.info.dtype)


def _largest(op: Operator, counts: Value) -> int:
    """The most samples that any box takes, which is a size that comes from the data."""
    flat = op.cast(counts, DType.INT64).reshape((counts.info.size,))
    padded = op.add(Concat(axis=0), flat, op.constant([1], DType.INT64))
    return op.arithmetic.sizes(op.add(Reduce(function="max", axes=(0,)), padded))[0]


def _is_within(op: Operator, x: Value, low: int, high: int) -> Value:
    return op.binary("and", op.compare("greater_equal", x, low), op.compare("less_equal", x, high))


def _taps(op: Operator, place: Value, size: int) -> Taps:
    """A pixel outside the image has no weight."""
    low, taps = op.unary("floor", place), []
    for at, weight in (low, low + 1 - place), (low + 1, place - low):
        is_inside = _is_within(op, at, 0, size - 1)
        index = op.cast(op.select(is_inside, at, 0), DType.INT64)
        taps.append((index, op.select(is_inside, weight, 0)))
    return taps


def _weighed(
    op: Operator, pixels: Value, plane: Value, rows: Taps, columns: Taps, image: Sequence[int]
) -> Iterator[Value]:
    """The four pixels around each place, times their weights. `pixels` has a row for each."""
    height, width = image
    for (row, down), (column, across) in itertools.product(rows, columns):
        found = op.add(Gather(axis=0), pixels, (plane * height + row) * width + column)
        yield found * (down * across)[..., None]
