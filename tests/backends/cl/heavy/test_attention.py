"""Attention's fields against their definition, in both kernels."""

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cl.heavy.attention.warps import Cut, WarpAttention
from graphir.layers import Attention
from tests.layers.test_attention import FIELDS, LIMITS, by_definition
from tests.passes.graphs import add, graph_of, noise
from tests.sampling import share

CASES = [
    ("none", 1),
    ("bias", 3),
    ("half_padding", 0),
    ("bools", 2),
    ("lengths", 2),
    ("lengths", 0),
    ("all", 1),
]


def check(backend, launches, layer, q, k, v, **limits):
    graph, feed = graph_of(lambda *xs: add(layer, *xs), q, k, v, *limits.values())
    found = gi.compile(graph, backends=[backend]).run(feed)["y0"]
    wanted = by_definition(layer, *(x.astype(np.float32) for x in (q, k, v)), **limits)
    np.testing.assert_allclose(found, wanted, atol=2e-6 if q.dtype == np.float32 else 2e-3)
    assert [launch.name for launch in launches] == ["attention"]


def check_fields(backend, launches, limits, fields, dtype):
    inputs = (noise(2, 6, 5, 8), noise(2, 2, 21, 8), noise(2, 2, 21, 7))
    layer = Attention(scale=0.3, group_size=3, **FIELDS[fields])
    check(backend, launches, layer, *(x.astype(dtype) for x in inputs), **LIMITS[limits])


@pytest.mark.parametrize(("limits", "fields"), share(CASES, 2))
def test_every_field_is_in_the_one_launch(backend, launches, limits, fields):
    check_fields(backend, launches, limits, fields, np.float32)


@pytest.mark.parametrize(("limits", "fields"), share(CASES, 7))
def test_every_field_on_the_tensor_cores(nvidia, launches, monkeypatch, limits, fields):
    monkeypatch.setattr(WarpAttention, "candidates", lambda _: [Cut(warps=1, keys=16)])
    check_fields(nvidia, launches, limits, fields, np.float16)


@pytest.mark.parametrize("dtype", share(["float32", "float16"], 2))
def test_tiles_of_keys_that_no_query_sees_are_never_read(nvidia, launches, monkeypatch, dtype):
    monkeypatch.setattr(WarpAttention, "candidates", lambda _: [Cut(warps=2, keys=16)])
    q, k, v = (noise(1, 1, n, 24).astype(dtype) for n in (40, 200, 200))
    k[..., 150:, :] = v[..., 150:, :] = np.nan
    layer = Attention(scale=0.2, causal=True, window=30)
    check(nvidia, launches, layer, q, k, v, lengths=np.int32([[150]]))


def test_a_mask_at_the_end_of_float32_hides_keys_but_never_all(backend, launches):
    mask = np.where(noise(3, 9) > 0, 0, np.finfo(np.float32).min).astype(np.float32)
    mask[0] = mask.min()
    inputs = noise(1, 1, 3, 4), noise(1, 1, 9, 4), noise(1, 1, 9, 4)
    check(backend, launches, Attention(scale=0.5, blind="mean"), *inputs, mask=mask)
