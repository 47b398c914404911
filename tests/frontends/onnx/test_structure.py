"""Functions, branches, open shapes, names, and where weights are kept."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphir as gi
from graphir.frontends.onnx import operator_names, read
from graphir.layers import Constant
from tests.frontends.onnx.files import floats, ints, noise, on_ref, one_operator, parse, save

LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
ADD_WEIGHT = "(float[N] x) => (float[N] y) { y = Add(x, w) }"


def constants(graph):
    return [node.layer.data for node in graph if isinstance(node.layer, Constant)]


def test_functions_nest_and_pass_on_attributes_and_omitted_inputs(tmp_path):
    text = f"""(float[2] x) => (a, b, c) {{
        a = local.Outer<slope = 0.5>(x, top)
        b = local.Outer(x)
        c = local.Inner(x)
    }}
    {LOCAL} Outer <slope: float = 0.25> (x, top) => (y) {{
        leaky = local.Inner<alpha: float = @slope>(x)
        y = Clip(leaky, "", top)
    }}
    {LOCAL} Inner <alpha> (x) => (y) {{ y = LeakyRelu<alpha: float = @alpha>(x) }}"""
    results = on_ref(tmp_path, parse(text, top=np.float32(3)))(floats(-100, 8))
    np.testing.assert_allclose(results, [[-50, 3], [-25, 8], [-1, 8]])


def test_a_branch_follows_the_shapes_and_sees_the_tensors_around_it(tmp_path):
    text = """(float[N] x) => (float[N] y) {
        count = Size(x)
        is_long = Greater(count, two)
        y = If(is_long) <
            then_branch = long () => (a) { a = Neg(x) },
            else_branch = short () => (b) <float[2] w = {1, 2}> { b = Add(x, w) }
        >
    }"""
    model = on_ref(tmp_path, parse(text, two=np.int64(2)))
    assert model(floats(1, 2, 3)).tolist() == [-1, -2, -3]
    assert model(floats(5, 5)).tolist() == [6, 7]


def test_shape_arithmetic_leaves_no_layers(tmp_path):
    text = """(float[N, 3, 4] x) => (y) {
        shape = Shape(x)
        batch = Gather(shape, first)
        wanted = Concat<axis = 0>(batch, rest)
        [flatten] y = Reshape(x, wanted)
    }"""
    path = save(tmp_path, parse(text, first=ints(0), rest=ints(-1)))
    graph = gi.load(path, shapes={"x": (5, 3, 4)})
    assert [node.layer.kind for node in graph] == ["Input", "Reshape", "Output"]
    assert (graph["flatten"].output.name, graph["flatten"].output.shape) == ("y", (5, 12))


def test_an_input_without_a_rank_takes_any_shape(tmp_path):
    model = on_ref(tmp_path, parse("(float[] x) => (y) { y = Relu(x) }"))
    assert [model(noise(*shape)).shape for shape in [(2, 3), (4,)]] == [(2, 3), (4,)]


def test_operators_may_come_in_any_order(tmp_path):
    model = parse("(float[1] x) => (y) { y = Neg(t)  t = Relu(x) }")
    assert on_ref(tmp_path, model)(floats(2)).tolist() == [-2]


def test_a_long_chain_needs_no_recursion(tmp_path):
    chain = " ".join(f"t{at + 1} = Neg(t{at})" for at in range(3001))
    graph = gi.load(save(tmp_path, parse(f"(float[1] t0) => (t3001) {{ {chain} }}")))
    assert len(graph) == 3003


@pytest.mark.parametrize("indices", [ints(1, 3), ints([1], [3])])
def test_sparse_weights(tmp_path, indices):
    model = parse(ADD_WEIGHT)
    parts = numpy_helper.from_array(floats(5, 7), "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4]))
    assert on_ref(tmp_path, model)(floats(1)).tolist() == [1, 6, 1, 8]


@pytest.mark.parametrize("storage", ["raw", "typed", "constant operator"])
def test_large_weights_are_views_of_the_file_for_every_shape(tmp_path, storage):
    w = noise(256, 64, 3, 3)
    model = parse("(float[N, 64, 3, 3] x) => (y) { y = Conv(x, w) }")
    tensor = helper.make_tensor("w", onnx.TensorProto.FLOAT, w.shape, w, raw=storage != "typed")
    if storage == "constant operator":
        model.graph.node.append(helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    data = model.SerializeToString()

    tracemalloc.start()
    template = read(memoryview(data), tmp_path / "model.onnx", {})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < w.nbytes / 4
    for batch in (1, 2):
        (weights,) = constants(template.specialise({"x": (batch, 64, 3, 3)}, {}))
        assert np.shares_memory(weights, np.frombuffer(data, np.uint8))
        np.testing.assert_array_equal(weights, w.transpose(0, 2, 3, 1))


def with_external_weight(**entries):
    model = parse(ADD_WEIGHT)
    tensor = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_external_data(tmp_path):
    (tmp_path / "weights").mkdir()
    floats(1, 2, 3, 4).tofile(tmp_path / "weights/w.bin")
    model = with_external_weight(location="weights/w.bin", offset=4, length=8)
    assert on_ref(tmp_path, model)(floats(0)).tolist() == [2, 3]


def test_a_model_and_its_data_may_be_links_into_one_store(tmp_path):
    store, folder = tmp_path / "store", tmp_path / "snapshot"
    store.mkdir(), folder.mkdir()
    floats(1, 2).tofile(store / "blob")
    (folder / "w.bin").symlink_to(store / "blob")
    (folder / "net.onnx").symlink_to(save(store, with_external_weight(location="w.bin")))
    assert gi.compile(folder / "net.onnx", backends=["ref"])(floats(0)).tolist() == [1, 2]


def test_external_data_cannot_leave_the_folder(tmp_path):
    outside, folder = tmp_path / "outside.bin", tmp_path / "model"
    floats(1, 2).tofile(outside)
    folder.mkdir()
    (folder / "link.bin").symlink_to(outside)
    for location in ("../outside.bin", outside, "link.bin"):
        with pytest.raises(gi.FileError, match="outside the model's folder"):
            on_ref(folder, with_external_weight(location=location))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "'absent.bin' is missing"),
        ({}, "is missing"),
        ({"location": "w.bin", "offset": 4}, "needs 8 bytes, but 4"),
        ({"location": "w.bin", "offset": -8}, "offset -8"),
        ({"location": "w.bin", "length": "many"}, "'many'"),
    ],
)
def test_faulty_external_data(tmp_path, entries, message):
    floats(1, 2).tofile(tmp_path / "w.bin")
    with pytest.raises(gi.FileError, match=f"tensor 'w'.*{message}"):
        on_ref(tmp_path, with_external_weight(**entries))


def test_encoder_attention_is_one_layer(tmp_path):
    x = noise(1, 2, 3, 4)
    graph = gi.load(save(tmp_path, one_operator("Attention", x, x, x, opset=23)))
    assert [n.layer.kind for n in graph if n.inputs] == ["Attention", "Output"]


def test_the_listed_operators_hold_converters_and_composites():
    assert {"Conv", "Mish", "com.microsoft.QGemm"} <= set(operator_names())
