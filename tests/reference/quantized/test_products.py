import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphir as gi
from graphir.layers import Conv, FullyConnected, MatMul
from graphir.tensor import Quantization
from tests.reference.quantized.running import random_tensor, run, tensor

POINTWISE = {"strides": (1,), "dilations": (1,), "padding": ((0, 0),)}


def run_onnxruntime(kind, x, w, quantization, *bias, **attributes):
    arrays = []
    for codes, q in [(x.data, x.info.quantization), (w.data, w.info.quantization)]:
        arrays += [codes, *parameters(q, codes.dtype)]
    arrays += [*parameters(quantization, x.data.dtype), *bias]
    constants = [numpy_helper.from_array(data, f"t{i}") for i, data in enumerate(arrays)]
    node = helper.make_node(kind, [t.name for t in constants], ["y"], **attributes)
    output = helper.make_tensor_value_info("y", constants[0].data_type, None)
    model = helper.make_model(
        helper.make_graph([node], kind, [], [output], constants),
        opset_imports=[helper.make_opsetid("", 13)],
        ir_version=8,
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})[0]


def parameters(quantization, dtype):
    scales = np.array(quantization.scales, np.float32).squeeze()
    return scales, np.full(scales.shape, quantization.zero_point, dtype)


def channels_first(x):
    return type(x)(np.moveaxis(x.data, -1, 1), x.info)


@pytest.mark.parametrize(("groups", "step"), [(1, 0.0013), (2, 2**-10), (8, 2**-8)])
def test_half_even_convolution_gives_the_bits_of_onnxruntime(groups, step):
    rng = np.random.default_rng(groups)
    x = random_tensor(rng, (2, 30, 30, 8), "uint8", 0.25, 101)
    w = random_tensor(rng, (8, 3, 3, 8 // groups), "uint8", step * np.arange(1, 9), 130, axis=0)
    bias = tensor(rng.integers(-9000, 9000, 8), "int32")
    y = Quantization(1.0, 77)
    window = {"strides": (1, 1), "dilations": (1, 1), "padding": ((1, 1), (1, 1))}

    actual = run(Conv(**window, groups=groups, quantization=y, rounding="half_even"), x, w, bias)

    operands = channels_first(x), channels_first(w), y, bias.data
    expected = run_onnxruntime("QLinearConv", *operands, group=groups, pads=[1] * 4)
    np.testing.assert_array_equal(actual, np.moveaxis(expected, 1, -1))


@pytest.mark.parametrize(("scale", "axis"), [(2**-8, None), (np.linspace(0.001, 0.004, 90), 1)])
def test_half_even_matrix_product_gives_the_bits_of_onnxruntime(scale, axis):
    rng = np.random.default_rng(0)
    a = random_tensor(rng, (3, 70, 9), "uint8", 0.5, 120)
    b = random_tensor(rng, (9, 90), "uint8", scale, 131, axis)
    y = Quantization(0.5, 127)

    actual = run(MatMul(quantization=y, rounding="half_even"), a, b)

    np.testing.assert_array_equal(actual, run_onnxruntime("QLinearMatMul", a, b, y))


@pytest.mark.parametrize(
    ("layer", "rounding", "expected"),
    [
        (Conv, "fixed_point", [1, 1, 2, 2, -1, -1]),
        (FullyConnected, "fixed_point", [0, 1, 1, 2, -1, -1]),
        (Conv, "half_even", [0, 0, 1, 2, 0, -1]),
    ],
)
def test_each_rule_rounds_quarters_in_its_own_way(layer, rounding, expected):
    x = tensor(np.reshape([1, 2, 5, 6, -2, -5], (1, 6, 1)), "int8", 1)
    w = tensor(np.ones((1, 1, 1) if layer is Conv else (1, 1)), "int8", 1)
    fields = POINTWISE if layer is Conv else {}

    y = run(layer(**fields, quantization=Quantization(4), rounding=rounding), x, w)

    assert y.ravel().tolist() == expected


@pytest.mark.parametrize("rounding", ["fixed_point", "half_even"])
def test_sums_of_uint8_times_int8_do_not_saturate(rounding):
    a, b = tensor([[250] * 4], "uint8", 1), tensor([[120]] * 4, "int8", 1)
    assert run(MatMul(quantization=Quantization(1000), rounding=rounding), a, b) == 120


def test_sums_past_32_bits_stay_exact():
    x = tensor(np.full((1, 1, 4096), 32767), "int16", 1)
    w = tensor(np.full((1, 1, 4096), 127), "int8", 1)
    layer = Conv(**POINTWISE, quantization=Quantization(4096 * 127))
    assert run(layer, x, w, tensor([-4096 * 127], "int32")) == 32766


def test_rows_and_columns_may_each_have_a_scale():
    a = tensor([[3, 4], [3, 4]], "int8", [1, 2], [0, 1], axis=0)
    b = tensor([[1, 2], [1, 2]], "int8", [1, 3], [0, 1], axis=1)
    assert run(MatMul(quantization=Quantization(1)), a, b).tolist() == [[7, 21], [10, 30]]


def test_scales_that_vary_within_a_sum_leave_a_bias_without_a_unit():
    x, w = tensor([[3, 4]], "int8", 1), tensor([[1, 1]], "int8", [1, 10], axis=1)

    assert run(FullyConnected(), x, w) == 43
    with pytest.raises(gi.GraphirError, match="bias has no unit"):
        run(FullyConnected(), x, w, tensor([1], "int32"))
