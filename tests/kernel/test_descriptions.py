"""Layers at sizes and values that take other paths than the small cases do."""

import numpy as np
import pytest

import graphir as gi
from graphir import Quantization, layers
from tests.kernel.running import TARGETS, any_values, assert_agrees, one_layer, run_fenced

RNG = np.random.default_rng


def few_values(dtype, shape):
    """Many ties, and for floats the values that have no plain order."""
    if not gi.DType(dtype).is_float:
        return RNG(0).choice(any_values(RNG(0), dtype, 30), shape)
    pool = np.array([-np.inf, -0.0, 0.0, np.inf, np.nan, *RNG(0).standard_normal(400)], dtype)
    return RNG(0).choice(pool, shape)


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "k", "largest"),
    [
        ("float32", (3, 2000), 1, 5, True),
        ("float32", (777, 2), 0, 70, False),
        ("float16", (2, 100, 3), 1, 100, True),
        ("float64", (300,), 0, 1, False),
        ("uint8", (2, 333), 1, 9, False),
        ("int64", (2, 333), 1, 40, True),
    ],
)
def test_top_k_over_several_rounds(dtype, shape, axis, k, largest):
    layer = layers.TopK(k=k, axis=axis, largest=largest)
    assert_agrees(*one_layer(layer, few_values(dtype, shape)))


@pytest.mark.parametrize(
    ("function", "last"), [("max", False), ("max", True), ("min", False), ("min", True)]
)
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("float32", (50, 91)), ("uint8", (50, 21)), ("int16", (2, 2**15)), ("int16", (1, 2**15 + 1))],
)
def test_arg_reduce_breaks_ties(dtype, shape, function, last):
    layer = layers.ArgReduce(function=function, axis=1, last=last)
    assert_agrees(*one_layer(layer, few_values(dtype, shape)))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint64"])
@pytest.mark.parametrize("function", ["sum", "mean", "prod", "max", "min"])
def test_integer_reductions_wrap_round(function, dtype):
    x = any_values(RNG(0), dtype, (19, 70)) | 1
    assert_agrees(*one_layer(layers.Reduce(function=function, axes=(1,)), x))


@pytest.mark.parametrize(
    "layer", [layers.Reduce(function="sum", axes=(0,)), layers.CumSum(axis=0, reverse=True)]
)
def test_a_long_float_sum_keeps_its_digits(layer):
    assert_agrees(*one_layer(layer, np.full(300_000, 0.1, np.float32)))


@pytest.mark.parametrize("length", [21, 300, 5000])
def test_a_sum_has_the_same_bits_on_any_number_of_threads(length):
    x = RNG(0).standard_normal((40 if length > 100 else 4000, length), np.float32)
    graph, feed = one_layer(layers.Reduce(function="sum", axes=(1,)), x)

    sums = {run_fenced(graph, feed, threads=threads)["y0"].tobytes() for threads in (1, 2, 3)}

    assert len(sums) == 1


@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_keeps_its_digits_next_to_zero(axis):
    x = np.moveaxis(np.array([[0, -20, -30], [5, 5, -40], [-9, 60, 0]], np.float32), 1, axis)
    graph, feed = one_layer(layers.Softmax(axis=axis, log=True), np.ascontiguousarray(x))

    expected = gi.compile(graph, ["ref"]).run(feed)["y0"]

    np.testing.assert_allclose(run_fenced(graph, feed)["y0"], expected, rtol=1e-6)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "uint8", "float16", "int64"])
def test_large_transposes(dtype, target):
    x = RNG(0).integers(0, 250, (2, 37, 41, 83)).astype(dtype)
    for perm in ((0, 3, 1, 2), (3, 2, 1, 0)):
        assert_agrees(*one_layer(layers.Transpose(perm=perm), x), target)


def test_a_transposed_operand_beside_others():
    b, x = gi.GraphBuilder(), RNG(0).standard_normal((70, 70), np.float32)
    square = b.input("x", x.shape, "float32")
    b.output("y", square.transpose((1, 0)) * square + square[:, :1] - square[3])

    assert_agrees(b.build(), {"x": x})


@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize("quantization", [None, Quantization(0.1, 7)])
def test_resize_with_many_taps(method, quantization):
    x = RNG(0).integers(0, 256, (1, 90, 70, 3)).astype("uint8" if quantization else "float32")
    layer = layers.Resize(shape=(1, 7, 4, 3), method=method, antialias=True)
    assert_agrees(*one_layer(layer, (x, quantization)))


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min"])
@pytest.mark.parametrize("dtype", ["int16", "bool", "float16"])
def test_a_scatter_applies_repeated_indices_in_order(reduction, dtype):
    x, updates = (RNG(n).integers(0, 3, (n, 40)).astype(dtype) for n in (5, 60))
    indices = RNG(0).integers(-5, 5, updates.shape)

    assert_agrees(
        *one_layer(layers.ScatterElements(axis=0, reduction=reduction), x, indices, updates)
    )
    assert_agrees(
        *one_layer(layers.ScatterNd(reduction=reduction), x, indices[:, :1].copy(), updates)
    )


@pytest.mark.parametrize(
    ("index", "size"),
    [
        (np.int8(-6), 5),
        (np.uint8(5), 5),
        (np.int64(2**32), 5),
        (np.uint64(2**64 - 1), 5),
        (np.int32(0), 0),
    ],
)
@pytest.mark.parametrize(
    "layer", [layers.Gather(axis=0), layers.GatherElements(axis=0), layers.GatherNd()], ids=str
)
def test_an_index_out_of_range_names_the_layer(layer, index, size):
    graph, feed = one_layer(layer, np.zeros((size, 3), np.float32), np.full((20, 1), index))

    with pytest.raises(gi.InputError, match=f"layer 'gather.*out of range .* size {size}"):
        run_fenced(graph, feed)


@pytest.mark.parametrize("kind", [layers.Conv, layers.TransposeConv])
@pytest.mark.parametrize("rounding", ["fixed_point", "half_even"])
def test_quantized_convolutions_of_volumes(kind, rounding):
    x = any_values(RNG(0), "int8", (2, 4, 5, 3, 4)), Quantization(0.05, -7)
    w = any_values(RNG(1), "int8", (6, 2, 3, 2, 2)), Quantization(np.arange(1, 7) / 300, 0, 0)
    slide = {"strides": (1, 2, 3), "dilations": (2, 1, 1), "padding": ((1, 0), (3, 2), (0, 1))}
    layer = kind(groups=2, quantization=Quantization(0.2, 5), rounding=rounding, **slide)

    assert_agrees(*one_layer(layer, x, w, np.arange(-3000, 3000, 1000, dtype=np.int32)))


def test_a_layer_fused_after_a_product_that_has_no_kernel_of_its_own():
    b, x = gi.GraphBuilder(), any_values(RNG(0), "int32", (5, 5))
    square = b.input("x", x.shape, "int32")
    b.output("y", b.relu(square @ square) + square)

    assert_agrees(b.build(), {"x": x})
