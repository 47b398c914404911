"""Options and older opsets that the node tests leave out, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from tests.frontends.onnx.files import (
    assert_agree,
    assert_matches_runtime,
    floats,
    ints,
    noise,
    on_ref,
    one_operator,
    parse,
)
from tests.machines import skip_unless_x86

IMAGE = noise(2, 4, 7, 9)
SCALE, ZERO = np.float32(0.05), np.uint8(120)
AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def codes(*shape, dtype=np.uint8):
    """Signed ones are small, so that ONNX Runtime's 16-bit sums never saturate."""
    low, high = (0, 256) if dtype is np.uint8 else (-60, 60)
    return np.random.default_rng(shape).integers(low, high, shape, dtype)


@pytest.fixture
def check(tmp_path):
    def check(operator, x, *weights, steps=0, **attributes):
        model = one_operator(operator, x, *weights, **attributes)
        assert_matches_runtime(tmp_path, model, {"x": x}, steps=steps)

    return check


def random_window(seed):
    """An input with 4 channels, a kernel, and the attributes of a window over it."""
    rng = np.random.default_rng(seed)
    rank, auto_pad = 1 + seed % 3, AUTO_PADS[max(seed % 6 - 2, 0) if seed % 5 else 1 + seed % 3]
    kernel = rng.integers(2, 4, rank).tolist()
    attributes = {"auto_pad": auto_pad, "strides": rng.integers(1, 3, rank).tolist()}
    if auto_pad == "NOTSET":
        attributes["pads"] = rng.integers(0, 2, 2 * rank).tolist()
        attributes["dilations"] = rng.integers(1, 3, rank).tolist()
    return noise(2, 4, *rng.integers(5, 9, rank)), kernel, attributes


@pytest.mark.parametrize("seed", range(24))
def test_convolutions(check, seed):
    x, kernel, attributes = random_window(seed)
    group = (1, 2, 4, 1)[seed % 4]
    check("Conv", x, noise(8, 4 // group, *kernel), noise(8), group=group, **attributes)
    if "pads" in attributes:
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    check("ConvTranspose", x, noise(4, 3, *kernel), noise(3 * group), group=group, **attributes)


@pytest.mark.parametrize("size", [(12, 16), (14, 17), (15, 19), (16, 20)])
def test_transposed_convolution_to_a_given_size(check, size):
    check("ConvTranspose", IMAGE, noise(4, 2, 3, 3), strides=[2, 2], output_shape=size)


@pytest.mark.parametrize("seed", range(24))
def test_pools(check, seed):
    x, kernel, attributes = random_window(seed)
    attributes |= {"kernel_shape": kernel, "opset": 19}
    attributes["ceil_mode"] = seed // 6 % 2 if "pads" in attributes else 0
    check("MaxPool", x, outputs=2, storage_order=seed % 2, **attributes)
    check("AveragePool", x, count_include_pad=seed % 2, **attributes)
    check("LpPool", x, p=1 + seed % 3, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "place", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize(check, mode, place):
    options = {"mode": mode, "coordinate_transformation_mode": place, "nearest_mode": "floor"}
    for scales in (floats(1, 1, 2, 2), floats(1, 1, 0.6, 1.7)):
        check("Resize", IMAGE, floats(), scales, opset=11, **options)
    for sizes in (ints(2, 4, 13, 5), ints(2, 4, 1, 18)):
        check("Resize", IMAGE, None, None, sizes, opset=13, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_early_forms_of_resize(check, mode):
    check("Upsample", IMAGE, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    check("Upsample", IMAGE, floats(1, 1, 3, 2), opset=9, mode=mode)
    for scales in (floats(1, 1, 2.5, 2), floats(1, 1, 0.6, 0.4), floats(1, 1, 0.6, 1.5)):
        check("Resize", IMAGE, scales, opset=10, mode=mode)


@pytest.mark.parametrize(
    ("operator", "opset", "attributes"),
    [
        ("Clip", 7, {"min": -0.5}),
        ("Clip", 10, {"min": -0.5, "max": 0.25}),
        ("Pad", 7, {"pads": [0, 0, 1, -2, 0, 1, 2, 1], "value": 1.5}),
        ("Pad", 7, {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "mode": "reflect"}),
        ("Slice", 9, {"starts": [1, -5], "ends": [99, -1], "axes": [1, 3]}),
        ("Split", 7, {"split": [3, 4], "axis": 2, "outputs": 2}),
        ("Split", 11, {"axis": -1, "outputs": 3}),
        ("Unsqueeze", 11, {"axes": [-1, 1]}),
        ("TopK", 9, {"k": 3, "axis": 2, "outputs": 2}),
        ("Softmax", 7, {}),
        ("LogSoftmax", 11, {"axis": -2}),
        ("Hardmax", 11, {"axis": 2}),
        ("ReduceSum", 11, {"axes": [-1, 1], "keepdims": 0}),
        ("ReduceLogSumExp", 13, {"axes": [0, 2], "keepdims": 0}),
        ("ReduceL2", 7, {}),
        ("Dropout", 7, {"ratio": 0.3}),
        ("MeanVarianceNormalization", 9, {}),
        ("MeanVarianceNormalization", 13, {"axes": [1, 2]}),
        ("Celu", 12, {"alpha": 0.5}),
        ("LRN", 7, {"size": 3, "alpha": 0.1}),
        ("DepthToSpace", 7, {"blocksize": 2}),
    ],
)
def test_older_opsets(check, operator, opset, attributes):
    check(operator, IMAGE, opset=opset, **attributes)


@pytest.mark.parametrize("step", [-2, -1, 3])
def test_slice_clamps_its_bounds(check, step):
    for start, end in itertools.product([-(2**63), -10, -2, 4, 2**62], [-(2**63), -3, 0, 99]):
        check("Slice", IMAGE, ints(start), ints(end), ints(3), ints(step))


def test_constant_parameters_take_other_routes_than_fed_ones(check):
    check("Clip", IMAGE, None, np.float32(0.5))
    check("Clip", IMAGE, np.float32(1), np.float32(-1))
    check("Clip", ints(2**60 + 3, 0), np.int64(2**60 + 1))
    check("Pad", IMAGE, ints(1, 2), np.float32(7), ints(-1))
    check("Gather", IMAGE, np.int64(-2), axis=2)
    check("MatMul", IMAGE, noise(9, 3))
    check("MatMul", noise(9), noise(9, 3))
    check("Gemm", noise(5, 2), noise(3, 5), noise(1, 3), transA=1, transB=1, beta=0.5)
    check("Pow", IMAGE, np.int64(3))


def test_batch_norm_with_a_statistic_for_each_pixel(check):
    statistics = [np.abs(noise(4, 7, 9)) + at for at in range(4)]
    check("BatchNormalization", IMAGE, *statistics, opset=7, spatial=0)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(3, 1, 2, 4), (5, 4, 3)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij,ij->", [(2, 3), (1, 3), (2, 1)]),
        ("iji,jA", [(3, 2, 3), (2, 4)]),
        ("iii->i", [(3, 3, 3)]),
        ("ab,c->ca", [(2, 0), (3,)]),
    ],
)
def test_einsum_matches_numpy(tmp_path, equation, shapes):
    x, *others = (noise(*shape) for shape in shapes)
    model = on_ref(tmp_path, one_operator("Einsum", x, *others, equation=equation))
    assert_agree(model.run({"x": x}), [np.asarray(np.einsum(equation, x, *others))])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample_far_outside_the_image(check, mode, outside, aligned):
    options = {"mode": mode, "padding_mode": outside, "align_corners": aligned}
    check("GridSample", IMAGE, 2 * noise(2, 6, 5, 2), opset=20, **options)


def test_spectra(check):
    check("STFT", noise(2, 100, 1), np.int64(7), np.hanning(20).astype(np.float32))
    check("DFT", noise(2, 12, 2), np.int64(16), opset=17)
    check("DFT", noise(2, 12, 3, 1), np.int64(9), np.int64(1), opset=20, onesided=1)


def test_quantizing_with_constant_scales(check):
    scales, zeros = floats(0.01, 0.02, 0.5, 0.25), np.array([0, -3, 5, 100], np.int8)
    check("QuantizeLinear", IMAGE, SCALE, ZERO, opset=10)
    check("QuantizeLinear", np.arange(-9, 9, 0.25, np.float32), np.float32(0.5), np.int8(3))
    check("QuantizeLinear", IMAGE, scales, zeros)
    check("DequantizeLinear", codes(3, 4, dtype=np.int8), scales, zeros, axis=-1)
    check("DequantizeLinear", codes(3, 4), floats(0, -1, 2, 3))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_products_of_codes(check, dtype):
    x, zero = codes(2, 4, 7, 9), ZERO if dtype is np.uint8 else np.int8(0)
    filters, matrix = codes(6, 2, 3, 3, dtype=dtype), codes(9, 6, dtype=dtype)
    scales, bias = np.linspace(0.001, 0.004, 6, dtype=np.float32), np.arange(6, dtype=np.int32) * 99
    window = {"group": 2, "pads": [1, 0, 2, 1]}
    rest = scales, np.full(6, zero), SCALE, np.uint8(99)
    check("QLinearConv", x, SCALE, ZERO, filters, *rest, bias, **window)
    check("QLinearMatMul", x, SCALE, ZERO, matrix, *rest)
    check("ConvInteger", x, filters, ZERO, zero, **window)
    check("MatMulInteger", x, matrix, ZERO, np.full(6, zero))
    gemm = x[0, 0], SCALE, ZERO, matrix.T, *rest[:2], bias
    check("com.microsoft.QGemm", *gemm, transB=1, alpha=0.5)
    check("com.microsoft.QGemm", *gemm, *rest[2:], transB=1, steps=1)
    check("com.microsoft.MatMulIntegerToFloat", x, matrix, SCALE, scales, ZERO, rest[1])
    skip_unless_x86(dtype is np.int8)
    check("com.microsoft.DynamicQuantizeMatMul", IMAGE, matrix, *rest[:2], noise(6))


def test_a_product_may_change_the_sign_of_its_codes(tmp_path):
    x, one = np.array([[200, 10]], np.uint8), np.float32(1)
    weights = np.array([[1, 0, -1], [1, 1, 0]], np.int8)
    rest = one, np.uint8(0), weights, one, np.int8(0), np.float32(2), np.int8(-50)
    y = on_ref(tmp_path, one_operator("QLinearMatMul", x, *rest))(x)
    np.testing.assert_array_equal(y, np.array([[55, -45, -128]], np.int8), strict=True)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 1, 0, 0]}),
    ],
)
def test_microsofts_operators_on_codes(check, operator, attributes):
    rest = SCALE, ZERO, np.float32(0.03), np.uint8(100)
    check(f"com.microsoft.{operator}", codes(2, 4, 7, 9), *rest, steps=1, **attributes)


def test_microsofts_operators_on_several_tensors(check, tmp_path):
    x, other = codes(3, 8), (codes(1, 8), np.float32(0.02), np.uint8(7))
    for operator in ("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"):
        check(operator, x, SCALE, ZERO, *other, np.float32(0.2), ZERO, steps=1)
    check("com.microsoft.SkipLayerNormalization", IMAGE[0], IMAGE[1], noise(9), -noise(9), noise(9))
    check("com.microsoft.BiasGelu", IMAGE, noise(9))
    check("com.microsoft.FastGelu", IMAGE)
    check("com.microsoft.QuickGelu", IMAGE)
    check("SimplifiedLayerNormalization", IMAGE, noise(9))
    text = """(uint8[3, 8] x) => (uint8[4, 8] y) {
        joined = com.microsoft.QLinearConcat<axis = 0>(scale, zero, x, scale, zero, w, fine, none)
        y = com.microsoft.QLinearSoftmax<axis = -1, opset = 13>(joined, scale, zero, fine, none)
    }"""
    weights = {"w": codes(1, 8), "fine": np.float32(1 / 256), "none": np.uint8(0)}
    model = parse(text, scale=SCALE, zero=ZERO, **weights)
    assert_matches_runtime(tmp_path, model, {"x": x}, steps=1)
