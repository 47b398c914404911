"""WHILE and IF, and sizes that come from shapes or from data, against LiteRT."""

from functools import partial

import pytest

import graphir as gi
from tests.frontends.onnx.files import noise
from tests.frontends.tflite.cases import assert_same
from tests.frontends.tflite.test_control import handle
from tests.frontends.tflite.writer import LiteRT, Writer
from tests.open_sizes import fixed_because

BATCH, FEATURES, UNITS = 2, 3, 4


def assert_agrees(data, *calls, backend="ref"):
    model, litert = gi.compile(data, [backend], threads=1), LiteRT(data, reference=True)
    for inputs in calls:
        assert_same(
            model.run(dict(zip(model.inputs, inputs, strict=True))).values(), litert(*inputs)
        )
    assert backend != "ref" or not fixed_because(model)


def kinds(data):
    return {node.layer.kind for node in gi.load(data)}


def whole(w, kind, *inputs, **fields):
    """An operator that gives int32. Lists among its inputs are constants."""
    inputs = [w.constant(x) if isinstance(x, list) else x for x in inputs]
    return w.apply(kind, inputs, dtype="int32", **fields)


def length_of(w, x):
    shape = whole(w, "SHAPE", x, options="ShapeOptions", out_type=2)
    return whole(
        w, "STRIDED_SLICE", shape, [0], [1], [1], options="StridedSliceOptions", shrink_axis_mask=1
    )


def add_while(w, starts, ports, condition, body):
    """`ports` has the shape and type of each tensor. The functions get a writer and its inputs."""
    subgraphs = w.subgraph(), w.subgraph()
    for each, function in zip(subgraphs, (condition, body), strict=True):
        each.graph.outputs = function(each, *(each.input(*port) for port in ports))
    results = [w.tensor(dtype, shape) for shape, dtype in ports]
    indices = {"cond_subgraph_index": subgraphs[0].index, "body_subgraph_index": subgraphs[1].index}
    w.operator("WHILE", starts, results, "WhileOptions", **indices)
    return results


def dense(w, x, rows, columns, seed):
    weights = w.constant(noise(rows, columns, seed)[..., 0])
    return w.apply(
        "FULLY_CONNECTED",
        [x, weights, w.constant(noise(rows, seed)[:, 0].copy())],
        "FullyConnectedOptions",
    )


def gates(w, y, count):
    parts = [w.tensor() for _ in range(count)]
    w.operator("SPLIT", [w.constant(1), y], parts, "SplitOptions", num_splits=count)
    return parts


def elementwise(w, kind, *inputs):
    return w.apply(kind, inputs)


def lstm_step(w, x, h, c, output_gate="LOGISTIC"):
    f = partial(elementwise, w)
    total = f("ADD", dense(w, x, 4 * UNITS, FEATURES, 1), dense(w, h, 4 * UNITS, UNITS, 2))
    i, forget, g, o = gates(w, total, 4)
    c = f("ADD", f("MUL", f("LOGISTIC", forget), c), f("MUL", f("LOGISTIC", i), f("TANH", g)))
    return f("MUL", f(output_gate, o), f("TANH", c)), c


def gru_step(w, x, h, c, reset_after=True):
    f = partial(elementwise, w)
    xz, xr, xn = gates(w, dense(w, x, 3 * UNITS, FEATURES, 1), 3)
    hz, hr, hn = gates(w, dense(w, h, 3 * UNITS, UNITS, 2), 3)
    z, r = f("LOGISTIC", f("ADD", xz, hz)), f("LOGISTIC", f("ADD", xr, hr))
    past = f("MUL", r, hn) if reset_after else dense(w, f("MUL", r, h), UNITS, UNITS, 3)
    new = f("MUL", f("SUB", w.constant(1.0), z), f("TANH", f("ADD", xn, past)))
    return f("ADD", f("MUL", z, h), new), c


def rnn_step(w, x, h, c):
    total = w.apply("ADD", [dense(w, x, UNITS, FEATURES, 1), dense(w, h, UNITS, UNITS, 2)])
    return w.apply("RELU", [total]), c


def keras_layer(step, masked=False, by_update=False):
    """A recurrent layer as TensorFlow's converter writes Keras 3's, of open length."""
    w, state, series = Writer(), (BATCH, UNITS), (None, BATCH, UNITS)
    x, mask = w.input((None, BATCH, FEATURES)), w.input((None, BATCH, 1), "bool")
    steps = length_of(w, x)
    shape = whole(w, "CONCATENATION", whole(w, "RESHAPE", steps, [1]), list(state))
    zeros = w.apply("FILL", [shape, w.constant(0.0)])

    def condition(s, at, rows, h, c, steps, x, mask):
        return [s.apply("LESS", [at, steps], dtype="bool")]

    def body(s, at, rows, h, c, steps, x, mask):
        following = whole(s, "ADD", at, s.constant(1))
        new = step(s, s.apply("GATHER", [x, at], "GatherOptions"), h, c)
        if masked:
            live = s.apply("GATHER", [mask, at], "GatherOptions", dtype="bool")
            new = [
                y if y == old else s.apply("SELECT_V2", [live, y, old])
                for y, old in zip(new, (h, c), strict=True)
            ]
        row = s.tensor(shape=(1, *state))
        s.operator("RESHAPE", [new[0], s.constant([1, *state])], [row])

        def led_by(first, filler):
            return whole(s, "CONCATENATION", whole(s, "RESHAPE", first, [1]), [filler] * 2)

        if by_update:
            rows = s.apply("DYNAMIC_UPDATE_SLICE", [rows, row, led_by(at, 0)])
        else:
            before = s.apply("SLICE", [rows, s.constant([0] * 3), led_by(at, -1)])
            after = s.apply("SLICE", [rows, led_by(following, 0), s.constant([-1] * 3)])
            rows = s.apply("CONCATENATION", [before, row, after], "ConcatenationOptions")
        return [following, rows, *new, steps, x, mask]

    count = ((), "int32")
    ports = [count, *((shape, "float32") for shape in (series, state, state)), count]
    ports += [((None, BATCH, FEATURES), "float32"), ((None, BATCH, 1), "bool")]
    starts = [
        w.constant(0),
        zeros,
        w.constant(noise(*state)),
        w.constant(-noise(*state)),
        steps,
        x,
        mask,
    ]
    return w.finish(*add_while(w, starts, ports, condition, body)[:4])


def sequences(*lengths):
    return [(noise(n, BATCH, FEATURES), noise(n, BATCH, 1) > 0) for n in lengths]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("step", "layer"),
    [
        (lstm_step, "Lstm"),
        (gru_step, "Gru"),
        (partial(gru_step, reset_after=False), "Gru"),
        (rnn_step, "Rnn"),
    ],
)
def test_keras_loops_become_recurrent_layers(step, layer, masked):
    data = keras_layer(step, masked)

    assert_agrees(data, *sequences(3, 8))
    assert kinds(data) & {layer, "While"} == {layer}


def test_a_list_may_be_written_by_updates():
    data = keras_layer(lstm_step, by_update=True)

    assert_agrees(data, *sequences(5), backend="cpu_simd")
    assert "While" not in kinds(data)


def test_a_cell_that_no_layer_computes_stays_a_loop_that_collects_its_rows():
    data = keras_layer(partial(lstm_step, output_gate="TANH"))

    assert_agrees(data, *sequences(3, 8))
    assert [node.layer.carried for node in gi.load(data) if node.layer.kind == "While"] == [2]


def test_a_loop_whose_tensor_grows_until_the_data_stops_it():
    def condition(s, y):
        total = s.apply("SUM", [s.apply("ABS", [y]), s.constant([0, 1])], "ReducerOptions")
        return [s.apply("LESS", [total, s.constant(30.0)], dtype="bool")]

    def body(s, y):
        return [s.apply("CONCATENATION", [y, s.apply("NEG", [y])], "ConcatenationOptions")]

    w = Writer()
    data = w.finish(*add_while(w, [w.input((None, 3))], [((None, 3), "float32")], condition, body))

    assert_agrees(data, [noise(2, 3)], [noise(5, 3)], [noise(99, 3)])


def test_a_branch_in_a_loop_changes_a_variable():
    def way(s, kind):
        branch = s.subgraph()
        x, held = branch.input([2]), branch.tensor(shape=[2])
        branch.operator("READ_VARIABLE", [handle(branch)], [held])
        if kind:
            branch.operator("ASSIGN_VARIABLE", [handle(branch), branch.apply(kind, [held, x])], [])
        branch.graph.outputs = [branch.apply("SUB", [x, held])]
        return branch.index

    def body(s, at, x):
        ways = {"then_subgraph_index": way(s, "ADD"), "else_subgraph_index": way(s, None)}
        is_early = s.apply("LESS", [at, s.constant(2)], dtype="bool")
        return [
            whole(s, "ADD", at, s.constant(1)),
            s.apply("IF", [is_early, x], "IfOptions", **ways),
        ]

    def condition(s, at, x):
        return [s.apply("LESS", [at, s.constant(4)], dtype="bool")]

    w = Writer()
    setup = w.subgraph()
    setup.operator("ASSIGN_VARIABLE", [handle(setup), setup.constant([1.0, 2])], [])
    w.operator("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=setup.index)
    results = add_while(
        w, [w.constant(1), w.input([2])], [((), "int32"), ([2], "float32")], condition, body
    )

    assert_agrees(w.finish(*results), *([x] for x in noise(3, 2)))


def test_a_loop_that_does_not_fit_its_subgraphs_is_refused():
    w = Writer()
    results = add_while(
        w, [w.input([2])], [([2], "float32")], lambda s, x: [x], lambda s, x: [x, x]
    )

    with pytest.raises(gi.FileError, match=r"WHILE.*do not fit its 1 inputs"):
        gi.compile(w.finish(*results))


def test_sizes_from_shapes_and_from_data():
    w = Writer()
    x = w.input((None, 3))
    where = w.apply(
        "WHERE", [w.apply("GREATER", [x, w.constant(0.0)], dtype="bool")], dtype="int64"
    )
    picked = w.apply("GATHER_ND", [x, where])
    distinct, inverse = w.tensor(), w.tensor("int32")
    w.operator(
        "UNIQUE", [w.apply("ROUND", [picked])], [distinct, inverse], "UniqueOptions", idx_out_type=2
    )
    counted = whole(w, "RANGE", length_of(w, x), length_of(w, picked), w.constant(1))
    sums = w.apply(
        "SEGMENT_SUM",
        [picked, whole(w, "RANGE", w.constant(0), length_of(w, picked), w.constant(1))],
    )

    assert_agrees(
        w.finish(where, distinct, inverse, counted, sums), [noise(9, 3) + 1], [noise(30, 3)]
    )


def test_a_window_need_not_fit_the_stored_ones():
    w = Writer()
    x, filters = w.input((None, 1, None, 2), name="sound"), w.constant(noise(4, 1, 9, 2))
    options = {"padding": 1, "stride_h": 1, "stride_w": 4}
    data = w.finish(
        w.apply("CONV_2D", [x, filters, w.constant(noise(4))], "Conv2DOptions", **options)
    )

    assert_agrees(data, [noise(1, 1, 100, 2)], [noise(2, 1, 9, 2)])
    assert isinstance(gi.load(data).inputs["sound"].shape[2], gi.Dim)
    with pytest.raises(gi.InputError, match=r"'sound'.*does not fit"):
        gi.compile(data, ["ref"])(noise(1, 1, 8, 2))
