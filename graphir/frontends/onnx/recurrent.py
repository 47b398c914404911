"""LSTM, GRU and RNN."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, TypedDict, Unpack

import attrs
import numpy as np

from graphir.errors import FileError, ShapeError, UnsupportedError
from graphir.frontends.onnx.conversion import Floats, Operator, Texts, converts
from graphir.frontends.shapes import counted, with_new_axis
from graphir.graph import Value
from graphir.layers import (
    Activation,
    BroadcastTo,
    Concat,
    Gather,
    Gru,
    Lstm,
    Recurrent,
    Rnn,
    SizeTensor,
)
from graphir.layers.recurrent_activation import ActivationFunction
from graphir.limits import check_made
from graphir.sizes import is_open, same_shape

# Each function with the defaults of the parameters that it takes: alpha, then beta.
_ACTIVATIONS: dict[str, tuple[ActivationFunction, Floats]] = {
    "sigmoid": ("sigmoid", ()),
    "tanh": ("tanh", ()),
    "relu": ("relu", ()),
    "softsign": ("softsign", ()),
    "softplus": ("softplus", ()),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "elu": ("elu", (1.0,)),
    "affine": ("affine", (1.0, 0.0)),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
}
_REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_LSTM_GATES = ("input", "output", "forget", "candidate")


class Attributes(TypedDict, total=False):
    activations: Texts
    activation_alpha: Floats
    activation_beta: Floats
    clip: float
    direction: Literal["forward", "reverse", "bidirectional"]
    hidden_size: int
    layout: Literal[0, 1]


@converts("RNN", since=7)
def rnn(
    op: Operator,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    **attributes: Unpack[Attributes],
) -> Sequence[Value]:
    run = _Run(op, x, w, r, b, sequence_lens, {"h": initial_h}, 1, attributes)
    results = []
    for direction, (activation,) in enumerate(run.activations("tanh")):
        layer = Rnn(activation=activation, gate_clip=run.clip, masked=run.masked)
        results.append(run.apply(layer, direction, run.weights(direction)))
    return run.outputs(results)


@converts("GRU", since=7)
def gru(
    op: Operator,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    linear_before_reset: bool = False,
    **attributes: Unpack[Attributes],
) -> Sequence[Value]:
    run = _Run(op, x, w, r, b, sequence_lens, {"h": initial_h}, 3, attributes)
    results = []
    for direction, (gates, candidate) in enumerate(run.activations("sigmoid", "tanh")):
        layer = Gru(
            gate_activation=gates,
            activation=candidate,
            reset_after=linear_before_reset,
            gate_clip=run.clip,
            masked=run.masked,
        )
        weights = run.weights(direction, apart=linear_before_reset)
        results.append(run.apply(layer, direction, weights))
    return run.outputs(results)


@converts("LSTM", since=7)
def lstm(
    op: Operator,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    p: Value | None = None,
    *,
    input_forget: bool = False,
    **attributes: Unpack[Attributes],
) -> Sequence[Value]:
    run = _Run(op, x, w, r, b, sequence_lens, {"h": initial_h, "c": initial_c}, 4, attributes)
    _check_shape("P", p, run.directions, 3 * run.units)

    def restack(stacked: Value, gates: Sequence[str]) -> Value:
        starts = [_LSTM_GATES.index(gate) * run.units for gate in gates]
        return op.add(Concat(axis=0), *(stacked[start : start + run.units] for start in starts))

    results = []
    for direction, (gates, candidate, cell) in enumerate(
        run.activations("sigmoid", "tanh", "tanh")
    ):
        layer = Lstm(
            gate_activation=gates,
            activation=candidate,
            cell_activation=cell,
            coupled_gate="forget" if input_forget else None,
            peephole=p is not None,
            gate_clip=run.clip,
            masked=run.masked,
        )
        weights = {k: restack(value, layer.gates) for k, value in run.weights(direction).items()}
        if p is not None:
            weights["peephole"] = restack(
                p[direction], [g for g in layer.gates if g != "candidate"]
            )
        results.append(run.apply(layer, direction, weights))
    return run.outputs(results)


@attrs.define
class _Run:
    """What the three operators share. Each direction is a layer of its own."""

    op: Operator
    x: Value
    w: Value
    r: Value
    b: Value | None
    lengths: Value | None
    states: dict[str, Value | None]
    gate_count: int
    attributes: Attributes

    def __attrs_post_init__(self) -> None:
        if self.batch_first:
            self.x = self.x.transpose((1, 0, 2))
        steps, batch, features = self.x.info.dims("TBI")
        directions, rows = self.directions, self.gate_count * self.units
        _check_shape("W", self.w, directions, rows, features)
        _check_shape("R", self.r, directions, rows, self.units)
        _check_shape("B", self.b, directions, 2 * rows)
        _check_shape("sequence_lens", self.lengths, batch)
        leading = (batch, directions) if self.batch_first else (directions, batch)
        for name, state in self.states.items():
            _check_shape(f"initial_{name}", state, *leading, self.units)
        if self.lengths is not None and _is_all(self.lengths, steps):
            self.lengths = None

    @property
    def batch_first(self) -> bool:
        return bool(self.attributes.get("layout"))

    @property
    def reversed(self) -> tuple[bool, ...]:
        return _REVERSED[self.attributes.get("direction", "forward")]

    @property
    def directions(self) -> int:
        return len(self.reversed)

    @property
    def units(self) -> int:
        return self.attributes.get("hidden_size", self.r.info.dims("DGU")[2])

    @property
    def clip(self) -> float:
        return self.attributes.get("clip", math.inf)

    @property
    def masked(self) -> bool:
        return self.lengths is not None

    def activations(self, *defaults: str) -> Iterator[list[Activation]]:
        """Each direction's functions. They take parameters from the two lists in turn."""
        count = len(defaults)
        names = self.attributes.get("activations") or defaults * self.directions
        if len(names) not in (count * self.directions, count * 2):
            raise FileError(f"needs {count * self.directions} activations, not {names}")
        alphas = iter(self.attributes.get("activation_alpha", ()))
        betas = iter(self.attributes.get("activation_beta", ()))
        functions = []
        for name in names:
            if name.lower() not in _ACTIVATIONS:
                raise UnsupportedError(f"activation {name!r} is not one of {list(_ACTIVATIONS)}")
            function, parameters = _ACTIVATIONS[name.lower()]
            functions.append(Activation(function, *map(next, (alphas, betas), parameters)))
        return (functions[d * count : (d + 1) * count] for d in range(self.directions))

    def weights(self, direction: int, apart: bool = False) -> dict[str, Value]:
        """The biases of the two products are added up, unless they must stay `apart`."""
        weights = {"w": self.w[direction], "r": self.r[direction]}
        rows = self.gate_count * self.units
        both = self._zeros(2 * rows) if self.b is None else self.b[direction]
        if apart:
            return weights | {"bias": both[:rows], "recurrent_bias": both[rows:]}
        return weights | {"bias": both[:rows] + both[rows:]}

    def apply(self, layer: Recurrent, direction: int, weights: dict[str, Value]) -> list[Value]:
        inputs = {"x": self.x, **weights}
        for name, state in self.states.items():
            if state is None:
                inputs[name] = self._zeros(self.x.shape[1], self.units)
            else:
                inputs[name] = state[:, direction] if self.batch_first else state[direction]
        if self.lengths is not None:
            inputs["mask"] = self._mask(self.lengths)
        y, *states = layer.apply(inputs, reverse=self.reversed[direction])
        if self.lengths is not None:
            # An empty sequence has no last step, so its states are zeros, as in ONNX Runtime.
            begun = self.op.compare("greater", self.lengths[:, None], 0)
            states = [self.op.select(begun, state, 0) for state in states]
        return [y, *states]

    def outputs(self, results: Sequence[Sequence[Value]]) -> list[Value]:
        """Y and the last states, from those of each direction."""
        sequences, *states = zip(*results, strict=True)
        y = self._stack(sequences, 1)
        y = y.transpose((2, 0, 1, 3)) if self.batch_first else y
        return [y, *(self._stack(state, int(self.batch_first)) for state in states)]

    def _mask(self, lengths: Value) -> Value:
        op, steps = self.op, self.x.shape[0]
        # Looking each length up makes one that is out of range an error, whenever it arrives.
        allowed = counted(op.graph, steps + 1, lengths.info.dtype)
        checked = op.select(op.compare("greater_equal", lengths, 0), lengths, lengths - (steps + 1))
        return op.compare("less", allowed[:steps, None], op.add(Gather(axis=0), allowed, checked))

    def _stack(self, values: Sequence[Value], axis: int) -> Value:
        parts = [with_new_axis(value, axis) for value in values]
        return self.op.add(Concat(axis=axis), *parts) if len(parts) > 1 else parts[0]

    def _zeros(self, *shape: int) -> Value:
        if is_open(*shape):
            return self.op.add(BroadcastTo(shape=shape), self._zeros())
        check_made("zeros", *shape)
        return self.op.constant(np.zeros(shape, self.x.info.dtype))


def _is_all(lengths: Value, steps: int) -> bool:
    if spread := lengths.made_by(BroadcastTo):
        (lengths,) = spread.inputs
    if sizes := lengths.made_by(SizeTensor):
        return set(sizes.layer.sizes) == {steps}
    return lengths.constant is not None and set(lengths.constant.flat) <= {steps}


def _check_shape(name: str, value: Value | None, *shape: int) -> None:
    if value is not None and not same_shape(value.shape, shape):
        raise ShapeError(f"{name} has shape {value.shape}, but must have {shape}")
