"""The recurrent operators of TFLite and NNAPI, which list their tensors in the same order.

Each function takes those tensors, with None for an omitted one.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphir.errors import GraphError, ShapeError
from graphir.graph import Value
from graphir.layers import (
    Activation,
    Cast,
    Concat,
    Dequantize,
    Int8Lstm,
    Lstm,
    Recurrent,
    Rnn,
    Uint8Lstm,
)
from graphir.limits import check_made
from graphir.tensor import DType, Quantization

Operands: TypeAlias = Sequence[Value | None]
Results: TypeAlias = tuple[Value, ...]

ACTIVATIONS = {
    0: Activation("identity"),
    1: Activation("relu"),
    2: Activation("clip", -1.0, 1.0),
    3: Activation("clip", 0.0, 6.0),
    4: Activation("tanh"),
    6: Activation("sigmoid"),
}


@attrs.frozen(kw_only=True)
class Settings:
    """An operator's options. A clip of 0 is none."""

    activation: Activation = ACTIVATIONS[4]
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    time_major: bool = True
    reverse: bool = False
    gate_scales: Sequence[float] = ()
    """For integers under layer norm: the scales of the four gates' sums."""
    hidden: Quantization | None = None


def rnn(operands: Operands, settings: Settings, aux: Operands = ()) -> Results:
    """y and h, from x, w, r, bias and h. `aux` is a second sequence and its weights."""
    names = ("x", "w", "r", "bias", "h")
    inputs = {name: _needed(name, value) for name, value in zip(names, operands, strict=True)}
    inputs |= {name: _real(inputs[name], inputs["x"]) for name in ("w", "r")}
    return _apply(Rnn(activation=settings.activation), inputs, settings, aux)


def lstm(operands: Operands, settings: Settings, aux: Operands = ()) -> Results:
    """y, h and c, from x, 4 w, 4 r, 3 peepholes, 4 biases, the projection and its bias, h, c
    and 4 norms. `aux` is a second sequence and its 4 weights."""
    x = _needed("x", operands[0])
    floats = x.info.quantization is None
    if floats:
        operands = [value and _real(value, x) for value in operands]
    # With CIFG, files may hold tensors for the input gate that mean nothing.
    skipped = int(operands[1] is None)
    inputs = {"x": x, "h": _needed("h", operands[18]), "c": _needed("c", operands[19])}
    groups = {
        "w": operands[1:5],
        "r": [value and _full_matrix(value) for value in operands[5:9]],
        "peephole": operands[9:12],
        "bias": operands[12:16],
        "norm": operands[20:24],
    }
    for name, parts in groups.items():
        if name in ("w", "r", "bias") or any(parts[skipped:]):
            inputs[name] = _stack_gates(name, parts[skipped:])
    if (projection := operands[16]) is not None:
        zeros = np.zeros(projection.shape[:1], x.info.dtype if floats else DType.INT32)
        inputs["projection"] = projection
        inputs["projection_bias"] = operands[17] or x.graph.constant(zeros)
    options: dict[str, Any] = {
        "coupled_gate": "input" if skipped else None,
        "peephole": "peephole" in inputs,
        "layer_norm": "norm" in inputs,
        "projection": "projection" in inputs,
        "cell_clip": settings.cell_clip or math.inf,
        "projection_clip": settings.projection_clip or math.inf,
    }
    layer: Recurrent
    if floats:
        layer = Lstm(activation=settings.activation, cell_activation=settings.activation, **options)
    else:
        gate_scales = tuple(settings.gate_scales[skipped:]) if "norm" in inputs else ()
        hidden = settings.hidden
        if hidden is not None and projection is not None:
            # LiteRT turns this zero point round before a projection. Saturation shows it.
            hidden = Quantization(hidden.scale, -hidden.zero_point)
        layer = Int8Lstm(gate_scales=gate_scales, hidden=hidden, **options)
    return _apply(layer, inputs, settings, aux[:1] and [aux[0], *aux[1 + skipped :]])


def basic_lstm(x: Value, h: Value, c: Value, matrices: Operands, biases: Operands) -> Results:
    """h and c after a step of a plain LSTM, on floats or uint8. Each of the four gates has one
    matrix, which multiplies x and h side by side."""
    _, features = x.info.dims("BI")
    weights = _stack_gates("weights", matrices)
    inputs = {"x": x, "h": h, "c": c, "w": weights[:, :features], "r": weights[:, features:]}
    layer = Lstm() if x.info.quantization is None else Uint8Lstm()
    return layer.apply(inputs | {"bias": _stack_gates("bias", biases)})[1:]


def bidirectional_rnn(
    operands: Operands, settings: Settings, merge: bool
) -> tuple[Results, Results]:
    """The outputs and the last states, from x, each direction's 4 tensors, and 3 of aux."""
    own = operands[1:5], operands[5:9]
    aux_weights = operands[10:11], operands[11:12]
    return _both_ways(rnn, operands[0], operands[9], own, aux_weights, settings, merge)


def bidirectional_lstm(
    operands: Operands, norms: Operands, settings: Settings, merge: bool
) -> tuple[Results, Results]:
    """The outputs and the last states, from x, 2 * 17 weights, 2 * 2 states, and 9 of aux."""
    own = (
        [*operands[1:18], *operands[35:37], *norms[:4]],
        [*operands[18:35], *operands[37:39], *norms[4:]],
    )
    aux_weights = operands[40:44], operands[44:48]
    return _both_ways(lstm, operands[0], operands[39], own, aux_weights, settings, merge)


def _both_ways(
    convert: Callable[[Operands, Settings, Operands], Results],
    x: Value | None,
    aux_x: Value | None,
    own: tuple[Operands, Operands],
    aux_weights: tuple[Operands, Operands],
    settings: Settings,
    merge: bool,
) -> tuple[Results, Results]:
    aux = [[aux_x, *weights] if any(weights) else [] for weights in aux_weights]
    # A second sequence without weights of its own takes the place of x on the way back.
    backward_x = x if aux[1] else aux_x or x
    y, *states = convert([x, *own[0]], settings, aux[0])
    back, *more = convert([backward_x, *own[1]], attrs.evolve(settings, reverse=True), aux[1])
    return (_join(-1, y, back),) if merge else (y, back), (*states, *more)


def _stack_gates(name: str, parts: Operands) -> Value:
    """One tensor of the gates' tensors. If their scales differ, it has a scale for each row."""
    values = [_needed(f"a gate's {name}", part) for part in parts]
    first = values[0]
    if not first.info.rank or any(value.shape != first.shape for value in values):
        shapes = ", ".join(str(value.shape) for value in values)
        raise ShapeError(f"the gates' {name} tensors must be alike, but have the shapes {shapes}")
    if all(value.info == first.info for value in values) and _has_one_scale(first):
        return _join(0, *values)
    graph = first.graph
    codes = _join(0, *(graph.add(Cast(dtype=value.info.dtype), value) for value in values))
    scales, zero_points = [], []
    for value in values:
        if (quantization := value.info.quantization) is None:
            return codes
        if quantization.axis:
            raise ShapeError(f"{name} cannot be quantized along axis {quantization.axis}")
        scales.append(np.broadcast_to(quantization.scales, first.shape[0]))
        zero_points.append(np.broadcast_to(quantization.zero_points, first.shape[0]))
    by_row = Quantization(scales, zero_points, axis=0)
    return graph.add(Cast(dtype=first.info.dtype, quantization=by_row), codes)


def _apply(
    layer: Recurrent, inputs: dict[str, Value], settings: Settings, aux: Operands
) -> Results:
    if aux:
        x = _needed("the auxiliary input", aux[0])
        w = _stack_gates("auxiliary w", [value and _real(value, x) for value in aux[1:]])
        inputs = inputs | {"x": _join(-1, inputs["x"], x), "w": _join(-1, inputs["w"], w)}
    return layer.apply(inputs, time_major=settings.time_major, reverse=settings.reverse)


def _needed(name: str, value: Value | None) -> Value:
    if value is None:
        raise GraphError(f"{name} is omitted, but it is needed")
    return value


def _has_one_scale(value: Value) -> bool:
    return value.info.quantization is None or value.info.quantization.axis is None


def _real(weights: Value, x: Value) -> Value:
    """A hybrid operator's quantized weights become floats."""
    if weights.info.quantization is None:
        return weights
    return x.graph.add(Dequantize(dtype=x.info.dtype), weights)


def _full_matrix(r: Value) -> Value:
    """Recurrent weights may be given as their diagonal."""
    if r.info.rank != 1 or not r.info.dtype.is_float:
        return r
    check_made("a diagonal matrix", r.info.size, r.info.size)
    return r * np.eye(r.info.size, dtype=bool)


def _join(axis: int, first: Value, *others: Value) -> Value:
    if not others:
        return first
    return first.graph.add(Concat(axis=first.info.axis(axis)), first, *others)
