import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd import CpuSimdBackend
from graphir.backends.cpu_simd.target import host_instruction_sets
from graphir.layers import Attention, Normalize, Softmax
from tests.backends.cpu_simd.fences import fences

ATTENTION = Attention(scale=0.3)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def check(outputs_of, arrays, backend="cpu_simd"):
    b = gi.GraphBuilder()
    inputs = [b.input(f"x{at}", x.shape, x.dtype) for at, x in enumerate(arrays)]
    b.output("y", outputs_of(b, *inputs))
    graph = b.build()
    with fences():
        alone, shared = (gi.compile(graph, [backend], threads=n)(*arrays) for n in (1, 3))
    np.testing.assert_allclose(alone, gi.compile(graph, ["ref"])(*arrays), rtol=2e-5, atol=2e-5)
    np.testing.assert_array_equal(shared, alone)


def check_layer(layer, arrays, backend="cpu_simd"):
    check(lambda b, *inputs: b.layer(layer, *inputs), arrays, backend)


@pytest.mark.parametrize("queries", [1, 8, 67])
@pytest.mark.parametrize("keys", [1, 15, 32, 49, 130])
def test_attention_takes_any_lengths(queries, keys):
    shapes = (2, 3, queries, 20), (2, 3, keys, 20), (2, 3, keys, 37), (2, 1, 1, keys)
    check_layer(ATTENTION, normal(*shapes))


@pytest.mark.parametrize("mask", [(), (1,), (40,), (90, 1), (90, 40), (2, 90, 40)])
def test_a_mask_broadcasts(mask):
    check_layer(ATTENTION, normal((2, 90, 20), (40, 20), (1, 40, 37), mask))


@pytest.mark.parametrize("target", host_instruction_sets())
def test_heads_are_read_and_written_in_place(target):
    def attend(b, q, k, v):
        heads = q.transpose((0, 2, 1, 3)), k.transpose((0, 2, 3, 1)), v.transpose((0, 2, 1, 3))
        return b.layer(ATTENTION, *heads).transpose((0, 2, 1, 3)).reshape((2, 21, -1))

    check(attend, normal((2, 21, 3, 9), (2, 9, 3, 35), (2, 35, 3, 13)), CpuSimdBackend(target))


@pytest.mark.parametrize("target", ["avx2", "portable", None])
@pytest.mark.parametrize("queries", [1, 70])
def test_a_decoder_reads_a_long_cache_through_a_window(queries, target):
    if target and target not in host_instruction_sets():
        pytest.skip(f"this CPU has no {target}")
    layer = Attention(scale=0.3, group_size=2, causal=True, window=300, blind="mean", softcap=5)
    q, k, v, noise = normal((3, 4, queries, 24), (3, 2, 533, 24), (3, 2, 533, 72), (3, 1, 1, 533))
    seen = (noise > -1) & (np.arange(533) >= np.reshape([0, 490, 533], (3, 1, 1, 1)))
    check_layer(layer, [q, k, v, seen], CpuSimdBackend(target))


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (1, 0), (20, 0)])
def test_attention_takes_nothing(queries, keys):
    check_layer(ATTENTION, normal((2, queries, 20), (2, keys, 20), (2, keys, 37)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("queries", [1, 21])
def test_attention_reads_a_cache_of_half_precision(queries, dtype):
    b, arrays = gi.GraphBuilder(), normal((4, queries, 20), (2, 70, 20), (2, 70, 37))
    inputs = [b.input(f"x{at}", x.shape, dtype) for at, x in enumerate(arrays)]
    b.output("y", b.attention(*inputs, causal=True))
    with fences():
        found, expected = (gi.compile(b.build(), [name])(*arrays) for name in ("cpu_simd", "ref"))
    one_step = 2**-10 if dtype == "float16" else 2**-7
    np.testing.assert_allclose(found.astype(float), expected.astype(float), one_step, atol=1e-6)


def test_attention_passes_nan_to_the_rows_that_meet_one():
    q, k, v, mask = normal((5, 20), (9, 20), (9, 37), (5, 9))
    q[0, 3], mask[1], mask[2, 4], mask[3, 1:] = np.nan, -np.inf, np.inf, -np.inf
    check_layer(ATTENTION, [q, k, v, mask])


@pytest.mark.parametrize("target", host_instruction_sets())
@pytest.mark.parametrize("length", [1, 7, 16, 33, 1000])
@pytest.mark.parametrize("layer", [Softmax(axis=1, beta=2), Softmax(axis=1, log=True)])
def test_softmax_takes_rows_of_any_length(layer, length, target):
    (x,) = normal((40, length))
    x[0, 0], x[1, -1], x[2, 0], x[3] = np.nan, np.inf, -np.inf, x[3] - 1000
    check_layer(layer, [x], CpuSimdBackend(target))


@pytest.mark.parametrize("target", host_instruction_sets())
@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (Normalize(axes=(1,)), [(90, 384), (384,), (384,)]),
        (Normalize(axes=(1, 2)), [(3, 5, 7), (5, 1), ()]),
        (Normalize(axes=(1,), center=False), [(3, 19), (1, 19)]),
        (Normalize(axes=(1,)), [(3, 19), (3, 1)]),
    ],
)
def test_layer_norm_matches_ref(layer, shapes, target):
    x, *parameters = normal(*shapes)
    check_layer(layer, [x + 5, *parameters], CpuSimdBackend(target))


def test_rows_may_lie_in_other_tensors():
    def normalize(b, x, other):
        return b.concat([b.layer(Normalize(axes=(1, 2)), x[:, :, ::2]), other], axis=2)

    check(normalize, normal((3, 4, 10), (3, 4, 2)))
