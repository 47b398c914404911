"""Whole graphs: their layout, open sizes, bodies, state, codes and files."""

import attrs
import numpy as np
import onnx
import pytest

import graphir as gi
from graphir.frontends.onnx_writing import document
from graphir.sizes import symbol
from graphir.testing import assert_close
from graphir.tools.distance import rms_error
from tests.frontends.onnx.files import floats, ints, noise, parse
from tests.frontends.onnx_writing.running import in_runtime, on_ref, operators, optimised, written
from tests.tools.quantizer.models import images, language_model, residual_network, texts


def round_trip(text, folder, *feeds, **constants):
    """ONNX Runtime gives the same for the file that graphir wrote as for the one that it read."""
    (source := folder / "source.onnx").write_bytes(parse(text, **constants).SerializeToString())
    path = written(gi.load(source), folder)
    for feed in feeds:
        assert_close(in_runtime(path, feed), in_runtime(source, feed))
    return path


def test_a_channels_last_network_is_transposed_once(tmp_path):
    graph, (feeds,) = residual_network(), images(1)

    path = written(graph, tmp_path)

    assert operators(path).count("Transpose") == 1
    assert_close(in_runtime(path, feeds), on_ref(graph, feeds))


def test_open_sizes_stay_open_under_their_names(tmp_path):
    text = """(float[batch, 2, height, width] x) => (y, sizes, ramp) {
        a = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)
        b = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(a)
        c = Resize<mode = "linear">(b, "", scales)
        d = ConvTranspose<strides = [2, 2]>(c, w)
        e = Slice(d, starts, ends, axes, steps)
        y = Flatten<axis = 2>(e)
        sizes = Shape(y)
        last = Gather(sizes, one)
        ramp = Range(one, last, one)
    }"""
    constants = {"w": noise(2, 2, 3, 3), "scales": floats(1, 1, 2, 1.5), "one": np.int64(1)}
    constants |= {
        "starts": ints(-1, 1),
        "ends": ints(-99, -1),
        "axes": ints(2, 3),
        "steps": ints(-2, 1),
    }
    feeds = [{"x": noise(*shape)} for shape in [(1, 2, 9, 12), (3, 2, 16, 7)]]

    path = round_trip(text, tmp_path, *feeds, **constants)

    shape = onnx.load(path).graph.input[0].type.tensor_type.shape
    assert [size.dim_param or size.dim_value for size in shape.dim] == [
        "batch",
        2,
        "height",
        "width",
    ]


def test_a_lone_open_batch_stays_open(tmp_path):
    round_trip(
        "(float[N, 3] x) => (y) { y = MatMul(x, w) }", tmp_path, {"x": noise(5, 3)}, w=noise(3, 2)
    )


def test_branches_loops_and_sizes_from_data(tmp_path):
    text = """(float[n] x, int64 count, bool flag) => (grown, totals, picked, chosen) {
        grown, totals = Loop(count, "", x) <
        body = step (int64 i, bool go, float[m] old) => (on, new, sum) {
            on = Identity(go)
            new = Concat<axis = 0>(old, x)
            sum = ReduceSum<keepdims = 0>(new)
        }>
        is_positive = Greater(grown, zero)
        picked = NonZero(is_positive)
        chosen = If(flag) <
            then_branch = yes () => (p) { p = Mul(grown, grown) },
            else_branch = no () => (q) { size = Shape(x)  q = Expand(zero, size) }
        >
    }"""
    feeds = [
        {"x": noise(n), "count": np.array(count), "flag": np.array(flag)}
        for n, count, flag in [(3, 2, True), (5, 4, False)]
    ]

    path = round_trip(text, tmp_path, *feeds, zero=np.float32(0))

    assert {"Loop", "If"} <= set(operators(path))


def test_a_recurrent_layer_that_onnx_lacks_loops_over_an_open_length(tmp_path):
    b = gi.GraphBuilder()
    x = b.input("x", (symbol("steps"), 2, 3))
    layer = gi.layers.Rnn(activation=gi.layers.Activation("clip", 0, 0.5))
    b.output("y", b.layer(layer, x, noise(2, 4), noise(4, 3), noise(4, 4), noise(4))[0])
    graph, feeds = b.build(), {"x": noise(70, 2, 3)}

    assert_close(in_runtime(written(graph, tmp_path), feeds), on_ref(graph, feeds))


def test_random_numbers_stay_random(tmp_path):
    graph = gi.load(parse("(float[n] x) => (y) { y = RandomUniformLike(x) }"))

    y = in_runtime(written(graph, tmp_path), {"x": noise(4000)})["y"]

    assert 0 <= y.min() < y.max() < 1 and abs(y.mean() - 0.5) < 0.03 and len(set(y)) > 3900


def test_state_is_an_input_with_a_default_and_a_further_output(tmp_path):
    b = gi.GraphBuilder()
    total = b.state("total", [1.0, 2.0])
    b.update_state(total, new := total + b.input("x", (2,)))
    b.output("y", new * 2)
    path, x = written(b.build(), tmp_path), floats(1, 1)

    first = in_runtime(path, {"x": x})
    second = in_runtime(path, {"x": x, "total": first["total.next"]})

    assert [first["y"].tolist(), second["y"].tolist()] == [[4, 6], [6, 8]]


@pytest.mark.parametrize("prepare", [gi.Graph.copy, optimised])
def test_a_calibrated_model_goes_out_in_qdq_form(prepare, tmp_path):
    small, (feeds,) = gi.quantize(residual_network(), images(4), max_error=1), images(1, seed=1)

    path = written(prepare(small), tmp_path)

    nodes = onnx.load(path).graph.node
    makers = {name: node.op_type for node in nodes for name in node.output}
    products = [node for node in nodes if node.op_type in ("Conv", "Gemm")]
    assert len(products) == 7
    assert {makers[name] for node in products for name in node.input} == {"DequantizeLinear"}
    for results in in_runtime(path, feeds), on_ref(gi.load(path), feeds):
        assert rms_error(results["y"], on_ref(small, feeds)["y"]) < 0.005


@pytest.mark.parametrize("prepare", [gi.Graph.copy, optimised])
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_narrow_weights_stay_narrow(weights, prepare, tmp_path):
    graph, (feeds,) = language_model(length=symbol("length")), texts(1, length=9)
    size = written(graph, tmp_path).stat().st_size
    small = gi.quantize(graph, weights=weights)

    path = written(prepare(small), tmp_path)

    assert path.stat().st_size < size * (0.3 if weights == "int8" else 0.22)
    assert_close(in_runtime(path, feeds), on_ref(small, feeds))


@pytest.mark.parametrize("operator", ["MatMulInteger", "ConvInteger"])
def test_products_with_a_computed_zero_point(operator, tmp_path):
    text = f"""(float[1, 3, 4, 4] x) => (y) {{
        q, s, z = DynamicQuantizeLinear(x)
        y = {operator}(q, w, z)
    }}"""
    w = np.arange(48, dtype=np.uint8).reshape(
        (4, 12) if operator == "MatMulInteger" else (4, 3, 2, 2)
    )
    graph, feeds = gi.load(parse(text, w=w)), {"x": noise(1, 3, 4, 4)}

    for each in graph, optimised(graph):
        path = written(each, tmp_path)
        assert operator in operators(path)
        assert_close(in_runtime(path, feeds), on_ref(graph, feeds))


@attrs.frozen(kw_only=True)
class Opaque(gi.layers.Custom):
    def infer(self, x):
        return (x,)

    def compute(self, x):
        return x * 2


@attrs.frozen(kw_only=True)
class Spelt(Opaque):
    def decompose(self, x):
        return x * 2


def with_layer(layer, output="y"):
    b = gi.GraphBuilder()
    b.output(output, b.layer(layer, b.input("x", (2,)), name="mine"))
    return b.build()


def test_a_custom_layer_is_decomposed_and_metadata_is_kept(tmp_path):
    graph = with_layer(Spelt())
    graph.metadata["author"] = "Zoë"

    path = written(graph, tmp_path)

    assert in_runtime(path, {"x": floats(1, 2)})["y"].tolist() == [2, 4]
    assert gi.load(path).metadata == {"author": "Zoë"}


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (with_layer(Opaque()), r"model.onnx: layer 'mine' \(Opaque\): ONNX has no operators"),
        (with_layer(Spelt(), output="x"), "an input and an output cannot both be called 'x'"),
    ],
)
def test_what_onnx_cannot_express_is_named_and_the_old_file_stays(graph, message, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(b"old")

    with pytest.raises(gi.UnsupportedError, match=message):
        gi.save(graph, path)

    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_weights_too_large_for_one_file_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "LARGEST_INLINE_BYTES", 10_000)
    graph, (feeds,) = language_model(), texts(1)

    path = written(graph, tmp_path)

    assert path.stat().st_size < 10_000 < (tmp_path / "written.onnx.data").stat().st_size
    assert_close(in_runtime(path, feeds), on_ref(gi.load(path), feeds))
    assert_close(in_runtime(path, feeds), on_ref(graph, feeds))


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_narrow_weights_inside_a_branch(weights, tmp_path):
    text = """(float[1, 2, 64] x, bool flag) => (y) {
        y = If(flag) <
            then_branch = yes () => (p) { p = MatMul(x, w) },
            else_branch = no () => (q) { q = Neg(x) }
        >
    }"""
    small = gi.quantize(parse(text, w=noise(64, 64)), weights=weights)
    feeds = {"x": noise(1, 2, 64), "flag": np.array(True)}

    path = written(small, tmp_path)

    assert path.stat().st_size < 64 * 64 * 2
    assert_close(in_runtime(path, feeds), on_ref(small, feeds))
