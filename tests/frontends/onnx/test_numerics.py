"""Inputs at the edges of a type or of a definition, where a near miss is a wrong answer."""

import numpy as np
import pytest

import graphir as gi
from tests.frontends.onnx.files import (
    floats,
    ints,
    noise,
    one_operator,
    parse,
    runtime_session,
    save,
)

LARGEST = np.finfo(np.float32).max


@pytest.fixture
def run(tmp_path, each_backend):
    def run(model, x, **options):
        return gi.compile(save(tmp_path, model), [each_backend], **options)(x)

    return run


def of_x(body, x, opset=18, **weights):
    kind = {"float32": "float", "float64": "double"}.get(x.dtype.name, x.dtype.name)
    sizes = ",".join(map(str, x.shape))
    model = parse(f"({kind}[{sizes}] x) => ({kind} y) {{ {body} }}", opset, **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_valid_padding_keeps_ceil_mode(run, operator):
    x = floats([[1, 2, 3, 4, 5]])
    model = one_operator(operator, x, kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1)
    assert run(model, x)[0, 0, 2:] == pytest.approx([5])


def test_shrink_tests_its_lower_side_first(run):
    x = floats(-3, -1, 1, 3)
    y = run(one_operator("Shrink", x, lambd=-2.0, bias=0.5), x)
    assert y.tolist() == [-2.5, -0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    ("bounds", "options", "expected"),
    [
        ([], {}, [-LARGEST, LARGEST]),
        ([np.float32(0)], {}, [0, LARGEST]),
        ([None, np.float32(0)], {}, [-LARGEST, 0]),
        ([], {"opset": 10, "min": 0.0}, [0, LARGEST]),
    ],
)
def test_an_omitted_bound_still_clips_infinity(run, bounds, options, expected):
    x = floats(-np.inf, np.inf)
    assert run(one_operator("Clip", x, *bounds, **options), x).tolist() == expected


@pytest.mark.parametrize("zero", [2, 3, 255])
def test_halves_go_to_even_steps_whatever_the_zero_point(run, zero):
    x, one = np.arange(16, dtype=np.uint8).reshape(1, 1, 1, 16), np.float32(1)
    weights = [np.full((1, 1, 1, 1), -1 if zero == 255 else 1, np.int8), one, np.int8(0)]
    model = one_operator("QLinearConv", x, one, np.uint8(0), *weights, 2 * one, np.uint8(zero))
    np.testing.assert_array_equal(run(model, x), np.rint(x / 2 * weights[0]) + zero)


@pytest.mark.parametrize("each_backend", ["ref", "cpu_simd"], indirect=True)
class TestDenormals:
    """A GPU may have none."""

    @pytest.mark.parametrize("tiny", [np.float32(1e-38), np.float32(1e-45), np.float64(1e-320)])
    def test_logarithm(self, run, tiny):
        x = np.array([tiny, 3 * tiny])
        np.testing.assert_allclose(run(one_operator("Log", x), x), np.log(x), rtol=1e-6)

    @pytest.mark.parametrize("tiny", [1e-38, 1e-45])
    @pytest.mark.parametrize(
        "body",
        [
            "a = Max(x, t) y = Div(x, a)",
            "a = Add(x, t) y = Div(x, a)",
            "a = Add(x, t) b = Log(a) y = Mul(x, b)",
            "m = MatMul(x, w) a = Clip(m, t) y = Div(m, a)",
        ],
    )
    def test_guards(self, run, body, tiny):
        x = np.zeros((1, 4), np.float32)
        assert not run(of_x(body, x, t=np.float32(tiny), w=noise(4, 4)), x).any()

    def test_exact_keeps_them(self, run):
        x = floats(1e-40)
        assert run(of_x("y = Add(x, x)", x), x, exact=True) == 2 * x


@pytest.mark.parametrize(("value", "epsilon"), [(0.1, 1e-12), (1234.567, 1e-5)])
@pytest.mark.parametrize(
    ("operator", "parameters", "options"),
    [
        ("LayerNormalization", [767], {}),
        ("InstanceNormalization", [6, 6], {}),
        ("GroupNormalization", [6, 6], {"num_groups": 2, "opset": 21}),
    ],
)
def test_equal_numbers_normalize_to_zero(run, operator, parameters, options, value, epsilon):
    x = np.full((2, 6, 767), value, np.float32)
    weights = [np.full(size, 1 - at, np.float32) for at, size in enumerate(parameters)]
    assert not run(one_operator(operator, x, *weights, epsilon=epsilon, **options), x).any()


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("image", [(3000, 2), (2, 3, 4)])
def test_an_affine_grid_for_one_image_in_float16(run, image, align_corners):
    theta = noise(1, len(image), len(image) + 1).astype(np.float16)
    half, wide = (
        one_operator("AffineGrid", x, ints(1, 1, *image), opset=20, align_corners=align_corners)
        for x in (theta, theta.astype(np.float32))
    )
    (expected,) = runtime_session(wide.SerializeToString()).run(None, {"x": theta.astype("f")})
    np.testing.assert_allclose(run(half, theta), expected, rtol=1e-3, atol=1e-5)


CENTRED = "m = ReduceMean(x, last) d = Sub(x, m) "
IN_HALF = {
    "layer norm": CENTRED
    + "s = Pow(d, two) v = ReduceMean(s, last) e = Add(v, eps) r = Sqrt(e) y = Div(d, r)",
    "rms norm": "s = Mul(x, x) v = ReduceMean(s, last) r = Sqrt(v) q = Reciprocal(r) y = Mul(x, q)",
    "deviation": CENTRED + "s = Mul(d, d) v = ReduceMean(s, last) y = Sqrt(v)",
    "unit length": "s = ReduceSumSquare(x, last) r = Sqrt(s) y = Div(x, r)",
    "projection": "n = Neg(x) p = Mul(x, n) s = ReduceSum(p, last) y = Div(s, large)",
    "softmax": "a = Div(x, wide) p = Exp(a) s = ReduceSum(p, last) y = Div(p, s)",
    "three terms": "a = Mul(x, gain) n = Neg(a) y = Sum(a, a, n)",
    "MeanVarianceNormalization": "y = MeanVarianceNormalization<axes=[2]>(x)",
    "LpNormalization": "y = LpNormalization(x)",
    "ReduceL2": "y = ReduceL2(x, last)",
    "ReduceLogSumExp": "y = ReduceLogSumExp(x, last)",
    "GlobalLpPool": "y = GlobalLpPool(x)",
    "LpPool": "y = LpPool<kernel_shape=[4]>(x)",
    "Gemm": "a = Flatten<axis=2>(x) y = Gemm<alpha=0.001, transB=1>(a, a)",
    "LRN": "y = LRN<size=3>(x)",
    "Mish": "y = Mish(x)",
    "Celu": "y = Celu(x)",
    "Softsign": "y = Softsign(x)",
    "SoftmaxCrossEntropyLoss": "y = SoftmaxCrossEntropyLoss(x, labels)",
    "NegativeLogLikelihoodLoss": "a = Add(x, large) y = NegativeLogLikelihoodLoss(a, labels)",
}


@pytest.mark.parametrize("each_backend", ["ref", "cpu_simd"], indirect=True)
@pytest.mark.parametrize("name", IN_HALF)
def test_a_large_number_does_not_overflow_inside_a_float16_function(run, name):
    x = noise(1, 2, 64).astype(np.float16)
    x[0, :, 5] = 400, -400

    def model(dtype):
        numbers = {"two": 2, "eps": 1e-5, "large": 4000, "wide": 20, "gain": 96}
        weights = {name: np.array(number, dtype) for name, number in numbers.items()}
        labels = np.ones((1, 64), np.int64)
        return of_x(IN_HALF[name], x.astype(dtype), last=ints(2), labels=labels, **weights)

    peer = runtime_session(model(np.float32).SerializeToString()) if name != "LRN" else None
    wide = x.astype(np.float32)
    expected = peer.run(None, {"x": wide})[0] if peer else run(model(np.float32), wide)

    np.testing.assert_allclose(run(model(np.float16), x), expected, rtol=4e-3, atol=2e-3)
