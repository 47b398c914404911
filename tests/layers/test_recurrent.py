import itertools
import warnings
from typing import get_args

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir.layers import Activation, Gru, Int8Lstm, Lstm, Rnn, Uint8Lstm
from graphir.layers.recurrent import LONGEST_UNROLLED
from graphir.layers.recurrent_activation import ActivationFunction
from graphir.tensor import Quantization, TensorInfo
from graphir.testing.recurrent_operands import operands_for

FLAGS = ("peephole", "layer_norm", "projection", "masked")
LAYERS = [
    *(Rnn(activation=Activation(name, 0.3, 0.7)) for name in get_args(ActivationFunction)),
    Rnn(gate_clip=0.5, masked=True),
    Gru(),
    Gru(gate_clip=0.5, masked=True, activation="softsign"),
    Gru(reset_after=True, gate_activation=Activation("hard_sigmoid", 0.2, 0.5)),
    Lstm(gate_clip=0.9, cell_clip=0.5, projection=True, projection_clip=0.4, activation="relu"),
    *(
        Lstm(coupled_gate=coupled, **dict(zip(FLAGS, flags, strict=True)))
        for coupled in (None, "input", "forget")
        for flags in itertools.product([False, True], repeat=len(FLAGS))
    ),
]


def run(outputs_of, operands):
    b = gi.GraphBuilder()
    inputs = [b.input(name, data.shape, data.dtype) for name, data in operands.items()]
    for slot, value in enumerate(outputs_of(b, inputs)):
        b.output(f"y{slot}", value)
    model = gi.compile(b.build(), backends=["ref"])
    return model(*operands.values())


def float_operands(layer, **sizes):
    return {name: data for name, (data, _) in operands_for(layer, **sizes).items()}


@pytest.mark.parametrize("layer", LAYERS)
def test_unrolled_layers_compute_the_same(layer):
    operands = float_operands(layer)
    whole = run(lambda b, inputs: b.layer(layer, *inputs), operands)
    unrolled = run(lambda b, inputs: layer.decompose(*inputs), operands)
    for actual, expected in zip(unrolled, whole, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def test_half_precision_is_rounded_only_at_the_end():
    layer = Lstm(layer_norm=True)
    halves = {name: data.astype(np.float16) for name, data in float_operands(layer).items()}
    widened = {name: data.astype(np.float32) for name, data in halves.items()}
    expected, *_ = run(lambda b, inputs: b.layer(layer, *inputs), widened)
    for outputs_of in (lambda b, xs: b.layer(layer, *xs), lambda b, xs: layer.decompose(*xs)):
        y, *_ = run(outputs_of, halves)
        assert y.dtype == np.float16
        np.testing.assert_allclose(y, expected, atol=2**-11)


def test_long_sequences_are_not_unrolled():
    b = gi.GraphBuilder()
    operands = float_operands(Rnn(), steps=LONGEST_UNROLLED + 1)
    assert Rnn().decompose(*map(b.constant, operands.values())) is None


def test_no_steps_leave_the_state_as_it_was():
    operands = float_operands(Lstm(), steps=0)
    y, h, c = run(lambda b, inputs: b.layer(Lstm(), *inputs), operands)
    assert y.shape == (0, *h.shape)
    np.testing.assert_array_equal([h, c], [operands["h"], operands["c"]])


def test_a_clip_beyond_float32_bounds_nothing():
    def outputs(layer):
        b = gi.GraphBuilder()
        (x, quantization), *others = operands_for(layer).values()
        constants = (b.constant(data, quantization=q) for data, q in others)
        b.output("y", b.layer(layer, b.input("x", x.shape, x.dtype, quantization), *constants)[0])
        return gi.compile(b.build(), ["cpu_simd"])(x)

    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(outputs(Int8Lstm(cell_clip=3e38)), outputs(Int8Lstm()))


def infos_for(layer):
    return {
        name: TensorInfo(data.shape, data.dtype, quantization)
        for name, (data, quantization) in operands_for(layer).items()
    }


@pytest.mark.parametrize(
    ("layer", "name", "changes", "message"),
    [
        (Rnn(), "x", {"shape": (2, 5)}, "rank 3"),
        (Rnn(), "x", {"dtype": "int32"}, "floating-point sequence"),
        (Rnn(), "bias", {"dtype": "float16"}, "bias is float16"),
        (Rnn(masked=True), "mask", {"dtype": "float32"}, "must be bool"),
        (Gru(), "w", {"shape": (8, 5)}, "8 rows, which 3 gates cannot share"),
        (Lstm(), "r", {"shape": (28, 6)}, r"r has shape \(28, 6\).* needs \(28, 7\)"),
        (Lstm(peephole=True), "peephole", {"shape": (28,)}, r"needs \(21,\)"),
        (Int8Lstm(), "w", {"quantization": Quantization(0.1, 3)}, "w must have a zero point of 0"),
        (Int8Lstm(), "w", {"quantization": Quantization([0.1] * 5, axis=1)}, "along axis 1"),
        (Int8Lstm(), "c", {"quantization": Quantization(0.001)}, "power of two"),
        (Int8Lstm(), "c", {"quantization": Quantization(0.25)}, r"from 2\*\*-15 to 2\*\*-9"),
        (Int8Lstm(), "w", {"quantization": Quantization(3e38)}, "too far from 1"),
        (Int8Lstm(), "h", {"quantization": Quantization(1e-30)}, "too far from 1"),
        (Int8Lstm(projection=True), "projection", {"shape": (0, 7)}, "has no rows"),
        (Int8Lstm(), "bias", {"dtype": "int64"}, "bias must be int32"),
        (Uint8Lstm(), "x", {"quantization": Quantization(0.1, 128)}, "scale 1/128"),
        (Uint8Lstm(), "c", {"quantization": Quantization(2**-12)}, r"scale 2\*\*-11"),
        (Uint8Lstm(), "r", {"quantization": Quantization(0.5, 1)}, "share their quantization"),
    ],
)
def test_inputs_that_do_not_fit_are_named(layer, name, changes, message):
    infos = infos_for(layer)
    infos[name] = attrs.evolve(infos[name], **changes)
    with pytest.raises(gi.GraphirError, match=message):
        layer.infer(*infos.values())


def test_a_missing_input_lists_those_that_the_fields_announce():
    with pytest.raises(gi.GraphirError, match=r"\(x, h, c, w, r, bias, norm\), but got 6"):
        Lstm(layer_norm=True).infer(*infos_for(Lstm()).values())


@pytest.mark.parametrize(
    "make",
    [
        lambda: Rnn(activation="swish"),
        lambda: Lstm(cell_clip=0),
        lambda: Lstm(coupled_gate="output"),
        lambda: Int8Lstm(layer_norm=True),
        lambda: Int8Lstm(hidden=Quantization(0.1, 200)),
        lambda: Int8Lstm(layer_norm=True, gate_scales=(1, 1, 1, 1e-45)),
        lambda: Activation("clip"),
    ],
)
def test_senseless_parameters_are_refused(make):
    with pytest.raises(gi.GraphirError):
        make()
