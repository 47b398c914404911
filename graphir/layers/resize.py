"""Resampling."""

import math
from typing import Literal, TypeAlias

import attrs
import numpy as np

from graphir.errors import GraphError, ShapeError
from graphir.layers.base import Arithmetic, check_each_axis, check_real, one_of
from graphir.limits import check_made
from graphir.sizes import at_least, is_open
from graphir.tensor import Array, Shape, TensorInfo

ResizeMethod: TypeAlias = Literal["nearest", "linear", "cubic"]
Coordinates: TypeAlias = Literal[
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
    "tf_half_pixel_align_corners",
    "tf_crop_and_resize",
]
Nearest: TypeAlias = Literal["floor", "ceil", "half_down", "half_up"]

# Scales divide in float32.
_LEAST = float(np.finfo(np.float32).tiny)


@attrs.frozen(kw_only=True)
class Resize(Arithmetic):
    """Resamples a tensor to `shape`, one axis after another. `taps` defines how.

    `coordinates` places each output in the input, under ONNX's names, and `nearest` rounds that
    place. Places are computed in float32, where a tie falls by the order of operations: with
    `scales` they are divided by the scale, as in ONNX (so ONNX layers always give it); without,
    they are multiplied by input size / output size, as in TFLite and NNAPI. Those two pick the
    nearest pixel with ("asymmetric", "floor"), ("half_pixel", "half_up"), ("align_corners",
    "half_up") or, with both of their flags, ("tf_half_pixel_align_corners", "half_up").
    """

    shape: Shape
    method: ResizeMethod = attrs.field(validator=one_of(ResizeMethod))
    coordinates: Coordinates = attrs.field(default="half_pixel", validator=one_of(Coordinates))
    nearest: Nearest = attrs.field(default="half_up", validator=one_of(Nearest))
    scales: tuple[float, ...] | None = None
    """Output size over input size for each axis, before the output size was rounded. Where a size
    is open, 0 stands for just that quotient, in float32."""
    roi: tuple[tuple[float, float], ...] | None = None
    """For "tf_crop_and_resize": each axis's (start, end), where (0, 1) is all of it."""
    extrapolation: float = 0.0
    """The real value of outputs that the roi places outside the input."""
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    """Taps beyond the edge are dropped, where they would repeat the edge."""
    antialias: bool = False
    """Shrinking stretches the filter, so that every input counts."""

    def __attrs_post_init__(self) -> None:
        if self.roi is not None and self.coordinates != "tf_crop_and_resize":
            raise GraphError(f"a roi needs 'tf_crop_and_resize', not {self.coordinates!r}")
        if not np.isfinite(self.roi or ()).all():
            raise GraphError(f"roi {self.roi} must be finite")

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        pairs = zip(x.shape, self.shape, strict=False)
        has_source = 0 in self.shape or all(old == new or at_least(old, 1) for old, new in pairs)
        if len(self.shape) != x.rank or not has_source:
            raise ShapeError(f"cannot resize {x.shape} to {self.shape}")
        if self.roi is not None:
            check_each_axis(x, roi=self.roi)
        if self.scales is not None:
            check_each_axis(x, scales=self.scales)
            given = filter(None, self.scales)
            if 0 not in self.shape and not all(_LEAST <= s <= 1 / _LEAST for s in given):
                raise ShapeError(f"scales {self.scales} must be positive and finite")
        if self.method != "nearest":
            check_real(x)
        (y,) = self.result(x, self.shape)
        for axis in self.resampled_axes(x.shape) if y.size else ():
            if is_open(x.shape[axis], self.shape[axis]):
                continue
            radius = self._radius(self._scale(axis, x.shape[axis]))
            check_made("a table of taps", self.shape[axis], 2 * radius)
        return (y,)

    def resampled_axes(self, input_shape: Shape) -> list[int]:
        """The axes to sample with `taps`. The others stay as they are."""
        return [
            axis
            for axis, size in enumerate(input_shape)
            if size != self.shape[axis]
            or (self.scales is not None and self.scales[axis] not in (0, 1))
            or (self.roi is not None and self.roi[axis] != (0, 1))
        ]

    def taps(self, axis: int, input_size: int) -> tuple[Array, Array]:
        """Output i along `axis` is the sum over j of input[indices[i, j]] * weights[i, j].

        Returns indices (int64, inside the input) and weights (float64), both [outputs, n]; n is
        1 for nearest, and without antialias 2 for linear and 4 for cubic. A row of zero weights,
        which only a `roi` makes, marks an output that holds `extrapolation` instead.
        """
        places = self._places(axis, input_size).astype(np.float64)[:, None]
        if self.method == "nearest":
            indices, weights = self._round(places), np.ones_like(places)
        else:
            indices, weights = self._filter(places, input_size, self._scale(axis, input_size))
        if self.roi is not None:
            weights = np.where((places < 0) | (places > input_size - 1), 0.0, weights)
        return np.clip(indices, 0, input_size - 1).astype(np.int64), weights

    def _scale(self, axis: int, size: int) -> float:
        if not self.scales:
            return self.shape[axis] / size
        return self.scales[axis] or float(np.float32(self.shape[axis] / np.float32(size)))

    def _places(self, axis: int, size: int) -> Array:
        """Where each output lies in the input, whose pixel centres are the whole numbers."""
        count = self.shape[axis]
        i = np.arange(count, dtype=np.float32)

        def scaled(x: Array) -> Array:
            if self.scales is None:
                return x * (np.float32(size) / count)
            return x / np.float32(self._scale(axis, size))

        def aligned(x: Array) -> Array:
            if self.scales is None:
                return x * (np.float32(size - 1) / (count - 1))
            return x * np.float32(size - 1) / np.float32(count - 1)

        match self.coordinates:
            case "asymmetric":
                return scaled(i)
            case "align_corners" | "pytorch_half_pixel" if count == 1:
                return i
            case "align_corners":
                return aligned(i)
            case "half_pixel" | "pytorch_half_pixel":
                return scaled(i + 0.5) - 0.5
            case "half_pixel_symmetric":
                scale = np.float32(self._scale(axis, size))
                margin = size / 2 * (1 - count / (scale * size))
                return (margin + (i.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
            case "tf_half_pixel_for_nn":
                return scaled(i + 0.5)
            case "tf_half_pixel_align_corners":
                return aligned(i + 0.5) if count > 1 else scaled(i + 0.5)
            case "tf_crop_and_resize":
                start, end = np.array(self.roi[axis] if self.roi else (0, 1), np.float32)
                if count == 1:
                    return np.full(1, (start + end) / 2 * (size - 1))
                return np.asarray(start * (size - 1) + i * (end - start) * (size - 1) / (count - 1))

    def _round(self, places: Array) -> Array:
        # Dividing by a rounded scale can just miss a half, which ONNX Runtime still takes for one.
        half = 0.5 if self.scales is None else 0.5 + 1e-6
        match self.nearest:
            case "floor":
                return np.floor(places)
            case "ceil":
                return np.ceil(places)
            case "half_down":
                return np.ceil(places - half)
            case "half_up":
                return np.floor(places + half)

    def _squeeze(self, scale: float) -> float:
        return min(scale, 1.0) if self.antialias and self.method != "nearest" else 1.0

    def _radius(self, scale: float) -> int:
        return math.ceil((2 if self.method == "cubic" else 1) / self._squeeze(scale))

    def _filter(self, places: Array, size: int, scale: float) -> tuple[Array, Array]:
        squeeze, radius = self._squeeze(scale), self._radius(scale)
        indices = np.floor(places) + np.arange(1 - radius, radius + 1)
        distance = np.abs(indices - places) * squeeze
        if self.method == "linear":
            weights = np.maximum(1 - distance, 0)
        else:
            weights = _keys_cubic(distance, self.cubic_coefficient)
        if self.exclude_outside:
            weights = np.where((indices < 0) | (indices >= size), 0.0, weights)
        total = weights.sum(axis=1, keepdims=True)
        return indices, weights / np.where(total == 0, 1, total)


def _keys_cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0.0))
