"""Float convolutions and pools: every schedule, edge and way of cutting the work."""

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir.backends import cpu_simd
from graphir.backends.cpu_simd.planning import lowering
from graphir.backends.cpu_simd.planning.windows.tiling import row_widths, run_widths
from graphir.backends.cpu_simd.target import host_instruction_sets, host_target
from graphir.kernel.descriptions.sliding import overlaps_much
from graphir.kernel.winograd import TILE_SIZES, transforms
from graphir.testing.layer_cases import window

TARGETS = host_instruction_sets()[:3]


def weights(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def network(shape, layers, seed=0):
    """The graph that `layers(builder, x, rng)` makes, and an input for it."""
    rng, b = np.random.default_rng(seed), gi.GraphBuilder()
    b.output("y", layers(b, b.input("x", shape, "float32"), rng))
    return b.build(), rng.standard_normal(shape, np.float32)


def run(graph, x, target=None, **options):
    return gi.compile(graph, [cpu_simd.CpuSimdBackend(target)], **options)(x)


def assert_agrees(y, graph, x):
    expected = gi.compile(graph, ["ref"])(x)
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-5 * np.ptp(expected))


def any_target(seed):
    return TARGETS[seed % len(TARGETS)]


@pytest.fixture
def tiny_cache(monkeypatch):
    """Makes small images go band by band, and block by block, as large ones do."""

    def shrunk(name):
        return attrs.evolve(host_target(name), cache_bytes=24 * 1024)

    monkeypatch.setattr(cpu_simd.backend, "host_target", shrunk)


@pytest.mark.parametrize("seed", range(45))
def test_any_convolution_matches_ref(seed):
    rng = np.random.default_rng(seed)
    groups = int(rng.choice([1, 1, 1, 2, 5]))
    depth, columns = (int(rng.choice([1, 2, 3, 4, 8, 9, 16, 17, 24, 50])) for _ in range(2))
    window, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (6, 4, 4))
    padding = tuple(map(tuple, rng.integers(0, 6, (2, 2)).tolist()))
    size = [(k - 1) * d + int(rng.integers(1, 30)) for k, d in zip(window, dilation, strict=True)]

    def layers(b, x, rng):
        w, bias = weights(rng, groups * columns, *window, depth), weights(rng, groups * columns)
        options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
        return (b.transpose_conv2d if seed % 5 == 0 else b.conv2d)(x, w, bias, **options)

    graph, x = network((1 + seed % 2, *size, groups * depth), layers)
    assert_agrees(run(graph, x, any_target(seed), threads=2), graph, x)


@pytest.mark.parametrize(
    ("shape", "window", "columns", "groups", "options"),
    [
        ((2, 1, 900, 5), (1, 3), 17, 1, {"padding": "same", "dilation": (1, 2)}),
        ((1, 1, 2000, 1), (1, 80), 20, 1, {"padding": "same", "stride": (1, 4)}),
        ((1, 900, 1, 6), (9, 1), 8, 1, {"padding": "same", "stride": (2, 1)}),
        ((1, 700, 1, 12), (31, 1), 12, 12, {"padding": "same"}),
        ((1, 40, 3, 7), (3, 3), 14, 7, {"padding": "same"}),
        ((1, 1, 50, 9), (1, 1), 33, 1, {}),
        ((1, 20, 24, 3), (9, 9), 5, 1, {"padding": 4}),
        ((1, 12, 90, 4), (3, 7), 4, 2, {"padding": "same", "dilation": 9}),
        ((1, 3, 5, 1024), (1, 1), 40, 1, {}),
    ],
)
def test_signals_and_wide_windows_match_ref(shape, window, columns, groups, options):
    def layers(b, x, rng):
        w = weights(rng, columns, *window, shape[3] // groups)
        y = b.conv2d(x, w, weights(rng, columns), groups=groups, **options)
        y = b.relu(y + rng.standard_normal(y.shape, np.float32))
        return b.average_pool(y, (3, 3), stride=1, padding="same")

    graph, x = network(shape, layers)
    assert_agrees(run(graph, x, threads=2), graph, x)


def random_chain(b, x, rng):
    for _ in range(6):
        channels, kind = x.shape[3], rng.integers(5)
        stride = int(rng.choice([1, 1, 2])) if x.shape[1] > 12 else 1
        if kind == 0:
            x = b.max_pool(x, 3, stride=stride, padding="same")
        elif kind == 1:
            w = weights(rng, channels, 5, 3, 1)
            x = b.conv2d(x, w, groups=channels, stride=stride, padding="same", dilation=3 - stride)
        else:
            size, outputs = 1 if kind == 2 else 3, int(rng.choice([6, 16, 35]))
            w = weights(rng, outputs, size, size, channels)
            padding = int(rng.integers(3)) if x.shape[1] > 4 else 1
            x = b.tanh(b.conv2d(x, w, weights(rng, outputs), stride=stride, padding=padding))
    return x


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.usefixtures("tiny_cache")
def test_banded_chains_give_the_same_bits_at_any_thread_count(seed):
    graph, x = network((1 + seed % 3, 61, 23, 8), random_chain, seed)

    alone, *shared = (run(graph, x, any_target(seed), threads=n) for n in (1, 2, 7))

    assert_agrees(alone, graph, x)
    for y in shared:
        np.testing.assert_array_equal(y, alone)


@pytest.mark.parametrize("m", TILE_SIZES)
def test_winograd_matrices_convolve(m):
    rng = np.random.default_rng(m)
    signal, taps = rng.standard_normal(m + 2), rng.standard_normal(3)
    b, g, a = transforms(m)

    np.testing.assert_allclose(a @ ((g @ taps) * (b @ signal)), np.correlate(signal, taps))


@pytest.mark.parametrize("m", TILE_SIZES)
@pytest.mark.parametrize(
    ("shape", "columns", "padding"),
    [((1, 7, 9, 19), 37, 1), ((2, 5, 130, 8), 100, 0), ((1, 4, 4, 64), 9, 2)],
)
def test_winograd_matches_ref(monkeypatch, m, shape, columns, padding):
    monkeypatch.setattr(lowering, "best_tile_size", lambda *_: m)

    def layers(b, x, rng):
        y = b.conv2d(
            x, weights(rng, columns, 3, 3, shape[3]), weights(rng, columns), padding=padding
        )
        return b.relu(y + rng.standard_normal(y.shape, np.float32))

    graph, x = network(shape, layers)
    assert_agrees(run(graph, x, any_target(columns), threads=3), graph, x)


def test_exact_keeps_infinities_where_they_belong():
    kernel = np.ones((32, 3, 3, 32), np.float32)
    graph, x = network((1, 24, 24, 32), lambda b, x, _: b.conv2d(x, kernel, padding="same"))
    x[0, 9, 9, 0] = np.inf

    y = run(graph, x, exact=True)

    assert np.isposinf(y[0, 8:11, 8:11]).all()
    assert np.isfinite(y).sum() == y.size - 9 * 32


def test_nan_passes_through_relu_and_max_pool():
    identity = np.ones((5, 1, 1, 1), np.float32)
    graph, x = network(
        (1, 6, 6, 5), lambda b, x, _: b.max_pool(b.relu(b.conv2d(x, identity, groups=5)), 2)
    )
    x[0, 0, 0, 1] = x[0, 3, 3, 4] = np.nan

    assert np.argwhere(np.isnan(run(graph, x))).tolist() == [[0, 0, 0, 1], [0, 1, 1, 4]]


def test_tiles_cover_a_row_exactly():
    for pixels in range(1, 200):
        for widest in (1, 2, 6, 14):
            in_row, in_run = row_widths(pixels, widest), run_widths(pixels, widest)
            assert sum(in_row) == sum(width * count for width, count in in_run.items()) == pixels
            assert 0 < min(*in_row, *in_run) <= max(*in_row, *in_run) <= widest


def test_a_window_as_large_as_the_image_overlaps_no_other():
    pool = gi.layers.Pool(function="average", window=(20, 20), **window())
    assert not overlaps_much(pool, (1, 20, 20, 8))
    assert overlaps_much(pool, (1, 60, 60, 8))
