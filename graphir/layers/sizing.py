"""Layers that turn open sizes into tensors, and tensors into sizes."""

import math

import attrs
import numpy as np

from graphir.errors import ShapeError
from graphir.layers.base import Layer, element_type
from graphir.layers.boundary import Boundary
from graphir.limits import check_made
from graphir.tensor import Array, DType, Shape, TensorInfo


@attrs.frozen(kw_only=True)
class FromSizes(Layer):
    """A tensor that follows from sizes alone, and so is a constant once they are known."""

    dtype: DType = attrs.field(converter=element_type, default=DType.INT64)

    def numbers(self) -> Array:
        raise NotImplementedError


@attrs.frozen(kw_only=True)
class SizeTensor(FromSizes):
    """Holds `sizes`, which may be open, in row-major order."""

    sizes: Shape
    shape: Shape

    def infer(self) -> tuple[TensorInfo]:
        if math.prod(self.shape) != len(self.sizes):
            raise ShapeError(f"{len(self.sizes)} sizes do not fill shape {self.shape}")
        return (TensorInfo(self.shape, self.dtype),)

    def numbers(self) -> Array:
        return np.array(self.sizes, np.int64).reshape(self.shape).astype(self.dtype)


@attrs.frozen(kw_only=True)
class Range(FromSizes):
    """`count` whole numbers from `start`, `step` apart. Each of the three may be open."""

    count: int
    start: int = 0
    step: int = 1

    def infer(self) -> tuple[TensorInfo]:
        return (TensorInfo((self.count,), self.dtype),)

    def numbers(self) -> Array:
        check_made("a range", self.count)
        return (self.start + np.arange(self.count, dtype=np.int64) * self.step).astype(self.dtype)


@attrs.frozen(kw_only=True)
class Sizing(Boundary):
    """A layer whose run gives values to `new_sizes`. What has those sizes runs after it."""

    new_sizes: Shape = ()


@attrs.frozen(kw_only=True)
class ReadSizes(Sizing):
    """Takes the elements of a tensor of integers or bools for the values of its `new_sizes`."""

    def infer(self, x: TensorInfo) -> tuple[()]:
        if x.dtype.is_float or x.size != len(self.new_sizes):
            raise ShapeError(f"reads {len(self.new_sizes)} whole numbers, not {x}")
        return ()
