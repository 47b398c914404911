"""The tools on models with open sizes, branches, loops, random numbers and sizes from data."""

import json

import numpy as np
import pytest
from onnx import parser

import graphir as gi
from graphir import tools
from graphir.passes import Pattern, checked, default_passes, rewrite_pass, rule, takes_symbols
from graphir.testing import assert_close, random_open_graph
from tests.tools.models import Picky, cl_backend, weights

REF = {"backends": ["ref"]}
X = {"x": np.abs(weights(5, 8)) + 0.1}


def rows():
    b = gi.GraphBuilder()
    x = b.input("x", ("length", 8), "float32")
    b.output("y", b.relu(b.fully_connected(x, weights(4, 8), name="dense"), name="relu"))
    return b.build()


def driven():
    """Three steps of a loop, a branch that goes `then`, and the rows that a mask picks."""
    b = gi.GraphBuilder()
    x = b.input("x", ("length", 8), "float32")

    def step(_, y):
        return b.tanh(b.fully_connected(y, weights(8, 8), name="dense"), name="tanh")

    y = b.loop(step, x, count=3, name="loop")
    is_large = b.compare("greater", b.reduce("sum", x, (0, 1)), 0.0)
    y = b.branch(
        is_large, lambda: b.exp(y, name="exp"), lambda: b.sin(y, name="sin"), name="branch"
    )
    mask = b.compare("less", b.range(x.shape[0]) + b.cast(x[0, 0], "int32"), 2)
    b.output("y", b.neg(b.masked(y, mask), name="neg"))
    return b.build()


@pytest.fixture
def noisy(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 18]> noisy (float[n, 8] x) => (float[n, 8] y)
    { noise = RandomNormalLike(x) y = Add(x, noise) }"""
    (path := tmp_path / "noisy.onnx").write_bytes(parser.parse_model(text).SerializeToString())
    return path


def test_explain_names_the_sizes_that_stay_open():
    explanation = tools.explain(rows(), X)

    assert (explanation.open_sizes, explanation.fixed) == ({"length": 5}, [])
    assert explanation.outputs == {"y": "float32[5, 4]"}
    assert explanation.layers[0].operations == 2 * 5 * 8 * 4
    assert "Sizes that stay open: length = 5." in str(explanation)


def test_explain_says_what_fixes_a_size():
    explanation = tools.explain(rows(), X, backends=[Picky(), "ref"])

    assert not explanation.open_sizes
    assert "Fixed length = 5: backend 'picky' takes no open sizes." in str(explanation)


def test_explain_names_the_layer_that_fixes_a_size():
    b = gi.GraphBuilder()
    b.output("y", b.max_pool(b.input("x", (1, "height", 4, 2), "float32"), 2, name="pool"))

    (fixed,) = tools.explain(b.build(), {"x": np.zeros((1, 0, 4, 2), "f")}, **REF).fixed

    assert fixed.sizes == {"height": 0} and "layer 'pool'" in fixed.reason


def test_profile_leaves_out_launches_that_an_empty_tensor_spares():
    b = gi.GraphBuilder()
    b.output("y", b.relu(b.input("x", ("length", 8), "float32"), name="idle"))
    b.output("z", b.relu(b.input("other", ("count", 8), "float32"), name="busy"))
    inputs = {"x": weights(0, 8), "other": X["x"]}

    profile = tools.profile(b.build(), inputs, seconds=0, backends=[cl_backend()])

    assert [span.layer for span in profile.spans] == ["busy"]


def test_explain_shows_bodies_and_how_often_they_run():
    explanation = tools.explain(driven(), X, **REF)
    layers = {layer.name: layer for layer in explanation.layers}

    assert (layers["dense"].within, layers["dense"].runs) == (("body of loop",), 3)
    assert layers["dense"].operations == 3 * 2 * 5 * 8 * 8
    assert (layers["exp"].runs, layers["sin"].runs) == (1, 0)
    assert layers["neg"].outputs == ((2, 8),) and not layers["neg"].within
    assert len(explanation.sizes_from_data) == 1
    assert "In the otherwise of branch, 0 runs:" in str(explanation)
    assert json.loads(explanation.to_json())["outputs"] == {"y": "float32[2, 8]"}


@pytest.mark.parametrize("backend", ["ref", "cpu_simd", "cl"])
def test_profile_times_each_step_of_a_loop(backend):
    backends = [cl_backend() if backend == "cl" else backend]

    profile = tools.profile(driven(), X, seconds=0, backends=backends, threads=1)

    seconds = {origin: layer.seconds for layer in profile.layers for origin in layer.origins}
    assert seconds["dense"] > 0 == seconds["sin"]
    (name,) = (layer.name for layer in profile.layers if "dense" in layer.origins)
    assert len({span.start for span in profile.spans if span.layer == name}) >= 3
    assert json.loads(profile.trace())["traceEvents"]


@pytest.mark.parametrize(("kind", "victim"), [("FullyConnected", "dense"), ("exp", "exp")])
def test_diff_finds_a_fault_inside_a_body(kind, victim):
    def spoil(y):
        y += 0.5

    difference = tools.diff(driven(), inputs=X, backends=[Picky(kind, victim, spoil), "ref"])

    assert [layer.name for layer in difference.layers if layer.departs] == [victim]
    assert difference.outputs[0].departs


def test_diff_gives_both_sides_the_same_random_numbers(noisy):
    difference = tools.diff(noisy, inputs=X)

    assert difference.layers and difference.first is None
    assert not difference.outputs[0].departs


@pytest.mark.parametrize("compiled", [False, True])
def test_draw_puts_bodies_between_their_start_and_their_end(compiled):
    picture = tools.draw(driven(), X, compiled=compiled, **REF)

    names = [box.name if box.name in ("dense", "tanh") else box.title for box in picture.boxes]
    arrows = {(names[tail], names[head]) for tail, head in picture.arrows}
    chain = ["input, float32", "While", "body", "dense", "tanh", "end of While", "If", "otherwise"]
    assert arrows >= set(zip(chain, chain[1:], strict=False))  # noqa: RUF007


def test_watch_shows_each_step_of_a_loop():
    seen = []

    results = tools.watch(
        driven(), lambda *each: seen.append(each), X, names=["tanh", "sin", "exp"]
    )

    assert [name for name, _ in seen] == ["tanh"] * 3 + ["exp"]
    assert_close(seen[1][1], np.tanh(seen[0][1] @ weights(8, 8).T))
    assert_close(results, {"y": -seen[-1][1][:2]})


def test_with_outputs_keeps_sizes_open_and_refuses_a_body():
    model = gi.compile(tools.with_outputs(driven(), "loop"), ["ref"])

    assert [model.run({"x": weights(n, 8)})["loop"].shape for n in (2, 7)] == [(2, 8), (7, 8)]
    with pytest.raises(gi.InputError, match=r"'tanh' is computed inside .* watch"):
        tools.with_outputs(driven(), "tanh")


def test_export_fixes_open_sizes_and_refuses_what_the_run_time_drives(tmp_path, noisy):
    assert tools.export(rows(), tmp_path / "rows.o", X).outputs["y"].shape == (5, 4)
    for model, message in (driven(), "'loop' is a loop"), (noisy, "draws random numbers"):
        with pytest.raises(gi.UnsupportedError, match=message):
            tools.export(model, tmp_path / "refused.o", X)
    assert not list(tmp_path.glob("refused*"))


def test_batch_runs_items_of_any_size(tmp_path):
    (folder := tmp_path / "items").mkdir()
    for length in (3, 6):
        np.save(folder / f"{length}.npy", weights(length, 8))

    report = tools.batch(driven(), folder, tmp_path / "all", **REF)
    strict = tools.batch(driven(), folder, tmp_path / "some", shapes={"length": 6}, **REF)

    assert (report.written, strict.written, len(strict.failures)) == (2, 1, 1)
    (result,) = (tmp_path / "all").glob("6*.npz")
    assert_close(np.load(result)["y"], gi.compile(driven(), ["ref"])(weights(6, 8)))


@pytest.mark.parametrize("seed", [1, 2, 5, 7])
def test_the_tools_take_random_graphs(seed):
    graph, (inputs, *_) = random_open_graph(seed)

    assert "<svg" in (page := tools.explain(graph, inputs, **REF).html(0)) or "Graphviz" in page
    assert tools.diff(graph, inputs=inputs, **REF).first is None
    assert_close(
        tools.watch(graph, lambda *_: None, inputs, **REF),
        gi.compile(graph, ["ref"], passes=checked(default_passes())).run(inputs),
        tolerance=2e-4,
    )


@pytest.mark.parametrize("inputs", [None, X])
def test_checked_finds_a_faulty_rule_in_a_body_whose_sizes_are_open(inputs):
    shapes = []

    @takes_symbols
    @rule(Pattern("tanh", "x"))
    def drop_tanh(x):
        shapes.append(str(x.shape))
        return x

    passes = checked([*default_passes(), rewrite_pass("mine", [drop_tanh])], inputs)

    with pytest.raises(gi.GraphError, match="rule drop_tanh, at layer 'tanh', changes"):
        gi.compile(driven(), ["ref"], passes=passes).run(X)
    assert shapes[0] == "(length, 8)"
