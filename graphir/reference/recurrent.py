"""Recurrent layers on floats."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from graphir.layers import Activation, Gru, Lstm, Rnn
from graphir.layers.recurrent_lstm import NORM_EPSILON
from graphir.reference.dispatch import ref_kernel
from graphir.tensor import Array

States: TypeAlias = tuple[Array, ...]

_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "sigmoid": lambda x, alpha, beta: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "identity": lambda x, alpha, beta: x,
    "softsign": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "softplus": lambda x, alpha, beta: np.logaddexp(x, 0),
    "leaky_relu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(x), x),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "clip": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "scaled_tanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "thresholded_relu": lambda x, alpha, beta: np.where(x > alpha, x, 0),
}


def scan(
    step: Callable[..., States], x: Array, states: States, mask: Array | None = None
) -> States:
    """Every h, and the last states, from `states = step(x[t], *states)` for each t."""
    y = np.zeros((len(x), *states[0].shape), states[0].dtype)
    for t in range(len(x)):
        live = True if mask is None else mask[t, :, None]
        pairs = zip(step(x[t], *states), states, strict=True)
        states = tuple(np.where(live, new, old) for new, old in pairs)
        y[t] = np.where(live, states[0], 0)
    return y, *states


@ref_kernel
def recurrent(layer: Rnn | Gru | Lstm, *inputs: Array) -> States:
    arrays = layer.named(inputs)
    step = partial(_STEPS[type(layer)], layer, arrays)
    states = tuple(arrays[name] for name in layer.state_names)
    return scan(step, arrays["x"], states, arrays.get("mask"))


def _rnn_step(layer: Rnn, weights: Mapping[str, Array], x: Array, h: Array) -> States:
    total = x @ weights["w"].T + h @ weights["r"].T + weights["bias"]
    return (_activate(layer.activation, _clip(total, layer.gate_clip)),)


def _gru_step(layer: Gru, weights: Mapping[str, Array], x: Array, h: Array) -> States:
    x_update, x_reset, x_new = np.split(x @ weights["w"].T + weights["bias"], 3, axis=1)
    from_h = h @ weights["r"].T + weights.get("recurrent_bias", 0)
    h_update, h_reset, h_new = np.split(from_h, 3, axis=1)
    update = _activate(layer.gate_activation, _clip(x_update + h_update, layer.gate_clip))
    reset = _activate(layer.gate_activation, _clip(x_reset + h_reset, layer.gate_clip))
    past = reset * h_new if layer.reset_after else (reset * h) @ np.split(weights["r"], 3)[2].T
    new = _activate(layer.activation, _clip(x_new + past, layer.gate_clip))
    return ((1 - update) * new + update * h,)


def _lstm_step(layer: Lstm, weights: Mapping[str, Array], x: Array, h: Array, c: Array) -> States:
    units = c.shape[1]
    sums = x @ weights["w"].T + h @ weights["r"].T

    def gate(name: str, cell: Array) -> Array:
        if name == layer.coupled_gate:
            return 1 - gate("forget" if name == "input" else "input", cell)
        rows = layer.rows(name, units)
        total = sums[:, rows]
        if layer.peephole and name != "candidate":
            total = total + weights["peephole"][layer.peephole_rows(name, units)] * cell
        if layer.layer_norm:
            deviation = np.sqrt(total.var(axis=1, keepdims=True) + NORM_EPSILON)
            total = (total - total.mean(axis=1, keepdims=True)) / deviation * weights["norm"][rows]
        activation = layer.activation if name == "candidate" else layer.gate_activation
        return _activate(activation, _clip(total + weights["bias"][rows], layer.gate_clip))

    c = _clip(gate("forget", c) * c + gate("input", c) * gate("candidate", c), layer.cell_clip)
    h = gate("output", c) * _activate(layer.cell_activation, c)
    if layer.projection:
        h = _clip(h @ weights["projection"].T + weights["projection_bias"], layer.projection_clip)
    return h, c


_STEPS: dict[type, Callable[..., States]] = {Rnn: _rnn_step, Gru: _gru_step, Lstm: _lstm_step}


def _activate(activation: Activation, x: Array) -> Array:
    return _ACTIVATIONS[activation.function](x, activation.alpha, activation.beta)


def _clip(x: Array, bound: float) -> Array:
    return np.clip(x, -bound, bound)
