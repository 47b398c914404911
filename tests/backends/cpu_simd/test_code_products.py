"""ONNX's QDQ, integer and dynamically quantized products, and weights of 8 bits beside floats."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphir as gi
from graphir.backends.cpu_simd import CpuSimdBackend
from graphir.backends.cpu_simd.native.dots import byte_dot
from graphir.backends.cpu_simd.target import host_instruction_sets, host_target
from graphir.layers.products import CodeProduct
from graphir.tensor import DType
from tests.backends.cpu_simd.integer_cases import codes
from tests.frontends.onnx.files import (
    assert_agree,
    noise,
    one_operator,
    parse,
    runtime_session,
    save,
)
from tests.passes.graphs import optimised


def random(shape, dtype, spread="any"):
    return codes(np.random.default_rng(shape), shape, dtype, spread)


def products(path):
    """The layers that multiply, after the passes."""
    kinds = ("Conv", "TransposeConv", "FullyConnected", "MatMul")
    return [node for node in optimised(gi.load(path)) if node.layer.kind in kinds]


def check(folder, model, feeds, target=None, oracle=runtime_session, **tolerance):
    """It multiplies codes, gives ref's bits if asked to, and agrees with ONNX Runtime."""
    path = save(folder, model)
    assert {node.inputs[1].info.dtype.itemsize for node in products(path)} == {1}
    expected = oracle(model.SerializeToString()).run(None, feeds)
    backends = [CpuSimdBackend(target)]
    assert_agree(gi.compile(path, backends=backends).run(feeds), expected, **tolerance)
    exact, ref = (gi.compile(path, backends=b, exact=True).run(feeds) for b in (backends, ["ref"]))
    np.testing.assert_equal(exact, ref)


@pytest.mark.parametrize("target", host_instruction_sets())
def test_a_dynamically_quantized_product(tmp_path, target):
    model = parse(
        """(float[2,5,24] x) => (float[2,5,19] y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(q, w, zero, w_zero)
            real = Cast<to=1>(sums)
            scales = Mul(scale, w_scales)
            scaled = Mul(real, scales)
            y = Add(bias, scaled)
        }""",
        w=random((24, 19), "int8"),
        w_zero=np.zeros(19, np.int8),
        w_scales=np.abs(noise(19)) / 100,
        bias=noise(19),
    )
    # Without VNNI, ONNX Runtime's own MatMulInteger saturates on these weights.
    check(tmp_path, model, {"x": noise(2, 5, 24)}, target, ReferenceEvaluator)


@pytest.mark.parametrize("pads", [0, 1])
@pytest.mark.parametrize("group", [1, 4])
def test_a_dynamically_quantized_convolution(tmp_path, pads, group):
    model = parse(
        f"""(float[1,4,5,6] x) => (int32[1,8,?,?] y) {{
            q, scale, zero = DynamicQuantizeLinear(x)
            y = ConvInteger<pads={[pads] * 4}, group={group}>(q, w, zero, w_zero)
        }}""",
        w=random((8, 4 // group, 3, 3), "uint8"),
        w_zero=np.uint8(99),
    )
    check(tmp_path, model, {"x": noise(1, 4, 5, 6)})


@pytest.mark.parametrize(
    "x",
    [np.zeros(9), np.arange(1, 10), -np.arange(1, 10), [-0.0] * 9, [1, np.nan, -3] * 3],
    ids=str,
)
def test_dynamic_quantization_of_odd_ranges(tmp_path, x):
    x = np.array(x, np.float32).reshape(3, 3)
    path = save(tmp_path, one_operator("DynamicQuantizeLinear", x, outputs=3))

    found, expected = (gi.compile(path, backends=[b], exact=True)(x) for b in ("cpu_simd", "ref"))

    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    ("x_type", "w_type"), [("uint8", "int8"), ("int8", "int8"), ("uint8",) * 2]
)
def test_matmul_integer_with_extreme_codes(tmp_path, x_type, w_type):
    x, w = random((3, 64), x_type, "ends"), random((64, 5), w_type, "ends")
    zeros = random((), x_type, "high"), random((5,), w_type, "ends")
    path = save(tmp_path, one_operator("MatMulInteger", x, w, *zeros))

    y = gi.compile(path, backends=["cpu_simd"])(x)

    assert [type(node.layer) for node in products(path)] == [CodeProduct]
    np.testing.assert_array_equal(y, (x.astype(int) - zeros[0]) @ (w.astype(int) - zeros[1]))


def qdq_model(tail, bias="whole_bias"):
    w_scales = (np.abs(noise(6)) + 1) / 1000
    return parse(
        f"""(float[1,3,6,6] x) => (uint8[1,6,?,?] y) {{
            q = QuantizeLinear(x, x_scale, x_zero)
            real = DequantizeLinear(q, x_scale, x_zero)
            w = DequantizeLinear<axis=0>(w_codes, w_scales)
            whole_bias = DequantizeLinear<axis=0>(bias_codes, bias_scales)
            sums = Conv<pads=[1,1,1,1]>(real, w, {bias})
            {tail}
            y = QuantizeLinear(result, y_scale, y_zero)
        }}""",
        x_scale=np.float32(0.03),
        x_zero=np.uint8(120),
        w_codes=random((6, 3, 3, 3), "int8"),
        w_scales=w_scales,
        bias_codes=np.arange(-3000, 3000, 1000, np.int32),
        bias_scales=w_scales * np.float32(0.03),
        float_bias=noise(6),
        y_scale=np.float32(0.02),
        y_zero=np.uint8(100),
    )


POOLED = """early = QuantizeLinear(sums, y_scale, y_zero)
            again = DequantizeLinear(early, y_scale, y_zero)
            result = MaxPool<kernel_shape=[2,2]>(again)"""


@pytest.mark.parametrize("tail", ["result = Identity(sums)", "result = Relu(sums)", POOLED])
def test_a_qdq_convolution_becomes_a_quantized_one(tmp_path, tail):
    check(tmp_path, model := qdq_model(tail), {"x": noise(1, 3, 6, 6)}, steps=1)

    kinds = [node.layer.kind for node in optimised(gi.load(save(tmp_path, model)))]
    assert kinds.count("Quantize") == 1
    assert "Dequantize" not in kinds


@pytest.mark.parametrize(
    ("tail", "bias"),
    [("result = LeakyRelu(sums)", "whole_bias"), ("result = Relu(sums)", "float_bias")],
)
def test_a_qdq_convolution_with_floats_after_it(tmp_path, tail, bias):
    check(tmp_path, qdq_model(tail, bias), {"x": noise(1, 3, 6, 6)}, steps=1)


def test_scales_along_the_summed_axis_leave_a_float_product(tmp_path):
    model = parse(
        """(uint8[2,4] q) => (float[2,4] y) {
            x = DequantizeLinear(q, x_scale)
            w = DequantizeLinear<axis=0>(w_codes, w_scales)
            y = MatMul(x, w)
        }""",
        x_scale=np.float32(0.5),
        w_codes=random((4, 4), "int8"),
        w_scales=np.float32([1, 2, 3, 4]),
    )
    q, path = random((2, 4), "uint8"), save(tmp_path, model)

    found = gi.compile(path, backends=["cpu_simd"]).run({"q": q})

    assert_agree(found, runtime_session(model.SerializeToString()).run(None, {"q": q}))


def dynamic_range(x, w, scales):
    b = gi.GraphBuilder()
    weights = b.dequantize(b.constant(w, w.dtype, gi.Quantization(scales, axis=0)))
    b.output("y", b.layer(gi.layers.FullyConnected(), b.input("x", x.shape), weights))
    return b.build()


@pytest.mark.parametrize("depth", [130, 3000])
def test_floats_beside_codes_keep_the_precision_of_each_row(depth):
    x = noise(4, depth) * np.float32([[1e-12], [1], [1e12], [0]])
    w, scales = random((40, depth), "int8"), np.abs(noise(40)) + 1
    graph = dynamic_range(x, w, scales)

    y = gi.compile(graph, backends=["cpu_simd"])(x)

    assert any(isinstance(node.layer, CodeProduct) for node in optimised(graph))
    expected = x.astype(float) @ w.T * scales
    assert (np.abs(y - expected) <= 2e-6 * np.abs(expected).max(1, keepdims=True)).all()


@pytest.mark.parametrize("large", [3e3, 1e5, 1e20])
def test_small_features_survive_beside_a_large_one(large):
    x, w = noise(3, 256), random((70, 256), "int8")
    x[:, 0], w[:, 0] = large, 0

    y = gi.compile(dynamic_range(x, w, np.ones(70)), backends=["cpu_simd"])(x)

    assert_agree({"y": y}, [(x.astype(float) @ w.T).astype(np.float32)], share=2e-6)


@pytest.mark.parametrize("large", [4, 8, 12, 30, 100, 400])
@pytest.mark.parametrize("every", [9, 128, 512])
def test_the_error_stays_small_whatever_the_large_features(large, every):
    x, w = noise(29, 512), random((256, 512), "int8")
    x[::3, ::every], w[:, ::every] = large, 0

    y = gi.compile(dynamic_range(x, w, np.ones(256)), backends=["cpu_simd"])(x)

    expected = x.astype(float) @ w.T
    assert (np.abs(y - expected) <= 1e-4 * np.abs(expected).max(1, keepdims=True)).all()


@pytest.mark.parametrize("rows", [1, 50])
def test_on_request_floats_beside_codes_are_rounded_to_bytes(rows):
    x, w = noise(rows, 256), random((70, 256), "int8")
    graph, expected = dynamic_range(x, w, np.ones(70)), x.astype(float) @ w.T

    y = gi.compile(graph, backends=["cpu_simd"], precision="dynamic_int8")(x)

    error = np.abs(y - expected).max() / np.abs(expected).max()
    assert error < 2e-2
    assert error > 2e-4 or byte_dot(host_target(), DType.INT8) is None


def test_a_large_feature_leaves_the_bits_of_other_rows_alone():
    x, w = noise(13, 256), random((70, 256), "int8")
    model = gi.compile(dynamic_range(x, w, np.ones(70)), backends=["cpu_simd"])
    before = model(x)

    x[[1, 12], 200] = 100

    np.testing.assert_array_equal(np.delete(model(x), [1, 12], 0), np.delete(before, [1, 12], 0))


@pytest.mark.parametrize(("dtype", "zero"), [("int8", 0), ("uint8", 128), ("uint8", 3)])
@pytest.mark.parametrize("window", [(3, 3), (1, 9), (2, 2, 2)])
def test_floats_are_convolved_with_codes(window, dtype, zero):
    x, w = noise(1, *[10] * len(window), 32), random((24, *window, 32), dtype)
    b, ones = gi.GraphBuilder(), (1,) * len(window)
    conv = gi.layers.Conv(strides=ones, dilations=ones, padding=((1, 1),) * len(window))
    weights = b.dequantize(b.constant(w, dtype, gi.Quantization(0.5, zero)))
    b.output("y", b.layer(conv, b.input("x", x.shape), weights))

    found, expected = (gi.compile(b.build(), [name]).run({"x": x}) for name in ("cpu_simd", "ref"))

    assert_agree(found, expected.values())


def test_nan_beside_codes_spoils_only_its_row():
    x = noise(2, 128)
    x[0, 5] = np.nan

    y = gi.compile(dynamic_range(x, random((32, 128), "int8"), np.ones(32)))(x)

    assert np.isnan(y[0]).all()
    assert np.isfinite(y[1]).all()


@pytest.mark.parametrize("target", host_instruction_sets())
def test_threads_share_a_dynamic_quantization_of_any_size(target):
    b = gi.GraphBuilder()
    for at, result in enumerate(b.dynamic_quantize(b.input("x", ("n", "m")))):
        b.output(f"y{at}", result)
    backends = CpuSimdBackend(target), "ref"
    model, reference = (gi.compile(b.build(), [each], threads=3) for each in backends)

    for x in (noise(1, 1), noise(0, 4), -abs(noise(3, 37)), abs(noise(2, 9)), noise(301, 333)):
        np.testing.assert_equal(model.run({"x": x}), reference.run({"x": x}))
