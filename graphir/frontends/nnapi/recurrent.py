"""LSTMs and plain RNNs. Their states are ordinary inputs and outputs."""

from collections.abc import Sequence

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends import recurrent
from graphir.frontends.nnapi.operation import Operation, converter
from graphir.frontends.recurrent import ACTIVATIONS, Operands, Results, Settings
from graphir.graph import Value
from graphir.layers import BroadcastTo, Concat
from graphir.tensor import Quantization

_OPTIONAL_WEIGHTS = (1, 5, 9, 10, 11, 12, 16, 17)


@converter("LSTM", inputs=(23, 27), optional=(*_OPTIONAL_WEIGHTS, *range(23, 27)))
def lstm(op: Operation) -> Sequence[Value]:
    op.tensor(0).info.dims("BI")
    y, h, c = recurrent.lstm(_lstm_operands(op, norms=23), _lstm_settings(op, 20))
    # The first output is room for the gates to work in, and its contents are not defined.
    batch, units = c.shape
    gates = 3 if op.optional(1) is None else 4
    zero = op.graph.constant(np.zeros((), c.info.dtype))
    return op.add(BroadcastTo(shape=(batch, gates * units)), zero), h, c, y


@converter("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs=28, optional=(*_OPTIONAL_WEIGHTS, *range(24, 28)))
def sequence_lstm(op: Operation) -> Sequence[Value]:
    op.tensor(0).info.dims("TBI")
    settings = _lstm_settings(op, 20, time_major=op.flag(23))
    y, *states = recurrent.lstm(_lstm_operands(op, norms=24), settings)
    return _with_states_if_wanted(op, (y,), tuple(states))


@converter(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    inputs=61,
    optional=(
        *_OPTIONAL_WEIGHTS,
        *(17 + position for position in _OPTIONAL_WEIGHTS),
        *range(39, 48),
        *range(53, 61),
    ),
)
def bidirectional_lstm(op: Operation) -> Sequence[Value]:
    op.tensor(0).info.dims("TBI")
    settings = _lstm_settings(op, 48, time_major=op.flag(52))
    operands, norms = _tensors(op, 0, 48), _tensors(op, 53, 8)
    results = recurrent.bidirectional_lstm(operands, norms, settings, merge=op.flag(51))
    return _with_states_if_wanted(op, *results)


@converter("QUANTIZED_LSTM", inputs=32, optional=(*_OPTIONAL_WEIGHTS, *range(20, 24)))
def int8_lstm(op: Operation) -> Sequence[Value]:
    _check_quantized_step(op.tensor(0))
    settings = Settings(
        cell_clip=op.real(24),
        projection_clip=op.real(25),
        gate_scales=[op.real(position) for position in range(26, 30)],
        hidden=Quantization(op.real(31), op.integer(30)),
    )
    y, h, c = recurrent.lstm(_lstm_operands(op, norms=20), settings)
    return h, c, y


@converter("QUANTIZED_16BIT_LSTM", inputs=15)
def uint8_lstm(op: Operation) -> Sequence[Value]:
    x, c, h = op.tensor(0), op.tensor(13), op.tensor(14)
    _check_quantized_step(x)
    w, r = ([op.tensor(first + gate) for gate in range(4)] for first in (1, 5))
    # Android puts the recurrent weights first, yet multiplies by x and h in that order. This is
    # not what its header says, but it is what its conformance cases expect.
    matrices = [op.add(Concat(axis=1), *pair) for pair in zip(r, w, strict=True)]
    h, c = recurrent.basic_lstm(x, h, c, matrices, _tensors(op, 9, 4))
    return c, h


@converter("RNN", inputs=6)
def rnn(op: Operation) -> Sequence[Value]:
    op.tensor(0).info.dims("BI")
    y, h = recurrent.rnn(_tensors(op, 0, 5), _rnn_settings(op, 5))
    return h, y


@converter("UNIDIRECTIONAL_SEQUENCE_RNN", inputs=7)
def sequence_rnn(op: Operation) -> Sequence[Value]:
    op.tensor(0).info.dims("TBI")
    time_major = op.choice(6, "time-major flag", {0: False, 1: True})
    y, h = recurrent.rnn(_tensors(op, 0, 5), _rnn_settings(op, 5, time_major))
    return _with_states_if_wanted(op, (y,), (h,))


@converter("BIDIRECTIONAL_SEQUENCE_RNN", inputs=15, optional=(9, 10, 11))
def bidirectional_rnn(op: Operation) -> Sequence[Value]:
    op.tensor(0).info.dims("TBI")
    settings = _rnn_settings(op, 12, time_major=op.flag(13))
    results = recurrent.bidirectional_rnn(_tensors(op, 0, 12), settings, merge=op.flag(14))
    return _with_states_if_wanted(op, *results)


def _tensors(op: Operation, first: int, count: int) -> Operands:
    return [op.optional(position) for position in range(first, first + count)]


def _lstm_operands(op: Operation, norms: int) -> Operands:
    return [*_tensors(op, 0, 20), *_tensors(op, norms, 4)]


def _rnn_settings(op: Operation, position: int, time_major: bool = True) -> Settings:
    return Settings(
        activation=op.choice(position, "activation", ACTIVATIONS), time_major=time_major
    )


def _lstm_settings(op: Operation, first: int, time_major: bool = True) -> Settings:
    return Settings(
        activation=op.choice(first, "activation", ACTIVATIONS),
        cell_clip=op.real(first + 1),
        projection_clip=op.real(first + 2),
        time_major=time_major,
    )


def _with_states_if_wanted(op: Operation, sequences: Results, states: Results) -> Results:
    return sequences if len(op.outputs) == len(sequences) else sequences + states


def _check_quantized_step(x: Value) -> None:
    if x.info.rank != 2 or x.info.quantization is None:
        raise ShapeError(f"takes one quantized step, of rank 2, not {x.info}")
