"""Layers that carry a state along a sequence: what they share, the plain RNN and the GRU.

Sizes are T steps, B sequences, I input features, U units, O output features and G gates.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import attrs

from graphir.errors import GraphError, ShapeError
from graphir.layers.base import Layer, positive
from graphir.layers.composing import cast, widen
from graphir.layers.elementwise import Clip, Select
from graphir.layers.movement import Concat
from graphir.layers.products import FullyConnected
from graphir.layers.recurrent_activation import SIGMOID, TANH, Activation, as_activation
from graphir.layers.wiring import Wire
from graphir.sizes import same_shape
from graphir.tensor import DType, Shape, TensorInfo

T = TypeVar("T")

# Each step unrolls into a dozen layers or more, which all take time to compile.
LONGEST_UNROLLED = 64


@attrs.frozen(kw_only=True)
class Recurrent(Layer):
    """A layer that steps through x [T, B, I] from first to last, updating a state h [B, O].

    `input_names` lists its inputs. The weights of all gates are stacked: w [G * U, I] multiplies
    x, r [G * U, O] multiplies h, and bias is [G * U]. The outputs are every step's h, as
    [T, B, O], and then the last value of each state.
    """

    @property
    def gate_count(self) -> int:
        raise NotImplementedError

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("h",)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs, in order. The layer's fields say which optional ones there are."""
        return ("x", *self.state_names, "w", "r", "bias", *self._optional_weights)

    @property
    def _optional_weights(self) -> tuple[str, ...]:
        return ()

    def named(self, inputs: Sequence[T]) -> dict[str, T]:
        """Something for each input, by that input's name."""
        names = self.input_names
        if len(inputs) != len(names):
            raise GraphError(f"takes the inputs ({', '.join(names)}), but got {len(inputs)}")
        return dict(zip(names, inputs, strict=True))

    def infer(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        infos = self.named(inputs)
        steps, batch, features = infos["x"].dims("TBI")
        rows, _ = infos["w"].dims("GI")
        units, spare = divmod(rows, self.gate_count)
        if spare or not units:
            raise ShapeError(f"w has {rows} rows, which {self.gate_count} gates cannot share")
        outputs = infos["projection"].dims("OU")[0] if "projection" in infos else units
        if not outputs:
            raise ShapeError("the projection has no rows")
        shapes: dict[str, Shape] = {
            "x": (steps, batch, features),
            "h": (batch, outputs),
            "c": (batch, units),
            "w": (rows, features),
            "r": (rows, outputs),
            "bias": (rows,),
            "recurrent_bias": (rows,),
            "peephole": (rows - units,),
            "norm": (rows,),
            "projection": (outputs, units),
            "projection_bias": (outputs,),
            "mask": (steps, batch),
        }
        for name, info in infos.items():
            if not same_shape(info.shape, shapes[name]):
                raise ShapeError(
                    f"{name} has shape {info.shape}, but a batch of {batch} with {features} "
                    f"features and {self.gate_count} gates of {units} units needs {shapes[name]}"
                )
        self._check_types(infos)
        y = infos["h"].with_shape((steps, batch, outputs))
        return y, *(infos[name] for name in self.state_names)

    def _check_types(self, infos: Mapping[str, TensorInfo]) -> None:
        raise NotImplementedError

    def apply(
        self,
        inputs: Mapping[str, Wire],
        *,
        time_major: bool = True,
        reverse: bool = False,
        name: str | None = None,
    ) -> tuple[Wire, ...]:
        """Adds this layer to the graph of its named inputs, and returns its outputs.

        x may also be batch-major, or a single step [B, I]; the mask and the first output then
        are so too. With `reverse`, the steps run from last to first.
        """
        x, mask = inputs["x"], inputs.get("mask")
        if x.info.rank not in (2, 3):
            raise ShapeError(f"x is a sequence of rank 3 or a step of rank 2, not {x.info}")
        if mask is not None and not same_shape(mask.shape, x.shape[:-1]):
            raise ShapeError(f"mask has shape {mask.shape}, but x has the shape {x.shape}")
        is_step, order = x.info.rank == 2, slice(None, None, -1 if reverse else 1)

        def swapped(value: Wire) -> Wire:
            return value if time_major else value.transpose((1, 0, *range(2, value.info.rank)))

        values = dict(inputs)
        for key in ("x", "mask"):
            if key in values:
                values[key] = values[key][None] if is_step else swapped(values[key])[order]
        node = x.graph.add_node(self, *(values[key] for key in self.input_names), name=name)
        y, *states = node.outputs
        return y[0] if is_step else swapped(y[order]), *states


@attrs.frozen(kw_only=True)
class FloatRecurrent(Recurrent):
    """A recurrent layer on floating-point tensors.

    `gate_clip` bounds the size of what goes into each gate's activation. If `masked`, the last
    input is a bool mask [T, B]: where it is false, the step gives zeros and keeps its state.
    """

    gate_clip: float = attrs.field(default=math.inf, validator=positive)
    masked: bool = False

    @property
    def input_names(self) -> tuple[str, ...]:
        return (*super().input_names, *["mask"] * self.masked)

    def _check_types(self, infos: Mapping[str, TensorInfo]) -> None:
        x = infos["x"]
        if not x.dtype.is_float:
            raise ShapeError(f"takes a floating-point sequence, not {x}")
        for name, info in infos.items():
            if info.dtype is not (wanted := DType.BOOL if name == "mask" else x.dtype):
                raise ShapeError(f"{name} is {info}, but must be {wanted}")

    def decompose(self, *inputs: Wire) -> Sequence[Wire] | None:
        x = inputs[0]
        graph, steps = x.graph, x.shape[0]
        if not 0 < steps <= LONGEST_UNROLLED:
            return None
        values = self.named([widen(value) for value in inputs])
        # Layer norm takes away whatever is added before it, so there the bias comes later.
        bias = [] if "norm" in values else [values["bias"]]
        from_inputs = linear(values["x"], values["w"], *bias)
        states = [values[name] for name in self.state_names]
        outputs = []
        for step in range(steps):
            updated = self._step(values, from_inputs[step], states)
            y = updated[0]
            if self.masked:
                live = values["mask"][step, :, None]
                y = graph.add(Select(), live, *graph.operands(y, 0, like=y))
                pairs = zip(updated, states, strict=True)
                updated = [graph.add(Select(), live, new, old) for new, old in pairs]
            states = updated
            outputs.append(y[None])
        y = graph.add(Concat(axis=0), *outputs) if steps > 1 else outputs[0]
        return [cast(value, x.info.dtype) for value in (y, *states)]

    def _step(
        self, values: Mapping[str, Wire], from_input: Wire, states: Sequence[Wire]
    ) -> list[Wire]:
        """The next states, from this step's share of the input product."""
        raise NotImplementedError


@attrs.frozen(kw_only=True)
class Rnn(FloatRecurrent):
    """h' = activation(w x + r h + bias)."""

    activation: Activation = attrs.field(default=TANH, converter=as_activation)

    @property
    def gate_count(self) -> int:
        return 1

    def _step(
        self, values: Mapping[str, Wire], from_input: Wire, states: Sequence[Wire]
    ) -> list[Wire]:
        total = from_input + linear(states[0], values["r"])
        return [self.activation(clipped(total, self.gate_clip))]


@attrs.frozen(kw_only=True)
class Gru(FloatRecurrent):
    """A gated recurrent unit, with the gates in the order update (z), reset (s), candidate (n).

    z, s = gate_activation(w x + r h + bias)
    n = activation(w x + r (s * h) + bias)
    h' = (1 - z) * n + z * h

    With `reset_after`, as in PyTorch and Keras, a further input recurrent_bias [3 * U] is added
    to r h, and n = activation(w x + s * (r h + recurrent_bias) + bias).
    """

    gate_activation: Activation = attrs.field(default=SIGMOID, converter=as_activation)
    activation: Activation = attrs.field(default=TANH, converter=as_activation)
    reset_after: bool = False

    @property
    def gate_count(self) -> int:
        return 3

    @property
    def _optional_weights(self) -> tuple[str, ...]:
        return ("recurrent_bias",) * self.reset_after

    def _step(
        self, values: Mapping[str, Wire], from_input: Wire, states: Sequence[Wire]
    ) -> list[Wire]:
        (h,), r = states, values["r"]
        units = h.shape[1]
        gates, candidate = slice(2 * units), slice(2 * units, None)
        from_h = linear(h, r, values["recurrent_bias"]) if self.reset_after else linear(h, r[gates])
        both = from_input[:, gates] + from_h[:, gates]
        both = self.gate_activation(clipped(both, self.gate_clip))
        update, reset = both[:, :units], both[:, units:]
        past = reset * from_h[:, candidate] if self.reset_after else linear(reset * h, r[candidate])
        new = self.activation(clipped(from_input[:, candidate] + past, self.gate_clip))
        return [(1 - update) * new + update * h]


def linear(x: Wire, weights: Wire, *bias: Wire) -> Wire:
    return x.graph.add(FullyConnected(), x, weights, *bias)


def clipped(x: Wire, bound: float) -> Wire:
    return x if bound == math.inf else x.graph.add(Clip(low=-bound, high=bound), x)
