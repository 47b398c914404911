import numpy as np
import pytest

import graphir as gi
from graphir.layers import Gru, Int8Lstm, Lstm, Rnn, Uint8Lstm
from graphir.tensor import Quantization
from graphir.testing.recurrent_operands import operands_for


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def arrays_for(layer):
    return {name: data for name, (data, _) in operands_for(layer).items()}


def results(b, outputs):
    for slot, value in enumerate(outputs):
        b.output(f"y{slot}", value)
    return gi.compile(b.build(), backends=["ref"])()


def call(method, **arguments):
    b = gi.GraphBuilder()
    return results(b, getattr(b, method)(**arguments))


def test_lstm_step_follows_the_formula():
    x, h, c, w, r, bias = arrays_for(Lstm()).values()
    i, f, g, o = np.split(x[0] @ w.T + h @ r.T + bias, 4, axis=1)
    cell = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    hidden = sigmoid(o) * np.tanh(cell)

    actual = call("lstm", x=x[0], w=w, r=r, bias=bias, h=h, c=c)

    np.testing.assert_allclose(actual, [hidden, hidden, cell], atol=1e-6)


def test_gru_step_follows_pytorch_s_formula():
    x, h, w, r, bias, recurrent_bias = arrays_for(Gru(reset_after=True)).values()
    xz, xs, xn = np.split(x[0] @ w.T + bias, 3, axis=1)
    hz, hs, hn = np.split(h @ r.T + recurrent_bias, 3, axis=1)
    z = sigmoid(xz + hz)
    expected = (1 - z) * np.tanh(xn + sigmoid(xs + hs) * hn) + z * h

    actual = call("gru", x=x[0], w=w, r=r, bias=bias, recurrent_bias=recurrent_bias, h=h)

    np.testing.assert_allclose(actual, [expected, expected], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 4, 11]),
        ({"reverse": True}, [17, 8, 3]),
        ({"mask": [[True, False, True]]}, [1, 0, 5]),
        ({"mask": [[True, True, False]], "reverse": True}, [5, 2, 0]),
        ({"h": [[1]], "bias": [1]}, [4, 11, 26]),
    ],
)
def test_order_mask_and_defaults(options, expected):
    x = np.float32([[[1], [2], [3]]])
    y, _ = call("rnn", x=x, w=[[1]], r=[[2]], activation="identity", **options)
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("method", "layer", "options"),
    [
        ("rnn", Rnn(masked=True), {}),
        ("gru", Gru(activation="relu"), {"reset_after": False, "activation": "relu"}),
        (
            "lstm",
            Lstm(
                coupled_gate="input", peephole=True, layer_norm=True, projection=True, cell_clip=1
            ),
            {"cifg": True, "cell_clip": 1},
        ),
        ("lstm", Int8Lstm(projection=True), {}),
        ("lstm", Int8Lstm(layer_norm=True, gate_scales=(1e-3,) * 4), {"gate_scales": [1e-3] * 4}),
        ("lstm", Uint8Lstm(), {}),
    ],
)
def test_arguments_pick_the_layer(method, layer, options):
    b = gi.GraphBuilder()
    inputs = {name: b.constant(x, quantization=q) for name, (x, q) in operands_for(layer).items()}

    y, *_ = getattr(b, method)(**inputs, **options, time_major=True, name="cell")

    assert (y.node.name, y.node.layer, y.node.inputs) == ("cell", layer, tuple(inputs.values()))


def test_quantized_weights_beside_floats_count_as_their_real_values():
    x, _, _, w, r, _ = arrays_for(Lstm()).values()
    codes = np.rint(w * 32).astype(np.int8)
    b = gi.GraphBuilder()

    y, *_ = results(b, b.lstm(x, b.constant(codes, quantization=Quantization(1 / 32)), r))

    np.testing.assert_allclose(y, call("lstm", x=x, w=codes / 32, r=r)[0], atol=1e-6)


def test_state_carries_a_sequence_from_call_to_call():
    x, h, c, w, r, bias = arrays_for(Lstm()).values()
    b = gi.GraphBuilder()
    y, last_h, last_c = b.lstm(
        b.input("x", x.shape[1:]), w, r, bias, h=b.state("h", h), c=b.state("c", c)
    )
    b.update_state("h", last_h)
    b.update_state("c", last_c)
    b.output("y", y)
    model = gi.compile(b.build(), backends=["ref"])

    expected, *_ = call("lstm", x=x, w=w, r=r, bias=bias, h=h, c=c, time_major=True)

    np.testing.assert_allclose([model(step) for step in x], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("layer", "changes", "message"),
    [
        (Lstm(), {"time_mayor": True}, "takes no 'time_mayor'"),
        (Lstm(), {"projection_bias": [1.0]}, "takes no 'projection_bias'"),
        (Lstm(), {"gate_scales": [1.0]}, "are for an int8 LSTM"),
        (Lstm(), {"cell_clip": "3"}, "cell_clip takes a number"),
        (Lstm(), {"x": [1.0, 2.0]}, "rank 2 or 3"),
        (Lstm(), {"mask": [True]}, "mask has shape"),
        (Lstm(), {"cifg": True}, "3 gates cannot share"),
        (Int8Lstm(), {"c": None}, "needs c, with its quantization"),
        (Int8Lstm(), {"activation": "relu"}, "no other activations"),
        (Uint8Lstm(), {"cell_clip": 1}, "no options at all"),
    ],
)
def test_mistakes_are_named(layer, changes, message):
    b = gi.GraphBuilder()
    inputs = {name: b.constant(x, quantization=q) for name, (x, q) in operands_for(layer).items()}
    with pytest.raises(gi.GraphirError, match=message):
        b.lstm(**inputs | changes, time_major=True)
