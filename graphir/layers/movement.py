"""Layers that rearrange elements in ways that their parameters fix."""

import math
from typing import Literal, TypeAlias

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import (
    Arithmetic,
    Movement,
    check_axes,
    check_each_axis,
    check_fits,
    check_one_scale,
    check_same_type,
    one_of,
)
from graphir.layers.spatial import Padding
from graphir.sizes import at_least, is_open, plainest, same, same_shape
from graphir.tensor import Shape, TensorInfo

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


@attrs.frozen(kw_only=True)
class Reshape(Movement):
    """The same elements, in the same order, in another shape."""

    shape: Shape

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        if not same(math.prod(self.shape), x.size):
            raise ShapeError(f"cannot reshape {x.shape} ({x.size} elements) to {self.shape}")
        if x.quantization is None or (axis := x.quantization.axis) is None:
            return (x.with_shape(self.shape),)
        for new, size in enumerate(self.shape):
            if size == x.shape[axis] and math.prod(self.shape[:new]) == math.prod(x.shape[:axis]):
                return (TensorInfo(self.shape, x.dtype, attrs.evolve(x.quantization, axis=new)),)
        raise ShapeError(f"shape {self.shape} loses the quantized axis of {x}")


@attrs.frozen(kw_only=True)
class Transpose(Movement):
    """Output axis i is input axis perm[i], as in numpy."""

    perm: Shape

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        if sorted(self.perm) != list(range(x.rank)):
            raise ShapeError(f"{self.perm} is not an order of the axes of {x.shape}")
        quantization = x.quantization
        if quantization is not None and quantization.axis is not None:
            quantization = attrs.evolve(quantization, axis=self.perm.index(quantization.axis))
        return (TensorInfo([x.shape[axis] for axis in self.perm], x.dtype, quantization),)


@attrs.frozen(kw_only=True)
class Slice(Movement):
    """Along each axis, `sizes` elements from `starts`, `steps` apart. A step may be negative."""

    starts: Shape
    sizes: Shape
    steps: Shape

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_each_axis(x, starts=self.starts, sizes=self.sizes, steps=self.steps)
        for n, start, size, step in zip(x.shape, self.starts, self.sizes, self.steps, strict=True):
            first, last = (start, start + (size - 1) * step)[:: 1 if step > 0 else -1]
            if not step or (size and not (at_least(first, 0) and at_least(n - 1, last))):
                raise ShapeError(f"{size} elements from {start} in steps of {step} leave {x.shape}")
        axis = x.quantization.axis if x.quantization else None
        if axis is not None and (self.sizes[axis] != x.shape[axis] or self.steps[axis] < 0):
            raise ShapeError(f"cannot slice the quantized axis of {x}")
        return (x.with_shape(self.sizes),)


@attrs.frozen(kw_only=True)
class Concat(Arithmetic):
    """Joins tensors along `axis`. Quantized ones are brought to the output's quantization."""

    axis: int

    def infer(self, first: TensorInfo, *others: TensorInfo) -> tuple[TensorInfo]:
        check_axes(first, self.axis)
        check_same_type(first, *others)
        axis, shape = self.axis, list(first.shape)
        for x in others:
            rest = (*x.shape[:axis], shape[axis], *x.shape[axis + 1 :])
            if x.rank != first.rank or not same_shape(rest, shape):
                raise ShapeError(f"cannot join {first.shape} and {x.shape} along axis {axis}")
            if is_open(*shape):
                shape = [*map(plainest, zip(shape, rest, strict=True))]
            shape[axis] += x.shape[axis]
        return self.result(first, shape)


@attrs.frozen(kw_only=True)
class Pad(Movement):
    """Adds (before, after) elements to each axis, by numpy's modes. `value` is a real value."""

    padding: Padding
    mode: PadMode = attrs.field(default="constant", validator=one_of(PadMode))
    value: float = 0.0

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_each_axis(x, padding=self.padding)
        for size, pair in zip(x.shape, self.padding, strict=True):
            if not all(at_least(margin, 0) for margin in pair):
                raise ShapeError(f"padding {self.padding} is negative; use a slice to crop")
            if self.mode != "constant" and any(pair) and not at_least(size, 1):
                raise ShapeError(f"cannot pad an empty axis of {x.shape} in mode {self.mode!r}")
        return (x.with_shape(n + sum(p) for n, p in zip(x.shape, self.padding, strict=True)),)


@attrs.frozen(kw_only=True)
class Tile(Movement):
    """Repeats the whole tensor along each axis."""

    repeats: Shape

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_each_axis(x, repeats=self.repeats)
        if is_open(*self.repeats) and not all(at_least(count, 0) for count in self.repeats):
            raise ShapeError(f"repeats {self.repeats} are negative")
        return (x.with_shape(n * r for n, r in zip(x.shape, self.repeats, strict=True)),)


@attrs.frozen(kw_only=True)
class BroadcastTo(Movement):
    """Stretches axes of size 1, and adds leading ones, as numpy does."""

    shape: Shape

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_fits(x.shape, self.shape)
        check_one_scale(x)
        return (x.with_shape(self.shape),)
