import itertools
import json

import pytest

import graphir as gi
from graphir import tools
from tests.tools.models import DIGITS, Picky, block, cl_backend, weights


@pytest.mark.parametrize("backends", [["cpu_simd"], ["ref"], [Picky(), "cpu_simd"]])
def test_the_placement_is_that_of_compile(backends):
    layers = tools.explain(DIGITS, backends=backends).layers

    assert {x.name: x.backend for x in layers} == gi.compile(DIGITS, backends).placement


def test_fused_layers_show_in_titles_and_origins():
    layers = tools.explain(block()).layers

    assert [(layer.title, layer.origins) for layer in layers] == [
        ("Conv 1x1 + Clip", ("expand", "relu")),
        ("DepthwiseConv 3x3", ("depthwise",)),
        ("Conv 1x1 + add", ("project", "skip")),
        ("Softmax", ("softmax",)),
    ]


def test_each_refusal_has_its_reason():
    explanation = tools.explain(block(), backends=[Picky(), "ref"])

    declined = {layer.name: layer.refusals for layer in explanation.layers if layer.refusals}
    assert declined == {name: {"picky": "runs Conv only"} for name in ("relu", "skip", "softmax")}
    assert "picky declined relu, skip, softmax: runs Conv only" in str(explanation)


def test_a_layer_that_is_optimised_away_is_listed():
    b = gi.GraphBuilder()
    x = b.transpose(b.input("x", (2, 3), "float32"), (1, 0), name="there")
    b.output("y", b.tanh(b.transpose(x, (1, 0), name="back"), name="tanh"))

    explanation = tools.explain(b.build())

    assert (explanation.file_layers, explanation.removed) == (3, ["there", "back"])


def test_each_crossing_between_memories_is_listed():
    backends = [Picky("Softmax"), cl_backend()]

    copies = tools.explain(block(), backends=backends).copies

    size = 16 * 16 * 8 * 4
    assert [(x.source, x.target, x.bytes) for x in copies] == [
        ("caller", "cl", size),
        ("cl", "picky", size),
    ]
    assert tools.explain(block()).copies == []


@pytest.mark.parametrize("backends", [["cpu_simd"], ["ref"], [Picky(), "cpu_simd"], ["cl"]])
def test_tensors_that_live_together_do_not_overlap(backends):
    backends = [cl_backend()] if backends == ["cl"] else backends
    b = gi.GraphBuilder()
    x = b.input("x", (1, 8, 8, 8), "float32")
    for number in range(4):
        y = b.conv2d(x, weights(8, 3, 3, 8), padding="same", name=f"conv{number}")
        x = b.softmax(y) * b.conv2d(y, weights(8, 1, 1, 8))
    b.output("y", x)

    explanation = tools.explain(b.build(), backends=backends)

    (arena,) = explanation.arenas
    turn = {layer.name: turn for turn, layer in enumerate(explanation.layers)}
    assert {f"conv{number}" for number in range(4)} <= {x.name for x in arena.tensors}
    assert sum(x.size for x in arena.tensors) > arena.size
    assert max(x.offset + x.size for x in arena.tensors) <= arena.size
    for x, y in itertools.combinations(arena.tensors, 2):
        if turn[x.first_layer] < turn[y.last_layer] and turn[y.first_layer] < turn[x.last_layer]:
            assert x.offset + x.size <= y.offset or y.offset + y.size <= x.offset


def test_the_callers_graph_is_left_alone():
    graph = block()
    before = str(graph)

    report = json.loads(tools.explain(graph).to_json())

    assert str(graph) == before
    assert report["weight_bytes"] == 4 * 32 * (8 + 9 + 8)


def test_open_sizes_follow_the_inputs(shared):
    path = shared / "models/onnx/yunet_s_dynamic_opset11.onnx"

    explanation = tools.explain(path, {"input": weights(1, 3, 64, 96)}, backends=["ref"])

    assert explanation.inputs == {"input": "float32[1, 3, 64, 96]"}
