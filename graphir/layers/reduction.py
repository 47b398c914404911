"""Layers that combine the elements along some axes."""

from __future__ import annotations

from typing import Literal, TypeAlias

import attrs
import numpy as np

from graphir.errors import ShapeError
from graphir.layers.base import (
    Arithmetic,
    Layer,
    check_axes,
    check_numbers,
    check_one_scale,
    check_real,
    element_type,
    one_of,
)
from graphir.layers.composing import cast, unary, widen
from graphir.layers.wiring import Wire
from graphir.limits import LONGEST_AXIS
from graphir.sizes import at_least, is_open
from graphir.tensor import DType, Shape, TensorInfo

ReduceFunction: TypeAlias = Literal["sum", "mean", "max", "min", "prod"]
Extreme: TypeAlias = Literal["max", "min"]


def _indices(shape: Shape, dtype: DType, length: int) -> TensorInfo:
    most = int(np.iinfo(dtype.numpy).max) if dtype.is_integer else None
    if most is None or not (
        (is_open(length) and most >= LONGEST_AXIS) or at_least(most + 1, length)
    ):
        raise ShapeError(f"{dtype} cannot hold indices into {length} elements")
    return TensorInfo(shape, dtype)


def _reduced(x: TensorInfo, axes: Shape, keep_dims: bool) -> Shape:
    check_axes(x, *axes)
    if keep_dims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return tuple(size for axis, size in enumerate(x.shape) if axis not in axes)


@attrs.frozen(kw_only=True)
class Reduce(Arithmetic):
    """Combines the elements along `axes`. On bool, max is "any" and min is "all".

    The mean of plain integers rounds toward zero. With nothing to combine, max and min give the
    type's lowest and highest value.
    """

    function: ReduceFunction = attrs.field(validator=one_of(ReduceFunction))
    axes: Shape
    keep_dims: bool = False

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        if self.function not in ("max", "min"):
            check_numbers(x)
        return self.result(x, _reduced(x, self.axes, self.keep_dims))

    @property
    def kind(self) -> str:
        return f"reduce_{self.function}"


def reduce_keeping_dims(function: ReduceFunction, x: Wire, axes: Shape) -> Wire:
    return x.graph.add(Reduce(function=function, axes=axes, keep_dims=True), x)


@attrs.frozen(kw_only=True)
class ArgReduce(Layer):
    """The index of the largest or smallest element along `axis`: the first, or the `last`."""

    function: Extreme = attrs.field(validator=one_of(Extreme))
    axis: int
    keep_dims: bool = False
    last: bool = False
    dtype: DType = attrs.field(converter=element_type, default=DType.INT32)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        shape = _reduced(x, (self.axis,), self.keep_dims)
        if not at_least(x.shape[self.axis], 1):
            raise ShapeError(f"axis {self.axis} of shape {x.shape} is empty")
        return (_indices(shape, self.dtype, x.shape[self.axis]),)

    @property
    def kind(self) -> str:
        return f"arg_{self.function}"


@attrs.frozen(kw_only=True)
class Softmax(Arithmetic):
    """exp(beta * x) over its sum along `axis`, or with `log` the logarithm of that."""

    axis: int
    beta: float = 1.0
    log: bool = False

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_real(x)
        check_axes(x, self.axis)
        return self.result(x, x.shape)

    def decompose(self, x: Wire) -> Wire:
        logits = widen(x) if self.beta == 1 else widen(x) * self.beta
        shifted = logits - reduce_keeping_dims("max", logits, (self.axis,))
        powers = unary("exp", shifted)
        total = reduce_keeping_dims("sum", powers, (self.axis,))
        return cast(shifted - unary("log", total) if self.log else powers / total, x.info.dtype)


@attrs.frozen(kw_only=True)
class TopK(Layer):
    """The `k` largest (or smallest) elements along `axis`, in order, and then their indices.

    Among equals the lower index comes first, and NaN counts as the largest.
    """

    k: int
    axis: int
    largest: bool = True
    dtype: DType = attrs.field(converter=element_type, default=DType.INT32)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        check_axes(x, self.axis)
        check_one_scale(x)
        if not (at_least(self.k, 0) and at_least(x.shape[self.axis], self.k)):
            raise ShapeError(f"cannot pick {self.k} elements along axis {self.axis} of {x.shape}")
        shape = (*x.shape[: self.axis], self.k, *x.shape[self.axis + 1 :])
        return x.with_shape(shape), _indices(shape, self.dtype, x.shape[self.axis])


@attrs.frozen(kw_only=True)
class CumSum(Arithmetic):
    """The running sum along `axis`, or with `product` the running product.

    It runs from the end if `reverse`, and leaves each element out of its own total if
    `exclusive`.
    """

    axis: int
    exclusive: bool = False
    reverse: bool = False
    product: bool = False

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_axes(x, self.axis)
        check_numbers(x)
        return self.result(x, x.shape)
