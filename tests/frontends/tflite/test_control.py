"""Variables, and operators that stand for a subgraph."""

import numpy as np
import pytest

import graphir as gi
from tests.frontends.tflite.cases import assert_same
from tests.frontends.tflite.writer import LiteRT, Writer, compile_file


def handle(w):
    return w.apply("VAR_HANDLE", [], "VarHandleOptions", dtype="resource", shared_name="window")


def sliding_window(initialised=True):
    """Each call shifts its input into a variable of four numbers, and gives those."""
    w = Writer()
    x = w.input([1])
    if initialised:
        setup = w.subgraph()
        setup.operator("ASSIGN_VARIABLE", [handle(setup), setup.constant([1.0, 2, 3, 4])], [])
        w.operator("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=setup.index)
    variable, held = handle(w), w.tensor(shape=[4])
    w.operator("READ_VARIABLE", [variable], [held])
    kept = w.apply("SLICE", [held, w.constant([1]), w.constant([3])])
    w.operator("ASSIGN_VARIABLE", [variable, w.apply("CONCATENATION", [kept, x])], [])
    return w.finish(w.apply("READ_VARIABLE", [variable]))


def test_a_resource_variable_lasts_between_calls(tmp_path):
    data = sliding_window()
    model, litert = compile_file(data, tmp_path), LiteRT(data, reference=True)
    for x in np.float32([[10], [20], [30]]):
        assert_same([model(x)], litert(x))
    assert model.state["window"].tolist() == [4, 10, 20, 30]


def test_a_resource_variable_can_be_set_and_reset(tmp_path):
    model = compile_file(sliding_window(), tmp_path)
    model.state["window"] = [5, 6, 7, 8]
    assert model([9]).tolist() == [6, 7, 8, 9]
    model.reset_state()
    assert model([9]).tolist() == [2, 3, 4, 9]


def test_a_variable_must_be_assigned_before_it_is_read(tmp_path):
    with pytest.raises(gi.GraphirError, match="'window' is read before anything is assigned"):
        compile_file(sliding_window(initialised=False), tmp_path)


def test_svdf_keeps_its_history_in_a_variable_tensor(cases):
    for c in cases:
        batch, features, units, rank, memory = c.shape(5, 5)
        filters = units * rank
        state = c.tensor(shape=[batch, filters * memory], variable=True, name="history")
        weights = [c.weights(filters, features), c.weights(filters, memory)]
        inputs = [c.input([batch, features]), *weights, c.pick(None, c.weights(units)), state]
        options = {"rank": rank, "fused_activation_function": c.pick(0, 1)}
        data = c.finish(c.apply("SVDF", inputs, "SVDFOptions", **options))
        model, litert = compile_file(data, c.folder), LiteRT(data)
        for x in c.numbers([4, batch, features]):
            assert_same([model(x)], litert(x))
        assert list(model.state) == ["history"]


def unary_subgraph(w, kind):
    branch = w.subgraph()
    y = branch.tensor(shape=[3])
    branch.operator(kind, [branch.input([3])], [y])
    branch.graph.outputs = [y]
    return branch.index


def test_if_follows_its_condition(tmp_path):
    w = Writer()
    branches = {
        "then_subgraph_index": unary_subgraph(w, "NEG"),
        "else_subgraph_index": unary_subgraph(w, "ABS"),
    }
    data = w.finish(w.apply("IF", [w.input([1], "bool"), w.input([3])], "IfOptions", **branches))
    model, litert, x = compile_file(data, tmp_path), LiteRT(data), np.float32([1, -2, 3])
    for condition in ([True], [False], [True]):
        assert_same([model(condition, x)], litert(condition, x))


def composite(w, index):
    table = "StableHLOCompositeOptions"
    inputs, fields = [w.input([3])], {"name": "test.square", "decomposition_subgraph_index": index}
    return w.finish(w.apply("STABLEHLO_COMPOSITE", inputs, table, **fields))


def test_a_composite_is_its_decomposition(tmp_path):
    w = Writer()
    model = compile_file(composite(w, unary_subgraph(w, "SQUARE")), tmp_path)
    assert model([1, -2, 3]).tolist() == [1, 4, 9]


def test_unknown_operators_are_found_in_subgraphs(tmp_path):
    w = Writer()
    with pytest.raises(gi.GraphirError, match="unsupported operators: Mystery"):
        compile_file(composite(w, unary_subgraph(w, "Mystery")), tmp_path)


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    with pytest.raises(gi.GraphirError, match="subgraph 0 calls itself"):
        compile_file(composite(Writer(), 0), tmp_path)
