"""The cache of whole programs: it gives the same bits, and its faults cost only time."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import graphir as gi
from graphir.backends.cpu_simd import CpuSimdBackend
from graphir.backends.cpu_simd.target import host_instruction_sets
from graphir.frontends import user_operators
from graphir.runtime.cache import folder, request, shelf, sources

X = np.random.default_rng(0).standard_normal((2, 64), np.float32)
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHIR_PROGRAM_CACHE_MB", "64")
    # Machine code stays in the folder that all tests share.
    monkeypatch.setattr(folder, "cache_root", lambda: tmp_path / "cache")
    tables = user_operators.ONNX_OPERATORS, user_operators.TFLITE_OPERATORS
    with mock.patch.dict(tables[0], clear=True), mock.patch.dict(tables[1], clear=True):
        yield tmp_path / "cache" / "programs"


@pytest.fixture
def compiled(monkeypatch):
    """Grows by one for each partition that is planned."""
    calls, original = [], CpuSimdBackend.compile
    monkeypatch.setattr(CpuSimdBackend, "compile", lambda *x: calls.append(1) or original(*x))
    return calls


def weights(seed=0, units=64):
    return np.random.default_rng(seed).standard_normal((64, units), np.float32)


def write(path, text, external=False, **arrays):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in arrays.items())
    model.metadata_props.add(key="author", value="me")
    path.with_suffix(".data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=path.stem + ".data")
    return path


def dense(path, seed=0, batch=2, units=64, external=False):
    ports = f"(float[{batch},64] x) => (float[{batch},{units}] y, float[{batch},{units}] z)"
    text = f"g {ports} {{ y = MatMul(x, w) z = Relu(y) }}"
    return write(path, text, external, w=weights(seed, units))


def check(model, seed=0, x=X):
    y = model(x)[0]
    np.testing.assert_allclose(y, x @ weights(seed, y.shape[1]), atol=1e-4)


def same_bits(first, second):
    assert {n: (y.shape, y.tobytes()) for n, y in first.items()} == {
        n: (y.shape, y.tobytes()) for n, y in second.items()
    }


def start(code, cache, *arguments):
    prelude = "import sys, numpy as np, graphir as gi\nfrom graphir.runtime.cache import folder\n"
    prelude += f"import pathlib; folder.cache_root = lambda: pathlib.Path({str(cache.parent)!r})\n"
    command = [sys.executable, "-c", prelude + code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("batch", [2, "n"])
@pytest.mark.parametrize("kind", ["onnx", "external", "gir"])
def test_a_hit_gives_the_same_bits_and_every_method_works(tmp_path, compiled, batch, kind):
    path = dense(tmp_path / "m.onnx", batch=batch, external=kind == "external")
    if kind == "gir":
        gi.save(gi.load(path), path := tmp_path / "m.gir")
    fresh = gi.compile(path)
    expected, count = fresh.run({"x": X}), len(compiled)
    hit = gi.compile(path)
    same_bits(hit.run({"x": X}), expected)
    assert len(compiled) == count or (kind == "gir" and request._has_user_layers())
    for name in ("inputs", "outputs", "size_names", "metadata", "signatures", "placement"):
        assert getattr(hit, name) == getattr(fresh, name)
    out = np.empty((2, 64), np.float32)
    assert hit.run({"x": X}, {"z": out})["z"] is out
    same_bits(hit.run({"x": X}, outputs=["y"]), fresh.run({"x": X}, outputs=["y"]))
    same_bits(pickle.loads(pickle.dumps(hit)).run({"x": X}), expected)
    streams = [each.stream({"x": "z"}) for each in (hit, fresh)]
    same_bits(*(each.run({"x": X}) for each in streams))
    same_bits(*(each.run({}) for each in streams))
    hit.reset_state()
    hit.close()


@pytest.mark.parametrize("batch", [2, "n"])
@pytest.mark.parametrize("each_backend", ["cl"], indirect=True)
def test_a_hit_on_cl_plans_nothing(tmp_path, monkeypatch, each_backend, batch):
    import pyopencl.array

    path, backend = dense(tmp_path / "m.onnx", batch=batch), gi.backends.get_backend("cl")
    expected = gi.compile(path, ["cl", "cpu_simd"]).run({"x": X})
    monkeypatch.setattr(type(backend), "compile", mock.Mock(side_effect=AssertionError))

    hit = gi.compile(path, ["cl", "cpu_simd"])

    same_bits(hit.run({"x": X}), expected)
    same_bits(hit.run({"x": pyopencl.array.to_device(backend.queue, X)}), expected)
    assert set(hit.placement.values()) == {"cl"}
    tiles = {backend.queue.device.name.strip(): {"product": [8, 8, 8, 1, 1, 1, 1]}}
    tuning = {"format": "graphir-cl-tuning", "version": 1, "devices": tiles}
    (tmp_path / "tuning.json").write_text(json.dumps(tuning))
    monkeypatch.setenv("GRAPHIR_CL_TUNING", str(tmp_path / "tuning.json"))
    with pytest.raises((AssertionError, gi.BackendError)):
        gi.compile(path, ["cl", "cpu_simd"])(X)
    assert type(backend).compile.called


LOOP = """g (float[n,64] x, int64 steps) => (float[n,64] y, int64[2,m] where) {
    go = Constant<value = bool {1}>()
    y = Loop(steps, go, x) <body = b (int64 i, bool c, float[n,64] h) => (bool d, float[n,64] k) {
        d = Identity(c) p = MatMul(h, w) k = Tanh(p) }>
    r = Relu(y)
    where = NonZero(r) }"""
RESHAPE = """g (float[n,64] x, int64[2] steps) => (float[a,b] y) {
    p = MatMul(x, w) y = Reshape(p, steps) }"""


@pytest.mark.parametrize(("text", "steps"), [(LOOP, 3), (RESHAPE, [4, -1])], ids=["loop", "sizes"])
def test_loops_and_sizes_from_data_are_kept(tmp_path, compiled, monkeypatch, text, steps):
    path, feeds = write(tmp_path / "m.onnx", text, w=weights()), {"x": X, "steps": np.int64(steps)}
    fresh = gi.compile(path)
    expected, count = fresh.run(feeds), len(compiled)
    hit = gi.compile(path)
    same_bits(hit.run(feeds), expected)
    assert len(compiled) == count
    for rows in (X[:1], np.tile(X, (3, 1))):
        same_bits(hit.run(feeds | {"x": rows}), fresh.run(feeds | {"x": rows}))


def test_the_parts_of_a_cached_routine_can_compile_further_cases(tmp_path):
    path = write(tmp_path / "m.onnx", LOOP, w=weights())
    feeds = {"x": X, "steps": np.int64(2)}
    expected = gi.compile(path).run(feeds)
    hit = gi.compile(path)
    hit.run(feeds)
    for part in hit._latest.parts:
        part._specialiser._cases.clear()
        part._last = None
    same_bits(hit.run(feeds), expected)


def test_a_stream_finds_the_program_that_keeps_its_cache_in_place(tmp_path, compiled):
    text = """g (float[1,n,64] x, float[1,past,64] kept) => (float[1,1,64] y, float[1,all,64] now) {
        p = MatMul(x, w) now = Concat<axis = 1>(kept, p)
        axes = Constant<value = int64[1] {1}>() y = ReduceSum(now, axes) }"""
    path = write(tmp_path / "m.onnx", text, w=weights())

    def sums():
        stream = gi.compile(path).stream({"kept": "now"})
        return np.concatenate([stream.run({"x": X[None]})["y"] for _ in range(3)])

    expected, count = sums(), len(compiled)
    np.testing.assert_allclose(expected[2, 0], 3 * (X @ weights()).sum(axis=0), atol=1e-3)
    np.testing.assert_array_equal(sums(), expected)
    assert len(compiled) == count == 2


def test_real_models_give_the_same_bits(shared, compiled):
    for name in ("tflite/dtln_lstm_int8.tflite", "onnx/mnist_opset8.onnx"):
        fresh, count = gi.compile(shared / "models" / name), len(compiled)
        hit = gi.compile(shared / "models" / name)
        feeds = {n: np.full(x.shape, 9, x.dtype) for n, x in hit.inputs.items()}
        for _ in range(2):
            same_bits(hit.run(feeds), fresh.run(feeds))
            same_bits(hit.state, fresh.state)
        assert len(compiled) == count


def test_a_hit_imports_only_what_running_needs(tmp_path, cache):
    paths = [dense(tmp_path / "a.onnx"), dense(tmp_path / "b.onnx", batch="n")]
    code = "for p in sys.argv[1:]: gi.compile(p)(np.ones((2, 64), 'f'))\n"
    code += "import json; print(json.dumps(list(sys.modules)))"
    for path in paths:
        gi.compile(path)(X)
    modules = set(json.loads(start(code, cache, *paths).communicate()[0]))
    heavy = ("graph.dag", "layers", "passes", "backends.cpu_simd.planning", "runtime.compiling")
    assert not modules & {"networkx", "onnx", "rich", *(f"graphir.{each}" for each in heavy)}


@pytest.mark.parametrize("is_settled", [False, True])
@pytest.mark.parametrize("changed", ["m.onnx", "m.data"])
def test_a_file_with_its_size_and_time_restored_gets_a_new_program(
    tmp_path, monkeypatch, changed, is_settled
):
    if is_settled:
        monkeypatch.setattr(sources, "_SETTLED_AFTER_NS", 0)
        monkeypatch.setattr(sources, "_REMEMBERED_FROM_BYTES", 0)
    (tmp_path / "new").mkdir()
    path = dense(tmp_path / "m.onnx", external=changed == "m.data")
    dense(tmp_path / "new/m.onnx", seed=1, external=changed == "m.data")
    time.sleep(0.05)
    check(gi.compile(path))
    before = (tmp_path / changed).stat()
    shutil.copyfile(tmp_path / "new" / changed, tmp_path / changed)
    os.utime(tmp_path / changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (tmp_path / changed).stat().st_size == before.st_size
    check(gi.compile(path), seed=1)


def test_a_file_that_changes_while_it_is_read_is_not_stored(tmp_path, monkeypatch):
    from graphir.runtime.compiling import building

    path, read = dense(tmp_path / "m.onnx"), building.read_template
    with monkeypatch.context() as patch:
        patch.setattr(building, "read_template", lambda *_: read(dense(path, seed=1)))
        check(gi.compile(path), seed=1)
    check(gi.compile(dense(path)))


@pytest.mark.parametrize("rests", [False, pytest.param(True, marks=posix)])
def test_a_hit_compiles_further_cases_from_the_file_that_it_was(tmp_path, monkeypatch, rests):
    monkeypatch.setattr(request, "_RESTS_FROM_BYTES", 0 if rests else 1 << 30)
    gi.compile(path := dense(tmp_path / "m.onnx", batch="n", external=True))
    hit = gi.compile(path)
    path.unlink()
    dense(path, seed=1, batch="n", external=True)
    check(hit)


@posix
def test_a_large_file_that_is_overwritten_under_a_model_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(request, "_RESTS_FROM_BYTES", 0)
    gi.compile(path := dense(tmp_path / "m.onnx", batch="n"))
    hit = gi.compile(path)
    dense(path, seed=1, batch="n")
    with pytest.raises(gi.FileError, match="has been overwritten"):
        hit(X)


def test_each_option_release_and_cpu_has_its_own_program(tmp_path, compiled, monkeypatch):
    path = dense(tmp_path / "m.onnx")
    options = [{}, {"exact": True}, {"threads": 7}, {"precision": "bfloat16"}]
    for each in options * 2:
        gi.compile(path, **each)
    assert len(compiled) == 4
    monkeypatch.setattr(request, "code_digest", lambda: "another release")
    check(gi.compile(path))
    monkeypatch.setenv("GRAPHIR_CPU_TARGET", host_instruction_sets()[1])
    check(gi.compile(path))
    assert len(compiled) == 6


def test_what_the_key_cannot_hold_is_not_cached(tmp_path, cache, monkeypatch):
    path = dense(tmp_path / "m.onnx")
    gi.compile(path, passes=[])
    gi.compile(path, [CpuSimdBackend()])
    gi.compile(path, ["ref"])
    gi.compile(gi.load(path))
    with monkeypatch.context() as patch:
        patch.setattr(shelf, "is_as_imported", lambda: False)
        gi.compile(path)
    with monkeypatch.context() as patch:
        patch.setenv("GRAPHIR_CACHE_MB", "0")
        gi.compile(path)
    gi.operator(onnx="my.Same")(lambda x: x)
    gi.compile(path)
    assert not cache.exists()


def test_layers_on_ref_warn_every_time(tmp_path, monkeypatch):
    monkeypatch.setattr(CpuSimdBackend, "why_not", lambda *_: "refuses")
    for _ in range(2):
        with pytest.warns(gi.FallbackWarning):
            check(gi.compile(dense(tmp_path / "m.onnx")))


def test_random_numbers_are_not_replayed(tmp_path):
    text = "g (float[64] x) => (float[64] y) { y = RandomUniformLike(x) }"
    path = write(tmp_path / "m.onnx", text)
    assert not np.array_equal(gi.compile(path)(X[0]), gi.compile(path)(X[0]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[: (n := len(data) // 2)] + bytes([data[n] ^ 64]) + data[n + 1 :],
        None,
    ],
    ids=["empty", "cut", "zeroed", "one bit", "gone"],
)
def test_any_damaged_file_costs_only_time(tmp_path, cache, compiled, damage):
    expected = gi.compile(path := dense(tmp_path / "m.onnx")).run({"x": X})
    for file in list(cache.iterdir()):
        file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
        same_bits(gi.compile(path).run({"x": X}), expected)
        count = len(compiled)
        same_bits(gi.compile(path).run({"x": X}), expected)
        assert len(compiled) == count


def test_a_full_disk_leaves_nothing(tmp_path, cache, monkeypatch):
    def no_space(self, arrays):
        self._folder.write("weights", (bytes(9) if n else os.stat("") for n in (1, 0)))  # noqa: PTH116

    monkeypatch.setattr(shelf.Packs, "write", no_space)
    check(gi.compile(dense(tmp_path / "m.onnx")))
    assert not list(cache.iterdir())


def test_a_read_only_cache_is_used(tmp_path, cache, compiled, monkeypatch):
    def refuse(*_):
        raise PermissionError

    gi.compile(path := dense(tmp_path / "m.onnx"))
    files = set(cache.iterdir())
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(os, "utime", refuse)
    check(gi.compile(path))
    assert len(compiled) == 1
    check(gi.compile(dense(path, seed=1)), seed=1)
    assert set(cache.iterdir()) == files


@posix
def test_a_cache_that_others_can_write_is_left_alone(tmp_path, cache, compiled):
    gi.compile(path := dense(tmp_path / "m.onnx"))
    cache.chmod(0o777)
    gi.compile(path)
    assert len(compiled) == 2


def test_clearing_does_not_harm_a_running_model(tmp_path, cache):
    gi.compile(path := dense(tmp_path / "m.onnx", units=8192))
    hit = gi.compile(path)
    shutil.rmtree(cache)
    check(hit)


def test_the_limit_evicts_the_oldest_and_spares_all_from_a_giant(
    tmp_path, cache, compiled, monkeypatch
):
    monkeypatch.setenv("GRAPHIR_PROGRAM_CACHE_MB", "1")
    for seed in range(6):
        gi.compile(path := dense(tmp_path / "m.onnx", seed, units=1024))
    assert sum(file.stat().st_size for file in cache.iterdir()) <= 1.01 * 2**20
    check(gi.compile(dense(tmp_path / "giant.onnx", units=8192)))
    check(gi.compile(path), seed=5)
    assert len(compiled) == 7


def test_the_programs_of_a_model_share_their_weights_on_disk(tmp_path, cache):
    model = gi.compile(dense(tmp_path / "m.onnx", batch="n", units=8192))
    for outputs in (["y"], ["z"], None):
        model.run({"x": X}, outputs=outputs)
    assert sum(file.stat().st_size for file in cache.iterdir()) < 2.5 * 64 * 8192 * 4


def test_two_writers_and_a_killed_one_leave_a_sound_cache(tmp_path, cache, compiled):
    path = dense(tmp_path / "m.onnx", units=8192)
    kill = """import os; from graphir.runtime.cache.packs import Packs
def pieces():
    yield bytes(1 << 20)
    os.kill(os.getpid(), 9)
Packs.write = lambda self, arrays: self._folder.write(arrays[0][1].pack, pieces())
"""
    code = "gi.compile(sys.argv[1])"
    assert start(kill + code, cache, path).wait() in (9, -getattr(signal, "SIGKILL", 9))
    assert all(".partial" in file.name for file in cache.iterdir())
    writers = [start(code, cache, path) for _ in range(2)]
    assert [each.wait() for each in writers] == [0, 0]
    check(gi.compile(path))
    assert not compiled


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_weights_are_the_files_own_pages(tmp_path, cache):
    gi.compile(path := dense(tmp_path / "m.onnx", units=8192))
    check(hit := gi.compile(path))
    mapping = Path("/proc/self/smaps").read_text().split(str(cache))[1]
    kilobytes = dict(line.split()[:2] for line in mapping.split("VmFlags")[0].splitlines()[1:])
    assert int(kilobytes["Rss:"]) >= 2048
    assert int(kilobytes["Anonymous:"]) == 0
    hit.close()
