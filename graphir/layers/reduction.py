"""Layers that combine the elements along some axes."""

from typing import Literal, TypeAlias

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import Arithmetic, Layer, check_axes, check_real, one_of
from graphir.tensor import DType, Shape, TensorInfo

ReduceFunction: TypeAlias = Literal["sum", "mean", "max", "min", "prod"]
Extreme: TypeAlias = Literal["max", "min"]


def _reduced(x: TensorInfo, axes: Shape, keep_dims: bool) -> Shape:
    check_axes(x, *axes)
    if keep_dims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return tuple(size for axis, size in enumerate(x.shape) if axis not in axes)


@attrs.frozen(kw_only=True)
class Reduce(Arithmetic):
    """Combines the elements along `axes`. On bool, max is "any" and min is "all"."""

    function: ReduceFunction = attrs.field(validator=one_of(ReduceFunction))
    axes: Shape
    keep_dims: bool = False

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        return self.result(x, _reduced(x, self.axes, self.keep_dims))

    @property
    def kind(self) -> str:
        return f"reduce_{self.function}"


@attrs.frozen(kw_only=True)
class ArgReduce(Layer):
    """The index of the largest or smallest element along `axis`: the first, or the `last`."""

    function: Extreme = attrs.field(validator=one_of(Extreme))
    axis: int
    keep_dims: bool = False
    last: bool = False
    dtype: DType = attrs.field(converter=DType.of, default=DType.INT32)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        shape = _reduced(x, (self.axis,), self.keep_dims)
        if x.shape[self.axis] == 0:
            raise ShapeError(f"axis {self.axis} of shape {x.shape} is empty")
        if not self.dtype.is_integer:
            raise ShapeError(f"indices are integers, not {self.dtype}")
        return (TensorInfo(shape, self.dtype),)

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
