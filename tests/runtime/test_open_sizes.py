"""One program serves every size: what that promises, and what happens where it cannot."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd import executable
from graphir.runtime.compiling import building
from tests.frontends.onnx.files import assert_agree, noise, parse, runtime_session, save

MIXER = """(float[batch, length, 8] x, float[batch, length] mask) =>
    (float[batch, 4] y, float[] z) {
    hidden = MatMul(x, w)
    gate = Unsqueeze(mask, last)
    gated = Mul(hidden, gate)
    y = ReduceSum <keepdims = 0> (gated, middle)
    z = Softmax(x)
}"""


def mixer(folder):
    return save(folder, parse(MIXER, w=noise(8, 4), last=[2], middle=[1]))


def mixed(batch, length):
    return {"x": noise(batch, length, 8), "mask": noise(batch, length)}


@pytest.fixture
def compiled(monkeypatch):
    """The layers of each graph that has been compiled."""
    graphs, original = [], building._Compiler.program

    def program(self, graph, *others, **named):
        graphs.append({node.layer.kind for node in graph})
        return original(self, graph, *others, **named)

    monkeypatch.setattr(building._Compiler, "program", program)
    return graphs


def test_every_size_runs_the_program_that_compile_made(
    tmp_path, each_backend, compiled, monkeypatch
):
    path = mixer(tmp_path)
    model, peer = gi.compile(path, [each_backend]), runtime_session(path)
    monkeypatch.delattr(executable, "machine_codes")

    for size in (3, 5), (1, 1), (0, 4), (2, 0), (7, 130), (3, 5):
        assert_agree(model.run(feeds := mixed(*size)), peer.run(None, feeds))
    assert len(compiled) == 1
    assert model.size_names["x"] == ("batch", "length", None)


def test_the_bits_do_not_depend_on_earlier_calls(tmp_path):
    path, feeds = mixer(tmp_path), mixed(5, 70)
    fresh, used = (gi.compile(path, threads=count) for count in (1, 2))
    for size in (1, 1), (40, 900), (2, 3):
        used.run(mixed(*size))

    np.testing.assert_equal(used.run(feeds), fresh.run(feeds))


def test_memory_stays_flat_over_ten_thousand_sizes(tmp_path):
    model, everything = gi.compile(mixer(tmp_path), threads=1), mixed(100, 100)
    model.run(everything)

    def held_after(batches):
        for batch in batches:
            for length in range(1, 101):
                model.run({name: x[:batch, :length] for name, x in everything.items()})
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = held_after([100]), held_after(range(1, 100))
    finally:
        tracemalloc.stop()

    assert late - early < 1 << 16


def test_sizes_that_contradict_each_other_are_named_and_the_model_goes_on(tmp_path):
    model = gi.compile(mixer(tmp_path))

    with pytest.raises(gi.InputError, match=r"'mask' of shape \(2, 6\).*length = 6.*layer 'gated'"):
        model.run(mixed(2, 5) | {"mask": noise(2, 6)})
    assert model.run(mixed(2, 5))["y"].shape == (2, 4)


def test_a_name_is_only_a_hint(tmp_path):
    text = "(float[n] a, float[n] b) => (float[m] y) { y = Concat <axis = 0> (a, b) }"
    model = gi.compile(save(tmp_path, parse(text)))

    assert model([1, 2], [3, 4, 5]).tolist() == [1, 2, 3, 4, 5]


def test_an_open_size_of_one_broadcasts_and_the_others_stay_open(tmp_path, compiled):
    path = mixer(tmp_path)
    model, peer = gi.compile(path), runtime_session(path)

    for length in 3, 9, 20:
        feeds = mixed(4, length) | {"mask": noise(1, length)}
        assert_agree(model.run(feeds), peer.run(None, feeds))
    assert len(compiled) == 2


def test_a_size_past_the_limits_is_refused_before_any_memory_is_taken(tmp_path):
    text = """(float[2] x) => (float[n, m] y) {
        whole = Cast <to = 7> (x)
        y = ConstantOfShape(whole)
    }"""
    model = gi.compile(save(tmp_path, parse(text)))

    for sizes in [1e6, 1e6], [3e9, 0], [3e38, 3e38]:
        with pytest.raises(gi.UnsupportedError, match="over the limit"):
            model(sizes)
    with pytest.raises(gi.InputError, match="negative"):
        model([-2, 3])
    assert model([2, 3]).shape == (2, 3)


@pytest.mark.parametrize("is_static", [False, True])
def test_only_what_the_wanted_outputs_need_is_computed(tmp_path, compiled, is_static):
    path, feeds = mixer(tmp_path), mixed(2, 3)
    model = gi.compile(gi.load(path, {"batch": 2, "length": 3}) if is_static else path)
    whole = model.run(feeds)

    for _ in range(2):
        np.testing.assert_equal(model.run(feeds, outputs=["y"]), {"y": whole["y"]})
    assert ["Softmax" in kinds for kinds in compiled] == [True, False]
    assert list(model.run(feeds, outputs=["z", "y"])) == ["z", "y"]
    for wrong in ["w"], "y", []:
        with pytest.raises(gi.InputError, match=r"\['y', 'z'\]"):
            model.run(feeds, outputs=wrong)


def test_a_static_file_that_has_gone_still_gives_some_outputs(tmp_path):
    path = save(
        tmp_path, parse("(float[2] x) => (float[2] a, float[2] b) { a = Neg(x) b = Abs(x) }")
    )
    model = gi.compile(path)
    path.unlink()

    assert model.run({"x": [1, -2]}, outputs=["b"])["b"].tolist() == [1, 2]


def test_results_go_to_the_callers_buffers(tmp_path):
    model, feeds, y = gi.compile(mixer(tmp_path)), mixed(3, 7), np.zeros((3, 4), np.float32)

    assert model.run(feeds, out={"y": y})["y"] is y
    np.testing.assert_equal(y, model.run(feeds)["y"])
    with pytest.raises(gi.InputError, match=r"must be float32\[2, 4\]"):
        model.run(mixed(2, 7), out={"y": y})


def test_code_that_knows_no_open_size_sees_static_graphs(tmp_path):
    shapes = []

    def note(graph):
        shapes.extend(size for node in graph for y in node.outputs for size in y.shape)

    class Watching(type(gi.backends.get_backend("ref"))):
        def why_not(self, node):
            note([node])
            return super().why_not(node)

    path, feeds = mixer(tmp_path), mixed(2, 5)
    for options in {"passes": [note]}, {"backends": [Watching()]}:
        assert_agree(gi.compile(path, **options).run(feeds), runtime_session(path).run(None, feeds))
    assert 5 in shapes and {type(size) for size in shapes} == {int}

    gi.compile(path, passes=[gi.passes.takes_symbols(note)])
    assert gi.Dim in map(type, shapes)


@attrs.frozen(kw_only=True)
class Steps(gi.layers.Custom):
    def infer(self, x):
        return (x.with_shape((x.shape[0] - 1,)),)

    def decompose(self, x):
        return x[1:] - x[:-1] + np.arange(x.shape[0] - 1)


def test_a_layer_that_knows_no_open_size_runs_after_a_size_from_data():
    b = gi.GraphBuilder()
    x = b.input("x", ("n",))
    b.output("y", b.layer(Steps(), b.masked(x, b.compare("greater", x, 0))))
    model = pickle.loads(pickle.dumps(gi.compile(b.build(), ["cpu_simd"])))

    assert model([1, -1, 4, 9]).tolist() == [3, 6]
    assert model([2, 0, 3]).tolist() == [1]


def test_a_compilation_holds_up_no_call_that_has_its_program(tmp_path):
    is_inside, may_go_on = threading.Event(), threading.Event()

    def slow(graph):
        if graph.inputs["x"].shape[0] == 9:
            is_inside.set()
            assert may_go_on.wait(60)

    model = gi.compile(mixer(tmp_path), passes=[slow])
    model.run(mixed(1, 2)), model.run(mixed(2, 2))
    (other := threading.Thread(target=model.run, args=[mixed(9, 2)])).start()
    assert is_inside.wait(60)

    shapes = [model.run(mixed(batch, 2))["y"].shape for batch in (1, 2)]

    assert other.is_alive() and shapes == [(1, 4), (2, 4)]
    may_go_on.set()
    other.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_compilation_compiles_and_collects(tmp_path):
    is_inside, may_go_on, parent = threading.Event(), threading.Event(), os.getpid()

    def slow(graph):
        is_inside.set()
        assert os.getpid() != parent or may_go_on.wait(60)

    model = gi.compile(mixer(tmp_path), passes=[slow])
    (other := threading.Thread(target=model.run, args=[mixed(3, 2)])).start()
    assert is_inside.wait(60)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(not (model.run(mixed(3, 2))["y"].shape == (3, 4) and gc.isenabled()))
    may_go_on.set()
    other.join()

    assert os.waitpid(child, 0)[1] == 0


ENDLESS = """
import graphir as gi, signal, sys, threading
model = gi.compile(sys.argv[1])
threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
try:
    model([1.0], True)
except KeyboardInterrupt:
    print(model([1.0], False))
"""


def test_ctrl_c_stops_a_loop_that_never_ends(tmp_path):
    text = """(float[1] x, bool go) => (float[1] y) {
        y = Loop ("", go, x) <body = step (int64 i, bool c, float[1] v) => (bool d, float[1] u) {
            d = Identity(c)
            u = Neg(v)
        }>
    }"""
    command = [sys.executable, "-c", ENDLESS, save(tmp_path, parse(text))]

    assert subprocess.check_output(command, text=True, timeout=120) == "[1.]\n"
