import numpy as np
import pytest

from tests.frontends.tflite.cases import typed

UNARY = {
    "CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC ROUND SIN SQUARE TANH": "float32",
    "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1": "float32",
    "ABS SIGN": "float32 int32",
    "NEG ZEROS_LIKE": "float32 int32 int64",
    "LOGICAL_NOT": "bool",
}
BINARY = {
    "MAXIMUM MINIMUM": "float32 int32 int64 qint8 quint8 qint16",
    "SQUARED_DIFFERENCE": "float32 int32",
    "LOGICAL_AND LOGICAL_OR": "bool",
    "BITWISE_XOR": "int8 uint8 int16 int32 uint32",
}
COMPARISONS = {"EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": "float32 int32 int64"}
CAST_TYPES = ["float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool"]


@pytest.mark.parametrize(("kind", "dtype"), typed(UNARY))
def test_unary(cases, kind, dtype):
    for c in cases:
        c.check(kind, [c.random(c.shape(), dtype)], gives=dtype)


@pytest.mark.parametrize("kind", ["LOG", "SQRT", "RSQRT"])
def test_unary_of_positive_numbers(cases, kind):
    for c in cases:
        c.check(kind, [c.random(c.shape(0), "float32", 0.01, 50)])


def test_round_takes_halves_to_even(cases):
    c = cases[0]
    c.check("ROUND", [c.feed(np.arange(-4, 4, 0.5, np.float32))])


def test_leaky_relu(cases):
    for c in cases:
        c.check("LEAKY_RELU", [c.random(c.shape())], "LeakyReluOptions", alpha=c.pick(-1, 0.2, 3))


def test_gelu(cases):
    for c in cases:
        c.check("GELU", [c.random([40], "float32", -3, 3)], "GeluOptions", approximate=c.flag())


@pytest.mark.parametrize(
    ("kind", "dtype"), typed({"ADD SUB MUL": "float32 int32 int64", "DIV": "float32 int32"})
)
def test_arithmetic_with_a_fused_activation(cases, kind, dtype):
    for c in cases:
        first, second = c.broadcast_pair()
        divisor = c.numbers(second, dtype, 1, 9) * c.pick(1, -1)
        inputs = [c.random(first, dtype), c.pick(c.feed, c.constant)(np.asarray(divisor))]
        options = {"fused_activation_function": c.pick(0, 0, 1, 2, 3)}
        c.check(kind, inputs, f"{kind.title()}Options", gives=dtype, **options)


@pytest.mark.parametrize(("kind", "dtype"), typed(BINARY))
def test_binary(cases, kind, dtype):
    for c in cases:
        c.check(kind, [c.random(shape, dtype) for shape in c.broadcast_pair()], gives=dtype)


@pytest.mark.parametrize(("kind", "dtype"), typed({"FLOOR_DIV FLOOR_MOD": "float32 int32 int16"}))
def test_floored_division(cases, kind, dtype):
    for c in cases:
        first, second = c.broadcast_pair()
        divisor = np.asarray(c.numbers(second, dtype, 1, 9) * c.pick(1, -1))
        c.check(kind, [c.random(first, dtype), c.feed(divisor)], gives=dtype)


@pytest.mark.parametrize(
    ("kind", "dtype"), typed({"POW": "float32 int32", "RIGHT_SHIFT": "int8 uint16 int32"})
)
def test_powers_and_shifts(cases, kind, dtype):
    for c in cases:
        first, second = c.broadcast_pair()
        x = c.random(first, dtype, 1, 9) if kind == "POW" else c.random(first, dtype)
        c.check(kind, [x, c.random(second, dtype, 1, 6)], gives=dtype)


def test_atan2(cases):
    for c in cases:
        shape = c.shape()
        c.check("ATAN2", [c.random(shape), c.random(shape)])


def test_prelu(cases):
    for c in cases:
        shape = c.shape(2)
        c.check("PRELU", [c.random(shape), c.weights(*(c.pick(n, 1) for n in shape[1:]))])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_add_n(cases, dtype):
    for c in cases:
        shape = c.shape()
        c.check("ADD_N", [c.random(shape, dtype) for _ in range(c.between(2, 5))], gives=dtype)


@pytest.mark.parametrize(("kind", "dtype"), typed(COMPARISONS))
def test_comparison(cases, kind, dtype):
    for c in cases:
        inputs = [c.numbers(shape, "int32", -2, 2).astype(dtype) for shape in c.broadcast_pair()]
        c.check(kind, list(map(c.feed, inputs)), gives="bool")


@pytest.mark.parametrize("dtype", ["float32", "int32", "bool", "qint8"])
def test_select_takes_elements_or_rows(cases, dtype):
    for c in cases:
        shape = [*c.shape(0, 3), 3]
        condition = c.random(c.pick(shape, shape[:1]), "bool")
        c.check("SELECT", [condition, c.random(shape, dtype), c.random(shape, dtype)], gives=dtype)


@pytest.mark.parametrize("dtype", ["float32", "int64", "quint8"])
def test_select_v2_broadcasts(cases, dtype):
    for c in cases:
        first, second = ([*shape, 2] for shape in c.broadcast_pair())
        inputs = [c.random(first, "bool"), c.random(second, dtype), c.random(first, dtype)]
        c.check("SELECT_V2", inputs, gives=dtype)


@pytest.mark.parametrize("source", [*CAST_TYPES, "quint8"])
def test_cast(cases, source):
    c = cases[0]
    x = c.random([3, 9], source, 0, 100)
    c.compare(*(c.apply("CAST", [x], dtype=target) for target in CAST_TYPES))


@pytest.mark.parametrize(("source", "target"), [("int32", "uint32"), ("uint8", "int8")])
def test_bitcast(cases, source, target):
    for c in cases:
        c.check("BITCAST", [c.random(c.shape(), source)], gives=target)


@pytest.mark.parametrize("dtype", ["qint8", "quint8", "qint16"])
def test_quantize(cases, dtype):
    for c in cases:
        c.check("QUANTIZE", [c.random(c.shape(), "float32", -30, 30)], gives=dtype)


@pytest.mark.parametrize("dtype", ["qint8", "quint8", "qint16", "float16"])
def test_dequantize(cases, dtype):
    for c in cases:
        c.check("DEQUANTIZE", [c.random(c.shape(), dtype)])


def test_fake_quant(cases):
    for c in cases:
        limits = {"min": -c.rng.uniform(0, 6), "max": c.rng.uniform(1, 6)}
        bits = c.pick(4, 8, 16)
        c.check("FAKE_QUANT", [c.random(c.shape())], "FakeQuantOptions", num_bits=bits, **limits)


@pytest.mark.parametrize("dtype", ["float32", "int32", "float64"])
def test_bucketize(cases, dtype):
    for c in cases:
        x = c.feed(c.numbers(c.shape(), "int32", -5, 5).astype(dtype))
        boundaries = sorted(c.numbers([4], "int32", -4, 4).astype(float))
        c.check("BUCKETIZE", [x], "BucketizeOptions", gives="int32", boundaries=boundaries)


@pytest.mark.parametrize("kind", ["MAXIMUM", "MINIMUM", "SELECT_V2"])
def test_operators_that_pick_codes_ignore_their_scales(cases, kind):
    c = cases[0]
    inputs = [c.random([20], "bool")] if kind == "SELECT_V2" else []
    inputs += [c.random([20], "qint8"), c.constant(c.numbers([20], "int8"), scale=0.7)]
    y = c.tensor("int8", scale=1.5, zero_point=-9)
    c.operator(kind, inputs, [y])
    c.compare(y)
