"""Resampling on a regular grid."""

import math
from fractions import Fraction
from typing import Literal, TypeAlias

import numpy as np

from graphir.errors import FileError, ShapeError
from graphir.frontends.onnx.conversion import Floats, Ints, Operator, Sizes, converts
from graphir.frontends.onnx.movement import distinct_axes
from graphir.graph import Value
from graphir.layers import Clip, Resize
from graphir.layers.resize import Coordinates, Nearest, ResizeMethod
from graphir.sizes import is_open
from graphir.tensor import DType, Shape

NearestMode: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]

_NEAREST: dict[NearestMode, Nearest] = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}


@converts("Resize", "Upsample", since=7)
def upsample(
    op: Operator, x: Value, scales: Floats, *, mode: Literal["nearest", "linear"] = "nearest"
) -> Value:
    """The form before opset 11, whose nearest pixel is the next one along an axis that shrinks."""

    def step(x: Value, scales: Floats, rounding: NearestMode) -> Value:
        return resize(
            op,
            x,
            scales=scales,
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
        )

    if mode == "linear" or min(scales, default=1) >= 1:
        return step(x, scales, "floor")
    x = step(x, tuple(min(scale, 1.0) for scale in scales), "ceil")
    return step(x, tuple(max(scale, 1.0) for scale in scales), "floor") if max(scales) > 1 else x


@converts("Resize", since=11)
def resize(
    op: Operator,
    x: Value,
    roi: Value | None = None,
    scales: Floats = (),
    sizes: Sizes = (),
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: ResizeMethod = "nearest",
    nearest_mode: NearestMode = "round_prefer_floor",
) -> Value:
    every_axis = range(x.info.rank)
    axes = distinct_axes(x.info, axes or tuple(every_axis))
    lengths = tuple(x.shape[axis] for axis in axes)
    sizes, scales = _sizes_and_scales(op, lengths, sizes, scales, keep_aspect_ratio_policy)
    new_size, scale = dict(zip(axes, sizes, strict=True)), dict(zip(axes, scales, strict=True))
    crop = None
    if coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None or roi.shape != (2 * len(axes),):
            raise ShapeError(f"its roi needs a start and an end for each of axes {axes}")
        edges = op.evaluate(roi).tolist()
        spans = {axis: (edges[at], edges[at + len(axes)]) for at, axis in enumerate(axes)}
        crop = tuple(spans.get(axis, (0.0, 1.0)) for axis in every_axis)
    layer = Resize(
        shape=tuple(new_size.get(axis, x.shape[axis]) for axis in every_axis),
        scales=tuple(scale.get(axis, 1.0) for axis in every_axis),
        roi=crop,
        method=mode,
        coordinates=coordinate_transformation_mode,
        nearest=_NEAREST[nearest_mode],
        extrapolation=extrapolation_value,
        cubic_coefficient=cubic_coeff_a,
        exclude_outside=exclude_outside,
        antialias=antialias,
    )
    if mode == "nearest" or x.info.dtype.is_float:
        return op.add(layer, x)
    limits = np.iinfo(x.info.dtype.numpy)
    y = op.unary("round", op.add(layer, op.cast(x, DType.FLOAT64)))
    return op.cast(op.add(Clip(low=limits.min, high=limits.max), y), x.info.dtype)


def _sizes_and_scales(
    op: Operator, lengths: Shape, sizes: Ints, scales: Floats, policy: Policy
) -> tuple[Ints, Floats]:
    """Works out the one that is not given, in float32 as the scales are stored."""
    if bool(sizes) == bool(scales):
        raise FileError("takes either scales or sizes")
    if len(sizes or scales) != len(lengths):
        raise ShapeError(f"{sizes or scales} must have an entry for each axis of {lengths}")
    if scales:
        if not all(0 < scale < math.inf for scale in scales):
            raise ShapeError(f"scales {scales} must be positive and finite")
        return tuple(_scaled(op, *pair) for pair in zip(lengths, scales, strict=True)), scales
    if policy == "stretch" and is_open(*lengths, *sizes):
        return sizes, tuple(map(_ratio, lengths, sizes))
    lengths, sizes = tuple(map(int, lengths)), tuple(map(int, sizes))
    old = np.array(lengths, np.float32)
    ratios = np.divide(sizes, old, out=np.ones_like(old), where=old > 0).tolist()
    if policy == "stretch":
        return sizes, tuple(ratios)
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return tuple(int(ratio * length + 0.5) for length in lengths), (ratio,) * len(lengths)


def _scaled(op: Operator, length: int, scale: float) -> int:
    if not is_open(length):
        return int(np.float32(length) * np.float32(scale))
    # Where the scale is a simple fraction, and not stored too low, float32 rounds to the same.
    simple = Fraction(scale).limit_denominator(1024)
    if np.float32(simple) == scale and Fraction(scale) >= simple * (1 - Fraction(1, 2**25)):
        return length * simple.numerator // simple.denominator
    product = op.graph.size_tensor(length, DType.FLOAT32) * scale
    return op.arithmetic.count(op.cast(product, DType.INT64), "resized")


def _ratio(length: int, size: int) -> float:
    """0 leaves it to each run."""
    if not is_open(length, size):
        return float(np.float32(size / np.float32(length))) if length else 1.0
    times = size // length if length else size
    return 0.0 if is_open(times) or times * length != size else float(times)
