import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.passes import Pattern, checked, rewrite_pass, rule
from graphir.rewriting.rules import apply_rules
from tests.passes.graphs import add, conv, graph_of, kinds, noise, only, relu, unary

SWISH = Pattern("mul", "x", Pattern("sigmoid", "x"))


def found(pattern, function, *inputs, takes=lambda node: node, shared=False):
    """What the rule `takes` is called with, once for each match."""
    graph, _ = graph_of(function, *(inputs or [(3,)]))
    calls = []

    def spy(**arguments):
        calls.append(takes(**arguments))

    spy.__wrapped__, spy.__annotations__ = takes, takes.__annotations__
    apply_rules(graph, [rule(pattern, shared=shared)(spy)])
    return calls


def test_a_fusion_rewires_drops_the_inner_layer_and_keeps_names():
    @rule(Pattern("reciprocal", Pattern("sqrt", "x")))
    def use_rsqrt(x, edit):
        return edit.add(layers.Unary(function="rsqrt"), x)

    graph, _ = graph_of(lambda x: -unary("reciprocal", unary("sqrt", x)), (3,))
    checked([rewrite_pass("mine", [use_rsqrt])])[0](graph)

    assert kinds(graph) == ["rsqrt", "neg"]
    assert only(graph, "rsqrt") is graph["reciprocal"]
    assert graph["reciprocal"].origins == ("sqrt", "reciprocal")


@pytest.mark.parametrize(
    ("function", "matches"),
    [
        (lambda x, y: x * unary("sigmoid", x), 1),
        (lambda x, y: unary("sigmoid", x) * x, 1),
        (lambda x, y: y * unary("sigmoid", x), 0),
        (lambda x, y: x * unary("tanh", x), 0),
        (lambda x, y: x / unary("sigmoid", x), 0),
    ],
)
def test_a_name_is_one_value_and_commutative_operands_swap(function, matches):
    assert len(found(SWISH, function, (3,), (3,))) == matches


def test_other_operands_keep_their_order():
    assert not found(Pattern("sub", "x", Pattern("neg")), lambda x: -x - x)


@pytest.mark.parametrize("other_use", [lambda gate: gate, lambda gate: -gate])
def test_an_inner_value_must_have_no_other_user_unless_shared(other_use):
    def function(x):
        return x * (gate := unary("sigmoid", x)), other_use(gate)

    assert not found(SWISH, function)
    assert found(SWISH, function, shared=True)


def test_an_inner_value_may_have_several_users_within_the_pattern():
    inner = Pattern("exp").named("inner")
    diamond = Pattern("sub", inner, Pattern("neg", inner))

    assert found(diamond, lambda x: (y := unary("exp", x)) - -y)
    assert not found(diamond, lambda x: unary("exp", x) - -unary("exp", x))


def test_a_match_does_not_reach_into_another_backend():
    graph, _ = graph_of(lambda x: relu(-x), (3,))
    graph["neg"].backend, graph["clip"].backend = "theirs", "mine"

    apply_rules(graph, [rule(Pattern(layers.Clip, Pattern("neg", "x")))(lambda x: x)], "mine")

    assert kinds(graph) == ["neg", "Clip"]


def test_fields_unions_and_further_inputs():
    def function(x):
        return add(layers.Clip(high=6), conv(relu(x)))

    def matches(pattern):
        return [node.layer.kind for node in found(pattern, function, (1, 2, 2, 3))]

    assert matches(Pattern(layers.Clip | layers.Conv)) == ["Clip", "Conv", "Clip"]
    assert matches(Pattern(layers.Clip, high=6)) == ["Clip"]
    assert matches(Pattern(layers.Conv, Pattern(layers.Clip), ...)) == ["Conv"]
    assert matches(Pattern(layers.Conv, Pattern(layers.Clip))) == []


def test_only_a_first_output_matches_an_inner_pattern():
    def negated_output(slot):
        return lambda x: -x.graph.add_node(layers.TopK(k=1, axis=0), x).outputs[slot]

    pattern = Pattern("neg", Pattern(layers.TopK))
    assert [len(found(pattern, negated_output(slot))) for slot in (0, 1)] == [1, 0]


@pytest.mark.parametrize(
    ("operand", "matches"),
    [(0.1, 1), ([0.1], 1), (0.1001, 0), ([0.1, 0.1, 0.1], 0), ([[0.1]], 0)],
)
def test_a_number_matches_a_scalar_constant_that_adds_no_axis(operand, matches):
    assert len(found(Pattern("mul", "x", 0.1), lambda x: x * operand)) == matches


def test_annotations_ask_for_constants_and_get_their_numbers():
    def number(c: float):
        return c

    def array(c: np.ndarray):
        return c.tolist()

    pattern = Pattern("add", "x", "c")
    assert found(pattern, lambda x: 0.0 + x, takes=number) == [0]
    assert found(pattern, lambda x: x + noise(3), takes=number) == []
    assert found(pattern, lambda x: x + np.arange(3), takes=array) == [[0, 1, 2]]
    assert found(pattern, lambda x: x + -x, takes=array) == []


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Pattern("relu"), "starts with a class of graphir.layers"),
        (lambda: Pattern(layers.Clip()), "starts with a class of graphir.layers"),
        (lambda: Pattern(layers.Pad, kind="edge"), "Pad has no field 'kind'"),
        (lambda: Pattern("neg", layers.Clip), "an input is a Pattern, a name or a number"),
        (lambda: rule(SWISH)(lambda y: y), r"`y` is none of \['edit', 'node', 'x'\]"),
        (lambda: rule(layers.Clip), "takes a Pattern"),
        (lambda: rewrite_pass("mine", [lambda x: x]), "list of functions under @rule"),
        (lambda: rewrite_pass("mine", rule(SWISH)(lambda x: x)), "list of functions under @rule"),
    ],
)
def test_a_mistake_is_named_at_once(mistake, message):
    with pytest.raises(gi.GraphError, match=message):
        mistake()
