"""Builder methods for recurrent layers. `docs/recurrent.md` is the guide."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, Unpack

import numpy as np

from graphir.builder.arguments import items, real
from graphir.builder.base import BuilderBase, checked_name, checked_quantization
from graphir.errors import GraphError
from graphir.graph import Operand, Value
from graphir.layers import (
    Activation,
    BroadcastTo,
    Dequantize,
    Gru,
    Int8Lstm,
    Lstm,
    Recurrent,
    Rnn,
    Uint8Lstm,
)
from graphir.layers.recurrent_activation import ActivationFunction
from graphir.sizes import is_open
from graphir.tensor import DType, Quantization, Shape

Function: TypeAlias = Activation | ActivationFunction


class SequenceOptions(TypedDict, total=False):
    """The keywords of every recurrent method."""

    h: Operand | None
    """The state to start from, [B, O]. On floats it is zeros by default."""
    time_major: bool
    """Whether x, the mask and y have time as their first axis, not their second."""
    reverse: bool
    """Whether the steps run from last to first."""
    mask: Operand | None
    """On floats, bool [B, T]: where it is false, y is zero and the state stays."""
    name: str | None


class RecurrentMethods(BuilderBase):
    def rnn(
        self,
        x: Operand,
        w: Operand,
        r: Operand,
        bias: Operand | None = None,
        *,
        activation: Function = "tanh",
        **options: Unpack[SequenceOptions],
    ) -> tuple[Value, ...]:
        """(y, h) of h' = activation(w x + r h + bias), along x [B, T, I] or for one step [B, I]."""
        layer = Rnn(activation=activation, masked=options.get("mask") is not None)
        return self._recur(layer, x, {"w": w, "r": r, "bias": bias}, options)

    def gru(
        self,
        x: Operand,
        w: Operand,
        r: Operand,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        *,
        reset_after: bool = True,
        activation: Function = "tanh",
        gate_activation: Function = "sigmoid",
        **options: Unpack[SequenceOptions],
    ) -> tuple[Value, ...]:
        """(y, h) of a GRU. w [3 * U, I] and r [3 * U, U] stack update, reset and candidate.

        With `reset_after`, the reset gate multiplies r h + recurrent_bias; without it, h.
        """
        layer = Gru(
            activation=activation,
            gate_activation=gate_activation,
            reset_after=bool(reset_after),
            masked=options.get("mask") is not None,
        )
        weights = {"w": w, "r": r, "bias": bias, "recurrent_bias": recurrent_bias}
        return self._recur(layer, x, weights, options)

    def lstm(
        self,
        x: Operand,
        w: Operand,
        r: Operand,
        bias: Operand | None = None,
        *,
        c: Operand | None = None,
        cifg: bool = False,
        peephole: Operand | None = None,
        norm: Operand | None = None,
        projection: Operand | None = None,
        projection_bias: Operand | None = None,
        cell_clip: float = math.inf,
        projection_clip: float = math.inf,
        activation: Function = "tanh",
        gate_activation: Function = "sigmoid",
        gate_scales: Sequence[float] = (),
        hidden: Quantization | None = None,
        **options: Unpack[SequenceOptions],
    ) -> tuple[Value, ...]:
        """(y, h, c) of an LSTM. w [4 * U, I] and r [4 * U, O] stack the gates input, forget,
        candidate and output; with `cifg`, the input gate is left out.

        The type of x picks the layer: Lstm, Int8Lstm or Uint8Lstm. The last two need h and c,
        and only Int8Lstm takes `gate_scales` and `hidden`.
        """
        x = self._tensor(x)
        masked = options.get("mask") is not None
        parts: dict[str, Any] = {
            "coupled_gate": "input" if cifg else None,
            "peephole": peephole is not None,
            "layer_norm": norm is not None,
            "projection": projection is not None,
            "cell_clip": real("cell_clip", cell_clip),
            "projection_clip": real("projection_clip", projection_clip),
        }
        floats = Lstm(
            activation=activation,
            cell_activation=activation,
            gate_activation=gate_activation,
            masked=masked,
            **parts,
        )
        scales = tuple(real("gate_scales", scale) for scale in items("gate_scales", gate_scales))
        layer: Recurrent
        if x.info.dtype is DType.INT8 and floats == Lstm(**parts):
            layer = Int8Lstm(gate_scales=scales, hidden=checked_quantization(hidden), **parts)
        elif scales or hidden is not None:
            raise GraphError("gate_scales and hidden are for an int8 LSTM")
        elif x.info.dtype is DType.UINT8 and floats == Lstm():
            layer = Uint8Lstm()
        elif x.info.quantization is None:
            layer = floats
        else:
            raise GraphError(
                f"no LSTM takes {x.info} with these options: int8 has no mask and no other "
                "activations, and uint8 has no options at all"
            )
        operands = {"c": c, "w": w, "r": r, "bias": bias, "peephole": peephole, "norm": norm}
        operands |= {"projection": projection, "projection_bias": projection_bias}
        return self._recur(layer, x, operands, options)

    def _recur(
        self,
        layer: Recurrent,
        x: Operand,
        operands: Mapping[str, Operand | None],
        options: SequenceOptions,
    ) -> tuple[Value, ...]:
        x, time_major = self._tensor(x), options.get("time_major", False)
        operands = {**operands, "h": options.get("h"), "mask": options.get("mask")}
        given = {name: operand for name, operand in operands.items() if operand is not None}
        unknown = options.keys() - SequenceOptions.__annotations__.keys()
        if unknown := unknown | given.keys() - set(layer.input_names):
            raise GraphError(f"this {layer.kind} takes no {', '.join(map(repr, sorted(unknown)))}")
        inputs = {name: self._operand(x, name, operand) for name, operand in given.items()}
        if not {"w", "r"} <= inputs.keys() or x.info.rank < 2:
            raise GraphError(f"{layer.kind} needs w, r and an x of rank 2 or 3")

        rows, outputs = inputs["r"].info.dims("GO")
        batch = x.shape[-2 if time_major else 0]
        shapes: dict[str, Shape] = {"h": (batch, outputs), "c": (batch, rows // layer.gate_count)}
        shapes |= {"bias": (rows,), "recurrent_bias": (rows,), "projection_bias": (outputs,)}
        for name in layer.input_names[1:]:
            if name in inputs:
                continue
            if x.info.quantization is not None and name in layer.state_names:
                raise GraphError(f"a quantized {layer.kind} needs {name}, with its quantization")
            held = [1 if is_open(size) else size for size in shapes[name]]
            inputs[name] = self._operand(x, name, np.zeros(held, np.int32))
            if is_open(*shapes[name]):
                inputs[name] = self._add(BroadcastTo(shape=shapes[name]), inputs[name], name=None)
        return layer.apply(
            {"x": x, **inputs},
            time_major=time_major,
            reverse=options.get("reverse", False),
            name=None if (called := options.get("name")) is None else checked_name(called),
        )

    def _operand(self, x: Value, name: str, operand: Operand) -> Value:
        if name == "mask":
            return self._tensor(operand, DType.BOOL)
        if x.info.quantization is not None and name.endswith("bias"):
            return self._tensor(operand, DType.INT32)
        value = self._like(x, operand)
        if x.info.dtype.is_float and value.info.quantization is not None:
            return self._add(Dequantize(dtype=x.info.dtype), value, name=None)
        return value
