"""Long short-term memory, on floats and on integers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from graphir.errors import GraphError, ShapeError
from graphir.layers.base import one_of, positive
from graphir.layers.normalization import Normalize
from graphir.layers.recurrent import FloatRecurrent, Recurrent, clipped, linear
from graphir.layers.recurrent_activation import SIGMOID, TANH, Activation, as_activation
from graphir.layers.wiring import Wire
from graphir.tensor import DType, Quantization, TensorInfo

CoupledGate: TypeAlias = Literal["input", "forget", None]

GATES = ("input", "forget", "candidate", "output")
NORM_EPSILON = 1e-8
# Integer kernels divide a product of two scales by a third, in float32.
_SCALE_BITS = 40


@attrs.frozen(kw_only=True, slots=False)
class _LstmOptions(Recurrent):
    """The parts that an LSTM may have or lack."""

    coupled_gate: CoupledGate = attrs.field(default=None, validator=one_of(CoupledGate))
    peephole: bool = False
    layer_norm: bool = False
    projection: bool = False
    cell_clip: float = attrs.field(default=math.inf, validator=positive)
    projection_clip: float = attrs.field(default=math.inf, validator=positive)

    @property
    def gates(self) -> tuple[str, ...]:
        """The gates that have weights, in the order in which those are stacked."""
        return tuple(gate for gate in GATES if gate != self.coupled_gate)

    @property
    def gate_count(self) -> int:
        return len(self.gates)

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("h", "c")

    def rows(self, gate: str, units: int) -> slice:
        """Where a gate lies in w, r, bias and norm."""
        start = self.gates.index(gate) * units
        return slice(start, start + units)

    def peephole_rows(self, gate: str, units: int) -> slice:
        """Where a gate lies in peephole, which has nothing for the candidate."""
        return self.rows("candidate" if gate == "output" else gate, units)

    @property
    def _optional_weights(self) -> tuple[str, ...]:
        return (
            ("peephole",) * self.peephole
            + ("norm",) * self.layer_norm
            + ("projection", "projection_bias") * self.projection
        )


@attrs.frozen(kw_only=True)
class Lstm(_LstmOptions, FloatRecurrent):
    """An LSTM with a cell c [B, U], and the gates input (i), forget (f), candidate (g), output (o).

    i, f, o = gate_activation(w x + r h + bias), and g = activation(w x + r h + bias)
    c' = clip(f * c + i * g, cell_clip)
    h' = o * cell_activation(c')

    The `coupled_gate` has no weights: it is 1 minus the other of i and f ("input" makes CIFG).
    Three flags each announce inputs, in this order:

    - `peephole`: weights [(G - 1) * U] by which i and f also see c, and o sees c'.
    - `layer_norm`: norm [G * U], which scales each gate's sum, normalized, before the bias.
    - `projection`: weights [O, U] and a bias [O] that h' goes through, up to `projection_clip`.
    """

    gate_activation: Activation = attrs.field(default=SIGMOID, converter=as_activation)
    activation: Activation = attrs.field(default=TANH, converter=as_activation)
    cell_activation: Activation = attrs.field(default=TANH, converter=as_activation)

    def _step(
        self, values: Mapping[str, Wire], from_input: Wire, states: Sequence[Wire]
    ) -> list[Wire]:
        h, c = states
        units = c.shape[1]
        sums = from_input + linear(h, values["r"])

        def gate(name: str, cell: Wire | None, activation: Activation) -> Wire:
            rows = self.rows(name, units)
            total = sums[:, rows]
            if self.peephole and cell is not None:
                total += cell * values["peephole"][self.peephole_rows(name, units)]
            if self.layer_norm:
                total = c.graph.add(Normalize(axes=(1,), epsilon=NORM_EPSILON), total)
                total = total * values["norm"][rows] + values["bias"][rows]
            return activation(clipped(total, self.gate_clip))

        if self.coupled_gate == "input":
            keep = gate("forget", c, self.gate_activation)
            admit = 1 - keep
        else:
            admit = gate("input", c, self.gate_activation)
            keep = 1 - admit if self.coupled_gate else gate("forget", c, self.gate_activation)
        c = clipped(keep * c + admit * gate("candidate", None, self.activation), self.cell_clip)
        h = gate("output", c, self.gate_activation) * self.cell_activation(c)
        if self.projection:
            h = linear(h, values["projection"], values["projection_bias"])
            h = clipped(h, self.projection_clip)
        return [h, c]


@attrs.frozen(kw_only=True)
class Int8Lstm(_LstmOptions):
    """An Lstm with the default activations in TFLite's integer arithmetic; NNAPI's QLSTM.

    x and h are int8, and c is int16 with a power of two from 2**-15 to 2**-9 as its scale.
    Matrices are symmetric int8, peephole and norm symmetric int16, and each may have a scale for
    every row. Biases are int32, in units of the product that they are added to; with layer norm,
    that is norm's scale / 1024.

    With layer norm, `gate_scales` has the scale of each gate's int16 sum. `hidden` is the int8
    quantization of o * tanh(c'), by default that of h. Its zero point may also be 128, since
    LiteRT negates it before a projection.
    """

    gate_scales: tuple[float, ...] = attrs.field(default=(), validator=positive)
    hidden: Quantization | None = None

    def __attrs_post_init__(self) -> None:
        if len(self.gate_scales) != (wanted := self.gate_count * self.layer_norm):
            raise GraphError(
                f"needs {wanted} gate_scales, one for each gate under layer norm, "
                f"not {len(self.gate_scales)}"
            )
        if self.hidden is not None:
            if self.hidden.zero_point != 128:
                TensorInfo((), DType.INT8, self.hidden)
            _check_scales("hidden", [self.hidden.scale], are_divisors=True)
        _check_scales("gate_scales", self.gate_scales, are_divisors=True)

    def _check_types(self, infos: Mapping[str, TensorInfo]) -> None:
        for name, info in infos.items():
            if name in ("bias", "projection_bias"):
                _check_bias(name, info)
                continue
            dtype = DType.INT16 if name in ("c", "peephole", "norm") else DType.INT8
            is_weight = name not in ("x", "h", "c")
            quantization = _quantization(name, info, dtype, by_row=is_weight)
            if name not in ("x", "h") and any(quantization.zero_points):
                raise ShapeError(f"{name} must have a zero point of 0, but is {info}")
        if not 0 <= cell_integer_bits(infos["c"]) <= 6:
            raise ShapeError(f"c needs a scale from 2**-15 to 2**-9, but is {infos['c']}")


@attrs.frozen(kw_only=True)
class Uint8Lstm(Recurrent):
    """A plain Lstm in the integers of TFLite's basic kernel and NNAPI's QUANTIZED_16BIT_LSTM.

    x and h are uint8 with scale 1/128 and zero point 128, and c is int16 with scale 2**-11.
    w and r are uint8 and share one quantization. The bias is int32, in units of the product.
    """

    @property
    def gate_count(self) -> int:
        return len(GATES)

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("h", "c")

    def _check_types(self, infos: Mapping[str, TensorInfo]) -> None:
        for name in ("x", "h"):
            if _quantization(name, infos[name], DType.UINT8) != Quantization(1 / 128, 128):
                raise ShapeError(f"{name} needs scale 1/128 and zero point 128, not {infos[name]}")
        c, w, r = infos["c"], infos["w"], infos["r"]
        if _quantization("c", c, DType.INT16).zero_point or cell_integer_bits(c) != 4:
            raise ShapeError(f"c needs scale 2**-11 and zero point 0, not {c}")
        if _quantization("w", w, DType.UINT8) != _quantization("r", r, DType.UINT8):
            raise ShapeError(f"w and r must share their quantization, but are {w} and {r}")
        _check_bias("bias", infos["bias"])


def cell_integer_bits(c: TensorInfo) -> int:
    """How many bits of an int16 cell lie before the point."""
    assert c.quantization is not None
    power = math.log2(c.quantization.scale)
    # Files round the scale, often to six digits.
    if abs(power - round(power)) > 1e-3:
        raise ShapeError(f"c needs a power of two as its scale, but is {c}")
    return 15 + round(power)


def _quantization(name: str, info: TensorInfo, dtype: DType, by_row: bool = False) -> Quantization:
    quantization = info.quantization
    if info.dtype is not dtype or quantization is None:
        raise ShapeError(f"{name} must be quantized {dtype}, not {info}")
    if quantization.axis is not None and (quantization.axis or not by_row):
        raise ShapeError(f"{name} cannot be quantized along axis {quantization.axis}")
    _check_scales(name, quantization.scales, are_divisors=name == "h")
    return quantization


def _check_scales(name: str, scales: Sequence[float], are_divisors: bool = False) -> None:
    for scale in scales:
        if scale > 2**_SCALE_BITS or (are_divisors and scale < 2**-_SCALE_BITS):
            raise ShapeError(f"{name} has the scale {scale:g}, which is too far from 1")


def _check_bias(name: str, info: TensorInfo) -> None:
    if info.dtype is not DType.INT32:
        raise ShapeError(f"{name} must be int32, not {info}")
    _check_scales(name, info.quantization.scales if info.quantization else ())
