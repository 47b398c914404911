"""Cutting graphs, and including them in others."""

import re
from pathlib import Path

import numpy as np
import pytest

import graphir as gi


def on_ref(graph):
    return gi.compile(graph, backends=["ref"])


def test_the_examples_on_the_page_run():
    page = (Path(__file__).parents[2] / "docs/surgery.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    for call in re.findall(r"\| `(graph\.cut.*)` \|", page):
        assert eval(call, names).outputs


def pyramid(padding, with_height=False):
    b, weights = gi.GraphBuilder(), np.random.default_rng(0).normal(size=(2, 3, 3, 2))
    x = b.input("x", ("batch", "height", "width", 2))
    y = b.conv2d(x, weights, stride=2, padding=padding)
    y = b.conv2d(y, weights, stride=2, padding=padding, name="middle")
    y = b.conv2d(y, weights, stride=2, padding=padding)
    y = b.reshape(y, (y.shape[0], -1))
    b.output("y", y / x.shape[1] if with_height else y)
    return b.build()


@pytest.mark.parametrize("padding", [0, 1, "same"])
def test_the_halves_of_an_open_graph_give_the_whole(padding, tmp_path):
    graph = pyramid(padding)
    gi.save(graph.cut(inputs=["middle"]), tmp_path / "back.gir")
    front, back = on_ref(graph.cut(outputs=["middle"])), on_ref(tmp_path / "back.gir")

    assert list(back.inputs) == ["middle"]
    for shape in (1, 17, 20, 2), (2, 22, 31, 2):
        x = np.random.default_rng(1).normal(size=shape).astype(np.float32)
        np.testing.assert_array_equal(back(front(x)), on_ref(graph)(x))


def test_an_input_stays_if_only_it_tells_a_size():
    graph, x = pyramid(1, with_height=True), np.ones((1, 9, 9, 2), np.float32)
    back = on_ref(graph.cut(inputs=["middle"]))

    assert list(back.inputs) == ["middle", "x"]
    middle = on_ref(graph.cut(outputs=["middle"]))(x)
    np.testing.assert_array_equal(back(middle, x), on_ref(graph)(x))


def test_a_product_of_sizes_becomes_one():
    b = gi.GraphBuilder()
    b.output("y", b.relu(b.reshape(b.input("x", ("batch", "length", 2)), (-1, 2), name="rows")))

    assert on_ref(b.build().cut(inputs=["rows"]))([[-1, 1]] * 3).tolist() == [[0, 1]] * 3


def doubling_positives():
    """Has a size from data, and a loop in which a tensor grows."""
    b = gi.GraphBuilder()
    x = b.input("x", ("n",))
    kept = b.neg(b.masked(x, x != 0), name="kept")
    grown = b.loop(lambda step, y: b.concat([y, y], axis=0), kept, count=1)
    b.output("y", grown[0] if isinstance(grown, tuple) else grown)
    return b.build()


def test_a_size_from_data_becomes_the_callers():
    back = on_ref(doubling_positives().cut(inputs=["kept"]))

    assert list(back.inputs) == ["kept"]
    assert back([1, 2]).tolist() == [1, 2, 1, 2]


def test_a_graph_with_a_loop_is_included_twice():
    b, graph = gi.GraphBuilder(), doubling_positives()
    once = b.include(graph, name="first")["y"]
    b.output("y", b.include(graph, {"x": once + 1}, name="second")["y"])

    assert on_ref(b.build())([1, 0, 3]).tolist() == [2, 2, 2, 2]


def counter():
    b = gi.GraphBuilder()
    total, x = b.state("total", 0.0), b.input("x", ())
    b.update_state(total, total + x)
    b.output("before", total)
    b.output("minus", -x)
    return b.build()


def test_a_state_stays_with_its_update_only_if_it_is_read():
    assert not counter().cut(outputs=["minus"]).states
    model = on_ref(counter().cut(outputs=["before"]))
    assert [model(2), model(3), model(0)] == [0, 2, 5]


def test_each_inclusion_has_its_own_states():
    b = gi.GraphBuilder()
    first = b.include(counter(), name="first")["before"]
    b.output("y", b.include(counter(), {"x": first}, name="second")["before"])
    model = on_ref(b.build())

    assert [model(1) for _ in range(4)] == [0, 0, 1, 3]


def test_a_graph_is_included_in_a_branch():
    b, minus = gi.GraphBuilder(), counter().cut(outputs=["minus"])
    x = b.input("x", ())
    b.output("y", b.branch(x == 2, lambda: b.include(minus, {"x": x})["minus"], lambda: x))
    model = on_ref(b.build())

    assert [model(2), model(3)] == [-2, 3]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g: g.cut(outputs=["befor"]), r"nearest are \['before'"),
        (lambda g: g.cut(outputs=[]), "at least one output"),
        (lambda g: g.cut(outputs=[counter().tensor("minus")]), "not part of this graph"),
        (lambda g: gi.GraphBuilder().include(g, {"z": 1}), r"takes \['x'\]"),
        (lambda g: gi.GraphBuilder().include(g, {"x": [1, 2]}), r"'x' .* not float32\[2\]"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(gi.GraphError, match=message):
        mistake(counter())
