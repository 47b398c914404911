import numpy as np
import pytest

from graphir import layers
from tests.passes.graphs import (
    add,
    binary,
    checked,
    concat,
    graph_of,
    kinds,
    noise,
    only,
    optimised,
    unary,
)

LOWEST = np.finfo(np.float32).min
SEEN = np.tri(5, 6, -1, dtype=bool)
"""The first query sees no key."""
MASK = np.where(np.tri(5, 6), 0, -np.inf)
BIAS = noise(5, 6)


def softmax(x, axis=None):
    return add(layers.Softmax(axis=x.info.rank - 1 if axis is None else axis), x)


def where(condition, x, y):
    graph = next(each.graph for each in (x, y) if hasattr(each, "graph"))
    like = x if hasattr(x, "graph") else y
    condition = condition if hasattr(condition, "graph") else graph.constant(condition)
    return add(layers.Select(), condition, *graph.operands(x, y, like=like))


def without_nan(x):
    return where(add(layers.Compare(function="not_equal"), x, x), 0, x)


def recognised(function):
    def of_inputs(q, k, v):
        return function(q, k.transpose((0, 2, 1)), v)

    return checked(of_inputs, (4, 5, 8), (4, 6, 8), (1, 6, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda q, keys, v: softmax(q @ keys) @ v,
        lambda q, keys, v: softmax(q @ keys / 8**0.5 + MASK) @ v,
        lambda q, keys, v: softmax(MASK + (q * 0.6) @ (keys * 0.6)) @ v,
        lambda q, keys, v: softmax(q @ keys + BIAS + MASK) @ v,
        lambda q, keys, v: without_nan(softmax(q @ keys + np.where(SEEN, 0, -np.inf))) @ v,
        lambda q, keys, v: softmax(where(SEEN, q @ keys, -np.inf)) @ v,
        lambda q, keys, v: softmax(where(~SEEN, -1e9, q @ keys * 0.3)) @ v,
        lambda q, keys, v: softmax(where(SEEN, q @ keys, LOWEST) + BIAS) @ v,
        lambda q, keys, v: softmax(unary("tanh", q @ keys * 0.5 / 3) * 3 + MASK) @ v,
    ],
)
def test_attention_is_recognised(function):
    assert kinds(recognised(function)) == ["Attention"]


@pytest.mark.parametrize(
    "function",
    [
        lambda q, keys, v: softmax(q @ keys, axis=1) @ v,
        lambda q, keys, v: (shares := softmax(q @ keys), shares @ v),
        lambda q, keys, v: (shares := softmax(q @ keys), without_nan(shares) @ v),
        lambda q, keys, v: (scores := q @ keys, softmax(scores * 0.5) @ v),
        lambda q, keys, v: softmax(q[:, :1] @ keys + MASK) @ v,
        lambda q, keys, v: softmax((q @ keys + BIAS) * 0.5) @ v,
        lambda q, keys, v: softmax(where(SEEN, q @ keys, -3)) @ v,
    ],
)
def test_a_near_miss_is_no_attention(function):
    assert "Attention" not in kinds(recognised(function))


def test_heads_that_are_joined_with_the_batch_are_split_for_the_mask():
    def bart(q, k, v, mask):
        scores = (q @ k.transpose((0, 2, 1))).reshape((2, 3, 5, 6)) + mask
        return softmax(scores.reshape((6, 5, 6))) @ v

    graph = checked(bart, (6, 5, 8), (6, 6, 8), (6, 6, 4), (2, 1, 5, 6))
    assert set(kinds(graph)) == {"Attention", "Reshape"}


@pytest.mark.parametrize(("bias", "count"), [((1, 3, 5, 5), 1), ((4, 3, 5, 5), 0)])
def test_windows_are_split_from_the_batch_between_two_masks(bias, count):
    def swin(x):
        scores = (x @ x.transpose((0, 1, 3, 2)) + noise(*bias)).reshape((2, 2, 3, 5, 5))
        return softmax((scores + noise(2, 1, 5, 5)).reshape((4, 3, 5, 5))) @ x

    assert kinds(checked(swin, (4, 3, 5, 8))).count("Attention") == count


def test_repeated_keys_are_shared_as_pytorch_exports_them():
    def repeated(x):
        copies = add(layers.BroadcastTo(shape=(2, 2, 3, 7, 8)), x.reshape((2, 2, 1, 7, 8)))
        return copies.reshape((2, 6, 7, 8))

    def llama(q, k, v):
        keys = repeated(k).reshape((12, 7, 8)).transpose((0, 2, 1)).reshape((2, 6, 8, 7))
        return without_nan(softmax((q * 0.6) @ (keys * 0.6))) @ repeated(v)

    graph = checked(llama, (2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8))
    assert kinds(graph) == ["Attention"]
    assert only(graph, "Attention").layer.group_size == 3


def compare(function, x, y):
    return add(layers.Compare(function=function), *x.graph.operands(x, y, like=x))


@pytest.mark.parametrize("filler", [-np.inf, LOWEST])
@pytest.mark.parametrize(
    ("seen", "causal", "window", "mask_shape"),
    [
        (np.ones((5, 1), bool), False, None, (2, 1, 1, 8)),
        (np.tri(5, 8, 3, bool), True, None, (2, 1, 1, 8)),
        (np.tri(5, 8, 3, bool) & ~np.tri(5, 8, 1, bool), True, 2, (2, 1, 1, 8)),
        (np.tri(5, 8, 0, bool), False, None, (2, 1, 5, 8)),
        (~np.tri(5, 8, 1, bool), False, None, (2, 1, 5, 8)),
    ],
)
def test_a_band_is_taken_out_of_a_padding_mask(seen, causal, window, mask_shape, filler):
    def decoder(q, k, padding):
        both = binary("and", padding, seen)
        mask = where(both, q.graph.constant(np.float32(0)), filler)
        return without_nan(softmax(q @ k.transpose((0, 1, 3, 2)) + mask)) @ k

    padding = np.arange(8) >= np.reshape([0, 5], (2, 1, 1, 1))
    node = only(checked(decoder, (2, 3, 5, 4), (2, 3, 8, 4), padding), "Attention")
    assert (node.layer.causal, node.layer.window) == (causal, window)
    assert (node.inputs[3].shape, node.inputs[3].info.dtype) == (mask_shape, "bool")


@pytest.mark.parametrize(
    "seen",
    [
        lambda rows, columns: compare("less_equal", columns, rows),
        lambda rows, columns: compare("greater", rows + 1, columns),
        lambda rows, columns: unary("not", compare("greater", columns - rows, 0)),
    ],
)
def test_a_long_causal_mask_is_never_made(seen):
    def decoder(x):
        places = x.graph.constant(np.arange(8192))
        return softmax(where(seen(places[:, None], places), x @ x.transpose((1, 0)), -np.inf)) @ x

    graph = optimised(graph_of(decoder, (8192, 16))[0])
    assert kinds(graph) == ["Attention"]
    assert only(graph, "Attention").layer == layers.Attention(scale=1, causal=True)
    assert len(only(graph, "Attention").inputs) == 3


def by_halves(x):
    return concat(2, -x[..., 4:], x[..., :4])


def by_neighbours(x):
    return concat(3, (-x[..., 1::2])[..., None], x[..., ::2][..., None]).reshape(x.shape)


@pytest.mark.parametrize("turned", [by_halves, by_neighbours])
def test_rotary_embedding_builds_no_turned_copy(turned):
    graph = checked(lambda x, cos, sin: x * cos + turned(x) * sin, (3, 5, 8), (5, 8), (5, 8))
    assert not {"Concat", "neg"} & set(kinds(graph))


def test_rotary_embedding_of_some_features():
    def partly(x, cos):
        return x[..., :8] * cos + by_halves(x[..., :8]) * cos

    assert "Concat" not in kinds(checked(partly, (3, 5, 12), (5, 8)))


def test_other_slices_are_no_rotary_embedding():
    graph = checked(lambda x, y: x * y + concat(2, -x[..., :4], x[..., 4:]) * y, (3, 5, 8), (8,))
    assert "Concat" in kinds(graph)
