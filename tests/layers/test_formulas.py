"""ref against formulas, one element at a time, and against worked examples."""

import math
import operator
from typing import get_args

import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.layers.elementwise import BinaryFunction, Comparison, UnaryFunction
from graphir.testing.layer_cases import CASES, window
from tests.layers.running import compute, run

NAN, INF = math.nan, math.inf

# Any function that is not listed has the same name in `math` or `operator`.
FORMULAS = {
    "sigmoid": lambda x: (1 + math.tanh(x / 2)) / 2,
    "leaky_relu": lambda x: max(x, 0.1 * x),
    "elu": lambda x: x if x > 0 else 0.7 * (math.exp(x) - 1),
    "hard_sigmoid": lambda x: min(max(0.2 * x + 0.5, 0), 1),
    "hard_swish": lambda x: 0 if x < -3 else x if x > 3 else x * (x + 3) / 6,
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x / (1 + math.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "softplus": lambda x: math.log(1 + math.exp(x)),
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": lambda x: 1 / x,
    "round": round,
    "sign": lambda x: (x > 0) - (x < 0),
    "square": lambda x: x * x,
    "not": operator.invert,
    "div": operator.truediv,
    "maximum": max,
    "minimum": min,
    "squared_difference": lambda x, y: (x - y) ** 2,
    "prelu": lambda x, slope: max(x, 0) + slope * min(x, 0),
    "floor_div": operator.floordiv,
    "floor_mod": operator.mod,
    "trunc_mod": math.fmod,
    "and": operator.and_,
    "or": operator.or_,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def inputs_and_result(name):
    inputs = [data for data, _ in CASES[name].tensors()]
    return *inputs, compute(CASES[name].layer, *inputs)


def assert_close(result, expected):
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, case in CASES.items()
        if isinstance(case.layer, layers.Unary | layers.Binary | layers.Compare)
        and case.type in ("float32", "int64")
    ],
)
def test_element_wise_functions(name):
    *inputs, result = inputs_and_result(name)
    function = CASES[name].layer.function
    formula = FORMULAS.get(function) or getattr(math, function, None) or getattr(operator, function)

    expected = np.reshape(
        [formula(*map(np.generic.item, x)) for x in np.broadcast(*inputs)], result.shape
    )

    assert result.shape == np.broadcast(*inputs).shape
    assert_close(result, expected.astype(result.dtype))


def test_every_function_has_a_case():
    covered = {getattr(case.layer, "function", None) for case in CASES.values()}
    assert covered >= {*get_args(UnaryFunction), *get_args(BinaryFunction), *get_args(Comparison)}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("sigmoid", [NAN, 1, 0, 1, 0]),
        ("tanh", [NAN, 1, -1, 1, -1]),
        ("softplus", [NAN, INF, 0, 200, 0]),
        ("erf", [NAN, 1, -1, 1, -1]),
        ("exp", [NAN, INF, 0, INF, 0]),
        ("sqrt", [NAN, INF, NAN, 200**0.5, NAN]),
    ],
)
def test_extreme_values(function, expected):
    x = np.float32([NAN, INF, -INF, 200, -200])
    assert_close(compute(layers.Unary(function=function), x), expected)


def test_nan_survives_clips_maxima_and_pools():
    x = np.float32([NAN, 1, 2, NAN])
    pool = layers.Pool(function="max", window=(2,), **window(1))

    assert_close(compute(layers.Clip(high=1.5), x), [NAN, 1, 1.5, NAN])
    assert_close(compute(layers.Binary(function="maximum"), x, x[[1, 0, 1, 1]]), [NAN, NAN, 2, NAN])
    assert_close(compute(pool, x.reshape(1, 4, 1)).ravel(), [NAN, 2, NAN])
    assert_close(compute(layers.Reduce(function="min", axes=(0,)), x), NAN)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("div", [-3, -3, 0, -(2**31)]),
        ("floor_div", [-4, -4, 0, -(2**31)]),
        ("floor_mod", [1, -1, 0, 0]),
        ("trunc_mod", [-1, 1, 0, 0]),
    ],
)
def test_integer_division_has_an_answer_for_every_divisor(function, expected):
    x, y = np.int32([-7, 7, 5, -(2**31)]), np.int32([2, -2, 0, -1])
    assert compute(layers.Binary(function=function), x, y).tolist() == expected


def test_negative_powers_of_integers_round_toward_zero():
    x, y = np.int32([1, -1, -1, 2, 0]), np.int32([-3, -3, -2, -1, -1])
    assert compute(layers.Binary(function="pow"), x, y).tolist() == [1, -1, 1, 0, 0]


def test_int64_keeps_every_bit():
    big = 2**60 + 1
    x = np.int64([big, -big, 3])
    pool = layers.Pool(function="max", window=(1,), **window(1, padding=1))

    assert compute(layers.Clip(low=-INF, high=big - 1), x).tolist() == [big - 1, -big, 3]
    assert compute(layers.Binary(function="div"), x, np.int64(1)).tolist() == x.tolist()
    assert compute(layers.MatMul(), x[None], np.int64([[3], [1], [1]])).item() == 2 * big + 3
    assert compute(layers.Reduce(function="mean", axes=(0,)), x[[1, 1]]).item() == -big
    assert compute(layers.Pad(padding=((1, 0),), value=big), x)[0] == big
    assert compute(pool, x.reshape(1, 3, 1)).ravel().tolist() == [-(2**63), *x, -(2**63)]


def test_integer_products_are_exact_beyond_float32():
    x, w = np.full((1, 3, 3, 99), 4099, np.int32), np.full((1, 3, 3, 99), 255, np.int32)

    assert compute(layers.Conv(**window()), x, w).item() == 891 * 4099 * 255
    assert compute(layers.FullyConnected(), x.ravel(), w.reshape(1, -1)).item() == 891 * 4099 * 255


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("uint8", [0, 1, 0, 255, 255, 0]),
        ("int32", [0, 1, -1, 300, 2**31 - 1, -(2**31)]),
        ("int64", [0, 1, -1, 300, 2**63 - 1, -(2**63)]),
        ("uint64", [0, 1, 0, 300, 2**64 - 1, 0]),
    ],
)
def test_floats_saturate_when_cast_to_integers(dtype, expected):
    x = np.float32([NAN, 1.9, -1.9, 300, INF, -1e30])
    assert compute(layers.Cast(dtype=dtype), x).tolist() == expected


def test_integers_wrap_round_when_cast():
    assert compute(layers.Cast(dtype="uint8"), np.int32([-1, 300])).tolist() == [255, 44]


@pytest.mark.parametrize(("size", "value"), [(4096, 32), (70000, 1)])
def test_a_float16_mean_does_not_overflow(size, value):
    x = np.full((1, size), value, np.float16)
    assert compute(layers.Reduce(function="mean", axes=(1,)), x).tolist() == [value]


@pytest.mark.parametrize(
    ("function", "expected"), [("sum", 0), ("prod", 1), ("max", -INF), ("min", INF), ("mean", NAN)]
)
def test_reductions_of_nothing(function, expected):
    _, result = inputs_and_result(f"reduce/{function}_of_nothing/float32")
    assert_close(result, [expected] * 3)


def test_overhang_does_not_count_in_a_mean():
    pool = layers.Pool(
        function="average", window=(3,), ceil=True, count_padding=True, **window(1, stride=3)
    )
    assert_close(compute(pool, np.float32([3, 6, 9, 12, 18]).reshape(1, 5, 1)).ravel(), [6, 15])


def test_ceil_makes_no_window_of_padding_alone():
    pool = layers.Pool(function="max", window=(2,), ceil=True, **window(1, stride=2, padding=1))
    assert_close(compute(pool, np.float32([4, 7, 5]).reshape(1, 3, 1)).ravel(), [4, 7])


def test_negative_padding_grows_a_transposed_convolution_by_its_bias():
    layer = layers.TransposeConv(**window(1, stride=2, padding=((-2, -1),)))
    y = compute(layer, np.float32([[[1], [2]]]), np.ones((1, 2, 1), np.float32), np.float32([10]))
    assert y.ravel().tolist() == [10, 10, 11, 11, 12, 12, 10]


@pytest.mark.parametrize(
    ("coordinates", "expected"),
    [
        ("align_corners", [0, 4, 8, 12]),
        ("half_pixel", [0, 3, 9, 12]),
        ("asymmetric", [0, 6, 12, 12]),
    ],
)
def test_linear_resize(coordinates, expected):
    layer = layers.Resize(shape=(4,), method="linear", coordinates=coordinates)
    assert_close(compute(layer, np.float32([0, 12])), expected)


def test_a_roi_crops_an_axis_that_keeps_its_size():
    layer = layers.Resize(
        shape=(3,),
        method="linear",
        coordinates="tf_crop_and_resize",
        roi=((0.25, 1.25),),
        extrapolation=-1,
    )
    assert_close(compute(layer, np.float32([0, 10, 20])), [5, 15, -1])


@pytest.mark.parametrize(
    ("aligned", "centred", "coordinates", "nearest"),
    [
        (False, False, "asymmetric", "floor"),
        (False, True, "half_pixel", "half_up"),
        (True, False, "align_corners", "half_up"),
        (True, True, "tf_half_pixel_align_corners", "half_up"),
    ],
)
def test_nearest_taps_follow_the_float32_formula_of_tflite(aligned, centred, coordinates, nearest):
    for size, count in 1 + np.argwhere(np.ones((48, 48))):
        shrink = aligned and count > 1
        ratio = np.float32(size - shrink) / np.float32(count - shrink)
        places = np.float64((np.arange(count, dtype=np.float32) + 0.5 * centred) * ratio)
        expected = np.minimum(np.floor(places + 0.5 * aligned), size - 1)
        layer = layers.Resize(
            shape=(int(count),), method="nearest", coordinates=coordinates, nearest=nearest
        )

        indices, _ = layer.taps(0, int(size))

        assert indices.tolist() == expected[:, None].tolist(), (size, count)


@pytest.mark.parametrize("case", ["plain/float32", "plain/int32", "sequence/float32"])
def test_fully_connected(case):
    x, w, *bias, y = inputs_and_result(f"fully_connected/{case}")
    assert_close(y, np.einsum("...i,oi->...o", x, w) + sum(bias))


@pytest.mark.parametrize("case", ["plain/int64", "broadcast/float32", "no_depth/float32"])
def test_matmul(case):
    a, b, y = inputs_and_result(f"matmul/{case}")
    assert_close(y, np.einsum("...mk,...kn->...mn", a, b))


@pytest.mark.parametrize("case", ["plain", "shared_keys", "causal"])
def test_attention(case):
    q, k, v, *mask, y = inputs_and_result(f"attention/{case}/float32")
    powers = np.exp(0.35 * np.einsum("...ld,...sd->...ls", q, k) + sum(mask))
    assert_close(y, np.einsum("...ls,...se->...le", powers, v) / powers.sum(-1, keepdims=True))


def test_normalizations():
    x, scale, offset, y = inputs_and_result("normalize/instance/float32")
    mean, variance = x.mean((1, 2), keepdims=True), x.var((1, 2), keepdims=True)
    assert_close(y, scale * (x - mean) / np.sqrt(variance + 1e-5) + offset)

    x, scale, y = inputs_and_result("normalize/rms/float32")
    assert_close(y, scale * x / np.sqrt(np.linalg.norm(x, axis=1, keepdims=True) ** 2 / 35 + 1e-5))

    assert_close(compute(layers.L2Normalize(axes=(1,)), [[3.0, 4], [0, 0]]), [[0.6, 0.8], [0, 0]])


def test_an_even_response_window_reaches_forward():
    layer = layers.LocalResponseNorm(axes=(0,), size=2, alpha=1, beta=1, bias=0)
    assert_close(compute(layer, [1.0, 2, 3]), [1 / 5, 2 / 13, 3 / 9])


def test_fake_quantize_shifts_its_range_to_hold_zero():
    layer = layers.FakeQuantize(low=-0.1, high=63.65)
    x = np.float32([-0.1, 0, 0.25, 0.37, 63.7, 63.9])
    assert_close(compute(layer, x), [0, 0, 0.25, 0.25, 63.75, 63.75])


def test_dynamic_quantize_of_zeros_has_scale_one():
    codes, scale, zero_point = compute(layers.DynamicQuantize(), np.zeros(2, np.float32))
    assert (codes.tolist(), scale, zero_point) == ([0, 0], 1, 0)


def test_running_product():
    layer = layers.CumSum(axis=0, product=True, exclusive=True, reverse=True)
    assert compute(layer, np.int32([2, 3, 4])).tolist() == [12, 4, 1]


def test_space_to_batch_of_rank_three():
    x = np.arange(12).reshape(1, 6, 2)

    y = compute(layers.SpaceToBatch(blocks=(2,), padding=((0, 0),)), x)

    assert y.tolist() == [[[0, 1], [4, 5], [8, 9]], [[2, 3], [6, 7], [10, 11]]]
    assert (
        compute(layers.BatchToSpace(blocks=(2,), crops=((1, 2),)), y).tolist() == x[:, 1:4].tolist()
    )


def test_quantized_tensors_are_padded_with_the_code_of_the_real_value():
    b = gi.GraphBuilder()
    x = b.constant([[7]], "int8", gi.Quantization(0.5, -3))
    b.output("zero", b.space_to_batch(x, [2], [(1, 0)]))
    b.output("two", b.pad(x, [0, (0, 1)], value=2))
    b.output("lowest", b.pad(x, [0, (0, 1)], value=-INF))

    assert [y.ravel().tolist() for y in run(b.build(), {})] == [[-3, 7], [7, 1], [7, -128]]


def test_gather_pairs_its_batch_axes():
    x, indices, y = inputs_and_result("gather/batched/float32")
    assert_close(y, [sample[:, picks] for sample, picks in zip(x, indices, strict=True)])


@pytest.mark.parametrize("index", [3, -4, 2**40])
@pytest.mark.parametrize(
    ("layer", "updates"),
    [
        (layers.Gather(axis=0), None),
        (layers.GatherElements(axis=0), None),
        (layers.GatherNd(), None),
        (layers.ScatterElements(axis=0), [1.0]),
        (layers.ScatterNd(), 1.0),
    ],
)
def test_a_bad_index_is_an_input_error(layer, updates, index):
    with pytest.raises(gi.InputError, match=f"index {index} is out of range"):
        compute(layer, np.zeros(3), [index], *([] if updates is None else [updates]))
