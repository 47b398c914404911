"""Loops, sequences, and sizes from data, against ONNX Runtime at several sizes of one model."""

import pickle

import numpy as np
import pytest

import graphir as gi
from tests.frontends.onnx.files import floats, ints, noise, parse, runtime_session
from tests.open_sizes import fixed_because

WEIGHTS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "last": np.int64(-1)}
WEIGHTS |= {"front": ints(0), "ones": ints(1), "yes": np.array(True), "none": np.float32(0)}
ROWS = "s = Shape(x) n = Gather(s, zero)"


def loop(results, arguments, carried, steps):
    """A Loop of n steps, which never stops early."""
    names = ", ".join(["going", *results.split(", ")])
    kinds = ", ".join(["int64 i", "bool on", *carried])
    body = f"step ({kinds}) => ({names}) {{ going = Identity(on) {steps} }}"
    return f"Loop(n, yes{arguments}) <body = {body}>"


PREFIX = "stop = Add(i, one) end = Unsqueeze(stop, front) part = Slice(x, front, end)"
MODELS = {
    "scan": """y, z = Scan(none, x, x) <
        num_scan_inputs = 2, scan_input_directions = [1, 0], scan_output_axes = [-1],
        scan_output_directions = [1],
        body = step (float total, float[3] a, float[3] b) => (float next, float[3] row) {
            row = Mul(a, b) sum = ReduceSum <keepdims = 0> (row) next = Add(total, sum) }>""",
    "growing": f"{ROWS} y, z = "
    + loop("next, size", ", x", ["float[m, 3] rows"],
        "top = ReduceMax(rows, front) next = Concat <axis = 0> (rows, top) size = Size(rows)"),
    "until": """y, z = Loop("", yes, x) <
        body = step (int64 i, bool on, float[m, 3] a) => (going, b, i2) {
        b = Add(a, a) c = ReduceL1 <keepdims = 0> (b) most = Constant <value_float = 99.0> ()
        going = Less(c, most) i2 = Identity(i) }>""",
    "vector flags": f"""{ROWS} most = Unsqueeze(n, front) y, z = Loop(most, "", x) <
        body = step (int64[1] i, bool[1] on, float[m, 3] a) => (going, b, both) {{
            going = Less(i, two) b = Neg(a) both = Concat <axis = 0> (i, i) }}>""",
    "nested": f"{ROWS} y, z = "
    + loop("inner, count", ", x", ["float[m, 3] a"], """
        inner = Loop(i, yes, a) <body = inside (int64 j, bool go, float[m, 3] b) => (go2, c) {
            go2 = Identity(go) is_first = Equal(j, zero)
            c = If(is_first) <
                then_branch = t () => (longer) { longer = Concat <axis = 0> (b, x) },
                else_branch = e () => (same) { same = Tanh(b) }> }>
        count = Size(inner)"""),
    "appended": f"{ROWS} e = SequenceEmpty() rows = "
    + loop("more", ", e", ["seq(float) held"],
        "row = Gather(x, i) more = SequenceInsert(held, row)")
    + "y = ConcatFromSequence <axis = 1, new_axis = 1> (rows) z = SequenceAt(rows, last)",
    "ragged": f"{ROWS} e = SequenceEmpty() parts = "
    + loop("more", ", e", ["seq(float) held"], f"{PREFIX} more = SequenceInsert(held, part, zero)")
    + "y = ConcatFromSequence <axis = 0> (parts) z = SequenceAt(parts, zero)",
    "read while built": f"{ROWS} e = SequenceConstruct(x) parts = "
    + loop("more", ", e", ["seq(float) held"],
        "before = SequenceAt(held, i) after = Sin(before) more = SequenceInsert(held, after)")
    + "fewer = SequenceErase(parts, one) z = SequenceLength(parts)"
    + " y = ConcatFromSequence <axis = 1> (fewer)",
    "chosen": f"{ROWS} e = SequenceConstruct(x) parts = "
    + loop("more", ", e", ["seq(float) held"], f"""{PREFIX} sum = ReduceSum <keepdims = 0> (part)
        is_up = Greater(sum, none)
        more = If(is_up) <
            then_branch = t () => (a) {{ a = SequenceInsert(held, part) }},
            else_branch = e () => (b) {{ b = Identity(held) }}>""")
    + "y = ConcatFromSequence <axis = 0> (parts) z = SequenceLength(parts)",
    "either": f"{ROWS} e = SequenceEmpty() rows = "
    + loop("more", ", e", ["seq(float) held"], """row = Gather(x, i)
        sum = ReduceSum <keepdims = 0> (row) is_up = Greater(sum, none)
        more = If(is_up) <
            then_branch = t () => (a) { up = Exp(row) a = SequenceInsert(held, up) },
            else_branch = e () => (b) { down = Neg(row) b = SequenceInsert(held, down) }>""")
    + "y = ConcatFromSequence <axis = 0> (rows) z = SequenceLength(rows)",
    "appended inside": f"{ROWS} e = SequenceEmpty() parts = "
    + loop("more", ", e", ["seq(float) held"], f"""{PREFIX} more = Loop(i, yes, held) <
        body = inside (int64 j, bool go, seq(float) own) => (go2, longer) {{
            go2 = Identity(go) scale = Cast <to = 1> (j) scaled = Mul(part, scale)
            longer = SequenceInsert(own, scaled) }}>""")
    + "y = ConcatFromSequence <axis = 0> (parts) z = SequenceAt(parts, last)",
    "unbound": f"""{ROWS} rows = SplitToSequence <keepdims = 0> (x, one) y = SequenceAt(rows, last)
        count = Unsqueeze(n, front) each = ConstantOfShape <value = int64[1] {{1}}> (count)
        kept = SplitToSequence(x, each) z = SequenceAt(kept, one)""",
    "split and mapped": """parts = SplitToSequence(x, two)
        sums, squares = SequenceMap(parts) <
            body = each (float[m, 3] a) => (float[3] b, float[m, 3] c) {
            b = ReduceSum <keepdims = 0> (a, front) c = Mul(a, a) }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (sums)
        z = ConcatFromSequence <axis = 0> (squares)""",
    "split by lengths": f"""{ROWS} all = Range(zero, n, one) odd = Mod(all, two)
        twice = Mul(odd, two)
        total = ReduceSum(twice)
        top = Slice(x, front, total) parts = SplitToSequence(top, twice)
        y = SequenceAt(parts, last) z = ConcatFromSequence <axis = 0> (parts)""",
    "unique": """whole = Round(x) a, b, c, d = Unique <sorted = 0> (whole)
        y = Identity(a) z = Concat <axis = 0> (b, c, d)""",
    "unique rows": """signs = Sign(x) a, b, c, d = Unique <axis = 0> (signs)
        y = Identity(a) z = Concat <axis = 0> (b, c, d)""",
}  # fmt: skip


def model_of(text):
    return parse(f"(float[n, 3] x) => (y, z) {{ {text} }}", **WEIGHTS)


def assert_same(y, expected):
    if isinstance(expected, list):
        assert len(y) == len(expected)
        list(map(assert_same, y, expected))
    else:
        largest = np.abs(expected).max(initial=0) * (expected.dtype.kind == "f")
        np.testing.assert_allclose(y, expected, rtol=0, atol=1e-5 * largest, strict=True)


def assert_agrees(model, calls, backend="ref"):
    ours, session = (
        gi.compile(model, [backend], threads=1),
        runtime_session(model.SerializeToString()),
    )
    for feeds in calls:
        assert_same(list(ours.run(feeds).values()), session.run(None, feeds))
    return ours


@pytest.mark.parametrize("name", MODELS)
def test_one_program_agrees_at_every_size(name):
    model = assert_agrees(model_of(MODELS[name]), [{"x": noise(n, 3)} for n in (2, 5, 12)])

    assert not fixed_because(model)


@pytest.mark.parametrize("name", ["scan", "ragged", "unique rows"])
def test_the_cpu_backend_agrees(name):
    assert_agrees(model_of(MODELS[name]), [{"x": noise(5, 3)}], "cpu_simd")


@pytest.mark.parametrize("name", ["appended", "chosen", "either", "appended inside"])
def test_a_sequence_that_steps_only_add_to_is_not_carried(name, tmp_path):
    graph, x = gi.load(model_of(MODELS[name]), {"x": ("n", 3)}), noise(6, 3)
    gi.save(graph, tmp_path / "written.onnx")

    assert [node.layer.carried for node in graph if node.layer.kind == "While"] == [0]
    written = runtime_session(tmp_path / "written.onnx").run(None, {"x": x})
    assert_same(list(gi.compile(graph, ["ref"])(x)), written)


def test_a_loop_whose_tensors_change_their_rank_is_written_out():
    text = "n = Identity(two) z = Identity(x) y = " + loop(
        "b", ", x", ["a"], "b = Unsqueeze(a, front)"
    )

    assert gi.compile(model_of(text), ["ref"])(noise(4, 3))[0].shape == (1, 1, 4, 3)


def test_a_scan_that_spells_out_a_recurrent_layer_becomes_one():
    text = """(float[2, 4] h, float[n, 2, 3] x) => (last, y) { last, y = Scan(h, x) <
        num_scan_inputs = 1, body = step (float[2, 4] a, float[2, 3] row) => (b, c) {
            own = Gemm(row, w, bias) past = MatMul(a, r) sum = Add(past, own) b = Tanh(sum)
            c = Identity(b) }> }"""
    model = parse(text, w=noise(3, 4), r=noise(4, 4), bias=noise(4))

    assert_agrees(model, [{"h": noise(2, 4), "x": noise(n, 2, 3)} for n in (1, 6)])
    assert {node.layer.kind for node in gi.load(model)} & {"Rnn", "While"} == {"Rnn"}


def test_scan_with_a_length_for_each_sample():
    text = """(int64[b] lengths, float[b, 2] h, float[b, t, 2] x) => (y, z) {
        y, z = Scan(lengths, h, x) <num_scan_inputs = 1, directions = [1],
            body = step (float[2] a, float[2] row) => (float[2] c, float[2] d) {
                c = Add(a, row) d = Neg(c) }> }"""
    feeds = {"lengths": ints(4, 1, 3), "h": noise(3, 2), "x": noise(3, 4, 2)}

    assert_agrees(parse(text, opset=8), [feeds])


LISTS = """(seq(float[m, 2]) xs, int64 at) => (seq(float[m, 2]) ys, float[m, 2] z) {
    z = SequenceAt(xs, at) rest = SequenceErase(xs, at) w = Neg(z) ys = SequenceInsert(rest, w) }"""


def test_inputs_and_outputs_that_are_sequences_are_lists(tmp_path):
    xs = [noise(3, 2), noise(0, 2), noise(1, 2)]
    calls = [{"xs": xs, "at": np.array(2)}, {"xs": xs[:2], "at": np.array(-2)}]
    model = assert_agrees(parse(LISTS), calls)
    gi.save(gi.load(parse(LISTS), {"at": ()}), tmp_path / "model.gir")

    assert (list(model.inputs), list(model.outputs)) == (["xs", "at"], ["ys", "z"])
    for each in pickle.loads(pickle.dumps(model)), gi.compile(tmp_path / "model.gir", ["ref"]):
        assert_same(each.run(calls[0], outputs=["ys"])["ys"], [xs[0], xs[1], -xs[2]])
        assert_same(each(xs, 0)[1], xs[0])


@pytest.mark.parametrize(
    ("xs", "at", "message"),
    [
        (noise(1, 1, 2), 0, "pass a list of arrays"),
        ([noise(1, 2), noise(1, 3)], 0, r"'xs\[1\]' has shape"),
        ([noise(1, 2)], 1, "'z'.*cannot index"),
        ([], 0, "empty|outside"),
    ],
)
def test_a_wrong_sequence_is_named(xs, at, message):
    with pytest.raises(gi.InputError, match=message):
        gi.compile(parse(LISTS), ["ref"])(xs, at)


def test_tensors_that_cannot_be_joined_are_an_error_of_the_call():
    text = "(seq(float[m, k]) xs) => (y) { y = ConcatFromSequence <axis = 0> (xs) }"
    model = gi.compile(parse(text), ["ref"])

    with pytest.raises(gi.InputError, match="'y'"):
        model([noise(1, 2), noise(1, 3)])
    assert model([noise(1, 2), noise(3, 2)]).shape == (4, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("e = SequenceEmpty() y = Neg(e)", "must not be a sequence"),
        ("y = SequenceLength(x)", "must be a sequence"),
        ("y = SequenceConstruct(x)", "declared as the other"),
        (
            "e = SequenceConstruct(x) f = SequenceInsert(e, one) y = SequenceLength(f)",
            "cannot hold",
        ),
        ("e = SequenceConstruct(x) y = SequenceAt(e, two)", "outside a sequence of 1"),
    ],
)
def test_misused_sequences_are_named(text, message):
    with pytest.raises(gi.GraphirError, match=message):
        gi.compile(parse(f"(float[2] x) => (float[2] y) {{ {text} }}", **WEIGHTS), ["ref"])


def boxes(*shape):
    corners = np.abs(noise(*shape, 2)) * 8
    return np.concatenate([corners, corners + 2 + np.abs(noise(*shape, 3)[..., :2]) * 6], -1)


@pytest.mark.parametrize("backend", ["ref", "cpu_simd"])
@pytest.mark.parametrize("centred", [0, 1])
def test_suppression(backend, centred):
    text = f"""(float[b, a, 4] boxes, float[b, c, a] scores, int64[1] most, float[1] least)
        => (y) {{ y = NonMaxSuppression <center_point_box = {centred}> (
            boxes, scores, most, overlap, least) }}"""
    calls = [
        {"boxes": boxes(b, a), "scores": noise(b, c, a), "most": ints(most), "least": floats(least)}
        for b, c, a, most, least in [
            (2, 3, 40, 5, 0),
            (1, 2, 9, 2**63 - 1, -9),
            (2, 2, 7, 3, 9),
            (1, 1, 5, 0, 0),
        ]
    ]

    assert_agrees(parse(text, overlap=floats(0.3)), calls, backend)
