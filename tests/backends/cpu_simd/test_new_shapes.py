"""A dynamic model meets new lengths and batches with the code and the weights that it has."""

import tracemalloc

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd import CpuSimdBackend, executable
from graphir.backends.cpu_simd.planning import weights
from graphir.backends.cpu_simd.target import host_instruction_sets
from tests.backends.cpu_simd.fences import fences
from tests.frontends.onnx.files import assert_agree, noise, parse, runtime_session, save
from tests.frontends.onnx.test_models import sentence_encoder, sentences

SIZES = [(1, 1), (1, 2), (2, 1), (1, 7), (3, 16), (1, 37), (5, 130)]
POOLED_LSTM = """(float[T, B, 24] x) => (float[B, 20] pooled, float[T, B] gains) {
    steps = LSTM <hidden_size = 20> (x, w, r)
    pooled = ReduceSum <keepdims = 0> (steps, leading)
    loudest = ReduceMax <keepdims = 0> (x, last)
    gains = Sigmoid(loudest)
}"""


@pytest.fixture
def work(monkeypatch):
    """The kernels that models have asked for, and a note for each weight read or packed."""
    noted = set()

    def watch(owner, name, note):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: noted.add(note(*given)) or original(*given))

    watch(executable, "machine_codes", lambda kernels, *_: frozenset(kernels))
    watch(weights, "_digest", lambda data: object() if data.nbytes > 16384 else "small")
    watch(weights.WeightStore, "_allocate", lambda *_: object())
    return noted


@pytest.mark.parametrize("sizes", [SIZES, SIZES[::-1]], ids=["growing", "shrinking"])
@pytest.mark.parametrize(("file", "share"), [("model.onnx", 1e-5), ("model_quantized.onnx", 0.2)])
def test_a_sentence_encoder_compiles_and_packs_once(work, file, share, sizes):
    path = sentence_encoder(file)
    model, peer = gi.compile(path, ["cpu_simd"], threads=2), runtime_session(path)
    model.run(sentences(*sizes[0]))
    first = set(work)

    for size in sizes[1:]:
        feeds = sentences(*size)
        feeds["attention_mask"][:, 0] = 1
        assert_agree(model.run(feeds), peer.run(None, feeds), share)
        assert work == first, size


@pytest.mark.parametrize("target", host_instruction_sets())
def test_a_recurrent_model_takes_any_length(work, tmp_path, target):
    stored = {"w": noise(1, 80, 24) / 4, "r": noise(1, 80, 20) / 4, "leading": [0, 1], "last": [2]}
    path = save(tmp_path, parse(POOLED_LSTM, **stored))
    model, peer = gi.compile(path, [CpuSimdBackend(target)], threads=1), runtime_session(path)
    model(noise(9, 2, 24))
    first = set(work)

    for steps in (1, 2, 30, 333):
        feeds = {"x": noise(steps, 2, 24)}
        with fences():
            assert_agree(model.run(feeds), peer.run(None, feeds))
    assert work == first


def test_earlier_shapes_give_their_working_memory_back(tmp_path):
    text = """(float[N, 8] x) => (float[N, 8] y) {
        wide = MatMul(x, up)
        shares = Softmax(wide)
        y = MatMul(shares, down)
    }"""
    path = save(tmp_path, parse(text, up=noise(8, 1024), down=noise(1024, 8)))
    model, call_bytes = gi.compile(path, ["cpu_simd"], threads=1), 2 * 1024 * 1024 * 4

    tracemalloc.start()
    try:
        for rows in range(1024, 1040):
            model(noise(rows, 8))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert call_bytes <= held < 3 * call_bytes


def test_an_input_that_decides_the_graph_is_looked_at_in_every_call(tmp_path):
    text = "(float[6] x, int64[2] shape) => (float[A, B] y) { y = Reshape(x, shape) }"
    model, shape = gi.compile(save(tmp_path, parse(text)), ["cpu_simd"]), np.zeros(2, np.int64)

    for shape[:] in [(2, 3), (2, 3), (3, 2), (3, 2), (2, 3)]:
        assert model(noise(6), shape).shape == tuple(shape)
