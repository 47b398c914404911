"""LSTMs and plain RNNs. Their states are variable tensors, which last between calls."""

from collections.abc import Sequence

import attrs
import numpy as np

from graphir.errors import FileError, ShapeError, UnsupportedError
from graphir.frontends import recurrent
from graphir.frontends.recurrent import ACTIVATIONS, Operands, Results, Settings
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import Cast
from graphir.tensor import DType, Quantization

_BASIC_KERNEL = 1
_INTEGER_INTERMEDIATES = 5


@converts("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(op: Operator) -> Value | Sequence[Value]:
    if op.option("kernel_type") == _BASIC_KERNEL:
        return _basic_lstm(op)
    settings, slots = _settings(op), (18, 19)
    if op.input(0).info.quantization is not None:
        settings = _with_intermediates(op, settings)
    y, *states = recurrent.lstm(_operands(op, 24, slots, settings), settings)
    _store(op, slots, states)
    return y


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(op: Operator) -> Results:
    settings, slots = _settings(op), (35, 36, 37, 38)
    operands, merge = _operands(op, 48, slots, settings), op.option("merge_outputs")
    outputs, states = recurrent.bidirectional_lstm(operands, (), settings, merge)
    _store(op, slots, states)
    return outputs


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(op: Operator) -> Value:
    settings, slots = _settings(op), (4,)
    y, *states = recurrent.rnn(_operands(op, 5, slots, settings), settings)
    _store(op, slots, states)
    return y


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(op: Operator) -> Results:
    settings, slots = _settings(op), (4, 8)
    operands, merge = _operands(op, 12, slots, settings), op.option("merge_outputs")
    outputs, states = recurrent.bidirectional_rnn(operands, settings, merge)
    _store(op, slots, states)
    return outputs


def _basic_lstm(op: Operator) -> Results:
    """One step, with one matrix for x and h. Its gates are input, candidate, forget, output."""
    x, h, weights, bias, c = (op.input(slot) for slot in range(5))
    (_, features), (_, units) = x.info.dims("BI"), h.info.dims("BU")
    if weights.shape != (4 * units, features + units) or bias.shape != (4 * units,):
        raise ShapeError(
            f"weights {weights.shape} and bias {bias.shape} do not fit {features} features "
            f"and {units} units"
        )
    if scaled := op.subgraph.tensors[op.record.inputs[3]].quantization:
        bias = op.add(Cast(dtype=bias.info.dtype, quantization=scaled), bias)
    gates = [slice(gate * units, (gate + 1) * units) for gate in (0, 2, 1, 3)]
    matrices, biases = [weights[rows] for rows in gates], [bias[rows] for rows in gates]
    h, c = recurrent.basic_lstm(x, h, c, matrices, biases)
    _store(op, (1, 4), (h, c))
    # The other two outputs are room for the kernel to work in.
    scratch = [op.graph.constant(np.empty(0, op.output(slot).dtype)) for slot in (2, 3)]
    return h, c, *scratch


def _settings(op: Operator) -> Settings:
    if (code := op.option("fused_activation_function")) not in ACTIVATIONS:
        raise UnsupportedError(f"activation number {code} is not supported")
    return Settings(
        activation=ACTIVATIONS[code],
        cell_clip=op.option("cell_clip"),
        projection_clip=op.option("proj_clip"),
        time_major=op.option("time_major", False),
    )


def _with_intermediates(op: Operator, settings: Settings) -> Settings:
    """An integer LSTM keeps the quantization of its gates' sums and its hidden state in those."""
    if len(op.intermediates) != _INTEGER_INTERMEDIATES:
        raise UnsupportedError(
            f"has {len(op.intermediates)} intermediate tensors, but an integer LSTM with 16-bit "
            f"gates has {_INTEGER_INTERMEDIATES}; export it with int8 activations and int16 cells"
        )
    *gates, hidden = (tensor.quantization for tensor in op.intermediates)
    if hidden is None:
        raise FileError("the intermediate tensor of its hidden state is not quantized")
    scales = [0.0 if gate is None else gate.scale for gate in gates]
    return attrs.evolve(settings, gate_scales=scales, hidden=hidden)


def _operands(op: Operator, count: int, states: Sequence[int], settings: Settings) -> Operands:
    x = op.input(0)
    x.info.dims("TBI" if "SEQUENCE" in op.kind else "BI")
    operands: list[Value | None] = [x]
    for slot in range(1, count):
        value = op.optional(slot)
        if value is None or not value.info.size:
            value = None
        elif slot in states and value.info.rank != 2:
            value = value.reshape((x.shape[int(settings.time_major)], -1))
        elif x.info.dtype.is_float and value.info.dtype is DType.UINT8 and value.info.quantization:
            # Old hybrid files call their symmetric int8 weights uint8.
            signed = Quantization(value.info.quantization.scale)
            value = op.add(Cast(dtype=DType.INT8, quantization=signed), value)
        operands.append(value)
    return operands


def _store(op: Operator, slots: Sequence[int], states: Sequence[Value]) -> None:
    for slot, state in zip(slots, states, strict=True):
        op.update(slot, state.reshape(op.input(slot).shape))
