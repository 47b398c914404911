import tracemalloc

import numpy as np

import graphir as gi
from graphir import layers
from tests.passes.graphs import add, checked, graph_of, kinds, noise, only, optimised, unary, window


def test_arithmetic_on_constants_is_done_once():
    graph = checked(lambda x: x + unary("exp", x.graph.constant(noise(3))) * 2, (2, 3))
    np.testing.assert_allclose(only(graph, "add").inputs[1].constant, 2 * np.exp(noise(3)), 1e-6)


def test_each_output_of_a_layer_folds():
    def largest(x):
        return x.graph.add_node(layers.TopK(axis=0, k=2), x.graph.constant(noise(5))).outputs

    assert kinds(checked(largest, (1,))) == []


def test_rearranged_weights_are_not_copied():
    w = noise(60, 70)
    graph = checked(lambda x: x @ x.graph.constant(w).reshape((70, 60))[::-2, 5:], (2, 35))
    assert np.shares_memory(only(graph, "FullyConnected").inputs[1].constant, w)


def test_half_precision_and_quantized_weights_become_constant():
    def convolutions(x):
        halves = x.graph.constant(noise(2, 1, 1, 3, dtype="float16"))
        scales = gi.Quantization([0.1, 0.2], axis=3)
        codes = x.graph.constant(noise(3, 1, 1, 2, dtype="int8"), scales).transpose((3, 1, 2, 0))
        both = add(layers.Cast(dtype="float32"), halves), add(layers.Dequantize(), codes)
        return tuple(add(layers.Conv(**window()), x, w) for w in both)

    assert kinds(checked(convolutions, (1, 2, 2, 3))) == ["Conv", "Conv"]


def test_a_large_broadcast_is_never_written_out():
    def stretched(x):
        huge = add(layers.BroadcastTo(shape=(50_000, 10_000)), x.graph.constant(noise(10_000)))
        return unary("exp", huge), huge.reshape((-1,)), huge.transpose((1, 0))

    graph, _ = graph_of(stretched, (1,))
    tracemalloc.start()
    graph = optimised(graph)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert kinds(graph) == ["exp", "Reshape"]
    assert peak < 10_000_000


def test_a_stretched_operand_shrinks_again():
    def shifted(x):
        return x + add(layers.BroadcastTo(shape=x.shape), x.graph.constant(noise(3)))

    assert only(checked(shifted, (4, 3)), "add").inputs[1].shape == (1, 3)


def test_a_graph_that_folds_away_hands_out_copies():
    graph, feed = graph_of(lambda x: (x.graph.constant(np.array([1, 6])) + 1, x * 1), (3,))
    model = gi.compile(graph, backends=["ref"])
    for y in model.run(feed).values():
        y[...] = 0

    results = model.run(feed)

    assert results["y0"].tolist() == [2, 7]
    np.testing.assert_array_equal(results["y1"], noise(3))


def test_state_is_no_constant():
    graph = gi.Graph()
    start = np.zeros(1, np.float32)
    count = graph.add(layers.Input(name="count", info=gi.TensorInfo((1,)), initial=start)) + 1
    graph.add_node(layers.Output(name="count", is_state=True), count)
    graph.add_node(layers.Output(name="y"), count * 1)
    model = gi.compile(graph, backends=["ref"])

    assert [model().item() for _ in range(3)] == [1, 2, 3]
