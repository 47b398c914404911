"""Layers with fixed-point rounding against LiteRT's reference kernels."""

import numpy as np
import pytest

from tests.frontends.tflite.writer import run_graphir, run_litert
from tests.machines import skip_unless_x86
from tests.reference.quantized.one_operator import OPERATORS, Case, every_code

CASES = [(name, dtype) for name, (_, dtypes) in OPERATORS.items() for dtype in dtypes]
INT16_GELU = ("gelu", "int16")
# LiteRT works these out in floats, and on Arm fuses their multiplications and additions.
IN_FLOATS = [("log", "int16"), ("resize_bilinear", "uint8")]


def both_results(data, inputs, folder):
    (actual,), (expected,) = run_graphir(data, inputs, folder), run_litert(data, inputs, True)
    return actual, expected


@pytest.mark.parametrize(("name", "dtype"), [case for case in CASES if case != INT16_GELU])
def test_operator_gives_the_same_bits(name, dtype, tmp_path):
    skip_unless_x86((name, dtype) in IN_FLOATS)
    make, _ = OPERATORS[name]
    for seed in range(12):
        actual, expected = both_results(*make(Case(dtype, seed)), tmp_path)
        np.testing.assert_array_equal(actual, expected, f"seed {seed}", strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_int16_gelu_differs_only_where_the_c_library_moves_a_table_entry(seed, tmp_path):
    actual, expected = both_results(*OPERATORS["gelu"][0](Case("int16", seed)), tmp_path)

    errors = np.abs(actual.astype(int) - expected)
    assert errors.max() <= 1
    assert errors.mean() < 0.01


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("power", [-13, -12, -11, -10])
@pytest.mark.parametrize("offset", [-9e-4, -5e-4, 5e-4, 9e-4])
def test_int16_scales_near_a_power_of_two(kind, power, offset, tmp_path):
    case = Case("int16", 0)
    x = case.input(every_code(case), 2**power * (1 + offset))
    data, inputs = case.finish(kind, [x], case.output(2**-15))

    np.testing.assert_array_equal(*both_results(data, inputs, tmp_path))


def test_hard_swish_works_out_its_factor_in_float32(tmp_path):
    # With these scales the 15-bit mantissa is another in float64, and so are some codes.
    case = Case("int8", 0)
    x = case.input(every_code(case), 0.032948494, -128)
    data, inputs = case.finish("HARD_SWISH", [x], case.output(0.021983106, -128))

    np.testing.assert_array_equal(*both_results(data, inputs, tmp_path))


def test_uint8_convolution_works_out_its_factor_in_float64(tmp_path):
    case = Case("uint8", 0)
    x = case.input(every_code(case).reshape(1, 16, 16, 1), 0.25916848, 0)
    scale = 0.00122088
    w = case.writer.constant(np.ones((75, 1, 1, 1), np.uint8), scale=scale)
    bias = case.writer.constant(np.arange(75, dtype=np.int32) * 256, scale=x.scale * scale)
    y = case.output(0.02361, 0)
    data, inputs = case.finish("CONV_2D", [x, w, bias], y, "Conv2DOptions", stride_h=1, stride_w=1)

    np.testing.assert_array_equal(*both_results(data, inputs, tmp_path))
