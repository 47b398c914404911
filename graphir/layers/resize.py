"""Resampling."""

from typing import Literal, TypeAlias

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import Arithmetic, check_real, one_of
from graphir.tensor import Shape, TensorInfo

ResizeMethod: TypeAlias = Literal["nearest", "linear", "cubic"]
Coordinates: TypeAlias = Literal["half_pixel", "align_corners", "asymmetric"]
Nearest: TypeAlias = Literal["floor", "ceil", "half_down", "half_up"]


@attrs.frozen(kw_only=True)
class Resize(Arithmetic):
    """Resamples a tensor to `shape`, one axis after another."""

    shape: Shape
    method: ResizeMethod = attrs.field(validator=one_of(ResizeMethod))
    coordinates: Coordinates = attrs.field(default="half_pixel", validator=one_of(Coordinates))
    nearest: Nearest = attrs.field(default="half_up", validator=one_of(Nearest))

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        if len(self.shape) != x.rank or (x.size == 0 and 0 not in self.shape):
            raise ShapeError(f"cannot resize {x.shape} to {self.shape}")
        if self.method != "nearest":
            check_real(x)
        return self.result(x, self.shape)
