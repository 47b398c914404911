"""Every layer stays near its real result, also with encodings that LiteRT refuses."""

import math
from typing import get_args

import attrs
import numpy as np
import pytest

from graphir import layers
from graphir.layers.elementwise import BinaryFunction, BitFunction, UnaryFunction
from graphir.tensor import Quantization
from tests.reference.quantized.running import random_tensor, run, tensor

SHAPE = (2, 6, 6, 4)
WINDOW = {"window": (3, 3), "strides": (2, 2), "dilations": (1, 1), "padding": ((1, 1), (1, 1))}
ONE_INPUT = [
    *(
        layers.Unary(function=name, alpha=0.3, beta=0.5)
        for name in get_args(UnaryFunction)
        if name != "not"
    ),
    layers.Clip(low=-1, high=2),
    layers.Pool(function="max", **WINDOW),
    layers.Pool(function="l2", **WINDOW),
    layers.Pool(function="average", **WINDOW),
    layers.Pool(function="average", count_padding=True, **WINDOW),
    *(layers.Reduce(function=name, axes=(1, 3)) for name in ("sum", "mean", "max", "min")),
    layers.Softmax(axis=1),
    layers.Softmax(axis=3, beta=-2),
    layers.Softmax(axis=2, log=True),
    layers.L2Normalize(axes=(1, 2)),
    layers.Resize(shape=(2, 12, 3, 4), method="linear"),
    layers.Resize(shape=(2, 9, 9, 7), method="cubic"),
    layers.Resize(shape=(2, 9, 9, 4), method="nearest"),
]
TWO_INPUTS = [
    *(
        layers.Binary(function=name)
        for name in get_args(BinaryFunction)
        if name not in get_args(BitFunction)
    ),
    layers.Concat(axis=2),
]


def random_inputs(rng, count, dtype):
    limits = np.iinfo(dtype)
    scales = 2 ** rng.uniform(-1, 4, count) / 2**limits.bits
    zero_points = rng.integers(limits.min // 2, limits.max // 2, count)
    return [
        random_tensor(rng, SHAPE, dtype, *pair) for pair in zip(scales, zero_points, strict=True)
    ]


def assert_within_a_step(layer, inputs):
    actual = run(layer, *inputs)
    real = run(attrs.evolve(layer, quantization=None), *(tensor(x.real, "float32") for x in inputs))
    scales, zero_points = layer.quantization.broadcast(real.ndim)
    limits = np.iinfo(actual.dtype)
    expected = np.clip(np.rint(real / scales.astype(float)) + zero_points, limits.min, limits.max)
    defined = np.isfinite(real)
    np.testing.assert_allclose(actual[defined], expected[defined], atol=1, err_msg=str(layer))


@pytest.mark.parametrize("layer", ONE_INPUT + TWO_INPUTS, ids=lambda layer: layer.kind)
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize("rounding", ["fixed_point", "half_even"])
def test_layer_is_within_a_step_of_its_real_result(layer, dtype, rounding):
    rng = np.random.default_rng(0)
    inputs = random_inputs(rng, 1 if layer in ONE_INPUT else 2, dtype)
    own = inputs[0].info.quantization
    encodings = [own, *(Quantization(own.scale * ratio, 3) for ratio in (1e-12, 0.6, 7, 1e12))]
    for quantization in encodings:
        assert_within_a_step(
            attrs.evolve(layer, quantization=quantization, rounding=rounding), inputs
        )


@pytest.mark.parametrize(
    "layer", [layers.Clip(), layers.Unary(function="tanh"), layers.Softmax(axis=1)]
)
def test_activations_may_have_a_scale_for_each_channel(layer):
    x = random_tensor(np.random.default_rng(0), (9, 3), "int8", [0.01, 0.02, 0.03], [1, 2, 3], 1)
    quantization = Quantization([0.03, 0.01, 0.02], [-9, 0, 9], axis=1)
    assert_within_a_step(attrs.evolve(layer, quantization=quantization), [x])


@pytest.mark.parametrize("shape", [(), (0, 3)])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_scalars_and_empty_tensors(shape, dtype):
    x = tensor(np.full(shape, 50), dtype, 1 / 64)
    for layer in ONE_INPUT + TWO_INPUTS:
        if isinstance(layer, layers.Elementwise):
            quantized = attrs.evolve(layer, quantization=Quantization(1 / 32, 1))
            assert_within_a_step(quantized, [x] if layer in ONE_INPUT else [x, x])


def test_softmax_of_a_row_whose_sum_passes_32_bits():
    x = tensor(np.append(np.zeros(20000), 100), "int8", 0.1)
    assert_within_a_step(layers.Softmax(axis=0, quantization=Quantization(1 / 256, -128)), [x])
    flat = tensor(np.zeros(20000), "int8", 0.1)
    log = layers.Softmax(axis=0, log=True, quantization=Quantization(1 / 16, 127))
    assert set(run(log, flat)) == {127 - round(16 * math.log(20000))}


def test_mean_whose_sum_passes_32_bits():
    x = tensor(np.full(100_000, 30000), "int16", 1)
    assert run(layers.Reduce(function="mean", axes=(0,)), x) == 30000


@pytest.mark.parametrize("rounding", ["fixed_point", "half_even"])
def test_division_by_zero_saturates(rounding):
    a, zero = tensor([-5, 3, 9], "int8", 0.5, 3), tensor([7], "int8", 0.5, 7)
    layer = layers.Binary(function="div", rounding=rounding)
    assert run(layer, a, zero).tolist() == [-128, 3, 127]


def test_average_rounds_the_code_and_not_the_real_value():
    x = tensor([[[1], [2]]], "uint8", 1, 10)
    window = {"window": (2,), "strides": (1,), "dilations": (1,), "padding": ((0, 0),)}
    assert run(layers.Pool(function="average", **window), x) == 2


def test_comparison_rounds_only_when_asked():
    a, b = tensor([1], "int8", 1e-4), tensor([2], "int8", 1e-4)
    assert run(layers.Compare(function="less"), a, b)
    assert not run(layers.Compare(function="less", rounding="fixed_point"), a, b)


@pytest.mark.parametrize(
    ("rounding", "halves"), [("fixed_point", [-2, 0, 2, 4]), ("half_even", [-1, 1, 1, 3])]
)
def test_quantize_rounds_halves_and_saturates(rounding, halves):
    x = tensor([-5, -1, 1, 5, np.nan, np.inf, -np.inf, 1e38], "float32")
    layer = layers.Quantize(dtype="int8", quantization=Quantization(2, 1), rounding=rounding)
    assert run(layer, x).tolist() == [*halves, 1, 127, -128, 127]


def test_concat_in_one_encoding_keeps_every_bit():
    x = tensor([2**30 + 1], "int32", 0.1)
    assert run(layers.Concat(axis=0, rounding="half_even"), x, x).tolist() == [2**30 + 1] * 2
