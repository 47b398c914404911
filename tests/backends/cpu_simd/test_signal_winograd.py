"""Winograd's method along one axis, against ref."""

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd.planning import lowering
from graphir.backends.cpu_simd.planning.windows import signal_winograd
from graphir.backends.cpu_simd.planning.windows.signal_winograd import SignalWinograd
from tests.frontends.onnx.files import noise, parse
from tests.machines import IS_X86
from tests.tools.native import run_exported


@pytest.fixture
def planned(monkeypatch):
    """The cut of each layer that is planned by this method."""
    cuts = []

    def record(*arguments):
        cuts.append(arguments[5])
        return SignalWinograd(*arguments)

    monkeypatch.setattr(lowering, "SignalWinograd", record)
    return cuts


def residual_block(length, taps, dilation, channels=40):
    """Two layers that run as one chain, the first of them causal."""
    text = f"""(float[2, {channels}, {length}] x) => (y) {{
        a = Conv<dilations = [{dilation}], pads = [{(taps - 1) * dilation}, 0]>(x, u, b)
        r = LeakyRelu(a)
        c = Conv<pads = [1, 1]>(r, v)
        y = Add(c, x)
    }}"""
    u, v = noise(70, channels, taps) / 16, noise(channels, 70, 3) / 16
    return parse(text, u=u, v=v, b=noise(70))


def assert_near(y, expected):
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize(("taps", "dilation"), [(5, 1), (7, 3), (11, 31)])
def test_any_window_matches_ref(taps, dilation, planned):
    proto, x = residual_block(1501, taps, dilation), noise(2, 40, 1501)

    one, three = (gi.compile(proto, ["cpu_simd"], threads=n)(x) for n in (1, 3))

    assert (taps, dilation) in [cut[:2] for cut in planned]
    assert_near(one, gi.compile(proto, ["ref"])(x))
    np.testing.assert_array_equal(one, three)


def test_an_open_length_matches_ref(planned, monkeypatch):
    monkeypatch.setattr(signal_winograd, "_LARGEST_STREAMING_MODEL", 0)
    proto = residual_block("n", 7, 2)
    model, reference = gi.compile(proto, ["cpu_simd"], threads=2), gi.compile(proto, ["ref"])

    for length in 1, 9, 10, 11, 333, 9001:
        assert_near(model(x := noise(2, 40, length)), reference(x))

    assert planned


@pytest.mark.parametrize("target", ["avx2"] * IS_X86 + ["neon"])
def test_other_cpus_match_ref(target, planned, tmp_path):
    graph, feeds = gi.load(residual_block(301, 7, 3, channels=37)), {"x": noise(2, 37, 301)}

    [[(_, found)]] = run_exported(tmp_path, [(graph, [feeds])], target)

    assert planned
    assert_near(found["y"], gi.compile(graph, ["ref"]).run(feeds)["y"])


def test_exact_turns_it_off(planned):
    gi.compile(residual_block(1501, 5, 1), ["cpu_simd"], exact=True)

    assert not planned
