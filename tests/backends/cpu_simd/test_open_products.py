"""Volumes, and products, means and blends of codes, keep one program for every size."""

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd import CpuSimdBackend, executable
from tests.backends.cpu_simd.fences import fences
from tests.frontends.onnx.files import assert_agree, noise, parse, runtime_session
from tests.kernel.running import TARGETS


def results(model, inputs, monkeypatch, **options):
    """With no way to compile more."""
    with fences():
        compiled = gi.compile(model, ["cpu_simd"], threads=2, **options)
        monkeypatch.delattr(executable.Executable, "_generate")
        return [compiled.run(feeds) for feeds in inputs]


@pytest.mark.parametrize(
    "layer",
    [
        "Conv <pads = [1, 1, 1, 1, 1, 1]>",
        "Conv <strides = [2, 1, 2], pads = [2, 0, 1, 0, 1, 1]>",
        "Conv <dilations = [2, 1, 1], pads = [5, 1, 1, 4, 1, 1]>",
        "ConvTranspose <strides = [2, 2, 2], pads = [1,1,1, 1,1,1], output_padding = [1, 1, 1]>",
        "ConvTranspose <strides = [3, 1, 2]>",
    ],
)
def test_volumes(layer, monkeypatch):
    text = f"(float[N, 6, D, H, W] x) => (float[?, 6, ?, ?, ?] y) {{ y = {layer} (x, w) }}"
    model = parse(text, w=noise(6, 6, 3, 3, 3))
    shapes = [(1, 6, 3, 4, 5), (2, 6, 8, 7, 19), (3, 6, 5, 16, 4)]
    inputs = [{"x": noise(*shape)} for shape in shapes]
    session = runtime_session(model.SerializeToString())

    for feeds, found in zip(inputs, results(model, inputs, monkeypatch), strict=True):
        assert_agree(found, session.run(None, feeds))


@pytest.mark.parametrize("depth", ["K", 64, 300])
def test_sums_of_codes_are_exact(depth, monkeypatch):
    model = parse(
        f"""(uint8[B, M, {depth}] a, int8[B, {depth}, N] b) => (int32[B, M, N] y) {{
            y = MatMulInteger(a, b, a_zero, b_zero)
        }}""",
        a_zero=np.uint8(254),
        b_zero=np.int8(-128),
    )
    rng, inputs = np.random.default_rng(0), []
    for size in (2, 37, 4001) if depth == "K" else (depth,):
        # The sums are as large as they can be, and odd, which a float32 cannot hold.
        a, b = rng.integers(0, 3, (2, 5, size), np.uint8), rng.integers(125, 128, (2, size, 19))
        inputs.append({"a": a, "b": b.astype(np.int8)})

    for x, found in zip(inputs, results(model, inputs, monkeypatch), strict=True):
        expected = (x["a"].astype(int) - 254) @ (x["b"].astype(int) + 128)
        np.testing.assert_array_equal(found["y"], expected)


def test_a_depth_past_what_floats_hold_is_still_exact():
    model = parse("(uint8[1, K] a, uint8[K, N] b) => (int32[1, N] y) { y = MatMulInteger(a, b) }")
    a, b = np.full((1, 9001), 255, np.uint8), np.full((9001, 3), 255, np.uint8)

    assert (gi.compile(model, ["cpu_simd"])(a, b) == 9001 * 255 * 255).all()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_a_quantized_mean_has_the_bits_of_ref(dtype, monkeypatch):
    b, rng, limits = gi.GraphBuilder(), np.random.default_rng(0), np.iinfo(dtype)
    x = b.input("x", (2, "height", "width", 9), dtype, gi.Quantization(0.05, 0))
    b.output("y", b.mean(x, (1, 2), quantization=gi.Quantization(0.031, 0)))
    shapes = [(2, height, width, 9) for height, width in [(2, 2), (3, 5), (16, 16), (33, 70)]]
    inputs = [{"x": rng.integers(limits.min, limits.max // 2, shape, dtype)} for shape in shapes]
    reference = gi.compile(b.build(), ["ref"])

    for feeds, found in zip(inputs, results(b.build(), inputs, monkeypatch), strict=True):
        np.testing.assert_array_equal(found["y"], reference.run(feeds)["y"])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
def test_a_quantized_resize_has_the_bits_of_ref(dtype, coordinates, monkeypatch):
    b, rng, limits = gi.GraphBuilder(), np.random.default_rng(0), np.iinfo(dtype)
    x = b.input("x", (2, "height", "width", 5), dtype, gi.Quantization(0.05, 0))
    size = x.shape[1] * 3 + 1, (x.shape[2] + 1) // 2
    b.output("y", b.resize(x, size, method="linear", coordinates=coordinates))
    shapes = [(2, height, width, 5) for height, width in [(2, 2), (3, 5), (16, 16), (33, 70)]]
    inputs = [{"x": rng.integers(limits.min, limits.max, shape, dtype)} for shape in shapes]
    reference = gi.compile(b.build(), ["ref"])

    for feeds, found in zip(inputs, results(b.build(), inputs, monkeypatch), strict=True):
        np.testing.assert_array_equal(found["y"], reference.run(feeds)["y"])


@pytest.mark.parametrize("target", TARGETS)
def test_products_in_float64(target):
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    x, w, bias = (rng.standard_normal(shape) for shape in [(2, 13, 21), (75, 21), (75,)])
    given = b.input("x", (2, "rows", 21), "float64")
    dense = b.fully_connected(given, *(b.constant(each, "float64") for each in (w, bias)))
    b.output("y", b.relu(b.matmul(b.transpose(given, (0, 2, 1)), dense)))

    with fences():
        y = gi.compile(b.build(), [CpuSimdBackend(target)], threads=2)(x)

    np.testing.assert_allclose(y, np.maximum(x.swapaxes(1, 2) @ (x @ w.T + bias), 0), atol=1e-11)
