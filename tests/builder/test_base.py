"""The builder's inputs, outputs, constants and state."""

import numpy as np
import pytest

import graphir as gi
from tests.layers.running import run


@pytest.fixture
def b():
    return gi.GraphBuilder()


def test_inputs_and_outputs_keep_their_names_and_order(b):
    z, a = b.input("z", (2,)), b.input("a", [2], np.float32)
    b.input("unused", ())
    b.output("difference", z - a)
    b.output("a", a)

    model = gi.compile(b.build(), backends=["ref"])

    assert (list(model.inputs), list(model.outputs)) == (["z", "a", "unused"], ["difference", "a"])
    assert [y.tolist() for y in model([5, 7], [1, 2], 0)] == [[4, 5], [1, 2]]


def test_a_built_graph_stays_as_it_was(b):
    x = b.input("x", (2,))
    b.output("y", b.relu(x))
    b.tanh(x, name="unused")
    graph = b.build()

    b.output("z", x + 1)

    assert [node.name for node in graph] == ["x", "clip", "y"]
    assert list(b.build().outputs) == ["y", "z"]


@pytest.mark.parametrize("view", [lambda w: w, lambda w: np.broadcast_to(w, (2, 2))])
def test_weights_that_could_change_are_copied(b, view):
    weights = np.ones((2, 2), np.float32)
    b.output("y", b.fully_connected(b.input("x", (2,)), view(weights)))

    weights[:] = 0

    assert run(b.build(), {"x": [1, 2]})[0].tolist() == [3, 3]


def test_read_only_weights_are_shared(b):
    weights = np.ones((2, 2), np.float32)
    weights.flags.writeable = False
    b.output("y", b.fully_connected(b.input("x", (2,)), weights, name="dense"))

    assert np.shares_memory(b.build()["dense"].inputs[1].constant, weights)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int32"])
def test_numbers_take_the_type_of_the_tensor_beside_them(b, dtype):
    x = b.input("x", (1, 2, 2, 1), dtype)
    b.output("y", b.sub(9, b.conv2d(x, np.full((1, 2, 2, 1), 2.0), [1])))

    (y,) = run(b.build(), {"x": np.ones(x.shape, dtype)})

    assert (y.dtype.name, y.item()) == (dtype, 0)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, "float32"),
        (np.ones(2), "float32"),
        ([1, 2], "int32"),
        ([2**40], "int64"),
        (np.int64([1]), "int64"),
        (True, "bool"),
        (np.float16([1]), "float16"),
    ],
)
def test_the_usual_type_of_a_constant(b, data, dtype):
    assert b.constant(data).info.dtype == dtype


def test_a_quantized_depthwise_convolution_keeps_each_channel_with_its_scale(b):
    x = b.input("x", (1, 1, 1, 2), "int8", gi.Quantization(1.0, 1))
    weights = b.constant([[[[4, 4]]]], "int8", gi.Quantization([0.5, 2], axis=3))
    y = b.depthwise_conv2d(x, weights, [2, 1], quantization=gi.Quantization(0.5, -3))
    b.output("y", b.dequantize(y))

    assert run(b.build(), {"x": np.int8([[[[4, 2]]]])})[0].ravel().tolist() == [7, 10]


def test_a_layer_may_be_written_with_lists(b):
    y = b.layer(gi.layers.Pad(padding=[[1, 0]]), b.input("x", (2,)))

    assert y.node.layer == gi.layers.Pad(padding=((1, 0),))


@pytest.mark.parametrize("by_name", [False, True])
def test_state_lasts_between_calls(b, by_name):
    total = b.state("total", [10.0])
    updated = total + b.input("x", (1,))
    b.update_state("total" if by_name else total, updated)
    b.output("y", updated)
    model = gi.compile(b.build(), backends=["ref"])

    assert [model([1]).item(), model([2]).item()] == [11, 13]
    model.reset_state()
    assert model([1]).item() == 11


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda b, x: b.build(), "no output"),
        (lambda b, x: b.input("x", (1,)), "already has an input called 'x'"),
        (lambda b, x: b.input((1, 2), (1,)), "a name is a string"),
        (lambda b, x: b.input("y", (None, 2)), "give each open size a name"),
        (lambda b, x: b.input("y", (-1, 2)), "negative size"),
        (lambda b, x: b.input("y", 3), "sequence of whole numbers"),
        (lambda b, x: b.input("y", (1,), "complex64"), "not an element type"),
        (lambda b, x: b.input("y", (1,), "int8", (0.5, 0)), "pass Quantization"),
        (lambda b, x: [b.output("y", x), b.output("y", x)], "already has an output"),
        (lambda b, x: b.output(x, "y"), "a name is a string"),
        (lambda b, x: b.constant([300], "int8"), "does not fit in int8"),
        (lambda b, x: b.constant([x, x]), "tensor"),
        (lambda b, x: b.update_state(x, x), "not one of the states"),
        (lambda b, x: b.update_state(b.state("s", 0.0), x), "no state 's' of type"),
        (lambda b, x: b.layer(gi.layers.MatMul, x), "takes a Layer object"),
        (lambda b, x: b.layer(gi.layers.MatMul(), x), r"takes the inputs \(a, b\), but got 1"),
        (lambda b, x: gi.GraphBuilder().reshape(x, -1), "another builder"),
        (lambda b, x: b.relu(x, inplace=True), "no option 'inplace'"),
        (lambda b, x: b.max_pool(x, 2, strides=2), "no option 'strides'"),
        (lambda b, x: b.max_pool(x, 2, padding="full"), "'valid', 'same'"),
        (lambda b, x: b.max_pool(x, (2, 2, 2)), "window takes 2 entries"),
        (lambda b, x: b.softmax(x, 4), "no axis 4"),
        (lambda b, x: b.split(x, 2, -1), "cannot split"),
        (lambda b, x: b.conv2d(x, np.ones((8, 3, 1, 1)), name="stem"), "'stem'.*3 channels"),
        (lambda b, x: b.add(b.quantize(x, "int8", gi.Quantization(1)), 1), "need a quantization"),
    ],
)
def test_mistakes_are_named(b, mistake, reason):
    with pytest.raises(gi.GraphirError, match=reason):
        mistake(b, b.input("x", (1, 4, 4, 3)))


@pytest.mark.parametrize("order", [("state", "output"), ("output", "state")])
def test_an_output_cannot_pass_for_the_next_value_of_a_state(order):
    b = gi.GraphBuilder()
    first, second = (getattr(b, method) for method in order)
    first("s", [1.0, 2.0])

    with pytest.raises(gi.GraphError, match="a state and an output cannot both be called 's'"):
        second("s", [1.0, 2.0, 3.0])
