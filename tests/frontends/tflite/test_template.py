"""A model's interface: names, order and open sizes."""

import numpy as np
import pytest

import graphir as gi
from tests.frontends.tflite.cases import assert_same
from tests.frontends.tflite.writer import LiteRT, Writer, compile_file


def test_inputs_and_outputs_keep_their_names_and_order(tmp_path):
    w = Writer()
    z, a = w.input([2], name="z:0"), w.input([2], name="a")
    total, difference = w.tensor(name="sum"), w.tensor(name="the difference")
    w.operator("ADD", [z, a], [total])
    w.operator("SUB", [z, a], [difference])
    w.graph.inputs.reverse()
    model = compile_file(w.finish(difference, total), tmp_path)

    assert list(model.inputs) == ["a", "z:0"]
    assert list(model.outputs) == ["the difference", "sum"]
    assert model.outputs["sum"].shape == (2,)
    assert [y.tolist() for y in model([1, 2], [10, 20])] == [[9, 18], [11, 22]]
    assert set(model.placement) == {"sum", "the difference"}


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [("", ["tensor_0", "tensor_1"], ["tensor_3", "tensor_2"]), ("x", ["x", "x_1"], ["x_3", "x_2"])],
)
def test_unnamed_and_repeated_names_are_told_apart(tmp_path, name, inputs, outputs):
    w = Writer()
    x, y = w.input([1], name=name), w.input([1], name=name)
    difference, product = w.tensor(name=name), w.tensor(name=name)
    w.operator("SUB", [x, y], [difference])
    w.operator("MUL", [difference, y], [product])
    model = compile_file(w.finish(product, difference), tmp_path)

    assert (list(model.inputs), list(model.outputs)) == (inputs, outputs)
    assert [y.item() for y in model([5], [2])] == [6, 3]


def test_an_output_may_be_an_input_a_constant_or_listed_twice(tmp_path):
    w = Writer()
    x, _unused = w.input([1]), w.input([1])
    y = w.apply("NEG", [x])
    model = compile_file(w.finish(x, y, y, w.constant([7.0])), tmp_path)
    assert [y.item() for y in model([5], [0])] == [5, -5, -5, 7]


def flatten(target):
    w = Writer()
    y = w.tensor(shape=[None, 6], name="flat")
    w.operator("RESHAPE", [w.input([None, 2, 3], name="x"), w.constant(target, name="target")], [y])
    return w.finish(y)


def test_an_open_batch_takes_any_size(tmp_path):
    model = compile_file(flatten([-1, 6]), tmp_path)
    assert (model.inputs["x"].shape, model.outputs["flat"].shape) == ((None, 2, 3), (None, 6))
    for batch in (4, 1, 0):
        assert model(np.ones((batch, 2, 3))).shape == (batch, 6)


def test_a_reshape_to_the_old_batch_is_named_with_its_constant(tmp_path):
    model = compile_file(flatten([1, 6]), tmp_path)
    with pytest.raises(gi.GraphirError, match=r"'flat' \(RESHAPE\).*'target'.*to \(1, 6\)"):
        model(np.ones((4, 2, 3)))


def test_load_takes_the_stored_shape_or_the_given_one(tmp_path):
    w, path = Writer(), tmp_path / "open.tflite"
    x = w.input([None, None, 3], name="x")
    w.graph.tensors[x].shape = [2, 5, 3]
    path.write_bytes(w.finish(w.apply("NEG", [x])))
    assert gi.load(path).inputs["x"].shape == (2, 5, 3)
    assert gi.load(path, shapes={"x": (1, 9, 3)}).inputs["x"].shape == (1, 9, 3)


def test_shape_arithmetic_follows_the_input(cases):
    c = cases[0]
    x = c.input([None, None, 2])
    shape = c.apply("SHAPE", [x], "ShapeOptions", dtype="int32", out_type=2)
    bounds = [c.constant([n]) for n in (1, 2, 1)]
    options = {"dtype": "int32", "shrink_axis_mask": 1}
    length = c.apply("STRIDED_SLICE", [shape, *bounds], "StridedSliceOptions", **options)
    target = c.apply("PACK", [c.constant(-1), length], "PackOptions", dtype="int32", values_count=2)
    data = c.finish(c.apply("RESHAPE", [x, target]))
    model, litert = compile_file(data, c.folder), LiteRT(data)
    for x in (c.numbers([1, 3, 2]), c.numbers([4, 5, 2])):
        assert_same([model(x)], litert(x))


def test_an_input_may_decide_a_shape(tmp_path):
    w = Writer()
    model = compile_file(
        w.finish(w.apply("RESHAPE", [w.input([6]), w.input([2], "int32")])), tmp_path
    )
    assert [model(np.ones(6), shape).shape for shape in ([2, 3], [-1, 1])] == [(2, 3), (6, 1)]
