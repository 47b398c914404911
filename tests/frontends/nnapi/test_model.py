"""The calls of `Model`, used well and badly."""

import re
from pathlib import Path

import numpy as np
import pytest

import graphir as gi
from graphir.backends import Backend
from graphir.frontends.nnapi import Model, operator_names
from graphir.frontends.nnapi import OperandCode as Type
from graphir.frontends.nnapi import OperationCode as Op

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


def tensor(model, *dims):
    return model.add_operand(Type.TENSOR_FLOAT32, dims)


def constant(model, value):
    data = np.asarray(value)
    name = {"f": "FLOAT32", "i": "INT32", "b": "BOOL"}[data.dtype.kind]
    index = model.add_operand(Type["TENSOR_" * bool(data.ndim) + name], data.shape)
    model.set_operand_value(index, value)
    return index


def finished(model, inputs, outputs):
    model.identify_inputs_and_outputs(inputs, outputs)
    model.finish()
    return model


def one_operation(code, dims, *constants):
    """Its first input is fed, and its output is of unknown rank."""
    model = Model()
    x, y = tensor(model, *dims), tensor(model)
    model.add_operation(code, [x, *(constant(model, value) for value in constants)], [y])
    return finished(model, [x], [y])


def on_ref(model):
    return gi.compile(model, backends=["ref"])


def transposer():
    """Its second input, the order of axes, is optional."""
    model = Model()
    x, perm, y = tensor(model, 2, 3), model.add_operand(Type.TENSOR_INT32, [2]), tensor(model, 0, 0)
    model.add_operation(Op.TRANSPOSE, [x, perm], [y])
    return model, x, perm, y


class OnlyTanh(Backend):
    name = "only_tanh"

    def why_not(self, node):
        return None if node.layer.kind == "tanh" else "runs tanh only"


def test_operations_may_be_added_in_any_order():
    model = Model()
    x, middle, y = (tensor(model, 2, 3) for _ in range(3))
    model.add_operation(Op.NEG, [middle], [y])
    model.add_operation(Op.RELU, [x], [middle])

    outputs = on_ref(finished(model, [x], [y, middle])).run({"input0": X})

    assert list(outputs) == ["output0", "output1"]
    np.testing.assert_array_equal(outputs["output0"], -np.maximum(X, 0))
    np.testing.assert_array_equal(outputs["output1"], np.maximum(X, 0))


def test_a_long_chain_added_backwards_needs_no_recursion():
    model = Model()
    chain = [tensor(model, 2, 3) for _ in range(1502)]
    for index in reversed(chain[:-1]):
        model.add_operation(Op.NEG, [index], [index + 1])

    np.testing.assert_array_equal(on_ref(finished(model, chain[:1], chain[-1:]))(X), -X)


def test_unknown_sizes_follow_each_call():
    compiled = on_ref(one_operation(Op.MEAN, (0, 3), [1], 0))

    assert compiled.inputs["input0"].shape == (None, 3)
    for rows in (2, 1, 0):
        np.testing.assert_array_equal(compiled(X[:rows]), X[:rows].mean(axis=1), strict=True)


def test_scalars_may_be_inputs_and_change_between_calls():
    model = Model()
    x, activation, y = tensor(model, 2, 3), model.add_operand(Type.INT32), tensor(model, 2, 3)
    model.add_operation(Op.ADD, [x, x, activation], [y])
    compiled = on_ref(finished(model, [activation, x], [y]))

    np.testing.assert_array_equal(compiled(0, X), 2 * X)
    np.testing.assert_array_equal(compiled(2, X), np.clip(2 * X, -1, 1))
    with pytest.raises(gi.GraphError, match=r"fused activation.*not 4"):
        compiled(4, X)
    with pytest.raises(gi.InputError, match="input0"):
        model.to_graph()


def test_an_optional_input_keeps_its_position_and_may_be_omitted_at_any_call():
    model, x, perm, y = transposer()
    compiled = on_ref(finished(model, [perm, x], [y]))

    np.testing.assert_array_equal(compiled(None, X), X.T)
    np.testing.assert_array_equal(compiled([0, 1], X), X)
    np.testing.assert_array_equal(compiled(np.array([], np.int32), X), X.T)


@pytest.mark.parametrize("nothing", [None, []])
def test_an_operand_is_omitted_by_its_value(nothing):
    model, x, perm, y = transposer()
    model.set_operand_value(perm, nothing)

    np.testing.assert_array_equal(on_ref(finished(model, [x], [y]))(X), X.T)


def test_an_omitted_operand_may_stay_among_the_inputs():
    model, x, perm, y = transposer()
    model.set_operand_value(perm, None)

    np.testing.assert_array_equal(on_ref(finished(model, [perm, x], [y]))(None, X), X.T)


def test_a_needed_operand_cannot_be_omitted():
    model = Model()
    x, other, y = (tensor(model, 2, 3) for _ in range(3))
    model.set_operand_value(other, None)
    model.add_operation(Op.MAXIMUM, [x, other], [y])

    with pytest.raises(gi.GraphError, match=r"'operation0' \(MAXIMUM\): input 1 is omitted"):
        on_ref(finished(model, [x], [y]))


def test_a_value_may_be_flat_and_is_safe_from_later_writes():
    model = Model()
    x, other, y = (tensor(model, 2, 3) for _ in range(3))
    buffer = -X.ravel()
    model.set_operand_value(other, buffer)
    buffer[:] = 100
    model.add_operation(Op.MAXIMUM, [x, other], [y])

    np.testing.assert_array_equal(on_ref(finished(model, [x], [y]))(X), abs(X))


def test_to_graph_gives_a_graph_that_compiles():
    graph = one_operation(Op.SUB, (2, 3), [1.0], 1).to_graph()

    assert (list(graph.inputs), list(graph.outputs)) == (["input0"], ["output0"])
    np.testing.assert_array_equal(on_ref(graph)(X), np.maximum(X - 1, 0))
    np.testing.assert_array_equal(on_ref(one_operation(Op.NEG, (0, 3)).to_graph())(X), -X)


def test_a_resize_scale_is_applied_in_float32():
    compiled = on_ref(one_operation(Op.RESIZE_BILINEAR, (1, 10, 10, 1), 0.7, 0.25))

    assert compiled.outputs["output0"].shape == (1, 2, 7, 1)


def test_transpose_conv_reaches_the_size_that_was_asked_for():
    valid, strides = 2, (2, 1)
    constants = np.ones((1, 1, 2, 1)), [0.0], [1, 1, 5, 1], valid, *strides, 0, False
    compiled = on_ref(one_operation(Op.TRANSPOSE_CONV_2D, (1, 1, 2, 1), *constants))

    assert compiled([[[[1], [2]]]]).ravel().tolist() == [1, 1, 2, 2, 0]


IMAGE = (1, 4, 4, 1)
FILTER = np.ones((1, 2, 2, 1)), [0.0]


@pytest.mark.parametrize(
    ("code", "dims", "constants", "message"),
    [
        (Op.CONV_2D, IMAGE, (*FILTER, 1, 0, 1, 0), "strides, must be positive"),
        (Op.CONV_2D, IMAGE, (*FILTER, 3, 1, 1, 0), "padding scheme"),
        (Op.CONV_2D, IMAGE, (*FILTER, 1, 1, 1, 0, 0), "no signature with four pads has 8"),
        (Op.DEPTHWISE_CONV_2D, IMAGE, (*FILTER, *[1] * 6), "more than 9 inputs"),
        (Op.DEPTHWISE_CONV_2D, IMAGE, (*FILTER, 1, 1, 1, 2, 0), "input channels x 2"),
        (Op.TRANSPOSE_CONV_2D, IMAGE, (*FILTER, [1, 9, 9, 1], 1, 2, 2, 0, False), "cannot grow"),
        (Op.RESIZE_BILINEAR, IMAGE, (2, 2, False, True, True), "cannot both"),
        (Op.RESIZE_BILINEAR, IMAGE, (0.1, 1.0), "resizes 4 pixels to 0.4"),
        (Op.SOFTMAX, (2, 3), (1,), "must be FLOAT32 or FLOAT16, not INT32"),
        (Op.SOFTMAX, (2, 3), (0.0,), "beta must be positive"),
        (Op.SQUEEZE, (2, 1), ([0],), "not of size 1"),
        (Op.SPLIT, (2, 3), (1, 3), "3 parts, but has 1 outputs"),
        (Op.SLICE, (2, 3), ([0, 2], [1, 2]), "leaves shape"),
        (Op.PAD, (2, 3), ([[1, 1]],), "must hold 4 numbers"),
        (Op.EXPAND_DIMS, (2, 3), (3,), "cannot insert axis 3"),
        (Op.ARGMAX, (2, 3), (0,), r"gives int32\[3\], but operand 1 is float32"),
    ],
)
def test_a_senseless_operation_is_named(code, dims, constants, message):
    model = one_operation(code, dims, *constants)

    with pytest.raises(gi.GraphError, match=rf"'operation0' \({code.name}\).*{message}"):
        on_ref(model)
    assert model.supported_operations(["ref"]) == [False]


def test_a_bias_in_the_wrong_scale_is_refused():
    model = Model()
    x, w, y = (model.add_operand(Type.TENSOR_QUANT8_ASYMM, [1, 1], 0.5) for _ in range(3))
    bias = model.add_operand(Type.TENSOR_INT32, [1], 0.5)
    model.add_operation(Op.FULLY_CONNECTED, [x, w, bias, constant(model, 0)], [y])

    with pytest.raises(gi.ShapeError, match=r"bias has scale 0\.5.*0\.25"):
        on_ref(finished(model, [x, w, bias], [y]))


def test_supported_operations_answers_for_each_in_the_order_they_were_added():
    model = Model()
    a, b, c, d, e = (tensor(model, 2, 3) for _ in range(5))
    model.add_operation(Op.TANH, [d], [e])
    model.add_operation(Op.TANH, [a], [b])
    model.add_operation(Op.EXP, [b], [c])
    model.add_operation(Op.LSH_PROJECTION, [c], [d])
    finished(model, [a], [e])

    assert model.supported_operations(["ref"]) == [True, True, True, False]
    assert model.supported_operations([OnlyTanh()]) == [True, True, False, False]
    assert model.supported_operations([OnlyTanh(), "ref"]) == [True, True, True, False]
    with pytest.raises(gi.UnsupportedError, match=r"LSH_PROJECTION \(layer 'operation3'\)"):
        on_ref(model)
    with pytest.raises(gi.BackendError, match="no backend called 'npu'"):
        model.supported_operations(["npu"])


def test_only_ref_vouches_for_an_operation_that_a_call_settles():
    model, x, perm, y = transposer()
    finished(model, [x, perm], [y])

    assert model.supported_operations(["ref"]) == [True]
    assert model.supported_operations([OnlyTanh()]) == [False]


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("add_operand", (16,), "not an OperandCode"),
        ("add_operand", (Type.MODEL,), "IF and WHILE"),
        ("add_operand", (Type.INT32, [2]), "scalar type"),
        ("add_operand", (Type.TENSOR_FLOAT32, [-1]), "negative size"),
        ("add_operand", (Type.TENSOR_FLOAT32, 3), "sequence of whole numbers"),
        ("add_operand", (Type.TENSOR_FLOAT32, [1], 0.5), "cannot have the scale"),
        ("add_operand", (Type.TENSOR_QUANT8_ASYMM, [1]), "scales must be positive"),
        ("add_operand", (Type.TENSOR_QUANT8_ASYMM, [1], "1"), "must be a number"),
        ("add_operand", (Type.TENSOR_QUANT8_ASYMM, [1], 1.0, 256), "outside uint8"),
        ("add_operand", (Type.TENSOR_QUANT8_ASYMM, [1], 1.0, 2**70), "of 32 bits"),
        ("add_operand", (Type.TENSOR_QUANT8_SYMM, [1], 1.0, 3), "must be 0"),
        ("set_operand_value", (3, 1), "no operand 3"),
        ("set_operand_value", (-1, 1), "no operand -1"),
        ("set_operand_value", (0.0, 1), "whole number"),
        ("set_operand_value", (0, X.T), r"shape \(3, 2\) does not fit"),
        ("set_operand_value", (0, "text"), "array of numbers"),
        ("set_operand_value", (0, [[1], [2, 3]]), "differ in length"),
        ("set_operand_value", (1, [0.5, 1]), "int32 cannot hold"),
        ("set_operand_symm_per_channel_quant_params", (0, 0, [1, 1]), "takes no scale"),
        ("add_operation", (106, [0], [2]), "not an OperationCode"),
        ("add_operation", (Op.ADD, [0, 0], [2]), "ADD takes 3 inputs, not 2"),
        ("add_operation", (Op.NEG, [0], []), "needs both"),
        ("add_operation", (Op.NEG, [7], [2]), "no operand 7"),
        ("add_operation", (Op.NEG, 0, 2), "list of indices"),
        ("identify_inputs_and_outputs", ([0], [0]), "different operands"),
        ("finish", (), "no output"),
        ("to_graph", (), "not finished"),
        ("template", (), "not finished"),
        ("supported_operations", (["ref"],), "not finished"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(call, arguments, message):
    model, x, perm, y = transposer()

    with pytest.raises(gi.GraphirError, match=message):
        getattr(model, call)(*arguments)

    np.testing.assert_array_equal(on_ref(finished(model, [x, perm], [y]))(X), X.T)


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("add_operand", (Type.INT32,)),
        ("set_operand_value", (0, X)),
        ("set_operand_symm_per_channel_quant_params", (0, 0, [1, 1])),
        ("add_operation", (Op.NEG, [0], [1])),
        ("identify_inputs_and_outputs", ([0], [1])),
        ("relax_computation_float32_to_float16", (True,)),
        ("finish", ()),
    ],
)
def test_a_finished_model_cannot_change(call, arguments):
    with pytest.raises(gi.GraphError, match="is finished"):
        getattr(one_operation(Op.NEG, (2, 3)), call)(*arguments)


@pytest.mark.parametrize(
    ("wires", "message"),
    [
        ([(2, 1), (1, 2)], "cycle: operation. -> operation. -> operation."),
        ([(1, 1)], "cycle"),
        ([(2, 1)], r"operation0 \(NEG\) reads operand 2, which has no value"),
        ([(0, 2)], "operand 1 is an output, but no operation writes it"),
        ([(0, 1), (0, 1)], "operand 1 gets a value from both operation0 and operation1"),
        ([(0, 1), (1, 0)], "operand 0 gets a value from both the model's inputs and operation1"),
        ([(0, 1), (0, 3)], "operand 3 gets a value from both set_operand_value and operation1"),
    ],
)
def test_finish_checks_the_wiring(wires, message):
    model = Model()
    x, y, _ = (tensor(model, 2, 3) for _ in range(3))
    constant(model, X)
    for source, target in wires:
        model.add_operation(Op.NEG, [source], [target])

    with pytest.raises(gi.GraphError, match=message):
        finished(model, [x], [y])


def test_a_per_channel_operand_needs_a_scale_for_each_channel():
    model = Model()
    codes, y = model.add_operand(Type.TENSOR_QUANT8_SYMM_PER_CHANNEL, [2, 3]), tensor(model, 2, 3)
    model.add_operation(Op.DEQUANTIZE, [codes], [y])

    with pytest.raises(gi.GraphError, match="operand 0 has no scales"):
        finished(model, [codes], [y])
    with pytest.raises(gi.ShapeError, match="2 scales do not fit axis 1"):
        model.set_operand_symm_per_channel_quant_params(codes, 1, [0.5, 2])
    model.set_operand_symm_per_channel_quant_params(codes, 0, [0.5, 2])
    model.finish()

    np.testing.assert_array_equal(on_ref(model)(X.astype(np.int8)), X * [[0.5], [2]])


def test_the_manual_runs_and_names_the_operations_that_are_refused():
    manual = (Path(__file__).parents[3] / "docs/nnapi.md").read_text()
    exec(manual.split("```python")[1].split("```")[0], {})

    table = manual.split("refused by name:")[1].split("\n\n")[1]
    assert set(re.findall(r"`(\w+)`", table)) == set(Op.__members__) - set(operator_names())
