"""Layers that rescale a tensor by statistics, stored or its own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import (
    Arithmetic,
    check_axes,
    check_fits,
    check_real,
    check_same_type,
    positive,
)
from graphir.layers.composing import cast, unary, widen
from graphir.layers.elementwise import Binary, Clip
from graphir.layers.movement import Pad
from graphir.layers.reduction import reduce_keeping_dims
from graphir.layers.wiring import Wire
from graphir.sizes import same_shape
from graphir.tensor import Shape, TensorInfo

# Each element of a response window unrolls into two layers.
_WIDEST_UNROLLED = 256


def _check_parameters(x: TensorInfo, *parameters: TensorInfo) -> None:
    """Parameters have the type of x; those of a quantized x may be of any real type."""
    check_real(x, *parameters)
    if x.quantization is None:
        check_same_type(x, *parameters)


@attrs.frozen(kw_only=True)
class BatchNorm(Arithmetic):
    """scale * (x - mean) / sqrt(variance + epsilon) + offset, with one of each along `axis`."""

    axis: int
    epsilon: float = 1e-5

    def infer(
        self,
        x: TensorInfo,
        scale: TensorInfo,
        offset: TensorInfo,
        mean: TensorInfo,
        variance: TensorInfo,
    ) -> tuple[TensorInfo]:
        check_axes(x, self.axis)
        _check_parameters(x, scale, offset, mean, variance)
        for info in (scale, offset, mean, variance):
            if not same_shape(info.shape, (x.shape[self.axis],)):
                raise ShapeError(f"shape {info.shape} does not fit axis {self.axis} of {x.shape}")
        return self.result(x, x.shape)

    def decompose(self, x: Wire, scale: Wire, offset: Wire, mean: Wire, variance: Wire) -> Wire:
        gain = widen(scale) / unary("sqrt", widen(variance) + self.epsilon)
        shift = widen(offset) - widen(mean) * gain
        shape = (*scale.shape, *[1] * (x.info.rank - 1 - self.axis))
        return cast(widen(x) * gain.reshape(shape) + shift.reshape(shape), x.info.dtype)


def standardized(x: Wire, mean: Callable[[Wire], Wire], sample: Wire, epsilon: float) -> Wire:
    """`sample` has one element of each group. Measured from that, equal numbers sum exactly.

    Each difference has one reader, so that it can be fused into that.
    """
    middle = sample + mean(x - sample)
    variance = mean(x.graph.add(Binary(function="squared_difference"), x, middle))
    return (x - middle) * unary("rsqrt", variance + epsilon)


@attrs.frozen(kw_only=True)
class Normalize(Arithmetic):
    """scale * (x - mean) / sqrt(variance + epsilon) + offset, by the statistics along `axes`.

    This is layer, instance and group norm. Without `center` the mean is taken as 0, which is
    RMS norm. The optional scale and offset broadcast to the shape of x.
    """

    axes: Shape
    epsilon: float = 1e-5
    center: bool = True

    def infer(
        self, x: TensorInfo, scale: TensorInfo | None = None, offset: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        check_axes(x, *self.axes)
        parameters = [info for info in (scale, offset) if info is not None]
        _check_parameters(x, *parameters)
        for info in parameters:
            check_fits(info.shape, x.shape)
        return self.result(x, x.shape)

    def decompose(self, x: Wire, scale: Wire | None = None, offset: Wire | None = None) -> Wire:
        mean = functools.partial(reduce_keeping_dims, "mean", axes=self.axes)
        y = widen(x)
        if self.center:
            firsts = tuple(slice(1 if axis in self.axes else None) for axis in range(x.info.rank))
            y = standardized(y, mean, widen(x[firsts]), self.epsilon)
        else:
            y = y * unary("rsqrt", mean(y * y) + self.epsilon)
        if scale is not None:
            y = y * widen(scale)
        if offset is not None:
            y = y + widen(offset)
        return cast(y, x.info.dtype)


@attrs.frozen(kw_only=True)
class L2Normalize(Arithmetic):
    """x / sqrt(max(sum of squares along `axes`, epsilon))."""

    axes: Shape
    epsilon: float = 1e-12

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_real(x)
        check_axes(x, *self.axes)
        return self.result(x, x.shape)

    def decompose(self, x: Wire) -> Wire:
        y = widen(x)
        energy = x.graph.add(Clip(low=self.epsilon), reduce_keeping_dims("sum", y * y, self.axes))
        return cast(y / unary("sqrt", energy), x.info.dtype)


@attrs.frozen(kw_only=True)
class LocalResponseNorm(Arithmetic):
    """x / (bias + alpha * sum of squares in a window) ** beta; alpha is not divided by `size`.

    The window spans `size` elements along each of `axes`: the channel axis for the usual kind,
    or the image axes for the kind within a channel. An even window reaches further forward.
    """

    axes: Shape
    size: int = attrs.field(validator=positive)
    alpha: float
    beta: float
    bias: float = 1.0

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_real(x)
        check_axes(x, *self.axes)
        return self.result(x, x.shape)

    def margins(self, length: int) -> tuple[int, int]:
        """How far the window reaches back and forward, within an axis of that length."""
        most = max(length - 1, 0)
        return min((self.size - 1) // 2, most), min(self.size // 2, most)

    def decompose(self, x: Wire) -> Wire | None:
        if any(sum(self.margins(x.shape[axis])) > _WIDEST_UNROLLED for axis in self.axes):
            return None
        y = widen(x)
        energy = y * y
        for axis in self.axes:
            length = x.shape[axis]
            margins = self.margins(length)
            padding = tuple(margins if each == axis else (0, 0) for each in range(x.info.rank))
            padded = x.graph.add(Pad(padding=padding), energy)
            shifts = (
                padded[(*[slice(None)] * axis, slice(start, start + length))]
                for start in range(sum(margins) + 1)
            )
            energy = functools.reduce(operator.add, shifts)
        return cast(y * (energy * self.alpha + self.bias) ** -self.beta, x.info.dtype)
