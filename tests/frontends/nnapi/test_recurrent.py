"""What Android's conformance cases leave open. The cases themselves are run with all others."""

import numpy as np
import pytest

import graphir as gi
from graphir.frontends.nnapi import Model, OperandCode, OperationCode

UNITS = 2


def model_of(operation, inputs, outputs):
    """An operand is (type, value, *quantization), or None to omit it. The first input is fed."""
    model = Model()
    for index, operand in enumerate([*inputs, *outputs]):
        kind, value, *quantization = operand or ("TENSOR_FLOAT32", None)
        model.add_operand(OperandCode[kind], np.shape(value), *quantization)
        if 0 < index < len(inputs):
            model.set_operand_value(index, value)
    results = list(range(len(inputs), len(inputs) + len(outputs)))
    model.add_operation(OperationCode[operation], list(range(len(inputs))), results)
    model.identify_inputs_and_outputs([0], results)
    model.finish()
    return gi.compile(model, backends=["ref"])


def lstm_inputs(signal, cell, matrix, biases):
    return [signal, *[matrix] * 8, None, None, None, *biases, None, None, signal, cell]


def float_lstm(activation, changes=()):
    row, matrix = ("TENSOR_FLOAT32", np.ones((1, UNITS))), ("TENSOR_FLOAT32", np.eye(UNITS))
    inputs = lstm_inputs(row, row, matrix, [("TENSOR_FLOAT32", np.zeros(UNITS))] * 4)
    inputs += [("INT32", activation), ("FLOAT32", 0), ("FLOAT32", 0)]
    for position, operand in changes:
        inputs[position] = operand
    return model_of("LSTM", inputs, [("TENSOR_FLOAT32", np.zeros((1, 4 * UNITS))), row, row, row])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(("code", "activation"), [(0, lambda x: x), (6, sigmoid)])
def test_lstm_activations(code, activation):
    x = np.float32([[0.5, -2]])
    gate = sigmoid(x + 1)
    cell = gate + gate * activation(x + 1)

    _, h, c, y = float_lstm(code)(x)

    np.testing.assert_allclose([c, h, y], [cell, *[gate * activation(cell)] * 2], atol=1e-6)


@pytest.mark.parametrize(
    ("activation", "changes", "message"),
    [
        (5, [], "the activation, is one of"),
        (4, [(5, None)], "a gate's r is omitted"),
        (4, [(21, ("FLOAT32", -1))], "cell_clip must be positive"),
    ],
)
def test_lstm_nonsense_is_refused(activation, changes, message):
    with pytest.raises(gi.GraphirError, match=message):
        float_lstm(activation, changes)


def test_qlstm_without_layer_norm_adds_its_biases():
    signal = ("TENSOR_QUANT8_ASYMM_SIGNED", np.zeros((1, UNITS)), 1 / 128)
    cell = ("TENSOR_QUANT16_SYMM", np.zeros((1, UNITS)), 2**-11)
    matrix = ("TENSOR_QUANT8_SYMM", np.zeros((UNITS, UNITS)), 1 / 64)
    i, _, g, o = biases = np.array([[1, -1], [0, 0], [2, 0.5], [-0.5, 3]])
    inputs = lstm_inputs(signal, cell, matrix, [("TENSOR_INT32", b * 128 * 64) for b in biases])
    inputs += [*[None] * 4, *[("FLOAT32", 0)] * 6, ("INT32", 0), ("FLOAT32", 1 / 128)]
    model = model_of("QUANTIZED_LSTM", inputs, [signal, cell, signal])

    h, c, _ = model(np.zeros((1, UNITS), np.int8))

    expected = sigmoid(i) * np.tanh(g)
    np.testing.assert_allclose(c[0], expected * 2**11, atol=1)
    np.testing.assert_allclose(h[0], sigmoid(o) * np.tanh(expected) * 128, atol=1)
