"""The quantized LSTMs, with the bits of TFLite's kernels.

A gate's sum is a 16-bit Q3 word, and the gate itself a 16-bit Q0 word. Ratios of scales are
taken in float32, as TFLite takes them.
"""

from collections.abc import Mapping

import numpy as np

from graphir.layers import Int8Lstm, Uint8Lstm
from graphir.layers.recurrent_lstm import cell_integer_bits
from graphir.reference.dispatch import StoredTensor, stored_kernel
from graphir.reference.quantized.fixed_point import (
    Multiplier,
    divide,
    inverse_sqrt,
    multiply,
    rounding_divide,
    saturate,
    shift_right,
    sigmoid,
    tanh,
)
from graphir.reference.recurrent import States, scan
from graphir.tensor import Array, Quantization

_SUM_BITS = 3
_SUM_SCALE = 2.0 ** (_SUM_BITS - 15)
_ONE = 32767


@stored_kernel
def int8_lstm(layer: Int8Lstm, *inputs: StoredTensor) -> States:
    tensors = layer.named(inputs)
    step = _Int8Step(layer, tensors)
    return scan(step, _wide(tensors["x"]), (_wide(tensors["h"]), _wide(tensors["c"])))


class _Int8Step:
    """One step of an Int8Lstm, on codes."""

    def __init__(self, layer: Int8Lstm, tensors: Mapping[str, StoredTensor]) -> None:
        self.layer = layer
        self.codes = {name: _wide(tensor) for name, tensor in tensors.items()}
        self.scales = {name: _row_scales(tensor) for name, tensor in tensors.items()}
        self.x, self.h, self.c = (_quantization(tensors[name]) for name in "xhc")
        self.hidden = layer.hidden or self.h
        self.units = tensors["c"].info.shape[1]
        self.cell_bits = cell_integer_bits(tensors["c"].info)
        gate_scales = layer.gate_scales or [_SUM_SCALE] * layer.gate_count
        self.sum_scales = np.repeat(np.array(gate_scales, np.float32), self.units)

    def __call__(self, x: Array, h: Array, c: Array) -> States:
        layer = self.layer
        bias = 0 if layer.layer_norm else self.codes["bias"]
        sums = saturate(self._product(x, self.x, "w", bias, self.sum_scales), 16)
        sums = saturate(sums + self._product(h, self.h, "r", 0, self.sum_scales), 16)

        kept = shift_right(self._gate("forget", sums, c) * c, 15)
        admitted = self._gate("input", sums, c) * self._gate("candidate", sums, c)
        c = saturate(kept + shift_right(admitted, 15 + self.cell_bits), 16)
        c = _clip(c, layer.cell_clip, self.c, 16)

        output = self._gate("output", sums, c) * tanh(c, self.cell_bits, 16)
        to_hidden = Multiplier.of(np.float32(2.0**-30 / self.hidden.scale))
        h = saturate(to_hidden.rescale(output) + self.hidden.zero_point, 8)
        if layer.projection:
            bias, scale = self.codes["projection_bias"], self.h.scale
            h = self._product(h, self.hidden, "projection", bias, scale) + self.h.zero_point
            h = _clip(saturate(h, 8), layer.projection_clip, self.h, 8)
        return h, c

    def _product(
        self, x: Array, source: Quantization, matrix: str, bias: Array | int, scale: Array | float
    ) -> Array:
        """x times one of the matrices, in units of `scale`."""
        total = (x - source.zero_point) @ self.codes[matrix].T + bias
        return Multiplier.of(self.scales[matrix] * source.scale / scale).rescale(total)

    def _gate(self, name: str, sums: Array, c: Array) -> Array:
        layer = self.layer
        if name == layer.coupled_gate:
            return _ONE - self._gate("forget" if name == "input" else "input", sums, c)
        rows = layer.rows(name, self.units)
        total = sums[:, rows]
        if layer.peephole and name != "candidate":
            own = layer.peephole_rows(name, self.units)
            ratio = 2.0 ** (self.cell_bits - 15) * self.scales["peephole"][own]
            to_sum = Multiplier.of(ratio / self.sum_scales[rows])
            total = saturate(total + to_sum.rescale(self.codes["peephole"][own] * c), 16)
        if layer.layer_norm:
            total = self._normalize(total, rows)
        return (tanh if name == "candidate" else sigmoid)(total, _SUM_BITS, 16)

    def _normalize(self, x: Array, rows: slice) -> Array:
        """Layer norm, with ten more bits for the mean and the normalized values."""
        scales = self.scales["norm"][rows]
        mean = divide(x.sum(axis=1, keepdims=True) << 10, self.units)
        mean_square = (x * x).sum(axis=1, keepdims=True) * ((1 << 20) // self.units)
        variance = divide(mean_square - mean * mean, 1 << 20)
        variance = np.where(variance < 1, saturate(np.maximum(10000 * scales, 1)), variance)
        normalized = inverse_sqrt(variance).rescale((x << 10) - mean)
        total = normalized * self.codes["norm"][rows] + self.codes["bias"][rows]
        return saturate(
            Multiplier.of(scales / _SUM_SCALE).rescale(rounding_divide(total, 1024)), 16
        )


@stored_kernel
def uint8_lstm(
    layer: Uint8Lstm,
    x: StoredTensor,
    h: StoredTensor,
    c: StoredTensor,
    w: StoredTensor,
    r: StoredTensor,
    bias: StoredTensor,
) -> States:
    weights = np.hstack([_wide(w), _wide(r)]) - _quantization(w).zero_point
    # Where the bias states the product's scale, TFLite goes by that, in its own rounding.
    scale = _row_scales(bias) if bias.info.quantization else _row_scales(w) / 128
    to_sum = Multiplier.of(scale / _SUM_SCALE)
    cell_bits = cell_integer_bits(c.info)

    def step(x: Array, h: Array, c: Array) -> States:
        sums = _rescale_upward(to_sum, (np.hstack([x, h]) - 128) @ weights.T + bias.data)
        admit, keep, _, emit = np.split(sigmoid(sums, _SUM_BITS, 16), 4, axis=1)
        candidate = tanh(np.split(sums, 4, axis=1)[2], _SUM_BITS, 16)
        admitted = shift_right(multiply(admit, candidate, 16), cell_bits)
        c = saturate(admitted + multiply(keep, c, 16), 16)
        squashed = tanh(saturate(c << cell_bits - _SUM_BITS, 16), _SUM_BITS, 16)
        return 128 + saturate(shift_right(multiply(emit, squashed, 16), 8), 8), c

    return scan(step, _wide(x), (_wide(h), _wide(c)))


def _rescale_upward(factor: Multiplier, x: Array) -> Array:
    """To 16 bits, as LiteRT's matrix library does it: the last shift takes halves upward."""
    count = np.maximum(-factor.exponent, 0)
    return saturate((factor.shifted(count).rescale(x) + (1 << count >> 1)) >> count, 16)


def _wide(tensor: StoredTensor) -> Array:
    return tensor.data.astype(np.int64)


def _quantization(tensor: StoredTensor) -> Quantization:
    assert tensor.info.quantization is not None
    return tensor.info.quantization


def _row_scales(tensor: StoredTensor) -> Array:
    scales = tensor.info.quantization.scales if tensor.info.quantization else 1
    return np.broadcast_to(np.array(scales, np.float32), tensor.info.shape[:1])


def _clip(codes: Array, bound: float, quantization: Quantization, bits: int) -> Array:
    """Keeps the codes themselves within the bound, whatever their zero point. A bound of less
    than one step is no bound."""
    limit = saturate(np.asarray(np.float32(bound) / np.float32(quantization.scale)), bits)
    return np.clip(codes, -limit, limit) if limit and np.isfinite(bound) else codes
