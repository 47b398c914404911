"""Many layers, and many kernels."""

import cProfile
import mmap
import pstats
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphir as gi
from tests.runtime.models import graph_of, noise


def deep(b, x, count):
    for _ in range(count):
        x = x + b.hint(b.abs(-x), "ref")
    return x


def wide(b, x, count):
    return -b.concat([b.abs(x + float(n)) for n in range(count)], axis=1)


@pytest.mark.parametrize("form", [deep, wide])
def test_the_work_of_compiling_grows_as_the_layers_do(form):
    def calls(count):
        graph = graph_of(lambda b, x: form(b, x, count), (1, 16))
        with cProfile.Profile() as profile:
            gi.compile(graph, ["cpu_simd", "ref"])
        return pstats.Stats(profile).total_calls

    calls(3)  # Has the kernels generated.
    assert calls(400) < 4.4 * calls(100)


@pytest.mark.skipif(sys.platform != "linux", reason="reserves address space as Linux allows")
def test_kernels_work_with_gigabytes_of_address_space_between_them():
    x, gaps, models = noise(7), [], {}
    for name in ("tanh", "exp", "sin", "cos"):
        graph = graph_of(lambda b, x, name=name: b.unary(name, x * 0.37), x.shape)
        models[name] = gi.compile(graph, ["cpu_simd"])
        gaps.append(mmap.mmap(-1, 5 << 30, flags=mmap.MAP_PRIVATE, prot=0))
    for name, model in models.items():
        assert_allclose(model(x), getattr(np, name)(x * 0.37), rtol=1e-5)
