"""What keyword spotters and spectrum models need, and ai-edge-quantizer's own operator."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import graphir as gi
from tests.frontends.onnx.files import noise
from tests.frontends.tflite.writer import LiteRT, Writer, run_litert

Z = (noise(2, 3) + 1j * noise(3, 2).T).astype(np.complex64)


def pairs(z):
    return np.ascontiguousarray(z)[..., None].view(np.float32)


@pytest.mark.parametrize(("rank", "has_bias"), [(1, True), (2, False), (3, True)])
def test_svdf_on_integers_has_litert_s_bits(rank, has_bias, each_backend):
    rng, w = np.random.default_rng(rank), Writer()
    batch, features, units, memory = 2, 9, 5, 4
    filters = units * rank
    inputs = [
        w.input((batch, features), "int8", scale=0.03, zero_point=-7),
        w.constant(rng.integers(-127, 128, (filters, features), np.int8), scale=0.011),
        w.constant(rng.integers(-3000, 3000, (filters, memory), np.int16), scale=1.3e-4),
        w.constant(rng.integers(-(10**7), 10**7, units, np.int32), scale=1) if has_bias else None,
        w.tensor("int16", (batch, filters * memory), scale=4.1e-4, variable=True),
    ]
    y = w.tensor("int8", scale=0.07, zero_point=-20)
    w.operator("SVDF", inputs, [y], "SVDFOptions", rank=rank, fused_activation_function=1)
    model, litert = gi.compile(data := w.finish(y), [each_backend], exact=True), LiteRT(data)

    for x in rng.integers(-128, 128, (40, batch, features), np.int8):
        np.testing.assert_array_equal(model(x), *litert(x), strict=True)


def test_a_filtered_spectrum_matches_litert():
    w = Writer()
    x, gains = w.input((2, 1, 8)), w.input((5,))
    spectrum = w.apply("RFFT2D", [x, w.constant([1, 8])], dtype="complex64")
    for factor in w.apply("CAST", [gains], dtype="complex64"), w.constant(Z.ravel()[:5]):
        spectrum = w.apply("MUL", [spectrum, factor], "MulOptions", dtype="complex64")
    data, inputs = w.finish(spectrum, w.apply("CAST", [spectrum])), [noise(2, 1, 8), noise(5)]

    z, real = gi.compile(data)(*inputs)

    expected = run_litert(data, inputs)
    np.testing.assert_allclose(z.view(np.complex64)[..., 0], expected[0], atol=1e-5, strict=True)
    np.testing.assert_allclose(real, expected[1], atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("kind", "others", "expected"),
    [
        ("SUB", [Z[0]], Z - Z[0]),
        ("DIV", [Z[0]], Z / Z[0]),
        ("CONCATENATION", [Z[:1]], np.concatenate([Z, Z[:1]])),
        ("PAD", [[[1, 0], [0, 2]]], np.pad(Z, [(1, 0), (0, 2)])),
        ("GATHER", [[1, 1, 0]], Z[[1, 1, 0]]),
        ("TILE", [[2, 1]], np.tile(Z, (2, 1))),
        ("TRANSPOSE", [[1, 0]], Z.T),
        ("SUM", [[1]], Z.sum(1)),
    ],
)
def test_complex_arithmetic_matches_numpy(kind, others, expected):
    w = Writer()
    inputs = [w.input((2, 3), "complex64"), *map(w.constant, others)]
    model = gi.compile(w.finish(w.apply(kind, inputs, dtype="complex64")), ["ref"])

    np.testing.assert_allclose(model(pairs(Z)), pairs(expected), atol=1e-6, strict=True)


def test_an_operator_that_takes_no_complex_tensor_says_so():
    w = Writer()

    with pytest.raises(gi.UnsupportedError, match=r"TANH.*complex64 tensor 't0'"):
        gi.load(w.finish(w.apply("TANH", [w.input((2,), "complex64")], dtype="complex64")))


@pytest.mark.parametrize("size", [2, 32, 256])
def test_a_hadamard_rotation_matches_litert(size):
    w, x = Writer(), noise(1, 3, 512)
    y = w.tensor(shape=x.shape)
    options = flexbuffers.Dumps({"hadamard_size": size, "random_binary_vector": [1] * size})
    w.operator("aeq.hadamard_rotation", [w.input(x.shape)], [y], custom=options)
    data = w.finish(y)

    np.testing.assert_allclose(gi.compile(data, ["ref"])(x), *run_litert(data, [x]), atol=1e-5)
