import numpy as np
import pytest

from graphir import layers
from tests.passes.graphs import add, checked, kinds, noise, only, unary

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


def optimised(function):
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
    assert kinds(optimised(function)) == ["Attention"]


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
    assert "Attention" not in kinds(optimised(function))


def test_heads_that_are_joined_with_the_batch_are_split_for_the_mask():
    def bart(q, k, v, mask):
        scores = (q @ k.transpose((0, 2, 1))).reshape((2, 3, 5, 6)) + mask
        return softmax(scores.reshape((6, 5, 6))) @ v

    graph = checked(bart, (6, 5, 8), (6, 6, 8), (6, 6, 4), (2, 1, 5, 6))
    assert set(kinds(graph)) == {"Attention", "Reshape"}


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
