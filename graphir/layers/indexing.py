"""Layers that pick or place elements by indices that arrive as a tensor.

A negative index counts from the end, and one that is out of range is an InputError.
"""

from typing import Literal, TypeAlias

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import (
    Arithmetic,
    Movement,
    check_axes,
    check_numbers,
    check_one_scale,
    check_same_type,
    one_of,
)
from graphir.sizes import at_least, same_shape
from graphir.tensor import Shape, TensorInfo

ScatterReduction: TypeAlias = Literal["none", "add", "sub", "mul", "max", "min"]


def check_indices(indices: TensorInfo) -> None:
    if not indices.dtype.is_integer or indices.quantization is not None:
        raise ShapeError(f"indices are plain integers, not {indices}")


@attrs.frozen(kw_only=True)
class Gather(Movement):
    """The slices of x along `axis` that the indices name.

    The first `batch_dims` axes of x and of the indices go together.
    """

    axis: int
    batch_dims: int = 0

    def infer(self, x: TensorInfo, indices: TensorInfo) -> tuple[TensorInfo]:
        check_axes(x, self.axis)
        check_indices(indices)
        check_one_scale(x)
        batch = self.batch_dims
        if not 0 <= batch <= self.axis or not same_shape(indices.shape[:batch], x.shape[:batch]):
            raise ShapeError(f"{x.shape} and indices {indices.shape} do not share {batch} axes")
        shape = (*x.shape[: self.axis], *indices.shape[batch:], *x.shape[self.axis + 1 :])
        return (x.with_shape(shape),)


@attrs.frozen(kw_only=True)
class GatherElements(Movement):
    """For each index, the element of x at the same place, but at that index along `axis`."""

    axis: int

    def infer(self, x: TensorInfo, indices: TensorInfo) -> tuple[TensorInfo]:
        check_one_scale(x)
        return (x.with_shape(_picked_elements(x, indices, self.axis)),)


@attrs.frozen(kw_only=True)
class GatherNd(Movement):
    """The slices of x that the rows of indices [..., n] name, each by n leading coordinates.

    The first `batch_dims` axes of x and of the indices go together, and are not named.
    """

    batch_dims: int = 0

    def infer(self, x: TensorInfo, indices: TensorInfo) -> tuple[TensorInfo]:
        check_one_scale(x)
        return (x.with_shape(_picked_slices(x, indices, self.batch_dims)),)


@attrs.frozen(kw_only=True)
class Scatter(Arithmetic):
    """Gives a copy of x in which updates replace elements, or join them by `reduction`.

    Updates are applied in order, so of several that replace one element the last stays.
    """

    reduction: ScatterReduction = attrs.field(default="none", validator=one_of(ScatterReduction))

    def _updated(self, x: TensorInfo, updates: TensorInfo, picked: Shape) -> tuple[TensorInfo]:
        check_same_type(x, updates)
        if not same_shape(updates.shape, picked):
            raise ShapeError(f"the indices call for updates of shape {picked}, not {updates.shape}")
        if self.reduction == "sub":
            check_numbers(x)
        return self.result(x, x.shape)


@attrs.frozen(kw_only=True)
class ScatterElements(Scatter):
    """Updates the elements of x that GatherElements would pick."""

    axis: int

    def infer(self, x: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> tuple[TensorInfo]:
        return self._updated(x, updates, _picked_elements(x, indices, self.axis))


@attrs.frozen(kw_only=True)
class ScatterNd(Scatter):
    """Updates the slices of x that GatherNd would pick."""

    def infer(self, x: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> tuple[TensorInfo]:
        return self._updated(x, updates, _picked_slices(x, indices, 0))


def _picked_elements(x: TensorInfo, indices: TensorInfo, axis: int) -> Shape:
    check_axes(x, axis)
    check_indices(indices)
    others = [each for each in range(x.rank) if each != axis]
    if indices.rank != x.rank or not all(at_least(x.shape[a], indices.shape[a]) for a in others):
        raise ShapeError(f"indices {indices.shape} must fit in {x.shape}, axis {axis} aside")
    return indices.shape


def _picked_slices(x: TensorInfo, indices: TensorInfo, batch: int) -> Shape:
    check_indices(indices)
    if not 0 <= batch < indices.rank or not same_shape(indices.shape[:batch], x.shape[:batch]):
        raise ShapeError(f"indices {indices.shape} must be rows after {batch} axes of {x.shape}")
    if (named := batch + indices.shape[-1]) > x.rank:
        raise ShapeError(f"indices {indices.shape} name more axes than {x.shape} has")
    return (*indices.shape[:-1], *x.shape[named:])
