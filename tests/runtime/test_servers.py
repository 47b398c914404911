"""Threads, processes, interruptions, and giving resources back."""

import copy
import gc
import multiprocessing
import pickle
import subprocess
import sys
import textwrap
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphir as gi
from tests.runtime.models import (
    Accelerator,
    graph_of,
    noise,
    onnx_file,
    running_total,
    small_network,
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")

PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np, graphir as gi
from tests.runtime.models import *
graph, x = small_network(32, 32), noise(1, 32, 32, 32)
def pages(): return int(open("/proc/self/statm").read().split()[1])
def megabytes(): return pages() * os.sysconf("SC_PAGE_SIZE") / 1e6
def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(30)
        sys.exit(0 if work() else 1)
    assert os.waitpid(pid, 0)[1] == 0
"""


def in_own_process(script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def in_threads(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def test_eight_threads_of_a_thousand_calls_give_the_serial_answers():
    model = gi.compile(small_network(24, 16), threads=2)
    inputs = [noise(1, 24, 24, 16, seed=seed) for seed in range(8)]
    expected = [model(x) for x in inputs]
    right = in_threads(
        8, lambda n: sum(np.array_equal(model(inputs[n]), expected[n]) for _ in range(1000))
    )
    assert right == [1000] * 8


def test_threads_compile_and_run_their_own_models():
    x = noise(1, 8, 8, 8)
    expected = gi.compile(small_network())(x)
    results = in_threads(2, lambda _: [gi.compile(small_network())(x) for _ in range(100)])
    assert (np.array(results) == expected).all()


def test_threads_call_a_dynamic_model_with_different_shapes(tmp_path):
    model = gi.compile(onnx_file(tmp_path, "(float[n] x) => (float[n] y) { y = Neg(x) }"), ["ref"])
    inputs = [noise(size) for size in range(1, 25)]
    right = in_threads(8, lambda n: all((model(x) == -x).all() for x in inputs[n::8] * 30))
    assert all(right)


def test_calls_on_a_stateful_model_take_turns():
    model = gi.compile(running_total())
    totals = in_threads(8, lambda _: [model([1, 1])[0] for _ in range(200)])
    assert sorted(np.ravel(totals)) == list(range(1, 1601))


def test_an_interrupted_call_leaves_the_model_and_its_state_as_they_were():
    class Interrupted(list):
        def append(self, _):
            raise KeyboardInterrupt

    model = gi.compile(running_total(), [npu := Accelerator()])
    model([1, 2])
    npu.ran = Interrupted()
    with pytest.raises(KeyboardInterrupt):
        model([10, 10])
    npu.ran = []
    assert model([1, 2]).tolist() == [2, 4]


@on_linux
def test_ctrl_c_stops_a_loop_of_calls_and_an_idle_model_uses_no_cpu():
    in_own_process("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = gi.compile(graph, threads=2)
        expected = model(x)
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True: model(x)
        except KeyboardInterrupt:
            assert (model(x) == expected).all()
        (worker,) = [each for each in threading.enumerate() if each.name == "graphir"]
        status = f"/proc/self/task/{worker.native_id}/stat"
        while open(status).read().rpartition(")")[2].split()[0] != "S": time.sleep(0.01)
    """)


@on_linux
def test_a_child_forked_amid_calls_runs_compiles_and_exits():
    in_own_process("""
        model, stateful = gi.compile(graph, threads=2), gi.compile(running_total((50_000,)))
        expected, ones, done = model(x), np.ones(50_000, np.float32), threading.Event()
        def call(work):
            while not done.is_set(): work()
        for work in (lambda: model(x), lambda: stateful(ones)):
            threading.Thread(target=call, args=(work,), daemon=True).start()
        def child():
            answers = model(x), gi.compile(graph, threads=2)(x)
            model.close()
            return np.ptp(stateful(ones)) == 0 and (answers == expected).all()
        for _ in range(5): in_child(child)
        done.set()
        assert (model(x) == expected).all()
    """)


@on_linux
def test_memory_and_threads_stay_flat():
    in_own_process("""
        def cycle():
            model = gi.compile(graph, threads=2)
            model(x)
            assert threading.active_count() == 2
        def growth(work, count):
            for _ in range(count // 5): work()
            gc.collect()
            before = megabytes()
            for _ in range(count): work()
            gc.collect()
            return megabytes() - before
        assert growth(cycle, 200) < 4
        assert threading.active_count() == 1
        with gi.compile(graph, threads=2) as closed:
            assert threading.active_count() == 2
        assert threading.active_count() == 1
        model, tiny = gi.compile(small_network(2, 2)), noise(1, 2, 2, 2)
        assert growth(lambda: model(tiny), 100_000) < 0.5
    """)


@pytest.mark.parametrize("close", [True, False], ids=["closed", "dropped"])
def test_memory_goes_back_at_once_without_the_collector(close):
    npu, arrays = Accelerator(), []
    allocate = npu.memory.allocate

    def watched(info):
        arrays.append(weakref.ref((handle := allocate(info)).array))
        return handle

    npu.memory.allocate = watched
    gc.disable()
    try:
        model = gi.compile(small_network(), [npu])
        model(noise(1, 8, 8, 8))
        if close:
            model.close()
        else:
            del model
        assert arrays and not any(each() is not None for each in arrays)
    finally:
        gc.enable()


def test_a_closed_model_says_so():
    with gi.compile(running_total(), ["ref"]) as model:
        model(noise(2))
    model.close()
    for use in (lambda: model(noise(2)), lambda: model.placement, lambda: pickle.dumps(model)):
        with pytest.raises(gi.InputError, match="closed"):
            use()


def test_a_static_model_lets_go_of_its_files_bytes(tmp_path):
    text = """(float[1, 1024] x) => (float[1, 4096] y) {
        p = MatMul(x, w)  t = Tanh(p)  s = Mul(t, k)  [last] y = Add(s, k) }"""
    path = onnx_file(tmp_path, text, w=noise(1024, 4096), k=noise(4096))
    gi.compile(path)
    tracemalloc.start()
    try:
        model = gi.compile(path, ["cpu_simd", "ref"], hints={"last": "ref"})
        # Packed weights lie in mapped pages, which are not traced.
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert model.placement["last"] == "ref" and held < path.stat().st_size / 8


@pytest.mark.parametrize("size", ["1", "n"])
@pytest.mark.parametrize("opened", [str, gi.load])
def test_a_pickle_holds_all_that_the_model_needs(tmp_path, size, opened):
    text = f"(float[{size}, 3] x) => (float[{size}, 3] y) {{ [sum] y = Add(x, w) }}"
    path = onnx_file(tmp_path, text, w=noise(3))
    model = gi.compile(opened(path), ["cpu_simd", "ref"], hints={"sum": "ref"})
    data = pickle.dumps(model)
    path.unlink()

    twin = pickle.loads(pickle.dumps(pickle.loads(data)))

    assert (twin.inputs, twin.placement) == (model.inputs, {"sum": "ref"})
    assert_array_equal(twin(noise(1, 3)), noise(1, 3) + noise(3))


def test_pickling_refuses_a_file_that_has_changed(tmp_path):
    model = gi.compile(onnx_file(tmp_path, "(float[1] x) => (float[1] y) { y = Neg(x) }"), ["ref"])
    onnx_file(tmp_path, "(float[1] x) => (float[1] y) { y = Relu(x) }")
    with pytest.raises(gi.FileError, match=r"model\.onnx: it has changed"):
        pickle.dumps(model)
    assert model([1]) == -1


@pytest.mark.parametrize("clone", [copy.copy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_clone_goes_on_from_the_same_state_by_itself(clone):
    model = gi.compile(running_total(), passes=gi.passes.default_passes())
    model([1, 2])
    twin = clone(model)
    assert twin([1, 2]).tolist() == model([1, 2]).tolist() == [2, 4]
    twin.reset_state()
    assert twin([1, 2]).tolist() == [1, 2]


def test_a_deep_graph_pickles():
    def chain(b, x):
        for _ in range(sys.getrecursionlimit() + 1):
            x = b.abs(x)
        return x

    model = gi.compile(graph_of(chain, (1,)), ["ref"], passes=[])
    assert pickle.loads(pickle.dumps(model))([-2]) == 2


def test_a_spawned_process_takes_a_model():
    model, inputs = gi.compile(small_network()), [noise(1, 8, 8, 8, seed=n) for n in range(2)]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_array_equal(pool.map(model, inputs), [model(x) for x in inputs])


@pytest.mark.parametrize("freezes", [False, True])
def test_compiling_leaves_frozen_what_was_frozen_and_nothing_else(freezes):
    if freezes:
        gc.freeze()
    try:
        was_frozen = bool(gc.get_freeze_count())
        gi.compile(small_network())
        assert bool(gc.get_freeze_count()) == was_frozen
    finally:
        gc.unfreeze()
