"""Sizes at which an operator takes another algorithm, so that its cost keeps to its work."""

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd.target import host_instruction_sets
from tests.frontends.onnx.files import (
    assert_agree,
    floats,
    ints,
    noise,
    one_operator,
    runtime_session,
)


def assert_like_runtime(backend, model, x, **tolerance):
    content = model.SerializeToString()
    expected = runtime_session(content).run(None, {"x": x})
    assert_agree(gi.compile(content, [backend]).run({"x": x}), expected, **tolerance)


def top_k(x, k, backend, **options):
    b = gi.GraphBuilder()
    results = b.layer(gi.layers.TopK(k=k, **options), b.input("x", x.shape, x.dtype))
    for name, value in zip("yi", results, strict=True):
        b.output(name, value)
    return gi.compile(b.build(), [backend]).run({"x": x}).values()


@pytest.mark.parametrize(
    ("each_backend", "n", "k"),
    [("cpu_simd", 1000, k) for k in (24, 25, 200, 1000)] + [("cl", 777, 200)],
    indirect=["each_backend"],
)
def test_top_k_keeps_equal_elements_in_order(each_backend, n, k):
    x = np.round(noise(3, n) * 20)
    x[1], x[2, ::7] = np.sort(x[1]), np.nan

    values, indices = top_k(x, k, each_backend, axis=1)

    expected = np.argsort(-np.nan_to_num(x, nan=np.inf), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_top_k_orders_the_ends_of_a_type(monkeypatch, dtype):
    monkeypatch.setenv("GRAPHIR_CPU_TARGET", list(host_instruction_sets())[-1])
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).choice(np.array([limits.min, 1, limits.max], dtype), (150, 2))

    for k in (3, 30, 140):
        _, indices = top_k(x, k, "cpu_simd", axis=0, largest=False)
        np.testing.assert_array_equal(indices, np.argsort(x, axis=0, kind="stable")[:k])


def transformed(backend, x, length, **options):
    model = one_operator("DFT", x, np.int64(length), opset=20, **options)
    return gi.compile(model.SerializeToString(), [backend])(x) @ [1, 1j][: 2 - (len(options) == 2)]


def assert_near(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("length", [65, 67, 400, 257, 2 * 263, 8192, 48_000])
@pytest.mark.parametrize("given", [0.7, 1.2])
def test_transforms_of_any_length(length, given):
    x = noise(2, int(length * given), 2)
    z = (x @ [1, 1j]).astype(complex)

    assert_near(transformed("ref", x, length), np.fft.fft(z, length))
    assert_near(transformed("ref", x, length, inverse=1), np.fft.ifft(z, length))
    assert_near(transformed("ref", x[..., :1], length, onesided=1), np.fft.rfft(z.real, length))
    assert_near(transformed("ref", x, length, inverse=1, onesided=1), np.fft.irfft(z, length))


@pytest.mark.parametrize(
    ("parts", "options", "formula"),
    [
        (2, {}, np.fft.fft),
        (2, {"inverse": 1}, np.fft.ifft),
        (1, {"onesided": 1}, lambda z: np.fft.rfft(z.real)),
        (2, {"inverse": 1, "onesided": 1}, np.fft.irfft),
    ],
)
def test_one_program_transforms_every_length(parts, options, formula):
    model = one_operator("DFT", noise(2, 5, parts), opset=20, **options)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "n"
    compiled = gi.compile(model.SerializeToString(), ["ref"])

    for length in (3, 997, 2048, 9001):
        x = noise(2, length, parts)
        found = compiled(x)
        assert_near(found @ [1, 1j][: found.shape[-1]], formula(x @ [1, 1j][:parts] + 0j))
    assert not compiled._source.reasons


def test_a_long_transform_on_each_backend(each_backend):
    x = noise(3, 5000, 2)
    assert_near(transformed(each_backend, x, 5000), np.fft.fft(x @ [1, 1j]))


@pytest.mark.parametrize(("frame", "step"), [(400, 160), (128, 128), (20, 33), (80, 2)])
def test_frames_of_a_short_time_transform(frame, step):
    x = noise(2, 1000, 1)
    model = one_operator("STFT", x, np.int64(step), noise(frame))
    assert_like_runtime("cpu_simd", model, x, share=1e-4)


@pytest.mark.parametrize("seed", range(24))
def test_blocks_are_added_back_into_an_image(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    block, strides, dilations = rng.integers(1, [[6], [4], [3]], (3, rank))
    pads = rng.integers(0, 3, 2 * rank)
    reach = (block - 1) * dilations + 1
    image = reach + rng.integers(0, 7, rank)
    counts = (image + pads[:rank] + pads[rank:] - reach) // strides + 1
    x = noise(2, 3 * block.prod(), counts.prod())
    steps = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    model = one_operator("Col2Im", x, ints(*image), ints(*block), **steps)

    found = gi.compile(model.SerializeToString(), ["ref" if seed > 3 else "cpu_simd"])(x)

    expected = np.zeros((2, 3, *(image + pads[:rank] + pads[rank:])), np.float32)
    for tap in np.ndindex(*block):
        first = tap * dilations
        places = map(slice, first, first + (counts - 1) * strides + 1, strides)
        expected[:, :, *places] += x.reshape(2, 3, *block, *counts)[:, :, *tap]
    expected = expected[:, :, *map(slice, pads[:rank], pads[:rank] + image)]
    np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((1, 2, 900), {"kernel_shape": [403], "pads": [100, 7]}),
        ((1, 2, 900), {"kernel_shape": [171], "strides": [6], "dilations": [3], "ceil_mode": 1}),
        ((2, 3, 30, 41), {"kernel_shape": [13, 22], "strides": [1, 2], "pads": [6, 3, 0, 9]}),
        ((1, 2, 60, 90), {"kernel_shape": [40, 30], "strides": [1, 20]}),
    ],
)
def test_wide_pools(each_backend, operator, shape, window):
    x = noise(*shape)
    assert_like_runtime(each_backend, one_operator(operator, x, opset=19, **window), x)


@pytest.mark.parametrize(
    ("image", "kernel", "groups", "options"),
    [
        ((7,), (70,), 1, {"strides": [20], "pads": [25, 3]}),
        ((3, 4), (11, 4), 2, {"strides": [5, 6], "pads": [7, 0, 1, 2], "output_padding": [3, 0]}),
        ((3, 2), (16, 16), 4, {"strides": [8, 8], "pads": [4] * 4}),
        ((2, 2), (70, 70), 1, {"strides": [70, 70]}),
        ((2, 3), (3, 9), 2, {"strides": [12, 4], "pads": [1, 0, 0, 2]}),
        ((3, 3), (5, 2), 1, {"strides": [6, 7], "dilations": [2, 3], "pads": [1, 0, 0, 2]}),
        ((2, 3, 2), (3, 5, 7), 1, {"strides": [2, 5, 4]}),
    ],
)
def test_transposed_convolutions_with_long_strides(image, kernel, groups, options):
    x, w, bias = noise(2, 4, *image), noise(4, 4 // groups, *kernel), noise(4)
    model = one_operator("ConvTranspose", x, w, bias, group=groups, **options)
    assert_like_runtime("cpu_simd", model, x)


@pytest.mark.parametrize(
    "options", [{"group": 2, "pads": [70, 3], "strides": [3]}, {"dilations": [2]}]
)
def test_convolutions_with_long_windows(options):
    x, w = noise(2, 6, 400), noise(10, 6 // options.get("group", 1), 140)
    assert_like_runtime("cpu_simd", one_operator("Conv", x, w, noise(10), **options), x)


@pytest.mark.parametrize(("count", "most", "size"), [(3000, 400, 0.1), (700, 700, 0.9)])
def test_suppression_of_many_boxes(count, most, size):
    rng = np.random.default_rng(0)
    starts, scores = rng.random((1, count, 2), np.float32), rng.random((1, 2, count), np.float32)
    boxes = np.concatenate([starts, starts + size * rng.random(starts.shape, np.float32)], axis=2)
    model = one_operator("NonMaxSuppression", boxes, scores, ints(most), floats(0.3), floats(0.2))
    assert_like_runtime("cpu_simd", model, boxes)


def test_a_wide_response_window(each_backend):
    x = noise(1, 350, 2, 3)
    assert_like_runtime(each_backend, one_operator("LRN", x, size=301, alpha=2.0), x)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_products_of_other_types(dtype):
    x, w = ((noise(*shape) * 9).astype(dtype) for shape in ((5, 130), (130, 150)))
    assert_like_runtime("cpu_simd", one_operator("MatMul", x, w), x)


@pytest.mark.parametrize("kind", ["computed", "int8"])
def test_long_strides_with_other_weights(kind):
    b, rng = gi.GraphBuilder(), np.random.default_rng(0)
    layer = gi.layers.TransposeConv(strides=(9, 6), dilations=(1, 1), padding=((2, -1), (-7, 3)))
    if kind == "computed":
        feeds = {"x": noise(1, 3, 4, 5), "w": noise(2, 7, 12, 5), "bias": noise(2)}
        b.output("y", b.layer(layer, *(b.input(name, x.shape) for name, x in feeds.items())))
    else:
        feeds = {"x": rng.integers(-128, 128, (1, 3, 4, 5), np.int8)}
        x = b.input("x", (1, 3, 4, 5), kind, gi.Quantization(0.1, 9))
        scales = gi.Quantization([0.001, 0.002], axis=0)
        w = b.constant(rng.integers(-127, 128, (2, 7, 12, 5)), kind, scales)
        b.output("y", b.layer(layer, x, w, b.constant([500, -900])))

    found, expected = (gi.compile(b.build(), [name], exact=True) for name in ("cpu_simd", "ref"))

    assert_agree(found.run(feeds), expected.run(feeds).values())
