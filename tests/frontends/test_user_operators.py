"""Custom layers, and the operators that users map to them."""

import struct

import attrs
import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers
from onnx import helper, numpy_helper

import graphir as gi
from graphir import layers
from graphir.frontends.user_operators import ONNX_OPERATORS, TFLITE_OPERATORS
from tests.frontends.tflite.writer import Writer, compile_file

X = np.linspace(-3, 3, 12, dtype=np.float32).reshape(3, 4)


def swish(x, beta):
    return x / (1 + np.exp(-beta * x))


@attrs.frozen(kw_only=True)
class Swish(layers.Custom):
    beta: float = 1.0

    def infer(self, x):
        return (x,)

    def compute(self, x):
        return swish(x, self.beta)


@attrs.frozen(kw_only=True)
class SwishInParts(layers.Custom):
    beta: float = 1.0

    def infer(self, x):
        return (x,)

    def decompose(self, x):
        return x * x.graph.add(layers.Unary(function="sigmoid"), x * self.beta)


@pytest.fixture(autouse=True)
def forget_operators():
    before = dict(TFLITE_OPERATORS), dict(ONNX_OPERATORS)
    yield
    for table, entries in zip((TFLITE_OPERATORS, ONNX_OPERATORS), before, strict=True):
        table.clear()
        table.update(entries)


def tflite_file(options, kind="Swish"):
    """-Swish(-x)."""
    w = Writer()
    inner = w.apply(kind, [w.apply("NEG", [w.input(X.shape)])], custom=options)
    return w.finish(w.apply("NEG", [inner]))


def onnx_model(folder, nodes, weights=(), **options):
    ports = [[helper.make_tensor_value_info(name, 1, X.shape)] for name in "xy"]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("my", 1)]
    graph = helper.make_graph(nodes, "g", *ports, initializer=weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets), folder / "model.onnx")
    return gi.compile(folder / "model.onnx", **{"backends": ["ref"], **options})


def one_layer(layer, **options):
    b = gi.GraphBuilder()
    results = b.layer(layer, b.input("x", X.shape), name="mine")
    for index, y in enumerate(results if isinstance(results, tuple) else [results]):
        b.output(f"y{index}", y)
    return gi.compile(b.build(), **{"backends": ["cpu_simd", "ref"], **options})


@pytest.mark.parametrize(("kind", "backend"), [(Swish, "ref"), (SwishInParts, "cpu_simd")])
def test_a_custom_layer_runs_inside_a_tflite_model(tmp_path, kind, backend):
    gi.operator(tflite="Swish")(kind)
    data = tflite_file(flexbuffers.Dumps({"beta": 1.5, "T": 0}))

    passes = gi.passes.checked(gi.passes.default_passes())
    model = compile_file(data, tmp_path, backends=["cpu_simd", "ref"], passes=passes)

    np.testing.assert_allclose(model(X), -swish(-X, 1.5), rtol=1e-5)
    assert set(model.placement.values()) == {"cpu_simd", backend}


def test_in_a_quantized_model_it_sees_real_values(tmp_path):
    gi.operator(tflite="Swish")(Swish)
    w = Writer()
    y = w.tensor("int8", scale=0.02, zero_point=-100)
    w.operator("Swish", [w.input((256,), "int8", scale=0.03, zero_point=5)], [y])
    codes = np.arange(-128, 128)

    found = compile_file(w.finish(y), tmp_path)(codes.astype(np.int8))

    np.testing.assert_equal(found, np.rint(swish(0.03 * (codes - 5), 1) / 0.02) - 100)


def test_a_function_may_decode_the_options_itself(tmp_path):
    @gi.operator(tflite="Scale")
    def scale(x, *, custom_options):
        return x * struct.unpack("<f", custom_options)[0]

    model = compile_file(tflite_file(struct.pack("<f", 2.5), "Scale"), tmp_path)

    np.testing.assert_equal(model(X), X * 2.5)


@pytest.mark.parametrize("kind", [Swish, SwishInParts])
def test_an_onnx_operator_takes_data_and_constants(tmp_path, kind):
    gi.operator(onnx="my.Swish")(kind)
    nodes = [
        helper.make_node("Swish", ["x"], ["a"], domain="my", beta=0.5),
        helper.make_node("Swish", ["w"], ["b"], domain="my"),
        helper.make_node("Add", ["a", "b"], ["y"]),
    ]

    model = onnx_model(tmp_path, nodes, [numpy_helper.from_array(X[0], "w")])

    np.testing.assert_allclose(model(X), swish(X, 0.5) + swish(X[0], 1), rtol=1e-5)


def test_a_function_gets_none_for_an_omitted_input_and_overrides_a_built_in(tmp_path):
    gi.operator(onnx="Clip")(lambda x, low, high: x + high if low is None else x)

    model = onnx_model(tmp_path, [helper.make_node("Clip", ["x", "", "x"], ["y"])])

    np.testing.assert_equal(model(X), 2 * X)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (flexbuffers.Dumps({"gamma": 1}), gi.UnsupportedError, "do not fit Swish.*'gamma'"),
        (struct.pack("<f", 2.5), gi.FileError, "not a flexbuffer map"),
        (flexbuffers.Dumps([1, 2]), gi.FileError, "not a flexbuffer map"),
    ],
)
def test_options_that_do_not_fit_are_refused(tmp_path, options, error, message):
    gi.operator(tflite="Swish")(Swish)
    with pytest.raises(error, match=rf"layer 't2' \(Swish\): .*{message}"):
        compile_file(tflite_file(options), tmp_path)


def test_an_unknown_operator_points_to_the_manual(tmp_path):
    with pytest.raises(gi.UnsupportedError, match=r"Unheard .*custom-layers\.md"):
        compile_file(tflite_file(None, "Unheard"), tmp_path)


def test_several_outputs_are_stored_in_the_types_that_infer_gave():
    @attrs.frozen
    class Extremes(layers.Custom):
        def infer(self, x):
            return x.with_shape(()), gi.TensorInfo((3,), "int32")

        def compute(self, x):
            return x.max(), x.argmin(axis=1)

    largest, places = one_layer(Extremes())(X)

    assert (largest, places.dtype, places.tolist()) == (3, np.int32, [0, 0, 0])


@pytest.mark.parametrize(
    ("methods", "error", "message"),
    [
        ({"compute": lambda self, x: x[0]}, gi.GraphError, r"'mine'.* gave \[\(4,\)\], but infer"),
        ({"compute": lambda self, x: None}, gi.GraphError, r"gave \[None\], but infer"),
        ({"compute": lambda self, x: x.fill(0)}, ValueError, "read-only"),
        ({"infer": lambda self, x: x}, gi.GraphError, "must return a tuple of TensorInfo"),
        ({"compute": layers.Custom.compute}, gi.UnsupportedError, "no numpy kernel for Faulty"),
    ],
)
def test_a_faulty_layer_is_named(methods, error, message):
    with pytest.raises(error, match=message):
        one_layer(type("Faulty", (Swish,), methods)())(X)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: gi.operator(), "name the operator"),
        (lambda: gi.operator(onnx="A")(Swish()), "a Layer class or a function"),
        (lambda: gi.operator(onnx="A")(type("Bare", (Swish,), {})), "put @attrs.frozen on Bare"),
    ],
)
def test_a_mistaken_registration_is_refused(mistake, message):
    with pytest.raises(gi.InputError, match=message):
        mistake()
