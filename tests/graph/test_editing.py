"""Reading and editing a Graph."""

import networkx as nx
import numpy as np
import pytest

import graphir as gi
from graphir import layers
from tests.layers.running import run

FEEDS = {"x": np.float32([-2, 3])}


@pytest.fixture
def graph():
    """y = relu(x) * relu(x) + neg(x)."""
    b = gi.GraphBuilder()
    x = b.input("x", (2,))
    relu = b.relu(x, name="relu")
    negated = b.neg(x, name="neg")
    b.output("y", b.add(b.mul(relu, relu, name="square"), negated, name="sum"))
    return b.build()


def names(nodes):
    return [node.name for node in nodes]


def test_nodes_come_depth_first(graph):
    assert names(graph) == ["x", "relu", "square", "neg", "sum", "y"]


def test_the_networkx_view_has_an_edge_for_each_input_slot(graph):
    assert nx.is_directed_acyclic_graph(graph.dag)
    assert list(graph.dag[graph["relu"]][graph["square"]]) == [0, 1]


def test_users_are_listed_once_and_include_outputs(graph):
    assert names(graph["x"].output.users) == ["relu", "neg"]
    assert graph["x"].output.sole_user is None
    assert graph["relu"].output.sole_user is graph["square"]
    assert graph["sum"].output.sole_user is graph["y"]


def test_each_output_of_a_node_has_its_own_users(graph):
    values, indices = graph.add_node(layers.TopK(k=1, axis=0), graph.inputs["x"]).outputs
    negated = -values

    assert (values.users, indices.users) == ([negated.node], [])
    assert (values.name, indices.name) == ("topk", "topk:1")


def test_made_by_checks_the_kind_of_layer(graph):
    assert graph["relu"].output.made_by(layers.Clip) is graph["relu"]
    assert graph["relu"].output.made_by(layers.Unary) is None


def test_replace_rewires_every_use_and_prune_drops_what_is_left(graph):
    graph.replace(graph["relu"].output, graph.inputs["x"])

    assert names(graph.prune()) == ["relu"]
    assert run(graph, FEEDS)[0].tolist() == [6, 6]


def test_a_layer_is_inserted_by_replacing_for_the_old_users(graph):
    old = graph["neg"].output
    users = old.users

    graph.replace(old, old * 10, users)

    assert run(graph, FEEDS)[0].tolist() == [20, -21]


def test_set_input_changes_one_slot(graph):
    graph.set_input(graph["square"], 1, graph["neg"].output)

    assert run(graph, FEEDS)[0].tolist() == [2, -12]
    assert list(graph.dag[graph["relu"]][graph["square"]]) == [0]


def test_prune_follows_dead_chains_but_keeps_inputs(graph):
    graph.replace(graph.outputs["y"], graph.constant(np.float32([1, 2]), name="fixed"))

    graph.prune()

    assert names(graph) == ["x", "fixed", "y"]


def test_a_copy_is_edited_apart_and_shares_its_weights(graph):
    weights = graph.constant(np.float32([1, 2]), name="weights")
    twin = graph.copy()

    twin.replace(twin["neg"].output, twin["weights"].output)

    assert twin["weights"].output.constant is weights.constant
    assert run(twin, FEEDS)[0].tolist() == [1, 11]
    assert run(graph, FEEDS)[0].tolist() == [2, 6]


def test_a_name_that_is_taken_gets_a_number(graph):
    graph.rename(graph["neg"], "relu")
    added = graph.add(layers.Clip(), graph.inputs["x"], name="relu")

    assert (graph["relu_1"].layer.kind, added.name) == ("neg", "relu_2")


def test_nodes_in_a_scope_are_named_after_it(graph):
    with graph.scope("block") as added:
        graph.inputs["x"] + 1

    assert names(added) == ["block/constant", "block/add"]
    assert added[1].origins == ("block",)


def test_a_graph_prints_a_line_for_each_layer():
    b = gi.GraphBuilder()
    x = b.input("x\x1b[2J", (1, 3))
    y = b.fully_connected(x * 0.5, np.ones((2, 3), np.float32), [1.0, 2.0], name="dense")
    b.update_state(b.state("last", [[0.0, 0.0]]), y)
    b.output("y", b.softmax(y))

    assert str(b.build()).splitlines() == [
        r"input x\x1b[2J: float32[1, 3]",
        "state last: float32[1, 2]",
        r"mul: float32[1, 3] = mul(x\x1b[2J, 0.5)",
        "dense: float32[1, 2] = FullyConnected(mul, <float32[2, 3]>, [1.0, 2.0])",
        "next last = dense",
        "softmax: float32[1, 2] = Softmax(dense, axis=1)",
        "output y = softmax",
    ]


def test_long_names_are_cut_where_their_ends_differ(graph):
    for old, new in {"relu": "a" * 50, "square": "b" + "a" * 50, "neg": "c" * 50}.items():
        graph.rename(graph[old], new)

    names = [line.partition(":")[0] for line in str(graph).splitlines()[1:4]]
    assert names == ["a" * 50, "b" + "a" * 50, "..." + "c" * 37]


def test_lists_in_a_layer_become_tuples(graph):
    padded = graph.add(layers.Pad(padding=[[1, 2]]), graph.inputs["x"])
    joined = graph.add(layers.Reshape(shape=np.array([1, 5])), padded)

    assert (padded.node.layer.padding, joined.node.layer.shape) == (((1, 2),), (1, 5))


@pytest.mark.parametrize("seed", range(10))
def test_rewiring_is_refused_exactly_when_it_would_close_a_cycle(seed):
    rng, graph = np.random.default_rng(seed), gi.Graph()
    values = [graph.constant(np.float32(1))]
    for _ in range(400):
        if len(values) < 2 or rng.random() < 0.1:
            values.append(values[rng.integers(len(values))] + values[-1])
        reader, source = (
            values[rng.integers(1, len(values))].node,
            values[rng.integers(len(values))],
        )
        if nx.has_path(graph.dag, reader, source.node):
            with pytest.raises(gi.GraphError, match=r"cycle|itself"):
                graph.set_input(reader, 0, source)
        else:
            graph.set_input(reader, rng.integers(2), source)


def test_depth_has_no_limit(graph):
    y = graph.inputs["x"]
    for _ in range(3000):
        y = -y

    assert len(list(graph.copy())) == 3006
    assert len(graph.prune()) == 3000


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda g: g["nothing"], "no layer called 'nothing'"),
        (lambda g: g.add(layers.Clip(), np.ones(2)), "not a value of the graph"),
        (lambda g: g.add(layers.Clip(), g.copy().inputs["x"]), "not part of this graph"),
        (lambda g: g.set_input(g["sum"], 0, g.inputs["x"][:1]), "cannot stand in"),
        (lambda g: g.set_input(g["sum"], 0, g.copy().inputs["x"]), "not part of this graph"),
        (lambda g: g.set_input(g["sum"], 0, g["sum"].output), "cannot read itself"),
        (lambda g: g.replace(g["relu"].output, g["sum"].output), "would be a cycle"),
        (lambda g: g.add(layers.Clip, g.inputs["x"]), "takes a Layer object"),
        (lambda g: g.add(layers.Softmax(axis=[0]), g.inputs["x"]), "field is of the wrong type"),
        (lambda g: g.add(layers.Pad(padding=[1]), g.inputs["x"]), "field is of the wrong type"),
        (lambda g: g.discard([g["relu"]]), "its result is used"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(graph, mistake, reason):
    with pytest.raises(gi.GraphError, match=reason):
        mistake(graph)

    assert run(graph, FEEDS)[0].tolist() == [2, 6]
