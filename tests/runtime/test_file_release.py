"""A large model with open sizes does not hold its file's bytes beside its packed weights."""

import gc
import os
import tracemalloc

import numpy as np
import onnx
import pytest

import graphir as gi
from graphir.frontends import file_release
from tests.frontends.onnx.files import noise, parse

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows keeps the bytes")

WEIGHTS = noise(1024, 1024)


@pytest.fixture(params=[False, True], ids=["whole", "external"])
def path(request, tmp_path, monkeypatch):
    """Feeding `bias` calls for a second program."""
    monkeypatch.setattr(file_release, "_FEWEST_BYTES", 0)
    text = """(float[n,m,1024] x, float[1024] bias) => (float[n,m,1024] y) {
        sums = MatMul(x, w)
        y = Add(sums, bias)
    }"""
    model = parse(text, w=WEIGHTS, bias=np.ones(1024, np.float32))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=request.param, location="m.data")
    return tmp_path / "m.onnx"


def used_once(path):
    model, x = gi.compile(path, ["cpu_simd"]), noise(2, 3, 1024)
    np.testing.assert_allclose(model(x), x @ WEIGHTS + 1, atol=1e-3)
    return model, x


def test_the_bytes_go_and_come_back_even_from_a_deleted_file(path):
    used_once(path)
    tracemalloc.start()
    try:
        model, x = used_once(path)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    for each in path.parent.iterdir():
        each.unlink()

    assert held < WEIGHTS.nbytes / 2
    np.testing.assert_allclose(model(x, np.zeros(1024, np.float32)), x @ WEIGHTS, atol=1e-3)


def test_a_file_that_was_overwritten_is_never_taken_for_the_old_one(path):
    model, x = used_once(path)
    max(path.parent.iterdir(), key=os.path.getsize).write_bytes(b"other")

    with pytest.raises(gi.FileError, match="has been overwritten"):
        model(x, np.zeros(1024, np.float32))
    np.testing.assert_allclose(model(x), x @ WEIGHTS + 1, atol=1e-3)
