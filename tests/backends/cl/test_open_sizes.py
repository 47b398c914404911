"""What only open sizes and streams need."""

from itertools import compress

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cl import ClBackend
from graphir.backends.cl.executable import Run
from graphir.testing import assert_close
from tests.runtime.streams.decoders import CACHES, at_once, concatenating, tokens


@pytest.fixture
def latest(monkeypatch):
    """Gives the launches that the latest call enqueued."""
    runs, call = [], Run.__call__
    monkeypatch.setattr(Run, "__call__", lambda run: runs.append(run) or call(run))
    return lambda: [*compress(runs[-1]._executable.launches, runs[-1]._global_sizes)]


def test_each_count_of_rows_runs_one_of_the_kernels_built_for_a_product(gpu, latest):
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    weights = rng.standard_normal((8, 12), np.float32)
    b.output("y", b.fully_connected(b.input("x", ("rows", 12)), weights))
    model, kernels = gi.compile(b.build(), [gpu]), []
    for rows in (2, 32, 33, 2047, 2048):
        x = rng.standard_normal((rows, 12), np.float32)
        assert_close(model(x), x @ weights.T)
        kernels += latest()
    assert [kernels.index(each) for each in kernels] == [0, 0, 2, 2, 4]


def test_open_sizes_can_be_tuned(tmp_path):
    b = gi.GraphBuilder()
    b.output("y", b.fully_connected(b.input("x", ("rows", 4)), np.eye(4, dtype=np.float32)))
    model = gi.compile(b.build(), [ClBackend(tuning=tmp_path / "tiles.json", tuning_level=1)])
    assert_close(model(x := np.ones((3, 4), np.float32)), x)
    assert "x4x4" in (tmp_path / "tiles.json").read_text()


def test_a_stream_appends_to_its_cache_where_it_lies_on_the_device(launches, latest):
    file, ids = concatenating(), tokens(70)
    stream = gi.compile(file, ["cl"]).stream()
    found = [stream.run({"input_ids": x})["logits"] for x in np.split(ids, [5, 6, 68, 69], 1)]
    np.testing.assert_allclose(np.concatenate(found, 1), at_once(file, ids)[0], atol=1e-3)

    assert sum(launch.is_copy for launch in launches) == len(CACHES)
    assert not any(launch.is_copy for launch in latest())


def test_padded_means_and_products_of_codes_keep_one_program(monkeypatch):
    b = gi.GraphBuilder()
    pooled = b.average_pool(b.input("x", (1, "height", "width", 4)), (3, 3), padding="same")
    codes = b.quantize(pooled, "int8", gi.Quantization(0.02, 1))
    turned = b.transpose(codes, (0, 1, 3, 2))
    b.output("pooled", pooled)
    b.output("y", b.matmul(turned, codes, quantization=gi.Quantization(0.05, 0)))
    model, reference = (gi.compile(b.build(), [name], exact=True) for name in ("cl", "ref"))
    monkeypatch.delattr(ClBackend, "compile")
    for size in (4, 11):
        x = np.random.default_rng(size).standard_normal((1, size, size + 3, 4), np.float32)
        assert_close(model.run({"x": x}), reference.run({"x": x}))
