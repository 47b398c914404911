"""3-D convolutions, whose planes are stacked for the 2-D kernels."""

import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.backends.cpu_simd.planning.windows import volumes
from graphir.testing import assert_close
from graphir.testing.layer_cases import window
from tests.backends.cpu_simd.fences import fences
from tests.backends.cpu_simd.integer_cases import product


def geometry(rng):
    """A layer's class and fields, and the shapes of its input and its weights."""
    kind, groups = rng.choice([layers.Conv, layers.TransposeConv]), int(rng.choice([1, 1, 2]))
    taps, stride, dilation = (tuple(rng.integers(1, top, 3).tolist()) for top in (4, 4, 3))
    padding = tuple(map(tuple, rng.integers(0, 3, (3, 2)).tolist()))
    depth, columns = rng.choice([1, 3, 8, 17], 2).tolist()
    x = (int(rng.integers(1, 4)), *rng.integers(5, 9, 3).tolist(), groups * depth)
    fields = window(3, stride, dilation, padding) | {"groups": groups}
    return kind, fields, x, (groups * columns, *taps, depth)


@pytest.fixture
def rng(seed, monkeypatch):
    monkeypatch.setattr(volumes, "_SLAB_BYTES", (1 << 20, 1 << 13)[seed % 2])
    return np.random.default_rng(seed)


@pytest.mark.parametrize("seed", range(16))
def test_floats_match_ref(rng, seed):
    kind, fields, *shapes = geometry(rng)
    x, w = (rng.standard_normal(shape, np.float32) for shape in shapes)
    b, feeds = gi.GraphBuilder(), {"x": x} | ({"w": w} if seed % 5 == 4 else {})
    weights = b.input("w", w.shape) if "w" in feeds else b.constant(w)
    bias = b.constant(rng.standard_normal(len(w), np.float32))
    y = b.layer(kind(**fields), b.input("x", x.shape), weights, bias)
    b.output("y", b.relu(y + rng.standard_normal(y.shape[1:], np.float32)))
    graph = b.build()

    with fences():
        found = gi.compile(graph, ["cpu_simd"], threads=1 + seed % 3).run(feeds)

    assert_close(found, gi.compile(graph, ["ref"]).run(feeds))


@pytest.mark.parametrize("seed", range(16, 28))
def test_codes_have_the_bits_of_ref(rng, seed):
    kind, fields, x, w = geometry(rng)
    dtype = ("int8", "uint8", "int16")[seed % 3]
    graph, feeds = product(rng, kind, x, w, dtype, computed=seed % 5 == 4, **fields)

    with fences():
        found = gi.compile(graph, ["cpu_simd"], exact=True).run(feeds)

    np.testing.assert_array_equal(found["y"], gi.compile(graph, ["ref"]).run(feeds)["y"])
