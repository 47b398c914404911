"""Sizes and layouts that the small layer cases do not reach."""

import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.backends.cl.executable import Executable
from graphir.testing import assert_close, assert_matches_ref, random_graph
from graphir.testing.case import Bias, Case, Data, Indices, Weights
from graphir.testing.layer_cases import window


def check(layer, *inputs, kind="float32", out=None):
    inputs = tuple(Data(each) if isinstance(each, tuple) else each for each in inputs)
    graph, feeds = Case("case", layer, inputs, kind, out)()
    assert set(gi.compile(graph, ["cl"], passes=[]).placement.values()) == {"cl"}
    assert_matches_ref("cl", graph, feeds, exact=True)


@pytest.mark.parametrize(
    ("function", "shape", "axes"),
    [
        ("sum", (3, 1000), (1,)),
        ("mean", (2, 49, 70), (1,)),
        ("max", (5, 40, 3, 40), (1, 3)),
        ("mean", (600_001,), (0,)),
        ("min", (70_001, 17), (0,)),
    ],
)
def test_long_reductions_are_shared_among_work_items(function, shape, axes):
    check(layers.Reduce(function=function, axes=axes), Data(shape, 0, 2))


@pytest.mark.parametrize("kind", ["float16", "quint8"])
@pytest.mark.parametrize("padding", [0, 2])
def test_a_large_window(kind, padding):
    pool = layers.Pool(function="average", window=(7, 6), **window(stride=2, padding=padding))
    check(pool, (2, 12, 11, 8), kind=kind)


@pytest.mark.parametrize(
    ("layer", "weights"),
    [
        (layers.Conv(**window(padding=1)), (16, 3, 3, 16)),
        (layers.Conv(groups=16, **window(padding=2, dilation=2)), (16, 3, 3, 1)),
        (layers.Conv(groups=16, **window()), (32, 2, 2, 1)),
        (layers.TransposeConv(groups=2, **window(stride=2, padding=1)), (6, 3, 3, 8)),
        (layers.FullyConnected(), (18, 16)),
    ],
)
def test_quantized_tiles_with_a_ragged_end(layer, weights):
    check(layer, (1, 66, 67, 16), Weights(weights), Bias(weights[:1]), kind="qint8", out=(-3, 3))


def test_a_sum_beyond_int32_does_not_wrap():
    full = Data((1, 40_000), 0, 1, values=np.ones(40_000))
    check(layers.FullyConnected(), full, full, kind="quint8", out=(0, 50_000))


@pytest.mark.parametrize("row", [3, 4, 6])
def test_gathered_rows_of_any_alignment(row):
    check(layers.Gather(axis=0), (9, row), Indices((5,), 9, "int64"))


@pytest.mark.parametrize("batch", [1, 9])
@pytest.mark.parametrize("units", [2, 5])
def test_a_sequence_longer_than_can_be_unrolled(batch, units):
    weights = Weights((3 * units, 4)), Weights((3 * units, units)), Bias((3 * units,))
    check(layers.Gru(), (70, batch, 4), (batch, units), *weights)


def test_a_long_sequence_of_halves_goes_on_from_its_latest_state():
    weights = Weights((6, 4)), Weights((6, 2)), Bias((6,))
    check(layers.Gru(), (35, 1, 4), (1, 2), *weights, kind="float16")


def test_a_quantized_norm_may_have_an_activation_after_it():
    b, scale = gi.GraphBuilder(), gi.Quantization(0.05, 3)
    x = b.input("x", (4, 9), "int8", quantization=scale)
    b.output("y", b.relu(b.layer(layers.Normalize(axes=(1,)), x)))
    codes = np.random.default_rng(0).integers(-128, 128, x.shape, np.int8)
    assert_matches_ref("cl", b.build(), {"x": codes})


def test_the_first_bad_index_is_named_and_the_model_goes_on():
    b = gi.GraphBuilder()
    x, i = b.input("x", (4, 4), "float32"), b.input("i", (2,), "int64")
    rows = b.layer(layers.Gather(axis=0), x, i, name="rows")
    b.output("y", b.layer(layers.Gather(axis=1), rows, i, name="columns"))
    model, data = gi.compile(b.build(), ["cl"]), np.arange(16, dtype=np.float32).reshape(4, 4)

    with pytest.raises(gi.InputError, match="'rows'"):
        model(data, np.array([0, 2**32]))

    assert model(data, np.array([1, -1])).tolist() == [[5, 7], [13, 15]]


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(seed):
    assert_matches_ref("cl", *random_graph(seed))


def test_the_parts_of_a_roll_or_a_pad_share_a_launch(launches):
    b, data = gi.GraphBuilder(), np.arange(3 * 300, dtype=np.float32).reshape(3, 300)
    x = b.input("x", data.shape)
    b.output("rolled", b.concat([x[:, 7:], x[:, :7]], axis=1))
    b.output("padded", b.pad(x, ((1, 2), (0, 3)), value=5))
    rolled, padded = gi.compile(b.build(), ["cl"])(data)
    np.testing.assert_array_equal(rolled, np.roll(data, -7, 1))
    np.testing.assert_array_equal(padded, np.pad(data, ((1, 2), (0, 3)), constant_values=5))
    assert len(launches) == 2


def test_groups_shrink_to_what_each_kernel_admits(monkeypatch, launches):
    monkeypatch.setattr(Executable, "_largest_group", lambda *_: 100)
    check(layers.Reduce(function="sum", axes=(1,)), (3, 1000))
    assert [launch.local_size for launch in launches[:3]] == [(256,), (128,), (64,)]


@pytest.mark.parametrize(
    ("count", "fields"),
    [
        (700, {"max_detections": 300, "iou_threshold": 0.1, "score_threshold": 0.5}),
        (90, {"max_detections": 20, "iou_threshold": 0.8, "sigma": 0.4}),
        (0, {"max_detections": 2}),
    ],
)
def test_suppression_with_ties_flipped_corners_and_unused_rows(count, fields):
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    feeds = {"boxes": rng.random((count, 4), "f4"), "scores": rng.random(count, "f4").round(1)}
    inputs = (b.input(name, x.shape) for name, x in feeds.items())
    for at, y in enumerate(b.layer(layers.NonMaxSuppression(**fields), *inputs)):
        b.output(f"y{at}", y)
    found, wanted = (gi.compile(b.build(), [each]).run(feeds) for each in ("cl", "ref"))
    assert_close(found, wanted)
