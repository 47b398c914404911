import numpy as np
import pytest

import graphir as gi
from graphir.testing.random_graphs import random_graph
from tests.passes.graphs import (
    assert_same_results,
    concat,
    graph_of,
    kinds,
    nchw_conv,
    noise,
    optimised,
    relu,
    unary,
)


@pytest.mark.parametrize("seed", range(150))
def test_a_random_graph_keeps_its_results(seed):
    graph, feed = random_graph(seed)
    assert_same_results(graph, optimised(graph), feed)


@pytest.mark.parametrize("wrapped", [list, gi.passes.checked])
def test_a_pass_that_returns_its_work_is_refused(wrapped):
    def functional(graph):
        return graph.copy()

    graph, _ = random_graph(0)

    gi.compile(graph, ["ref"], passes=wrapped([lambda graph: graph]))
    with pytest.raises(gi.GraphError, match="functional returned another graph"):
        gi.compile(graph, ["ref"], passes=wrapped([functional]))


def test_a_seed_decides_the_graph_and_what_becomes_of_it():
    (first, feed), (second, same_feed) = random_graph(3), random_graph(3)
    assert str(optimised(first)) == str(optimised(second))
    np.testing.assert_equal(feed, same_feed)


@pytest.mark.parametrize(
    ("name", "shapes", "transposes"),
    [
        ("mnist_opset8", None, 0),
        ("super_resolution_opset15", {"input": (1, 1, 224, 224)}, 0),
        ("ultraface_rfb320_opset9", None, 1),
        ("yunet_s_dynamic_opset11", {"input": (1, 3, 64, 96)}, 1),
    ],
)
def test_a_trained_model_is_transposed_at_its_input_only(shared, name, shapes, transposes):
    graph = gi.load(shared / "models" / "onnx" / f"{name}.onnx", shapes=shapes)
    after = optimised(graph)

    assert kinds(after).count("Transpose") == transposes
    assert "BatchNorm" not in kinds(after)
    assert_same_results(graph, after, {key: noise(*x.shape) for key, x in graph.inputs.items()})


@pytest.mark.parametrize(
    ("step", "left"),
    [
        (lambda x, first: x.reshape((-1, 2 + x.shape[-1] % 2)).reshape(first.shape), 0),
        (lambda x, first: relu(x), 1),
        (lambda x, first: concat(1, x, first), 1),
        (lambda x, first: unary("tanh", x.transpose((0, 2, 1, 3))), 1500),
        (lambda x, first: nchw_conv(x) + x, 3002),
    ],
    ids=["reshapes", "clips", "concats", "transposes", "ladder"],
)
def test_a_graph_may_be_deeper_than_the_recursion_limit(step, left):
    def chain(first):
        x = first
        for _ in range(1500):
            x = step(x, first)
        return x

    graph = optimised(graph_of(chain, (1, 2, 3, 4))[0])

    assert len(kinds(graph)) == left
    assert max(len(node.origins) for node in graph) <= 64
