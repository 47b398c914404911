"""Recurrent layers: ONNX's own where they have the options, and else a loop over the steps."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphir.frontends.onnx_writing.lowering import in_type_of, real, with_unit
from graphir.frontends.onnx_writing.writer import Writer, Written, writes
from graphir.graph import Node, Value
from graphir.graph.bodies import Step, add_loop
from graphir.layers import Concat, Gather, Gru, Int8Lstm, Lstm, Rnn, Uint8Lstm
from graphir.layers.recurrent import FloatRecurrent
from graphir.tensor import Array

_USUAL_ACTIVATIONS = ("sigmoid", "tanh", "relu")
# ONNX has the gates input, output, forget and candidate, and no peephole for the last.
_LSTM_GATES = (0, 3, 1, 2)
_PEEPHOLES = (0, 2, 1)
_NORM_STEPS = 1024
_SHARED_OPTIONS = (
    "coupled_gate",
    "peephole",
    "layer_norm",
    "projection",
    "cell_clip",
    "projection_clip",
)


@writes
def on_floats(node: Node[Rnn | Gru | Lstm], out: Writer) -> Sequence[Written]:
    layer, values = node.layer, node.layer.named(node.inputs)
    fields = ("gate_activation", "activation", "cell_activation")
    functions = [getattr(layer, field).function for field in fields if hasattr(layer, field)]
    is_plain = not layer.masked and layer.gate_clip == math.inf and values["x"].info.size != 0
    is_plain = is_plain and values["x"].info.dtype.itemsize <= 4
    if isinstance(layer, Lstm):
        extras = layer.coupled_gate or layer.layer_norm or layer.projection
        is_plain = is_plain and not extras and layer.cell_clip == math.inf
    if not is_plain or not set(functions) <= set(_USUAL_ACTIVATIONS):
        return _step_by_step(layer, values, lambda states: states)
    gates = _LSTM_GATES if isinstance(layer, Lstm) else range(layer.gate_count)
    w, r, bias = (_reordered(values[name], gates) for name in ("w", "r", "bias"))
    second = values.get("recurrent_bias") or node.graph.constant(
        np.zeros(bias.shape, bias.info.dtype)
    )
    stacked = [w, r, node.graph.add(Concat(axis=0), bias, second)]
    states = [values[name] for name in layer.state_names]
    states += [_reordered(values["peephole"], _PEEPHOLES)] if "peephole" in values else []
    y, *last = out.op_with(
        len(node.outputs),
        type(layer).__name__.upper(),
        *(out.name(values["x"]), *(out.name(each[None]) for each in stacked), ""),
        *(out.name(each[None]) for each in states),
        hidden_size=r.shape[1],
        activations=[function.capitalize() for function in functions],
        linear_before_reset=int(layer.reset_after) if isinstance(layer, Gru) else None,
    )
    return [
        out.op("Squeeze", y, out.ints([1])),
        *(out.op("Squeeze", x, out.ints([0])) for x in last),
    ]


def _reordered(stacked: Value, gates: Sequence[int]) -> Value:
    if list(gates) == sorted(gates):
        return stacked
    units = stacked.shape[0] // len(gates)
    parts = (stacked[gate * units : (gate + 1) * units] for gate in gates)
    return stacked.graph.add(Concat(axis=0), *parts)


def _step_by_step(
    layer: FloatRecurrent,
    values: Mapping[str, Value],
    stored: Callable[[Sequence[Value]], Sequence[Value]],
) -> Sequence[Value]:
    """`stored` gives a step's outputs as they are kept."""
    graph = values["x"].graph

    def step(number: Value, states: Sequence[Value]) -> Step:
        now = {
            name: graph.add(Gather(axis=0), values[name], number[None])
            for name in ("x", "mask")
            if name in values
        }
        given = {**values, **now, **dict(zip(layer.state_names, states, strict=True))}
        y, *last = stored(layer.decompose(*(given[name] for name in layer.input_names)) or ())
        return Step(carried=last, collected=[y[0]])

    first = [values[name] for name in layer.state_names]
    *last, y = add_loop(graph, step, first, limit=values["x"].shape[0])
    return y, *last


@writes
def on_codes(node: Node[Int8Lstm | Uint8Lstm], out: Writer) -> Sequence[Written]:
    """A float LSTM whose states are rounded to their codes at each step."""
    layer, values, floats = node.layer, node.layer.named(node.inputs), Lstm()

    def scales(name: str) -> Array:
        quantization = values[name].info.quantization
        return np.array(quantization.scales if quantization else [1.0])

    units = {"bias": scales("x") * scales("w")}
    if isinstance(layer, Int8Lstm):
        floats = Lstm(**{name: getattr(layer, name) for name in _SHARED_OPTIONS})
        if layer.layer_norm:
            units["bias"] = scales("norm") / _NORM_STEPS
        if layer.projection:
            hidden = layer.hidden.scale if layer.hidden else scales("h")
            units["projection_bias"] = hidden * scales("projection")
    reals = {
        name: real(with_unit(x, units[name]) if name in units else x) for name, x in values.items()
    }

    def rounded(results: Sequence[Value]) -> list[Value]:
        return [in_type_of(y.info, x) for y, x in zip(node.outputs, results, strict=True)]

    return rounded(_step_by_step(floats, reals, lambda results: [*map(real, rounded(results))]))
