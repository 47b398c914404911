"""From the sums of a product or a pool to the output's codes."""

import attrs
import numpy as np

from graphir.kernel import functions as fn
from graphir.kernel.casts import limits
from graphir.kernel.formula import Expr, Term, operand
from graphir.kernel.quantized.codes import Encoding, dequantize, nearest_codes, quantize
from graphir.kernel.quantized.fixed_point import Multiplier, split_factors
from graphir.kernel.views import View
from graphir.layers import Arithmetic, FullyConnected, Pool
from graphir.tensor import Array, DType, TensorInfo


@attrs.define
class Parameters:
    """Collects the operands of a formula. Operand 0 is the sum."""

    views: list[View] = attrs.Factory(list)

    def read(self, view: View) -> Expr:
        self.views.append(view)
        return operand(len(self.views), view.dtype)

    def table(self, numbers: Array) -> Expr:
        """Numbers that broadcast against the output. Being data, they are no part of the code."""
        return self.read(View.of(np.ascontiguousarray(numbers)))

    def number_or_table(self, numbers: Array) -> Term:
        first: float = numbers.flat[0].item()
        return first if (numbers == first).all() else self.table(numbers)


def nearly_requantized(sums: Expr, scales: Array, y: Encoding, parameters: Parameters) -> Expr:
    """Within a step of `requantized`, in a few instructions. `scales` is input's times weights'."""
    factors = np.minimum(scales / y.scale, 2.0**24).astype(np.float32)
    # Halves go to even steps, so only the even part of the zero point may join before rounding.
    odd = y.zero & 1
    rounded = fn.multiply_add(
        sums.cast(DType.FLOAT32), parameters.table(factors), fn.ROUNDER + (y.zero - odd)
    )
    # As integers, the bits of all floats are in order but for the negative ones, which are lowest.
    origin = fn.ROUNDER_BITS - odd
    low, high = (origin + limit for limit in limits(y.dtype))
    return (fn.clip(rounded.bitcast(DType.INT32), low, high) - origin).cast(y.dtype)


def requantized(
    layer: Arithmetic, sums: Expr, scales: Array, y: Encoding, long: bool, parameters: Parameters
) -> Expr:
    """The codes that `ref` gives. `long` says that the bias is not int32."""
    if layer.rounding == "half_even":
        factors = scales.astype(np.float32) / np.float32(y.scale)
        return y.nearest(sums.cast(DType.FLOAT32) * parameters.table(factors), "half_even")
    if isinstance(layer, FullyConnected):
        steps = sums.cast(DType.FLOAT64) * parameters.table(scales / y.scale)
        return y.nearest(steps, "fixed_point")
    mantissas, exponents = split_factors(scales / y.scale)
    multiplier = Multiplier(parameters.table(mantissas), parameters.number_or_table(exponents))
    if y.dtype.itemsize == 2 and long:
        return y.codes(multiplier.rescale_wide(sums.cast(DType.INT64)))
    return y.codes(multiplier.rescale(sums))


def pooled_mean(layer: Pool, sums: Expr, count: Term, x: Encoding, y: Encoding) -> Expr:
    """The code for the mean of `count` steps."""
    mean = sums.cast(DType.FLOAT64) / count
    if layer.rounding == "fixed_point" and x == y:
        return nearest_codes(mean + y.zero, 0, y.dtype, layer.rounding)
    return y.nearest(mean * (x.scale / y.scale), layer.rounding)


def pooled_maximum(layer: Pool, codes: Expr, x: TensorInfo, y: TensorInfo) -> Expr:
    if x.quantization == y.quantization:
        return codes
    source, to = Encoding.of(x), Encoding.of(y)
    real = dequantize(codes, source.scale, source.zero)
    return quantize(real, to.scale, to.zero, to.dtype, layer.rounding)
