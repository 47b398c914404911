from typing import Any

import numpy as np
import pytest

import graphir as gi
from graphir import Node, layers
from graphir.passes import rewrite_pass, rule
from graphir.rewriting.rules import apply_rules
from tests.passes.graphs import graph_of, kinds, noise, relu, run, unary


@rule
def cancel_negations(outer: Node[layers.Unary], edit):
    inner = outer.inputs[0].made_by(layers.Unary)
    if inner and inner.layer.function == outer.layer.function == "neg":
        return inner.inputs[0]
    return None


@rule
def relu_as_maximum(node: Node[layers.Clip], edit):
    zero = edit.constant(np.float32(0))
    return edit.add(layers.Binary(function="maximum"), *node.inputs, zero)


def negated(x, times):
    for _ in range(times):
        x = -x
    return x


def rewritten(function, *rules):
    graph, _ = graph_of(function, (3,))
    rewrite_pass("test", rules)(graph)
    return graph


def test_rules_run_to_a_fixed_point_and_dead_nodes_go():
    graph = rewritten(lambda x: relu(negated(x, 5)), cancel_negations)
    assert kinds(graph) == ["neg", "Clip"]


def test_a_node_that_is_still_used_stays():
    graph = rewritten(lambda x: (y := -x, -y), cancel_negations)
    results = run(graph, {"x0": noise(3)})
    np.testing.assert_equal(results, {"y0": -noise(3), "y1": noise(3)})


def test_a_replacement_inherits_name_origins_hint_and_label():
    graph, _ = graph_of(relu, (3,))
    graph["clip"].hint, graph["clip"].output.label = "ref", "features"

    apply_rules(graph, [relu_as_maximum])

    node = graph["clip"]
    assert node.layer.kind == "maximum"
    assert (node.origins, node.hint, node.output.label) == (("clip",), "ref", "features")


def test_rules_can_be_kept_to_the_nodes_of_one_backend():
    graph, _ = graph_of(lambda x: relu(relu(x)), (3,))
    graph["clip"].backend = "mine"
    apply_rules(graph, [relu_as_maximum], backend="mine")
    assert kinds(graph) == ["maximum", "Clip"]
    assert graph["clip"].backend == "mine"


def test_a_rule_that_declines_leaves_nothing_behind():
    @rule
    def hesitate(node: Node[layers.Clip | layers.Unary], edit):
        unary("exp", node.inputs[0] + 1)

    assert len(rewritten(relu, hesitate)) == 3


def test_a_rule_that_never_settles_is_named():
    @rule
    def again(node: Node[layers.Clip], edit):
        return edit.add(node.layer, *node.inputs)

    with pytest.raises(gi.GraphError, match="again never settles"):
        rewritten(relu, again)


@pytest.mark.parametrize(
    ("offer", "message"),
    [
        (lambda x: x[:2], r"float32\[2\] cannot stand in"),
        (lambda x: [x, x], "2 values cannot replace 1"),
        (lambda x: x.node, "returns a Value"),
        (lambda x: True, "returns a Value"),
    ],
)
def test_a_replacement_that_does_not_fit_is_refused(offer, message):
    @rule
    def misfit(node: Node[layers.Clip], edit):
        return offer(node.inputs[0])

    with pytest.raises(gi.GraphError, match=f"misfit at layer 'clip': .*{message}"):
        rewritten(relu, misfit)


def test_a_rule_must_say_which_layers_it_takes():
    def bare(node, edit):
        return None

    def vague(node: Node[Any], edit):
        return None

    for function in bare, vague:
        with pytest.raises(gi.GraphError, match=r"annotate `node` as Node\[SomeLayer\]"):
            rule(function)
