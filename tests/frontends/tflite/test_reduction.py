import numpy as np
import pytest

from tests.frontends.tflite.cases import typed

REDUCTIONS = {
    "SUM MEAN REDUCE_PROD": "float32 int32 int64",
    "REDUCE_MAX REDUCE_MIN": "float32 int32 qint8 quint8",
    "REDUCE_ANY REDUCE_ALL": "bool",
}


@pytest.mark.parametrize(("kind", "dtype"), typed(REDUCTIONS))
def test_reduce(cases, kind, dtype):
    for c in cases:
        shape = c.shape(1, 2 if kind == "REDUCE_PROD" else 4)
        axes = c.integers([c.axis(len(shape)) for _ in range(c.between(0, 3))])
        x = c.random(shape, dtype, -2, 2) if kind == "REDUCE_PROD" else c.random(shape, dtype)
        c.check(kind, [x, axes], "ReducerOptions", gives=dtype, keep_dims=c.flag())


@pytest.mark.parametrize(("kind", "dtype"), typed({"Max Min": "float32 int32 qint8 quint8 bool"}))
def test_arg_reduce_takes_the_first_of_equals(cases, kind, dtype):
    for c in cases:
        shape, (gives, number) = c.shape(), c.pick(("int32", 2), ("int64", 4))
        inputs = [c.random(shape, dtype, 0, 3), c.integers([c.axis(len(shape))])]
        c.check(f"ARG_{kind.upper()}", inputs, f"Arg{kind}Options", gives=gives, output_type=number)


def test_softmax(cases):
    for c in cases:
        c.check("SOFTMAX", [c.random(c.shape())], "SoftmaxOptions", beta=c.pick(1.0, 0.3, 2.0))


@pytest.mark.parametrize("kind", ["LOG_SOFTMAX", "L2_NORMALIZATION"])
def test_normalizing_the_last_axis(cases, kind):
    for c in cases:
        options = "L2NormOptions" if kind == "L2_NORMALIZATION" else None
        c.check(kind, [c.random(c.shape())], options)


def test_l2_normalization_of_tiny_numbers(cases):
    c = cases[0]
    x = c.feed(np.array([[0, 0], [3e-8, 4e-8], [3e-5, 4e-5]], np.float32))
    c.check("L2_NORMALIZATION", [x], "L2NormOptions")


def test_local_response_normalization(cases):
    for c in cases:
        fields = {name: c.rng.uniform(0.2, 2) for name in ("bias", "alpha", "beta")}
        fields["radius"] = c.between(0, 6)
        x, table = c.random(c.shape(4)), "LocalResponseNormalizationOptions"
        # LiteRT's reference kernel leaves the last channel out of the window.
        c.check("LOCAL_RESPONSE_NORMALIZATION", [x], table, reference=False, **fields)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_cumsum(cases, dtype):
    for c in cases:
        shape, flags = c.shape(), {"exclusive": c.flag(), "reverse": c.flag()}
        inputs = [c.random(shape, dtype), c.integers(c.axis(len(shape)))]
        c.check("CUMSUM", inputs, "CumsumOptions", gives=dtype, **flags)


@pytest.mark.parametrize("dtype", ["float32", "int32", "qint8", "quint8"])
def test_top_k(cases, dtype):
    for c in cases:
        shape = c.shape()
        inputs = [c.random(shape, dtype, 0, 3), c.integers(c.between(1, shape[-1]))]
        c.check("TOPK_V2", inputs, gives=[dtype, "int32"])


@pytest.mark.parametrize("kind", ["REAL", "IMAG", "COMPLEX_ABS"])
def test_fourier_transform_crops_or_pads(cases, kind):
    for c in cases:
        x = c.random([*c.shape(0, 2), c.pick(1, 3, 8), c.between(3, 20)])
        lengths = c.integers([c.pick(1, 2, 4), c.pick(4, 16)])
        c.check(kind, [c.apply("RFFT2D", [x, lengths], dtype="complex64")])


def test_a_spectrum_can_be_reshaped_as_in_a_spectrogram(cases):
    c = cases[0]
    spectrum = c.apply("RFFT2D", [c.random([5, 1, 400]), c.integers([1, 512])], dtype="complex64")
    frames = c.apply("RESHAPE", [spectrum, c.integers([5, 257])], dtype="complex64")
    shape = c.apply("SHAPE", [frames], "ShapeOptions", dtype="int32", out_type=2)
    c.compare(c.apply("COMPLEX_ABS", [frames]), shape)
