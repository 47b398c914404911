import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import graphir as gi
from graphir import tools
from tests.tools.models import DIGITS, block, weights


@pytest.fixture(scope="module")
def digits():
    """Inputs, and each tensor of the file as ONNX's own evaluator computes it."""
    model = onnx.load(DIGITS)
    inputs = {name: weights(*x.shape) for name, x in gi.load(DIGITS).inputs.items()}
    names = [name for node in model.graph.node for name in node.output]
    return inputs, dict(zip(names, ReferenceEvaluator(model).run(names, inputs), strict=True))


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, right in expected.items():
        np.testing.assert_allclose(found[name], right, rtol=1e-4, atol=1e-5, strict=True)


def test_every_tensor_can_be_an_output_in_the_files_layout(digits):
    inputs, expected = digits

    assert_same(gi.compile(tools.with_outputs(DIGITS)).run(inputs), expected)


def test_a_callback_sees_every_tensor_in_order(digits):
    inputs, expected = digits
    seen = {}

    outputs = tools.watch(DIGITS, seen.__setitem__, inputs)

    assert list(seen) == list(expected)
    assert_same(seen, expected)
    assert_same(outputs, {name: expected[name] for name in gi.load(DIGITS).outputs})


def test_chosen_tensors_come_after_the_outputs_and_the_graph_is_left_alone():
    graph, seen = block(), {}

    tools.watch(graph, seen.__setitem__, names=["x", "relu"])
    outputs = gi.compile(tools.with_outputs(graph, ["expand", "y"])).run({"x": seen["x"]})

    assert (list(seen), list(outputs), list(graph.outputs)) == (
        ["x", "relu"],
        ["y", "expand"],
        ["y"],
    )
    np.testing.assert_allclose(np.maximum(outputs["expand"], 0), seen["relu"])


def test_a_callback_sees_what_came_before_a_failure():
    b = gi.GraphBuilder()
    ids = b.add(b.input("ids", (2,), "int32"), 10, name="shifted")
    b.output("y", b.gather(b.constant(weights(4, 3)), ids))
    seen = {}

    with pytest.raises(gi.InputError, match="out of range"):
        tools.watch(b.build(), seen.__setitem__, {"ids": [1, 2]})

    assert {name: x.tolist() for name, x in seen.items()} == {"shifted": [11, 12]}


def test_bad_arguments_are_named():
    with pytest.raises(gi.InputError, match="no tensor called 'expnad'; did you mean 'expand'"):
        tools.with_outputs(block(), "expnad")
    with pytest.raises(gi.InputError, match="the callback must be a function"):
        tools.watch(block(), {"x": 0})
