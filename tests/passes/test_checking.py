import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.passes import Pattern, checked, default_passes, rewrite_pass, rule
from graphir.testing.random_graphs import random_graph
from tests.passes.graphs import add, graph_of, relu, unary


def check(function, *passes, inputs=None, shape=(40,)):
    graph, _ = graph_of(function, shape)
    return gi.compile(graph, backends=["ref"], passes=checked(passes, inputs))


@rule(Pattern("neg", Pattern("neg", "x")))
def cancel_negations(x):
    return x


@rule(Pattern(layers.Clip, "x"))
def drop_relu(x):
    return x


@pytest.mark.parametrize("seed", range(10))
def test_the_default_passes_raise_no_alarm(seed):
    graph, feed = random_graph(seed)
    models = [gi.compile(graph, ["ref"], passes=p) for p in (checked(default_passes()), None)]
    np.testing.assert_equal(*(model.run(feed) for model in models))


@pytest.mark.parametrize("name", ["tflite/mlperf_resnet_int8.tflite", "onnx/mnist_opset8.onnx"])
def test_nor_do_they_on_trained_models(shared, name):
    assert gi.compile(shared / "models" / name, ["ref"], passes=checked(default_passes())).placement


def test_the_pass_the_rule_and_the_layer_are_named():
    def negated_twice(x):
        return unary("neg", -x)

    def function(x):
        return negated_twice(relu(negated_twice(relu(unary("exp", x)) - 1)))

    message = "pass 'mine': rule drop_relu, at layer 'clip_1', changes the results: in output 'y0'"
    with pytest.raises(gi.GraphError, match=message):
        check(function, lambda graph: None, rewrite_pass("mine", [cancel_negations, drop_relu]))


def test_a_root_does_not_hide_a_fault_behind_nans():
    halve = rule(Pattern("sqrt", "x"))(lambda x, edit: unary("exp", unary("log", x) * 0.51))

    def function(x):
        return add(layers.Reduce(function="sum", axes=(0,)), unary("sqrt", x))

    with pytest.raises(gi.GraphError, match="changes the results"):
        check(function, rewrite_pass("mine", [halve]))


def test_rounding_that_a_later_layer_magnifies_is_no_fault():
    by_inverse = rule(Pattern("div", "x", 41))(lambda x: x * (1 / 41))
    inputs = {"x0": 41 * np.arange(40, dtype=np.float32)}

    model = check(lambda x: unary("floor", x / 41), rewrite_pass("m", [by_inverse]), inputs=inputs)

    assert model.run(inputs)["y0"].tolist() != list(range(40))


def test_given_inputs_reach_what_made_up_ones_do_not():
    def function(x):
        return add(layers.Clip(low=-600, high=600), x)

    assert check(function, rewrite_pass("mine", [drop_relu])).placement == {}
    with pytest.raises(gi.GraphError, match=r"got 700\.0, expected 600\.0"):
        check(function, rewrite_pass("mine", [drop_relu]), inputs={"x0": np.full(40, 700)})


def test_a_state_is_checked_too():
    b = gi.GraphBuilder()
    total = b.state("total", [0.0] * 9)
    b.update_state(total, total + b.relu(b.input("x", (9,))))
    b.output("y", total)

    with pytest.raises(gi.GraphError, match="in state 'total'"):
        gi.compile(b.build(), ["ref"], passes=checked([rewrite_pass("mine", [drop_relu])]))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: setattr(g["clip"], "layer", layers.Clip(low=0.5)), "it changes the results"),
        (lambda g: setattr(g["clip"], "layer", layers.Cast(dtype="int8")), r"now gives int8\[40\]"),
        (lambda g: setattr(g["clip"], "inputs", (g.inputs["x0"],)), "behind the graph's back"),
        (lambda g: setattr(g["clip"], "name", "other"), "behind the graph's back"),
        (lambda g: g.add_node(layers.Output(name="z"), g["neg"].output), "inputs and outputs"),
        (lambda g: g.set_input(g["neg"], 0, g["clip"].output), "would be a cycle"),
    ],
)
def test_a_function_that_breaks_the_graph_is_named(edit, message):
    def meddle(graph):
        edit(graph)

    with pytest.raises(gi.GraphError, match=f"pass 'meddle': .*{message}"):
        check(lambda x: relu(-x), meddle)


@pytest.mark.parametrize(
    ("inputs", "message"), [({"y": 1}, "no input 'y'"), ({"x0": [1]}, r"has shape \(1,\)")]
)
def test_inputs_must_fit(inputs, message):
    with pytest.raises(gi.InputError, match=message):
        check(relu, *default_passes(), inputs=inputs)
