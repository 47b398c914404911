"""Builder methods for the normalizations."""

from __future__ import annotations

from typing import Unpack

from graphir.builder.arguments import Sizes, axes_of, axis_of, real, whole
from graphir.builder.base import BuilderBase, LayerOptions
from graphir.errors import ShapeError
from graphir.graph import Operand, Value
from graphir.layers import BatchNorm, L2Normalize, LocalResponseNorm, Normalize
from graphir.tensor import DType


class NormOptions(LayerOptions, total=False):
    epsilon: float
    """Added to the variance; 1e-5 by default."""


class NormalizationMethods(BuilderBase):
    def batch_norm(
        self,
        x: Operand,
        scale: Operand,
        offset: Operand,
        mean: Operand,
        variance: Operand,
        *,
        axis: int = -1,
        **options: Unpack[NormOptions],
    ) -> Value:
        """scale * (x - mean) / sqrt(variance + epsilon) + offset, with one of each along `axis`."""
        x = self._tensor(x)
        layer = BatchNorm(axis=axis_of(x, axis), epsilon=_take_epsilon(options))
        parameters = (self._parameter(x, each) for each in (scale, offset, mean, variance))
        return self._compute(layer, x, *parameters, options=options)

    def layer_norm(
        self,
        x: Operand,
        scale: Operand | None = None,
        offset: Operand | None = None,
        *,
        axes: Sizes = -1,
        **options: Unpack[NormOptions],
    ) -> Value:
        """Brings x to mean 0 and variance 1 along `axes`; then scale and offset broadcast."""
        x = self._tensor(x)
        layer = Normalize(axes=axes_of(x, axes), epsilon=_take_epsilon(options))
        if scale is None and offset is not None:
            scale = 1.0
        parameters = (self._parameter(x, each) for each in (scale, offset) if each is not None)
        return self._compute(layer, x, *parameters, options=options)

    def instance_norm(
        self,
        x: Operand,
        scale: Operand | None = None,
        offset: Operand | None = None,
        **options: Unpack[NormOptions],
    ) -> Value:
        """`layer_norm` of each channel of each sample of x [N, ..., C]."""
        x = self._tensor(x)
        if x.info.rank < 3:
            raise ShapeError(f"instance norm needs axes between batch and channels, not {x.shape}")
        return self.layer_norm(x, scale, offset, axes=range(1, x.info.rank - 1), **options)

    def rms_norm(
        self,
        x: Operand,
        scale: Operand | None = None,
        *,
        axes: Sizes = -1,
        **options: Unpack[NormOptions],
    ) -> Value:
        """scale * x / sqrt(mean of squares along `axes` + epsilon)."""
        x = self._tensor(x)
        layer = Normalize(axes=axes_of(x, axes), epsilon=_take_epsilon(options), center=False)
        parameters = [] if scale is None else [self._parameter(x, scale)]
        return self._compute(layer, x, *parameters, options=options)

    def l2_normalize(
        self,
        x: Operand,
        axes: Sizes = -1,
        *,
        epsilon: float = 1e-12,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """x / sqrt(max(sum of squares along `axes`, epsilon))."""
        x = self._tensor(x)
        layer = L2Normalize(axes=axes_of(x, axes), epsilon=real("epsilon", epsilon))
        return self._compute(layer, x, options=options)

    def local_response_norm(
        self,
        x: Operand,
        size: int,
        *,
        alpha: float = 1.0,
        beta: float = 0.5,
        bias: float = 1.0,
        axes: Sizes = -1,
        **options: Unpack[LayerOptions],
    ) -> Value:
        """x / (bias + alpha * sum of squares in a window of `size` along `axes`) ** beta."""
        x = self._tensor(x)
        layer = LocalResponseNorm(
            axes=axes_of(x, axes),
            size=whole("size", size),
            alpha=real("alpha", alpha),
            beta=real("beta", beta),
            bias=real("bias", bias),
        )
        return self._compute(layer, x, options=options)

    def _parameter(self, x: Value, parameter: Operand) -> Value:
        return self._tensor(parameter, DType.FLOAT32 if x.info.quantization else x.info.dtype)


def _take_epsilon(options: NormOptions) -> float:
    return real("epsilon", options.pop("epsilon", 1e-5))
