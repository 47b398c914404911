"""Attention's fields against a loop over the queries, on `ref`, decomposed, and on cpu_simd."""

import itertools

import numpy as np
import pytest

import graphir as gi
from graphir.layers import Attention
from tests.passes.graphs import add, graph_of, noise, run


def by_definition(layer, q, k, v, mask=None, lengths=None):
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    mask = np.broadcast_to(0.0 if mask is None else mask, (batch, heads, queries, keys))
    lengths = np.broadcast_to(keys if lengths is None else lengths, (batch, heads, queries, 1))
    y = np.empty((batch, heads, queries, v.shape[3]))
    for at in itertools.product(range(batch), range(heads), range(queries)):
        head = at[0], at[1] // layer.group_size
        end = lengths[at].item() - (queries - 1 - at[2] if layer.causal else 0)
        scores = layer.scale * (k[head].astype(float) @ q[at])
        if layer.softcap:
            scores = layer.softcap * np.tanh(scores / layer.softcap)
        scores = np.where(mask[at], scores, -np.inf) if mask.dtype == bool else scores + mask[at]
        seen = slice(max(end - layer.window, 0) if layer.window else 0, max(end, 0))
        if (powers := np.exp(scores[seen])).any():
            y[at] = powers @ v[head][seen] / powers.sum()
        else:
            y[at] = {"nan": np.nan, "zeros": 0, "mean": v[head].mean(0)}[layer.blind]
    return y


LENGTHS = np.int32([19, 3]).reshape(2, 1, 1, 1)
SEEN = noise(2, 1, 5, 21) * np.arange(5)[:, None] > 0
LIMITS = {
    "none": {},
    "bias": {"mask": noise(6, 5, 21)},
    "half_padding": {"mask": np.where(noise(2, 1, 1, 21) > 0, 0, -np.inf).astype("float16")},
    "bools": {"mask": SEEN},
    "lengths": {"lengths": LENGTHS},
    "all": {"mask": SEEN, "lengths": np.int64([[30], [0], [7], [-1], [21]])},
}
FIELDS = [
    {},
    {"causal": True, "blind": "zeros"},
    {"causal": True, "window": 4, "blind": "mean"},
    {"window": 17, "softcap": 1.5},
]


@pytest.mark.parametrize("fields", FIELDS, ids=lambda fields: "_".join(fields))
@pytest.mark.parametrize("limits", LIMITS.values(), ids=LIMITS)
@pytest.mark.parametrize("way", ["ref", "decomposed", "cpu_simd"])
def test_every_field_follows_its_definition(way, limits, fields):
    layer = Attention(scale=0.3, group_size=3, **fields)
    inputs = noise(2, 6, 5, 8), noise(2, 2, 21, 8), noise(2, 2, 21, 7), *limits.values()
    function = layer.decompose if way == "decomposed" else lambda *xs: add(layer, *xs)
    graph, feed = graph_of(function, *inputs)
    results = gi.compile(graph, backends=[way]).run(feed) if way == "cpu_simd" else run(graph, feed)
    np.testing.assert_allclose(
        results["y0"], by_definition(layer, *inputs[:3], **limits), atol=2e-6
    )


def test_the_builder_finds_the_groups():
    b = gi.GraphBuilder()
    q, k = b.input("q", (2, 6, 5, 8)), b.input("k", (2, 2, 21, 8))
    y = b.attention(q, k, k, SEEN, lengths=LENGTHS, causal=True, window=4, scale=1)
    assert y.node.layer == Attention(scale=1, group_size=3, causal=True, window=4)
    assert [x.info.dtype for x in y.node.inputs[3:]] == ["bool", "int32"]


@pytest.mark.parametrize(
    ("fields", "limits", "message"),
    [
        ({"group_size": 2}, [], "2 heads"),
        ({"group_size": 3}, [LENGTHS, SEEN], "a mask and then integer lengths"),
        ({"group_size": 3}, [np.int32([1, 2])], "cannot broadcast"),
    ],
)
def test_misfits_are_refused(fields, limits, message):
    layer, shapes = Attention(scale=1, **fields), [(2, 6, 5, 8), (2, 2, 21, 8), (2, 2, 21, 8)]
    with pytest.raises(gi.ShapeError, match=message):
        graph_of(lambda *xs: add(layer, *xs), *shapes, *limits)


def test_a_backend_that_knows_no_new_field_gets_plain_attention():
    class Older(type(gi.backends.get_backend("ref"))):
        name = "older"

        def create_workload(self, queue):
            found.append(queue.node.layer)
            return super().create_workload(queue)

    found, layer = [], Attention(scale=0.3, causal=True)
    inputs = noise(3, 1, 2, 5, 8)
    graph, feed = graph_of(lambda *xs: add(layer, *xs), *inputs)
    y = gi.compile(graph, [Older()]).run(feed)["y0"]
    assert found == [Attention(scale=0.3)]
    np.testing.assert_allclose(y, by_definition(layer, *inputs), atol=2e-6)
