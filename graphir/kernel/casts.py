"""Conversions between any two types, with the meaning that the Cast layer gives them."""

import math

import numpy as np

from graphir.kernel.formula import HALVES, Expr, select
from graphir.tensor import Array, DType


def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of a type."""
    if dtype.is_integer:
        return int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max)
    return (-math.inf, math.inf) if dtype.is_float else (0, 1)


def stored_number(number: float, dtype: DType) -> Array:
    """A Python number, converted as `convert` does it."""
    if dtype.is_integer:
        low, high = limits(dtype)
        return np.array(0 if math.isnan(number) else int(min(max(number, low), high)), dtype)
    with np.errstate(over="ignore"):
        return np.array(number).astype(dtype)


def convert(x: Expr, dtype: DType) -> Expr:
    """Floats that become integers round toward zero and saturate, and NaN becomes 0."""
    if x.dtype is dtype:
        return x
    x = widen(x)
    if dtype is DType.BOOL:
        return ~x.equals(0)
    if dtype is DType.BFLOAT16:
        return _to_bfloat16(x.cast(DType.FLOAT32))
    if dtype is DType.FLOAT16:
        return _to_odd_float32(x).cast(dtype)
    return _saturated(x, dtype) if x.dtype.is_float and dtype.is_integer else x.cast(dtype)


def widen(x: Expr) -> Expr:
    """A half as float32; anything else as it is."""
    if x.dtype is DType.BFLOAT16:
        return (x.bitcast(DType.UINT16).cast(DType.UINT32) << 16).bitcast(DType.FLOAT32)
    return x.cast(widened(x.dtype))


def widened(dtype: DType) -> DType:
    """The type in which tensors of `dtype` are computed."""
    return DType.FLOAT32 if dtype in HALVES else dtype


def float16_to_float32(x: Expr) -> Expr:
    """The cast, for a processor that lacks it."""
    bits = x.bitcast(DType.UINT16).cast(DType.INT32)
    size = bits & 0x7FFF
    normal = (size << 13) + select(size < 0x7C00, bits.like(112 << 23), 224 << 23)
    subnormal = (size.cast(DType.FLOAT32) * 2.0**-24).bitcast(DType.INT32)
    return (select(size < 0x400, subnormal, normal) | (bits >> 15 << 31)).bitcast(DType.FLOAT32)


def float32_to_float16(x: Expr) -> Expr:
    """The cast, for a processor that lacks it."""
    size = abs(x)
    bits = size.bitcast(DType.INT32)
    normal = _rounded_off(bits - (112 << 23), 13)
    # Next to a half, float32 has the steps of a subnormal float16.
    subnormal = (size + 0.5).bitcast(DType.INT32) & 0x7FF
    beyond = select(x.equals(x), bits.like(0x7C00), 0x7E00)
    half = select(size < 2.0**-14, subnormal, select(size < 65536, normal, beyond))
    sign = (x.bitcast(DType.INT32) >> 16) & 0x8000
    return (half | sign).cast(DType.UINT16).bitcast(DType.FLOAT16)


def _to_bfloat16(x: Expr) -> Expr:
    bits = x.bitcast(DType.UINT32)
    half = select(x.equals(x), _rounded_off(bits, 16), (bits >> 16) | 0x40)
    return half.cast(DType.UINT16).bitcast(DType.BFLOAT16)


def _rounded_off(bits: Expr, count: int) -> Expr:
    """Drops the last bits, with halves to even."""
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _to_odd_float32(x: Expr) -> Expr:
    """Of the two nearest, the float32 whose last bit is set: rounding that again does no harm."""
    nearest = x.cast(DType.FLOAT32)
    if x.dtype is not DType.FLOAT64:
        return nearest
    back, bits = abs(nearest.cast(DType.FLOAT64)), nearest.bitcast(DType.INT32)
    odd = select(back > abs(x), (bits - 1) | 1, select(back < abs(x), bits | 1, bits))
    return odd.bitcast(DType.FLOAT32)


def _saturated(x: Expr, dtype: DType) -> Expr:
    low, high = limits(dtype)
    # A float may not hold the highest integer, but it holds the power of two after that.
    fits = x < high + 1
    inside = select(fits, select(x < low, low, x), 0).cast(dtype)
    return select(x >= high + 1, high, inside)
