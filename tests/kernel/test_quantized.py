"""Quantized layers have the bits of ref, whatever their encodings."""

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir import Quantization, layers
from graphir.kernel.quantized import fixed_point
from graphir.kernel.quantized.fixed_point import Multiplier
from graphir.reference.quantized import fixed_point as expected
from tests.kernel.running import any_values, assert_agrees, evaluate, one_layer, run_fenced
from tests.reference.quantized.test_any_encoding import ONE_INPUT, SHAPE, TWO_INPUTS

TYPES = ["uint8", "int8", "int16"]
ROUNDINGS = ["fixed_point", "half_even"]
# All the functions of one tensor go through the same table.
LAYERS = [
    layers.Unary(function="hard_swish"),
    *(layer for layer in ONE_INPUT if not isinstance(layer, layers.Unary)),
    layers.Reduce(function="prod", axes=(3, 0)),
    layers.CumSum(axis=2),
    layers.Normalize(axes=(1, 3)),
    layers.LocalResponseNorm(axes=(3,), size=3, alpha=0.1, beta=0.6),
    *TWO_INPUTS,
]


def words(rng, count=4000):
    """int32 numbers of every length."""
    return any_values(rng, np.int32, count) >> rng.integers(0, 32, count, np.int32)


def codes(rng, dtype, shape=SHAPE, scale=None):
    limits = np.iinfo(dtype)
    scale = scale or 2 ** rng.uniform(-1, 4) / 2**limits.bits
    zero = rng.integers(limits.min // 2, limits.max // 2)
    return any_values(rng, dtype, shape), Quantization(scale, zero)


@pytest.mark.parametrize("factor", [1e-11, 3e-10, 1e-4, 0.25, 0.7, 1, 3.3, 1e5, 1e12])
def test_rescaling(factor):
    x = words(np.random.default_rng(0))
    long, ours, theirs = (
        x.astype(np.int64) * 1000,
        Multiplier.of(factor),
        expected.Multiplier.of(factor),
    )

    assert np.array_equal(evaluate(ours.rescale, x), theirs.rescale(x.astype(np.int64)))
    assert np.array_equal(evaluate(ours.rescale, long), theirs.rescale(long))
    assert np.array_equal(evaluate(ours.rescale_wide, long), theirs.rescale_wide(long))


def test_rescaling_by_a_factor_for_each_element():
    rng = np.random.default_rng(0)
    x, factors = words(rng), 2 ** rng.uniform(-34, 34, 4000)
    parts, theirs = fixed_point.split_factors(factors), expected.Multiplier.of(factors)

    narrow = evaluate(lambda x, *parts: Multiplier(*parts).rescale(x), x, *parts)
    wide = evaluate(
        lambda x, *parts: Multiplier(*parts).rescale_wide(x), x.astype(np.int64), *parts
    )

    assert np.array_equal(narrow, theirs.rescale(x.astype(np.int64)))
    assert np.array_equal(wide, theirs.rescale_wide(x.astype(np.int64)))


@pytest.mark.parametrize("name", ["exp", "sigmoid", "tanh"])
@pytest.mark.parametrize(("integer_bits", "bits"), [(0, 16), (3, 16), (6, 16), (5, 32)])
def test_fixed_point_functions(name, integer_bits, bits):
    x = (
        words(np.random.default_rng(0))
        if bits == 32
        else np.arange(-(2**15), 2**15, dtype=np.int32)
    )
    x = x[x <= 0] if name == "exp" else x

    y = evaluate(lambda x: getattr(fixed_point, name)(x, integer_bits, bits), x)

    assert np.array_equal(y, getattr(expected, name)(x.astype(np.int64), integer_bits, bits))


@pytest.mark.parametrize("at", range(len(LAYERS)), ids=[layer.kind for layer in LAYERS])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_layer_with_any_encodings(at, rounding):
    layer, rng = LAYERS[at], np.random.default_rng(at)
    for turn, dtype in enumerate(TYPES):
        inputs = [codes(rng, dtype) for _ in range(2 if layer in TWO_INPUTS else 1)]
        own = inputs[0][1]
        ratio = (None, 0.6, 7, 1e-12, 1e12, 0.01)[(at + turn) % 6]
        quantization = ratio and Quantization(own.scale * ratio, 3)
        changed = attrs.evolve(layer, quantization=quantization, rounding=rounding)
        assert_agrees(*one_layer(changed, *inputs))


@pytest.mark.parametrize("scale", [1e-5, 0.003, 0.11, 2.5])
@pytest.mark.parametrize(
    ("dtype", "log", "output"),
    [
        ("uint8", False, Quantization(1 / 256, 0)),
        ("int8", False, Quantization(1 / 255, -128)),
        ("int8", True, Quantization(1 / 16, 127)),
        ("int16", False, Quantization(2**-15, 0)),
        ("int16", False, Quantization(2**-16, -32768)),
    ],
)
def test_softmax_with_the_encodings_that_tflite_fixes(dtype, log, output, scale):
    x = codes(np.random.default_rng(0), dtype, (200, 37), scale)
    assert_agrees(*one_layer(layers.Softmax(axis=1, log=log, beta=0.9, quantization=output), x))


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 128), ("int8", 0)])
@pytest.mark.parametrize("length", [1, 3, 900])
def test_l2_normalization_with_the_encoding_that_tflite_fixes(dtype, zero, length):
    layer = layers.L2Normalize(axes=(1,), quantization=Quantization(1 / 128, zero))
    assert_agrees(*one_layer(layer, codes(np.random.default_rng(0), dtype, (500, length))))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
def test_tflites_bilinear_resize(dtype, coordinates):
    layer = layers.Resize(shape=(2, 70, 4, 5), method="linear", coordinates=coordinates)
    assert_agrees(*one_layer(layer, codes(np.random.default_rng(0), dtype, (2, 9, 23, 5))))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("dtype", [*TYPES, "uint16", "int32"])
def test_quantizing_halves_and_values_out_of_range(dtype, rounding):
    x = np.append(np.arange(-600, 600) / 8, [np.nan, np.inf, -np.inf, 1e30, -1e30]).astype(
        "float32"
    )
    layer = layers.Quantize(dtype=dtype, quantization=Quantization(0.25, 3), rounding=rounding)
    assert_agrees(*one_layer(layer, x))
    for source in ("int8", "int32"):
        assert_agrees(*one_layer(layer, codes(np.random.default_rng(0), source, 300, 0.125)))


@pytest.mark.parametrize("function", ["equal", "less"])
@pytest.mark.parametrize("dtype", TYPES)
def test_tflite_compares_rounded_values(function, dtype):
    x = np.arange(100).astype(dtype)
    sides = (x[:, None], Quantization(0.001, 3)), (x, Quantization(0.0007, 9))
    assert_agrees(*one_layer(layers.Compare(function=function, rounding="fixed_point"), *sides))


@pytest.mark.parametrize(
    "layer",
    [
        layers.Clip(),
        layers.Unary(function="tanh"),
        layers.Softmax(axis=1),
        layers.Reduce(function="sum", axes=(0,), keep_dims=True),
        layers.Resize(shape=(20, 3), method="linear"),
        layers.Resize(shape=(20, 3), method="nearest"),
        layers.CumSum(axis=1),
    ],
    ids=lambda layer: layer.kind,
)
def test_a_scale_for_each_channel(layer):
    x = any_values(np.random.default_rng(0), "int8", (9, 3))
    source, to = Quantization([0.01, 0.02, 0.03], [1, 2, 3], 1), Quantization([0.3, 0.1, 0.2], 9, 1)
    assert_agrees(*one_layer(attrs.evolve(layer, quantization=to), (x, source)))


def test_joining_and_padding_channels_that_have_their_own_scales():
    x = any_values(np.random.default_rng(0), "int8", (9, 2)), Quantization([0.01, 0.02], [1, 2], 1)
    joined = Quantization([0.04, 0.03, 0.02, 0.01], [4, 3, 2, 1], 1)

    assert_agrees(*one_layer(layers.Concat(axis=1, quantization=joined), x, x))
    assert_agrees(*one_layer(layers.Pad(padding=((1, 2), (0, 0)), value=0.5), x))


@pytest.mark.parametrize("function", ["sum", "mean"])
def test_a_sum_that_passes_32_bits(function):
    x = np.full(100_000, 30000, np.int16), Quantization(1)
    layer = layers.Reduce(function=function, axes=(0,), quantization=Quantization(123456))
    assert_agrees(*one_layer(layer, x))


def test_a_chain_of_functions_of_one_byte_is_exact_even_by_default():
    b = gi.GraphBuilder()
    x = b.input("x", (256, 3), "uint8", Quantization(0.03, 100))
    y = b.layer(layers.Binary(function="mul", quantization=Quantization(0.07, 9)), x, x)
    b.output("y", b.layer(layers.Binary(function="add", quantization=Quantization(0.11)), y, y))
    graph, feed = b.build(), {"x": np.arange(768).reshape(256, 3).astype(np.uint8)}

    assert np.array_equal(run_fenced(graph, feed)["y"], gi.compile(graph, ["ref"]).run(feed)["y"])
