"""Layers that rescale a tensor by statistics, stored or its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import Arithmetic, check_axes, check_real, check_same_type
from graphir.layers.elementwise import Unary
from graphir.tensor import TensorInfo

if TYPE_CHECKING:
    from graphir.graph import Value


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
        check_real(x, scale)
        check_axes(x, self.axis)
        check_same_type(scale, offset, mean, variance, *([] if x.quantization else [x]))
        for info in (scale, offset, mean, variance):
            if info.shape != (x.shape[self.axis],):
                raise ShapeError(f"shape {info.shape} does not fit axis {self.axis} of {x.shape}")
        return self.result(x, x.shape)

    def decompose(
        self, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
    ) -> Value:
        gain = scale / x.graph.add(Unary(function="sqrt"), variance + self.epsilon)
        shape = (*scale.shape, *[1] * (x.info.rank - 1 - self.axis))
        return x * gain.reshape(shape) + (offset - mean * gain).reshape(shape)
