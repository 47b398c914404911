"""Damaged and malformed files are refused with the cause."""

import contextlib

import numpy as np
import onnx
import pytest

import graphir as gi
from tests.frontends.onnx.files import ints, noise, on_ref, one_operator, parse, save

LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
PORTS = "(float[1, 2, 4, 4] x) => (y)"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(ghost)", "nothing makes tensor 'ghost', which layer 'y' needs"),
        ("t = Relu(x)", "nothing makes tensor 'y', which an output needs"),
        ("y = Relu(t)  t = Neg(y)", "form a cycle"),
        ("y = Relu(x)  y = Neg(x)", "'y', which already exists"),
        ("y = Conv(x)", r"layer 'y' \(Conv\): input 'w' is missing"),
        ('y = Concat<axis = 0>(x, "", x)', "input 1 is missing"),
        ("y = Relu(x, x)", "takes at most 1 inputs"),
        ("y, z = Relu(x)", "no result for its output 'z'"),
        ("y = Concat(x, x)", "attribute 'axis' is missing"),
        ("y = Relu<slope = 1>(x)", "attribute 'slope' is not one"),
        ("y = Mish<slope = 1>(x)", "attribute 'slope' is not one"),
        ('y = Softmax<axis = "last">(x)', "'axis' is str, not int"),
        ("y = Softmax<axis = 4>(x)", "has no axis 4"),
        ("y = Transpose<perm = [0.5]>(x)", "'perm' must be a list of int"),
        ("y = Transpose<perm = [0, 0, 1, 2]>(x)", "not an order of the axes"),
        ('y = Conv<auto_pad = "SAME">(x, w)', "'auto_pad' is one of"),
        ("y = Conv<strides = [0, 1]>(x, w)", "must be positive"),
        ("y = Conv<pads = [1, 1]>(x, w)", "two entries for each of 2 axes"),
        ("y = Conv<kernel_shape = [2, 2]>(x, w)", "the weights have a window"),
        ("y = ConvTranspose<group = 0>(x, w)", "must be positive"),
        ("y = MaxPool(x)", "kernel"),
        ("y = Reshape(x, w)", "'shape' must hold integers"),
        ("y = Cast<to = 99>(x)", "99 is not an element type"),
        ("y = Cast<to = 8>(x)", "string is not supported"),
        ('y = Einsum<equation = "ab->c">(x)', "does not fit shape"),
        (f'y = Einsum<equation = "{"abcd," * 40}!">(x)', "is not an equation"),
        (
            's = Constant<value_floats = [1.0, 1.0, 1.0, 3e38]>()  y = Resize(x, "", s)',
            "do not fit: overflow",
        ),
        ("y = Resize(x)", "either scales or sizes"),
        ("y = CenterCropPad<axes = 1.5>(x, x)", "Mismatched attribute type"),
        ("y = Swish(x)", "opset 18 has no such operator"),
    ],
)
def test_malformed_operators(tmp_path, body, message):
    with pytest.raises(gi.GraphirError, match=message):
        on_ref(tmp_path, parse(f"{PORTS} {{ {body} }}", w=noise(2, 2, 1, 1)))


def test_all_unknown_operators_are_listed_at_once(tmp_path):
    text = f"""{PORTS} {{
        a = StringSplit(x)
        b = If(a) <then_branch = p () => (p) {{ p = Det(x) }}, else_branch = q () => (x) {{}}>
        y = local.Known(b)
    }}
    {LOCAL} Known (x) => (y) {{ y = local.Mystery(x) }}"""
    with pytest.raises(gi.UnsupportedError, match=r"StringSplit \(layer 'a'\); Det.*Mystery"):
        on_ref(tmp_path, parse(text))


@pytest.mark.parametrize(
    ("body", "count", "last", "message"),
    [
        ("y = local.Next(x)", 2, "local.F0", "calls itself"),
        ("y = local.Next(x)", 200, "Relu", "nest over 64 deep"),
        ("t = local.Next(x)  y = local.Next(t)", 40, "Relu", "add up to over"),
    ],
)
def test_functions_that_would_never_end(tmp_path, body, count, last, message):
    bodies = [body.replace("Next", f"F{at + 1}") for at in range(count)] + [f"y = {last}(x)"]
    functions = " ".join(f"{LOCAL} F{at} (x) => (y) {{ {b} }}" for at, b in enumerate(bodies))
    with pytest.raises(gi.GraphirError, match=message):
        on_ref(tmp_path, parse(f"{PORTS} {{ y = local.F0(x) }} {functions}"))


@pytest.mark.parametrize("count", [3, 3000])
@pytest.mark.parametrize("raw", [True, False])
def test_data_of_the_wrong_size(tmp_path, count, raw):
    model = parse(f"{PORTS} {{ y = Add(x, w) }}")
    tensor = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [count], noise(count), raw=raw)
    tensor.dims[0] = 4
    model.graph.initializer.append(tensor)
    with pytest.raises(gi.FileError, match="tensor 'w'"):
        on_ref(tmp_path, model)


def test_an_opset_from_the_future(tmp_path):
    with pytest.raises(gi.UnsupportedError, match="opset 999 is too new"):
        on_ref(tmp_path, one_operator("Relu", noise(2), opset=999))


@pytest.mark.parametrize("opset", [2**40, -(2**40)])
def test_a_function_of_an_opset_that_does_not_exist(tmp_path, opset):
    model = parse(f"{PORTS} {{ y = local.F(x) }} {LOCAL} F (x) => (y) {{ y = Mish(x) }}")
    model.functions[0].opset_import[0].version = opset
    with pytest.raises(gi.GraphirError, match=f"opset {opset}"):
        on_ref(tmp_path, model)


@pytest.fixture(scope="module")
def network():
    text = """(float[1, 2, 6, 6] x) => (float[1, 5] y) {
        a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, filters)
        b = Mish(a)
        c = MaxPool<kernel_shape = [2, 2]>(b)
        d = Reshape(c, shape)
        e = Gemm<transB = 1>(d, matrix)
        y = Softmax<axis = 1>(e)
    }"""
    weights = {"filters": noise(16, 2, 3, 3), "matrix": noise(5, 64), "shape": ints(1, -1)}
    return parse(text, **weights).SerializeToString()


def test_a_file_cut_short_anywhere(tmp_path, network):
    # The opsets come last, and the first of them is the only one that this network needs.
    for length in range(1, network.index(b"local") - 4, 7):
        with pytest.raises(gi.FileError):
            gi.load(save(tmp_path, network[:length]))


def test_a_damaged_byte_gives_a_graph_or_an_error(tmp_path, network):
    rng, loaded = np.random.default_rng(0), 0
    structure = [*range(400), *range(len(network) - 200, len(network))]
    for at in structure:
        damaged = bytearray(network)
        damaged[at] ^= int(rng.integers(1, 256))
        with contextlib.suppress(gi.GraphirError):
            loaded += bool(gi.load(save(tmp_path, bytes(damaged))).outputs)
    assert 0 < loaded < len(structure) / 2
