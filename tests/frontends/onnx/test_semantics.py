"""Cases that other engines have got wrong, with answers worked out by hand."""

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd.target import host_instruction_sets
from tests.frontends.onnx.files import (
    assert_agree,
    floats,
    ints,
    noise,
    on_ref,
    one_operator,
    parse,
    runtime_session,
    save,
)


@pytest.fixture
def run(tmp_path, each_backend):
    def run(operator, x, *weights, **attributes):
        path = save(tmp_path, one_operator(operator, x, *weights, **attributes))
        return gi.compile(path, [each_backend])(x)

    return run


def test_broadcasting_keeps_the_order_of_operands(run):
    assert run("Sub", floats([5, 6, 7]), floats(2)).tolist() == [[3, 4, 5]]
    assert run("Div", floats(12), floats([2, 3, 4])).tolist() == [[6, 4, 3]]


def test_the_overhang_of_ceil_mode_is_not_in_the_divisor(run):
    window = {"kernel_shape": [3], "strides": [3], "ceil_mode": 1, "count_include_pad": 1}
    assert run("AveragePool", floats([[3, 6, 9, 12, 18]]), **window).tolist() == [[[6, 15]]]


def test_ceil_mode_makes_no_window_of_padding_alone(run):
    window = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    assert run("MaxPool", floats([[4, 7, 5]]), **window).tolist() == [[[4, 7]]]
    window = {"kernel_shape": [3, 3], "strides": [3, 3], "pads": [1] * 4, "ceil_mode": 1}
    assert run("AveragePool", noise(1, 1, 8, 8), **window).shape == (1, 1, 3, 3)


@pytest.mark.parametrize(("opset", "share"), [(11, 0.25), (13, 1)])
def test_the_axis_of_softmax_depends_on_the_opset(run, opset, share):
    y = run("Softmax", np.zeros((1, 4, 1, 1), np.float32), opset=opset)
    assert y.ravel().tolist() == [share] * 4


@pytest.mark.parametrize(
    ("each_backend", "target"),
    [("ref", ""), ("cl", ""), *(("cpu_simd", name) for name in host_instruction_sets())],
    indirect=["each_backend"],
)
def test_integer_products_never_saturate(run, target, monkeypatch):
    monkeypatch.setenv("GRAPHIR_CPU_TARGET", target)
    x, w = np.full((1, 4), 250, np.uint8), np.full((4, 1), 120, np.int8)
    assert run("MatMulInteger", x, w).tolist() == [[120000]]


@pytest.mark.parametrize(("count", "value"), [(4096, 32), (70000, 1)])
def test_a_float16_mean_does_not_overflow(run, count, value):
    assert run("ReduceMean", np.full((1, count), value, np.float16)).item() == value


def test_log_sum_exp_does_not_overflow(run):
    y = run("ReduceLogSumExp", floats([1000, 1000], [-np.inf, -np.inf]), ints(1), keepdims=0)
    np.testing.assert_allclose(y, [1000 + np.log(2), -np.inf], rtol=1e-6)


def test_a_dense_layer_takes_any_rank(run):
    x, w = noise(1, 5, 4), noise(4, 3)
    np.testing.assert_allclose(run("MatMul", x, w), x @ w, atol=1e-6)


def test_groups_are_convolutions_side_by_side(run):
    x, w = noise(1, 4, 3, 3), noise(6, 2, 1, 1)
    halves = [run("Conv", x[:, :2], w[:3]), run("Conv", x[:, 2:], w[3:])]
    np.testing.assert_allclose(run("Conv", x, w, group=2), np.concatenate(halves, 1), atol=1e-6)


def test_zero_padding_can_win_a_max_pool(tmp_path, each_backend):
    text = """(float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) {
        padded = Pad(x, pads)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(padded)
    }"""
    model = gi.compile(
        save(tmp_path, parse(text, pads=ints(0, 0, 1, 1, 0, 0, 1, 1))), [each_backend]
    )
    assert model(floats([[[-1, -2], [-3, -4]]])).ravel().tolist() == [0] * 4


def test_results_with_a_second_use_survive_fusion(tmp_path, each_backend):
    text = """(float[1, 2, 4, 4] x) => (a, b, t, r, s, y) {
        t = Conv(x, w)
        a = BatchNormalization(t, three, three, three, three)
        b = MaxPool<kernel_shape = [2, 2]>(t)
        r = Relu(t)
        s = Sigmoid(x)
        y = Mul(x, s)
    }"""
    model = parse(text, w=noise(2, 2, 1, 1), three=floats(3, 3))
    path, feeds = save(tmp_path, model), {"x": noise(1, 2, 4, 4)}
    expected = runtime_session(path).run(None, feeds)
    assert_agree(gi.compile(path, [each_backend]).run(feeds), expected)


def test_outputs_that_need_no_layer_are_the_callers_to_keep(tmp_path):
    model = on_ref(tmp_path, parse("(float[2, 7] x) => (int64[2] y, float[2, 7] x) {y = Shape(x)}"))
    x = noise(2, 7)
    for _ in range(2):
        shape, same = model(x)
        assert shape.tolist() == [2, 7]
        np.testing.assert_array_equal(same, noise(2, 7))
        shape[:], same[:] = 0, 0


def test_a_weight_that_is_an_input_too_can_be_fed(tmp_path):
    text = "(float x, float k) => (float y) { minus = Neg(k)  y = Add(x, minus) }"
    model = on_ref(tmp_path, parse(text, ir_version=4, opset=9, k=np.float32(1)))
    assert list(model.inputs) == ["x"]
    assert [model.run({"x": 10, **k})["y"] for k in ({}, {"k": 4}, {})] == [9, 6, 9]

    early = on_ref(tmp_path, parse(text, ir_version=3, opset=8, k=np.float32(1)))
    with pytest.raises(gi.InputError, match="no input 'k'"):
        early.run({"x": 10, "k": 4})


def test_a_batch_size_baked_into_a_reshape_is_named(tmp_path):
    text = "(float[N, 2, 3] x) => (y) { [flat] y = Reshape(x, shape) }"
    with pytest.raises(gi.ShapeError, match=r"'flat' \(Reshape\).*\(4, 2, 3\).*\(1, 6\)"):
        on_ref(tmp_path, parse(text, shape=ints(1, 6)))(noise(4, 2, 3))
    assert on_ref(tmp_path, parse(text, shape=ints(-1, 6)))(noise(4, 2, 3)).shape == (4, 6)
