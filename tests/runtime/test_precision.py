"""`precision="float16"`: what moves to half precision, and what must not."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphir as gi
from graphir.testing import random_graph
from tests.runtime.models import Accelerator, graph_of, noise, small_network


def in_half(graph, backends=("ref",), **options):
    """The model, and the type that each of its layers gives."""
    placed = []
    model = gi.compile(graph, backends, precision="float16", passes=[placed.append], **options)
    return model, {node.name: node.outputs[0].info.dtype for node in placed[0] if node.backend}


def dense(b, x, gain=1.0):
    return b.fully_connected(x, gain * np.eye(x.shape[-1], dtype=np.float32), name="dense")


def test_conversions_stand_only_at_the_edges():
    graph, x = small_network(), noise(1, 8, 8, 8)
    model, types = in_half(graph)
    assert list(types) == ["first/cast", "first", "relu", "second", "second/cast"]
    assert list(types.values()) == ["float16"] * 4 + ["float32"]
    assert model.inputs["x"].dtype == model(x).dtype == "float32"
    assert 0 < np.abs(model(x) - gi.compile(graph, ["ref"])(x)).max() < 5e-3


def test_a_backend_that_gains_nothing_stays_in_float32():
    graph, x = small_network(), noise(1, 8, 8, 8)
    half, single = gi.compile(graph, precision="float16"), gi.compile(graph)
    assert half.placement == single.placement
    assert_array_equal(half(x), single(x))


def test_each_layer_gets_the_type_of_its_own_backend():
    _, types = in_half(small_network(), ["ref", Accelerator()], hints={"second": "npu"})
    assert (types["first"], types["second"]) == ("float16", "float32")


def test_a_backend_that_takes_only_float16_gets_its_layers():
    npu = Accelerator()
    npu.half_precision = True
    npu.why_not = lambda node: None if node.inputs[0].info.dtype == "float16" else "takes float16"
    model, _ = in_half(small_network(), [npu, "ref"])
    assert {model.placement[name] for name in ("first", "relu", "second")} == {"npu"}


def test_large_logits_stay_finite():
    weights = np.array([[100, 100], [100, 50]], np.float32)
    model, _ = in_half(graph_of(lambda b, x: b.softmax(b.fully_connected(x, weights)), (1, 2)))
    assert model([[400, 400]]).tolist() == [[1, 0]]


@pytest.mark.parametrize(("size", "value"), [(4096, 32), (70_000, 1)])
def test_a_mean_sums_in_float32(size, value):
    graph = graph_of(lambda b, x: b.mean(dense(b, x), 0, name="mean"), (size, 1))
    model, types = in_half(graph)
    assert types["mean"] == "float16" and model(np.full((size, 1), value, np.float32)) == value


@pytest.mark.parametrize(
    "tail",
    [
        lambda b, y: b.reduce("sum", y * 100, 1) * 2,
        lambda b, y: b.sqrt(b.mean(y * y, 1)),
        lambda b, y: b.log(b.exp(y / 10) + 1),
        lambda b, y: b.cumsum(y * 100, 1),
        lambda b, y: (y * 1e6) / 1e6,
        lambda b, y: (y - y) / (y - y + 1e-9),
        lambda b, y: b.pad(y, [(0, 0), (1, 0)], value=-1e9),
        lambda b, y: dense(b, y, gain=1000.0),
        lambda b, y: b.cast(y * 10.003, "int32"),
    ],
    ids=["sum", "square", "exp", "cumsum", "large", "epsilon", "pad", "gain", "index"],
)
def test_what_would_leave_float16s_range_stays_in_float32(tail):
    graph = graph_of(lambda b, x: tail(b, dense(b, x)), (1, 4))
    x = np.full((1, 4), 401, np.float32)
    assert_allclose(in_half(graph)[0](x), gi.compile(graph, ["ref"])(x), rtol=1e-3)


def test_half_precision_resumes_once_numbers_are_bounded_again():
    graph = graph_of(lambda b, x: dense(b, b.tanh(b.exp(x))), (1, 4))
    assert in_half(graph)[1]["dense"] == "float16"


def test_an_overflow_that_could_not_be_foreseen_is_reported():
    model, _ = in_half(graph_of(lambda b, x: dense(b, x, gain=2.0), (1, 1)))
    with warnings.catch_warnings(action="error"):
        assert model([[100]]) == 200
    with pytest.warns(RuntimeWarning, match="output 'y'.*float16"):
        model([[40_000]])


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_stay_close(seed):
    graph, inputs = random_graph(seed)
    results = gi.compile(graph, ["ref"], precision="float16").run(inputs)
    for name, expected in gi.compile(graph, ["ref"]).run(inputs).items():
        assert results[name].dtype == expected.dtype
        assert_allclose(results[name], expected, atol=0.01 * max(np.abs(expected).max(), 1))


def test_angles_keep_their_digits():
    model, _ = in_half(graph_of(lambda b, x: b.sin(dense(b, x)), (1, 2)))
    x = np.float32([[4097.5, 3001.25]])
    assert_allclose(model(x), np.sin(x), atol=1e-5)


def test_a_huge_mask_does_not_keep_attention_in_float32():
    mask = np.float32([0, np.finfo(np.float32).min, 0])
    graph = graph_of(lambda b, x: b.attention(x, x, x, mask, name="attention"), (3, 4))
    (model, types), x = in_half(graph), noise(3, 4)
    assert types["attention"] == "float16"
    assert_allclose(model(x), gi.compile(graph, ["ref"])(x), atol=3e-3)


@pytest.mark.parametrize(("is_added", "wanted"), [(True, "float16"), (False, "float32")])
def test_tiny_weights_are_halves_only_on_a_residual_branch(is_added, wanted):
    graph = graph_of(lambda b, x: dense(b, b.tanh(x), 1e-6) + (x if is_added else 0), (1, 2))
    assert in_half(graph)[1]["dense"] == wanted
