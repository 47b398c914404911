"""The shared models and random graphs, before and after the passes."""

import pytest

import graphir as gi
from benchmarks.cases import cases_in
from graphir.frontends.guessed_sizes import reopened
from graphir.frontends.loading import read_template
from graphir.testing.random_graphs import random_graph
from graphir.tools.distance import largest_error
from tests.conftest import SHARED
from tests.frontends.onnx_writing.running import (
    assert_each_layer_agrees,
    in_runtime,
    on_ref,
    optimised,
    written,
)
from tests.sampling import share

FILES = [*sorted(SHARED.glob("models/*/*.onnx")), *sorted(SHARED.glob("models/*/*.tflite"))]


@pytest.mark.parametrize("path", share(FILES, 6), ids=lambda path: path.name)
def test_a_model_gives_the_same_answers_in_onnx_runtime(path, tmp_path):
    (case,) = cases_in(path)
    feeds = case.inputs(read_template(path).inputs)
    static = gi.load(path, {name: x.shape for name, x in feeds.items()})
    if any(y.info.quantization for node in static if node.inputs for y in node.outputs):
        for graph in static, optimised(static):
            assert in_runtime(written(graph, tmp_path), feeds).keys() >= static.outputs.keys()
            assert_each_layer_agrees(graph, feeds, tmp_path)
        return
    expected = in_runtime(path, feeds) if path.suffix == ".onnx" else on_ref(static, feeds)

    for graph in gi.load(path), optimised(reopened(gi.load(path))):
        results = in_runtime(written(graph, tmp_path), feeds)
        for name, y in expected.items():
            tolerance = 5e-3 if "float16_opset" in path.name else 2e-5
            assert largest_error(results[name].astype(float), y.astype(float)) < tolerance, name


@pytest.mark.parametrize("seed", share(range(120), 6))
def test_a_random_graph(seed, tmp_path):
    graph, feeds = random_graph(seed)

    for each in graph, optimised(graph):
        assert_each_layer_agrees(each, feeds, tmp_path)
        assert in_runtime(written(each, tmp_path), feeds).keys() >= graph.outputs.keys()
