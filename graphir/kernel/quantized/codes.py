"""From quantized codes to real values, and back.

"Steps" are real values in units of the scale: codes less their zero point.
"""

from __future__ import annotations

import math

import attrs

from graphir.kernel import functions as fn
from graphir.kernel.casts import convert, limits
from graphir.kernel.formula import Expr, Term, select
from graphir.layers.base import Rounding
from graphir.tensor import DType, TensorInfo


@attrs.frozen
class Encoding:
    """A type with one scale and one zero point."""

    dtype: DType
    scale: float
    zero: int

    @staticmethod
    def of(info: TensorInfo) -> Encoding:
        assert info.quantization is not None
        return Encoding(info.dtype, info.quantization.scale, info.quantization.zero_point)

    def steps(self, codes: Expr) -> Expr:
        return centred(codes, self.zero)

    def codes(self, steps: Expr) -> Expr:
        return saturated_codes(steps, self.zero, self.dtype)

    def nearest(self, steps: Expr, rounding: Rounding) -> Expr:
        return nearest_codes(steps, self.zero, self.dtype, rounding)

    def is_like(self, scale: float, zero: float) -> bool:
        """Whether it is the encoding that TFLite fixes for an output, give or take old files."""
        return self.zero == zero and math.isclose(self.scale, scale, rel_tol=1 / 250)


def has_one_scale(*infos: TensorInfo) -> bool:
    """Whether they are all quantized, and none of them for each channel."""
    return all(info.quantization and len(info.quantization.scales) == 1 for info in infos)


def follows_tflite(rounding: Rounding, *infos: TensorInfo, int32: bool = False) -> bool:
    """Whether a layer asks for TFLite's integer arithmetic, and that covers its tensors."""
    types = (DType.UINT8, DType.INT8, DType.INT16, *[DType.INT32] * int32)
    return (
        rounding == "fixed_point" and has_one_scale(*infos) and all(x.dtype in types for x in infos)
    )


def steps_type(dtype: DType) -> DType:
    """The type that holds any code less any zero point."""
    return DType.INT32 if dtype.itemsize < 4 else DType.INT64


def centred(codes: Expr, zero: Term) -> Expr:
    """The steps, as `steps_type`. A zero point that is an expression has that type."""
    return codes.cast(steps_type(codes.dtype)) - zero


def dequantize(codes: Expr, scale: Term, zero: Term) -> Expr:
    return centred(codes, zero).cast(DType.FLOAT32) * scale


def quantize(real: Expr, scale: Term, zero: Term, dtype: DType, rounding: Rounding) -> Expr:
    """The nearest codes to a float32 or float64. NaN becomes the zero point."""
    steps = real / (scale.cast(real.dtype) if isinstance(scale, Expr) else scale)
    return nearest_codes(select(fn.is_nan(steps), 0, steps), zero, dtype, rounding)


def nearest_codes(steps: Expr, zero: Term, dtype: DType, rounding: Rounding) -> Expr:
    """The saturated codes for float steps that are not NaN. "fixed_point" takes halves from 0."""
    if dtype.itemsize >= 4:
        whole = fn.round_half_even(steps) if rounding == "half_even" else fn.round_half_away(steps)
        return convert(whole.cast(DType.FLOAT64) + _as(zero, DType.FLOAT64), dtype)
    low, high = (limit - _as(zero, steps.dtype) for limit in limits(dtype))
    steps = fn.clip(steps, low, high)
    whole = (
        fn.to_int32_half_even(steps) if rounding == "half_even" else fn.to_int32_half_away(steps)
    )
    return (whole + zero).cast(dtype)


def saturated_codes(steps: Expr, zero: Term, dtype: DType) -> Expr:
    """The codes that lie integer `steps` from the zero point, or the type's limits."""
    steps = steps.cast(DType.INT64) if dtype.itemsize >= 4 else steps
    zero = _as(zero, steps.dtype)
    low, high = limits(dtype)
    return (fn.clip(steps, low - zero, high - zero) + zero).cast(dtype)


def _as(term: Term, dtype: DType) -> Term:
    return term.cast(dtype) if isinstance(term, Expr) else term
