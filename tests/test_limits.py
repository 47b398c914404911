"""What docs/limits.md promises about files from strangers."""

import weakref
from pathlib import Path

import numpy as np
import pytest

import graphir as gi
from graphir import layers, limits
from graphir.backends.cpu_simd.native import jit
from tests.frontends.onnx.files import ints, noise, on_ref, one_operator, parse

PAGE = Path(__file__).parents[1] / "docs" / "limits.md"
X = noise(1, 1, 2, 2)


@pytest.mark.parametrize(
    ("operator", "weights", "attributes", "message"),
    [
        ("Unsqueeze", [np.arange(29)], {}, "33 axes; the limit is 32"),
        ("Expand", [ints(2**15, 2**16, 2, 2)], {}, "over the limit of 16 GiB"),
        ("Tile", [ints(0, 2**16, 2**16, 1)], {}, "over the limit of 16 GiB"),
        ("MaxPool", [], {"kernel_shape": [1, 1], "strides": [1, 2**25]}, "limit of 16,777,216"),
        ("MaxPool", [], {"kernel_shape": [1, 1], "pads": [2**13] * 4}, "dwarfs an image"),
        ("OneHot", [np.int64(2**28), noise(2)], {}, "over the limit of 134,217,728 elements"),
        ("Reshape", [np.ones(500_001, np.int64)], {}, "lists 500,001 sizes"),
    ],
)
def test_a_file_past_a_limit_is_refused(tmp_path, operator, weights, attributes, message):
    with pytest.raises(gi.UnsupportedError, match=message):
        on_ref(tmp_path, one_operator(operator, X, *weights, **attributes))


def test_an_axis_must_fit_in_an_int32():
    with pytest.raises(gi.UnsupportedError, match="axis over the limit"):
        gi.GraphBuilder().input("x", (2**31,), "int8")


def test_layers_are_counted(monkeypatch):
    monkeypatch.setattr(limits, "MOST_LAYERS", 2)
    y = -gi.GraphBuilder().input("x", (1,))

    with pytest.raises(gi.UnsupportedError, match="add up to over the limit of 2"):
        y.graph.add(layers.Clip(), y)


def test_the_manual_states_each_limit():
    page = PAGE.read_text(encoding="utf-8")

    for name in filter(str.isupper, vars(limits)):
        number = getattr(limits, name)
        assert (f"{number >> 30} GiB" if "BYTES" in name else f"{number:,}") in page, name


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize(
    "method", ["gather", "gather_elements", "gather_nd", "scatter_elements", "scatter_nd"]
)
def test_indices_are_checked_at_each_run(each_backend, method, dtype):
    b = gi.GraphBuilder()
    x, at = b.input("x", (4, 1)), b.input("at", (1, 1), dtype)
    updates = [[[9.0]]] * method.startswith("scatter")
    b.output("y", getattr(b, method)(x, at, *updates))
    model, data, ends = gi.compile(b.build(), [each_backend]), noise(4, 1), np.iinfo(dtype)

    # Some of these would be in range if they were cut to 32 bits, or read with a sign.
    for index in 4, -5, 2**32, -(2**32), ends.max, ends.min or 2**63:
        if ends.min <= index <= ends.max:
            with pytest.raises(gi.InputError, match="out of range"):
                model(data, np.full((1, 1), index, dtype))
    assert model(data, np.full((1, 1), 3, dtype)).flat[-1] == (9 if updates else data[3])


@pytest.fixture
def sources(monkeypatch, tmp_path):
    """The text of all that the backends compile, with their caches emptied."""
    texts, optimised = [], jit.optimised
    monkeypatch.setenv("GRAPHIR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "_loaded", weakref.WeakValueDictionary())
    monkeypatch.setattr(jit, "optimised", lambda t, *rest: texts.append(t) or optimised(t, *rest))
    cl = pytest.importorskip("pyopencl")
    program = cl.Program
    monkeypatch.setattr(cl, "Program", lambda *all_: texts.append(str(all_)) or program(*all_))
    return texts


@pytest.mark.parametrize("each_backend", ["cpu_simd", "cl"], indirect=True)
def test_no_name_reaches_generated_source(each_backend, sources, tmp_path):
    text = """(int64[3, 1] sly_x) => (sly_y) {
        [sly_1] sly_a = Gather(sly_table, sly_x)
        [sly_2] sly_b = RNN<hidden_size = 2>(sly_a, sly_w, sly_w)
        [sly_3] sly_c = Conv(sly_b, sly_filters)
        [sly_4] sly_y = Softmax(sly_c)
    }"""
    weights = {"sly_table": noise(7, 2), "sly_w": noise(1, 2, 2), "sly_filters": noise(5, 1, 1, 2)}
    (path := tmp_path / "sly.onnx").write_bytes(parse(text, **weights).SerializeToString())

    gi.compile(path, [each_backend])(np.ones((3, 1), np.int64))

    assert sources
    assert not any("sly" in source for source in sources)
