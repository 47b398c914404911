"""Small cases that other engines have got wrong."""

import functools

import numpy as np
import pytest

from tests.frontends.tflite.writer import Writer, compile_file, run_graphir, run_litert


@pytest.fixture
def run(tmp_path, each_backend):
    return functools.partial(run_graphir, folder=tmp_path, backends=[each_backend], exact=True)


@pytest.mark.parametrize(
    ("kind", "constant_first", "expected"),
    [
        ("SUB", False, [3, 4, 6]),
        ("SUB", True, [-3, -4, -6]),
        ("DIV", False, [2.5, 3, 4]),
        ("DIV", True, [0.4, 1 / 3, 0.25]),
    ],
)
def test_operand_order_survives_broadcasting(run, kind, constant_first, expected):
    w = Writer()
    operands = [w.input([1, 3]), w.constant([2.0])]
    data = w.finish(w.apply(kind, operands[::-1] if constant_first else operands))
    np.testing.assert_allclose(run(data, [[[5, 6, 8]]]), [[expected]], rtol=1e-6)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"align_corners": True}, [0, 4, 8, 12]),
        ({"half_pixel_centers": True}, [0, 3, 9, 12]),
        ({}, [0, 6, 12, 12]),
    ],
)
def test_bilinear_coordinate_modes(run, flags, expected):
    w = Writer()
    inputs = [w.input([1, 1, 2, 1]), w.constant([1, 4])]
    data = w.finish(w.apply("RESIZE_BILINEAR", inputs, "ResizeBilinearOptions", **flags))
    (y,) = run(data, [[[[[0], [12]]]]])
    np.testing.assert_allclose(y.ravel(), expected, rtol=1e-6)


def test_transpose_conv_keeps_its_output_shape_under_valid_padding(run):
    w = Writer()
    ones = w.constant(np.ones((1, 1, 2, 1), np.float32))
    inputs = [w.constant([1, 1, 5, 1]), ones, w.input([1, 1, 2, 1])]
    y = w.apply("TRANSPOSE_CONV", inputs, "TransposeConvOptions", padding=1, stride_h=1, stride_w=2)
    (y,) = run(w.finish(y), [[[[[1], [2]]]]])
    assert y.ravel().tolist() == [1, 1, 2, 2, 0]


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_names_the_operator(run, unset):
    w = Writer()
    y = w.apply("MUL", [w.input([2]), w.constant([5.0, 6.0])])
    setattr(w.model.operatorCodes[0], unset, 0)
    assert run(w.finish(y), [[3, 4]])[0].tolist() == [15, 24]


@pytest.mark.parametrize(
    ("begin", "end", "step", "masks", "key"),
    [
        ([-2, -9], [2, 2], [1, 1], {}, np.s_[3:, :2]),
        ([-1, 3], [-2, 2], [-1, 1], {"begin_mask": 2}, np.s_[4:2:-1, :2]),
        ([0, -2], [0, 2], [1, 1], {"ellipsis_mask": 1}, np.s_[:, 5:]),
        ([0, -2, 1], [0, 2, 3], [1, 1, 1], {"new_axis_mask": 1}, np.s_[None, 3:, 1:4]),
    ],
)
def test_an_offset_counts_from_the_first_element_taken(tmp_path, begin, end, step, masks, key):
    w, x = Writer(), np.arange(35, dtype=np.float32).reshape(5, 7)
    inputs = [w.input(x.shape), *map(w.constant, (begin, end, step))]
    data = w.finish(w.apply("STRIDED_SLICE", inputs, "StridedSliceOptions", offset=True, **masks))
    np.testing.assert_array_equal(run_graphir(data, [x], tmp_path)[0], x[key], strict=True)
    # LiteRT can crash on an offset where entries and axes do not pair up.
    if masks.keys() <= {"begin_mask"}:
        np.testing.assert_array_equal(run_litert(data, [x], reference=True)[0], x[key])


def test_space_to_batch_of_rank_three(run):
    w = Writer()
    y = w.apply("SPACE_TO_BATCH_ND", [w.input([1, 6, 2]), w.constant([2]), w.constant([[0, 0]])])
    (y,) = run(w.finish(y), [np.arange(12.0).reshape(1, 6, 2)])
    assert y.tolist() == [[[0, 1], [4, 5], [8, 9]], [[2, 3], [6, 7], [10, 11]]]


def test_int8_convolution_rounds_twice_like_the_reference_kernels(run):
    w = Writer()
    weights = w.constant(np.ones((1, 1, 1, 1), np.int8), scale=1)
    inputs = [w.input([1, 1, 6, 1], "int8", scale=1), weights, w.constant([0], scale=1)]
    y = w.tensor("int8", scale=4)
    w.operator("CONV_2D", inputs, [y], "Conv2DOptions", stride_h=1, stride_w=1)
    x = np.int8([1, 2, 5, 6, -2, -5]).reshape(1, 1, 6, 1)
    assert run(w.finish(y), [x])[0].ravel().tolist() == [1, 1, 2, 2, -1, -1]


@pytest.mark.parametrize(("keep", "shape"), [(True, (1, 5, 3)), (False, (5, 3))])
def test_fully_connected_takes_rank_three(run, keep, shape):
    w = Writer()
    inputs = [w.input([1, 5, 4]), w.constant(np.ones((3, 4), np.float32)), None]
    data = w.finish(w.apply("FULLY_CONNECTED", inputs, "FullyConnectedOptions", keep_num_dims=keep))
    (y,) = run(data, [np.ones((1, 5, 4))])
    np.testing.assert_array_equal(y, np.full(shape, 4, np.float32), strict=True)


def test_float16_weights_leave_the_convolution_on_the_fast_backend(tmp_path):
    w = Writer()
    weights = w.apply(
        "DEQUANTIZE", [w.constant(np.float16([1, 2, 3, 4, 5, 6]).reshape(2, 1, 1, 3))]
    )
    y = w.apply(
        "CONV_2D", [w.input([1, 1, 1, 3]), weights], "Conv2DOptions", stride_h=1, stride_w=1
    )
    model = compile_file(w.finish(y), tmp_path, backends=["cpu_simd", "ref"])
    assert model.placement == {f"t{y}": "cpu_simd"}
    assert model(np.ones((1, 1, 1, 3))).ravel().tolist() == [6, 15]
