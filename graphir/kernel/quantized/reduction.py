"""TFLite's integer arithmetic for the layers that combine many codes.

Each function gives the output's codes, or None where the real values are to be used instead.
"""

import math
from collections.abc import Callable

import numpy as np

from graphir.kernel import functions as fn
from graphir.kernel.casts import limits
from graphir.kernel.formula import Expr, select, table
from graphir.kernel.integers import bit_length, floor_divide
from graphir.kernel.quantized import fixed_point as fx
from graphir.kernel.quantized.codes import Encoding, follows_tflite, has_one_scale
from graphir.kernel.quantized.fixed_point import Multiplier
from graphir.kernel.script import Script, TypedView
from graphir.kernel.views import View
from graphir.layers import L2Normalize, Reduce, Softmax
from graphir.sizes import is_open
from graphir.tensor import Array, DType, Shape, TensorInfo


def sum_type(terms: int, *factors: TensorInfo) -> DType:
    """The type for a sum of products, each of one step count from every factor."""
    bits = sum(8 * info.dtype.itemsize for info in factors)
    return DType.INT64 if is_open(terms) or terms << bits >= 2**31 else DType.INT32


def reduce(script: Script, layer: Reduce, output: TensorInfo, x: TypedView) -> Expr | None:
    if not x.info.size or not has_one_scale(x.info, output):
        return None
    if layer.function in ("max", "min"):
        same = output.quantization == x.info.quantization and output.dtype.itemsize <= 2
        return script.total(layer.function, layer.axes, script.load(x.view)) if same else None
    if not follows_tflite(layer.rounding, x.info, output):
        return None
    y, scale = Encoding.of(output), Encoding.of(x.info).scale
    count = math.prod(x.info.shape[axis] for axis in layer.axes)
    if layer.function == "prod":
        factor = Multiplier.of(scale / y.scale ** (1 / count))
        return None if y.dtype is DType.UINT8 else y.codes(_product(script, x, layer.axes, factor))
    mantissa, exponent = map(int, fx.split_factors(scale / y.scale))
    factor = _over(script, mantissa, exponent, count if layer.function == "mean" else 1)
    total = script.total("sum", layer.axes, script.steps(x).cast(sum_type(count, x.info)))
    return y.codes(factor.rescale(total))


def _over(script: Script, mantissa: int, exponent: int, count: int) -> Multiplier:
    """That factor divided by `count`."""
    most = min(32, 31 + exponent)
    if not is_open(count):
        shift = min(count.bit_length() - 1, most)
        return Multiplier((mantissa << shift) // count, exponent - shift)
    terms = fn.clip(script.size(count), low=1)
    places = fn.clip(bit_length(terms) - 1, high=most)
    quotient = floor_divide(terms.like(mantissa) << places, terms)
    return _kept(
        script, Multiplier(quotient.cast(DType.INT32), exponent - places.cast(DType.INT32))
    )


def l2_normalize(
    script: Script, layer: L2Normalize, output: TensorInfo, x: TypedView
) -> Expr | None:
    if not follows_tflite(layer.rounding, x.info, output) or output.dtype is DType.INT16:
        return None
    if not (y := Encoding.of(output)).is_like(1 / 128, limits(y.dtype)[0] + 128):
        return None
    steps = script.steps(x)
    energy = script.total("sum", layer.axes, (steps * steps).cast(DType.INT64))
    inverse = _kept(script, fx.inverse_sqrt(energy))
    if y.dtype is DType.UINT8:
        return y.codes(inverse.rescale(steps << 7))
    return y.codes(inverse.shifted(7).rescale(steps))


def softmax(script: Script, layer: Softmax, output: TensorInfo, x: TypedView) -> Expr | None:
    if not follows_tflite(layer.rounding, x.info, output) or not 0 < layer.beta < math.inf:
        return None
    y, bits = Encoding.of(output), 8 * output.dtype.itemsize
    lowest, highest = limits(y.dtype)
    if layer.log and bits == 8 and y.is_like(1 / 16, highest):
        method = _log_softmax
    elif not layer.log and y.is_like(2**-bits, lowest):
        method = _softmax if script.exact or bits == 16 else _float_softmax
    elif not layer.log and bits == 16 and y.is_like(2**-15, 0):
        method = _interpolated_softmax
    else:
        return None
    codes = script.load(x.view)
    top = script.total("max", [layer.axis], codes)
    scale = float(np.float32(layer.beta)) * Encoding.of(x.info).scale
    below_top = codes.cast(DType.INT32) - top.cast(DType.INT32)
    return y.codes(method(script, below_top, scale, layer.axis, bits))


def _float_softmax(script: Script, below_top: Expr, scale: float, axis: int, bits: int) -> Expr:
    """At most one step from `_softmax`, which caps the scale too."""
    logits = below_top.cast(DType.FLOAT32) * script.constant(min(scale, 32), DType.FLOAT32)
    powers = script.load(script.keep(fn.exp(logits)))
    return fn.to_int32_half_even(powers * 2**bits / script.total("sum", [axis], powers))


def _softmax(script: Script, below_top: Expr, scale: float, axis: int, bits: int) -> Expr:
    powers = script.load(script.keep(fx.exp(_to_q5(scale).rescale(below_top), 5)))
    inverse = _kept(script, fx.reciprocal(_sum_in_q12(script, powers, axis), 12))
    return fx.shift_right(fx.multiply(powers, inverse.mantissa), 31 - bits - inverse.exponent)


def _log_softmax(script: Script, below_top: Expr, scale: float, axis: int, bits: int) -> Expr:
    logits = (to_q5 := _to_q5(scale)).rescale(below_top)
    total = fx.log(_sum_in_q12(script, fx.exp(logits, 5), axis), 12, 5)
    difference = logits.cast(DType.INT64) - script.load(script.keep(total)).cast(DType.INT64)
    # TFLite gives up on a logit that would pass -31 before the multiplier shrinks it again.
    assert not isinstance(to_q5.exponent, Expr)
    floor = math.ceil(max(-31 * 2.0 ** (26 - to_q5.exponent), -(2**bits)))
    return select(below_top < floor, -(2**bits), fx.shift_right(difference, 22).cast(DType.INT32))


def _interpolated_softmax(
    script: Script, below_top: Expr, scale: float, axis: int, bits: int
) -> Expr:
    """Goes through a table of exp on [-10, 0], and one of 1 / (1 + x) on [0, 1]."""
    logits = fn.clip(Multiplier.of(scale / (10 / 65535)).rescale(below_top), low=-65535)
    powers = script.load(script.keep(_interpolate(np.exp, -10, 0, logits + 65535)))
    total = script.total("sum", [axis], powers.cast(DType.INT64))
    length = bit_length(total)
    fraction = fn.clip(fx.shift_right(total << 17, length) - 65536, 0, 65535).cast(DType.INT32)
    mantissa = _interpolate(lambda x: 1 / (1 + x), 0, 1, fraction)
    inverse = _kept(script, Multiplier(mantissa, length.cast(DType.INT32) - 1))
    return fx.shift_right(powers * inverse.mantissa, inverse.exponent)


def _interpolate(function: Callable[[Array], Array], start: float, end: float, at: Expr) -> Expr:
    """A positive function in Q0 of 16 bits, at a place from 0 to 65535 in its range."""
    values = function(np.linspace(start, end, 1025)) * 32768
    entries, middles = np.floor(values[::2] + 0.5), np.floor(values[1::2] + 0.5)
    # An entry makes up for half of what interpolation gets wrong in the middle of its step.
    errors = np.floor((entries[:-1] + values[2::2]) / 2 + 0.5) - middles
    entries[:-1] -= np.sign(errors) * np.ceil(abs(errors) / 2)
    left, right = (table(entries.clip(max=32767).astype(np.int32), (at >> 7) + n) for n in (0, 1))
    return left + (((right - left) * (at & 127) + 64) >> 7)


def _to_q5(scale: float) -> Multiplier:
    return Multiplier.of(min(scale * 2**26, 2**31 - 1))


def _sum_in_q12(script: Script, powers: Expr, axis: int) -> Expr:
    return script.total("sum", [axis], fx.shift_right(powers, 12).cast(DType.INT64))


def _kept(script: Script, factor: Multiplier) -> Multiplier:
    """Computes a row's factor once, not for each of its elements."""
    parts = (factor.mantissa, factor.exponent)
    return Multiplier(*(script.load(script.keep(x)) if isinstance(x, Expr) else x for x in parts))


def _product(script: Script, x: TypedView, axes: Shape, factor: Multiplier) -> Expr:
    """Rescales after each factor but the first, to stay in range, and once more at the end."""
    order = [*sorted(axes), *(axis for axis in range(x.info.rank) if axis not in axes)]
    source = x.view.transpose(order)
    lined_up = View.new(source.shape, DType.INT64)
    script.store(lined_up, Encoding.of(x.info).steps(script.load(source)).cast(DType.INT64))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.info.shape))
    rows = View.new((x.info.size // math.prod(shape), *shape), DType.INT64)
    rows = lined_up.with_layout(rows.shape, rows.strides)
    earlier, later = (rows.slice(0, start, rows.shape[0] - 1) for start in (0, 1))
    product = factor.rescale_wide(script.load(earlier) * script.load(later))
    script.store(later, product.cast(DType.INT64), ordered=[0])
    last = rows.with_layout(shape, rows.strides[1:], (rows.shape[0] - 1) * rows.strides[0])
    return factor.rescale_wide(script.load(last))
