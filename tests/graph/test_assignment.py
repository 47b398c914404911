"""A layer that is set by hand counts as an edit, and `==` compares elements for a layer."""

import attrs
import numpy as np
import pytest
from onnx import TensorProto, helper, save

import graphir as gi
from tests.layers.running import run

X = np.float32([[0, 1, 0]])


@pytest.fixture
def open_batch(tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3]) for name in "xy")
    softmax = helper.make_node("Softmax", ["x"], ["y"], "softmax")
    save(helper.make_model(helper.make_graph([softmax], "g", [x], [y])), tmp_path / "m.onnx")
    graph = gi.load(tmp_path / "m.onnx")
    return graph, next(node for node in graph if isinstance(node.layer, gi.layers.Softmax))


def test_a_new_layer_is_compiled_and_saved(open_batch, tmp_path):
    graph, node = open_batch
    node.layer = attrs.evolve(node.layer, beta=0.0)
    gi.save(graph, tmp_path / "m.gir")

    for model in (graph, tmp_path / "m.gir"):
        np.testing.assert_allclose(gi.compile(model, ["ref"])(X), np.full((1, 3), 1 / 3))


def test_a_layer_that_gives_another_type_is_refused(open_batch, tmp_path):
    graph, node = open_batch
    node.layer = gi.layers.Reduce(function="sum", axes=(1,))

    for use in (gi.compile, lambda graph: gi.save(graph, tmp_path / "m.gir")):
        with pytest.raises(gi.GraphError, match=r"softmax.*now gives"):
            use(graph)


def test_the_same_layer_is_no_edit(open_batch):
    graph, node = open_batch
    node.layer = node.layer
    assert gi.compile(graph, ["ref"])(np.zeros((5, 3), np.float32)).shape == (5, 3)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (lambda x: x == 0, [9, 1, 9]),
        (lambda x: x != 0, [0, 9, 0]),
        (lambda x: np.float32([0, 1, 2]) == x, [9, 9, 0]),
        (lambda x: x == -x, [9, 1, 9]),
    ],
)
def test_equality_selects_elements(condition, expected):
    b = gi.GraphBuilder()
    x = b.input("x", X.shape)
    b.output("y", b.select(condition(x), 9.0, x))
    assert run(b.build(), {"x": X})[0].tolist() == [expected]


@pytest.mark.parametrize(
    "use", [lambda x: x * (x == 0), lambda x: (x == 0) * 2.0, lambda x: 1 - (x != 0)]
)
def test_equality_is_not_taken_for_a_number(use):
    with pytest.raises(gi.GraphError):
        use(gi.GraphBuilder().input("x", X.shape))


def test_values_stay_usable_in_containers():
    b = gi.GraphBuilder()
    x, y = b.input("x", (3,)), b.input("y", (3,))

    assert [None, 0, "x", (1, 2), y, x].index(x) == 5
    assert x not in (y, 0)
    assert (x, y) != (y, x)
    assert {x: 1, y: 2}[y] == sum(each == x for each in (x, y, x))
    assert len(x.graph) == 2
