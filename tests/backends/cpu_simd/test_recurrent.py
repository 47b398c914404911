from typing import get_args

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd import CpuSimdBackend
from graphir.backends.cpu_simd.target import host_instruction_sets
from graphir.layers import Activation, Gru, Int8Lstm, Lstm, Rnn, Uint8Lstm
from graphir.layers.recurrent_activation import ActivationFunction
from graphir.tensor import Quantization
from graphir.testing.recurrent_operands import operands_for
from tests.backends.cpu_simd.fences import fences

EVERYTHING = {"peephole": True, "layer_norm": True, "projection": True}
FLOAT_LAYERS = [
    *(Rnn(activation=Activation(name, 0.3, 0.7)) for name in get_args(ActivationFunction)),
    Rnn(gate_clip=0.5, masked=True),
    Gru(),
    Gru(reset_after=True, gate_clip=0.5, masked=True),
    Lstm(),
    Lstm(coupled_gate="forget", peephole=True, masked=True),
    Lstm(coupled_gate="input", masked=True, **EVERYTHING),
    Lstm(gate_clip=0.9, cell_clip=0.5, projection=True, projection_clip=0.4, activation="relu"),
]
INTEGER_LAYERS = [
    Int8Lstm(),
    Int8Lstm(coupled_gate="forget", peephole=True, cell_clip=2.0),
    Int8Lstm(
        coupled_gate="input",
        gate_scales=(0.001, 0.002, 0.0007),
        hidden=Quantization(0.007, -4),
        projection_clip=0.3,
        **EVERYTHING,
    ),
    Uint8Lstm(),
]
SIGNALS = ("x", "h", "c", "mask")


def run(layer, operands, backend, fed=SIGNALS, threads=1):
    b = gi.GraphBuilder()
    inputs = [
        b.input(name, data.shape, data.dtype, quantization)
        if name in fed
        else b.constant(data, quantization=quantization)
        for name, (data, quantization) in operands.items()
    ]
    for slot, value in enumerate(b.layer(layer, *inputs)):
        b.output(f"y{slot}", value)
    model = gi.compile(b.build(), backends=[backend], threads=threads, exact=True)
    assert len(model.placement) <= 1, "the layer is not unrolled"
    return model(*(data for name, (data, _) in operands.items() if name in fed))


def check(layer, operands, backend="cpu_simd", tolerance=2e-5, **settings):
    with fences():
        found = run(layer, operands, backend, **settings)
    for ours, right in zip(found, run(layer, operands, "ref"), strict=True):
        np.testing.assert_allclose(ours, right, rtol=tolerance, atol=tolerance, strict=True)


def damped(operands):
    """With small weights, rounding errors die down instead of growing from step to step."""
    return operands | {name: (operands[name][0] / 16, None) for name in ("w", "r")}


@pytest.mark.parametrize("layer", FLOAT_LAYERS)
def test_float_layers_match_ref(layer):
    check(layer, operands_for(layer))


@pytest.mark.parametrize("layer", INTEGER_LAYERS)
@pytest.mark.parametrize("extreme", [False, True])
def test_integer_layers_give_the_bits_of_ref(layer, extreme):
    operands = operands_for(layer, steps=6, units=19)
    for name in ("x", "h", "c", "w", "r") if extreme else ():
        data, limits = operands[name][0], np.iinfo(operands[name][0].dtype)
        data[...] = np.where(data & 1, limits.max, limits.min)
    check(layer, operands, tolerance=0)


def test_each_row_of_an_int8_lstm_may_have_its_own_scale():
    layer = INTEGER_LAYERS[2]
    operands, rng = operands_for(layer, units=19), np.random.default_rng(0)
    for name in ("w", "r", "peephole", "norm", "projection"):
        data, quantization = operands[name]
        scales = quantization.scale * rng.uniform(0.3, 3, len(data))
        operands[name] = data, Quantization(scales, [0] * len(data), axis=0)
    check(layer, operands, tolerance=0)


@pytest.mark.parametrize("target", host_instruction_sets()[1:])
def test_every_instruction_set_gives_the_same_codes(target):
    check(Int8Lstm(), operands_for(Int8Lstm()), CpuSimdBackend(target), tolerance=0)


@pytest.mark.parametrize("layer", [Gru(), Lstm(**EVERYTHING), Int8Lstm(), Uint8Lstm()])
def test_weights_may_be_inputs(layer):
    check(layer, operands_for(layer), fed=layer.input_names)


@pytest.mark.parametrize(
    "sizes", [{"steps": 0}, {"steps": 1}, {"steps": 3000}, {"batch": 0}, {"features": 0}]
)
def test_a_sequence_may_have_any_size(sizes):
    layer = Lstm(masked=True)
    check(layer, damped(operands_for(layer, **sizes)))


def test_halves_are_computed_in_float32():
    operands = operands_for(Lstm(), steps=100)
    halves = {name: (data.astype(np.float16), None) for name, (data, _) in operands.items()}
    check(Lstm(), halves, tolerance=1e-3)


def test_threads_that_share_each_step_give_the_same_bits():
    layer = Lstm(masked=True)
    operands = damped(operands_for(layer, steps=5, batch=9, units=256))

    check(layer, operands, threads=2)
    np.testing.assert_equal(*(run(layer, operands, "cpu_simd", threads=n) for n in (1, 3)))
