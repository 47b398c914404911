"""The steps of the quantized LSTMs, with the bits of TFLite's kernels.

A gate's sum is a 16-bit Q3 word, and the gate itself a 16-bit Q0 word. Ratios of scales are
taken in float32, as TFLite takes them.
"""

import math

import numpy as np

from graphir.kernel import functions as fn
from graphir.kernel.casts import limits
from graphir.kernel.formula import Expr, Term, select
from graphir.kernel.quantized.codes import Encoding
from graphir.kernel.quantized.fixed_point import (
    Multiplier,
    inverse_sqrt,
    multiply,
    saturate,
    shift_right,
    sigmoid,
    split_factors,
    tanh,
)
from graphir.kernel.recurrent.cell import Cell
from graphir.kernel.views import View
from graphir.layers import Int8Lstm
from graphir.layers.recurrent_lstm import cell_integer_bits
from graphir.tensor import Array, DType

_SUM_BITS = 3
_SUM_SCALE = 2.0 ** (_SUM_BITS - 15)
_ONE = 32767


class _IntegerCell(Cell):
    def encoding(self, name: str) -> Encoding:
        return Encoding.of(self.infos[name])

    def row_scales(self, name: str) -> Array:
        info = self.infos[name]
        return np.broadcast_to(np.array(info.quantization.scales, np.float32), info.shape[:1])

    def word(self, view: View | str, columns: slice = slice(None)) -> Expr:
        return self.read(view, columns).cast(DType.INT32)

    def by_unit(self, numbers: Array) -> Term:
        """A number if they are all alike, which makes for shorter code."""
        return int(numbers[0]) if np.ptp(numbers) == 0 else self.constant(numbers, DType.INT32)

    def multiplier(self, factors: Array) -> Multiplier:
        return Multiplier(*map(self.by_unit, split_factors(factors)))


class Int8LstmCell(_IntegerCell):
    layer: Int8Lstm

    def project(self, x: View) -> View:
        bias = None if self.layer.layer_norm else self.views["bias"]
        source = self.encoding("x")
        to_sum = self._to_sum("w", source)
        return self.product(
            x,
            self.views["w"],
            lambda sums: saturate(to_sum.rescale(sums), 16),
            bias=bias,
            zeros=(source.zero, 0),
        )

    def step(self, projected: View, h: View, next_h: View) -> None:
        layer, state = self.layer, self.encoding("h")
        to_sum, cell_bits = self._to_sum("r", state), cell_integer_bits(self.infos["c"])
        sums = self.product(
            h,
            self.views["r"],
            lambda sums: _add(to_sum.rescale(sums), self.read(projected)),
            zeros=(state.zero, 0),
        )
        gates = {name: self._gate(name, sums) for name in layer.gates[:-1]}
        keep = gates["forget"] if "forget" in gates else _ONE - gates["input"]
        admit = gates["input"] if "input" in gates else _ONE - keep
        admitted = shift_right(admit * gates["candidate"], 15 + cell_bits)
        cell = saturate(shift_right(keep * self.word("c"), 15) + admitted, 16)
        self.store(self.views["c"], _clipped(cell, layer.cell_clip, self.encoding("c")))
        self._emit(self._gate("output", sums) * tanh(self.word("c"), cell_bits, 16), next_h)

    def _emit(self, output: Expr, next_h: View) -> None:
        """From o * tanh(c), in Q0 with 30 bits, to the codes of h."""
        layer, state = self.layer, self.encoding("h")
        hidden = state
        if layer.hidden is not None:
            hidden = Encoding(DType.INT8, layer.hidden.scale, layer.hidden.zero_point)
        to_hidden = Multiplier.of(float(np.float32(2.0**-30 / hidden.scale)))
        codes = hidden.codes(to_hidden.rescale(output))
        if not layer.projection:
            self.store(next_h, codes)
            return
        to_state = self.multiplier(self.row_scales("projection") * hidden.scale / state.scale)
        self.product(
            self.keep(codes),
            self.views["projection"],
            lambda y: _clipped(state.codes(to_state.rescale(y)), layer.projection_clip, state),
            bias=self.views["projection_bias"],
            zeros=(hidden.zero, 0),
            output=next_h,
        )

    @property
    def _sum_scales(self) -> Array:
        scales = self.layer.gate_scales or [_SUM_SCALE] * self.layer.gate_count
        return np.repeat(np.array(scales, np.float32), self.units)

    def _to_sum(self, matrix: str, source: Encoding) -> Multiplier:
        return self.multiplier(self.row_scales(matrix) * source.scale / self._sum_scales)

    def _gate(self, name: str, sums: View) -> Expr:
        layer, rows = self.layer, self.layer.rows(name, self.units)
        total = self.read(sums, rows)
        if layer.peephole and name != "candidate":
            own = layer.peephole_rows(name, self.units)
            cell_scale = 2.0 ** (cell_integer_bits(self.infos["c"]) - 15)
            ratios = cell_scale * self.row_scales("peephole")[own] / self._sum_scales[rows]
            glimpse = self.multiplier(ratios).rescale(self.word("peephole", own) * self.word("c"))
            total = _add(glimpse, total)
        if layer.layer_norm:
            total = self._normalized(total, rows)
        return (tanh if name == "candidate" else sigmoid)(total, _SUM_BITS, 16)

    def _normalized(self, x: Expr, rows: slice) -> Expr:
        """Layer norm, with ten more bits for the mean and the normalized values."""
        scales, long = self.row_scales("norm")[rows], x.cast(DType.INT64)
        mean = (self.total("sum", [1], long) << 10) / self.units
        mean_square = self.total("sum", [1], long * long) * ((1 << 20) // self.units)
        variance = ((mean_square - mean * mean) / (1 << 20)).cast(DType.INT32)
        least = np.clip(10000 * scales, 1, 2**31 - 128).astype(np.int32)
        factor = inverse_sqrt(select(variance < 1, variance.like(self.by_unit(least)), variance))
        # Stored, these are worked out once for a row instead of once for each unit.
        parts = factor.mantissa, factor.exponent, mean.cast(DType.INT32)
        mantissa, exponent, mean = (self.read(self.keep(x.like(each))) for each in parts)
        normalized = Multiplier(mantissa, exponent).rescale((x << 10) - mean)
        weight, bias = (self.read(name, rows).cast(DType.INT64) for name in ("norm", "bias"))
        total = shift_right(normalized.cast(DType.INT64) * weight + bias, 10)
        return self.read(
            self.keep(saturate(self.multiplier(scales / _SUM_SCALE).rescale(total), 16))
        )


class Uint8LstmCell(_IntegerCell):
    def project(self, x: View) -> View:
        return self.product(x, self.views["w"], bias=self.views["bias"], zeros=self._zeros)

    def step(self, projected: View, h: View, next_h: View) -> None:
        units, cell_bits = self.units, cell_integer_bits(self.infos["c"])
        sums = self.product(
            h,
            self.views["r"],
            lambda sums: self._rescaled(sums + self.read(projected)),
            zeros=self._zeros,
        )
        admit, keep, candidate, emit = (
            squash(self.read(sums, slice(at * units, (at + 1) * units)), _SUM_BITS, 16)
            for at, squash in enumerate((sigmoid, sigmoid, tanh, sigmoid))
        )
        admitted = shift_right(multiply(admit, candidate, 16), cell_bits)
        cell = saturate(admitted + multiply(keep, self.word("c"), 16), 16)
        self.store(self.views["c"], cell.cast(DType.INT16))
        squashed = tanh(saturate(self.word("c") << cell_bits - _SUM_BITS, 16), _SUM_BITS, 16)
        self.store(next_h, self.encoding("h").codes(shift_right(multiply(emit, squashed, 16), 8)))

    @property
    def _zeros(self) -> tuple[int, int]:
        return self.encoding("x").zero, self.encoding("w").zero

    def _rescaled(self, sums: Expr) -> Expr:
        """To 16 bits, as LiteRT's matrix library does it: the last shift takes halves upward."""
        # Where the bias states the product's scale, TFLite goes by that, in its own rounding.
        stated = self.infos["bias"].quantization
        scales = self.row_scales("bias") if stated else self.row_scales("w") / 128
        mantissas, exponents = split_factors(scales / _SUM_SCALE)
        factor = Multiplier(self.by_unit(mantissas), self.by_unit(np.maximum(exponents, 0)))
        count = sums.like(self.by_unit(np.maximum(-exponents, 0))).cast(DType.INT64)
        half = count.like(1) << count >> 1
        return saturate((factor.rescale(sums).cast(DType.INT64) + half) >> count, 16)


def _add(long: Expr, short: Expr) -> Expr:
    """The saturated sum of any int32 and a 16-bit word, without overflow on the way."""
    return saturate(saturate(long, 18) + short, 16)


def _clipped(codes: Expr, bound: float, encoding: Encoding) -> Expr:
    """Keeps the codes themselves within the bound, whatever their zero point. A bound of less
    than one step is no bound."""
    with np.errstate(over="ignore"):
        steps = float(np.float32(bound) / np.float32(encoding.scale))
    if math.isfinite(bound) and (limit := int(min(steps, limits(encoding.dtype)[1]))):
        codes = fn.clip(codes, -limit, limit)
    return codes.cast(encoding.dtype)
