"""Files and arguments as people have them, and what comes back."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphir as gi
from tests.runtime.models import Accelerator, graph_of, noise, onnx_file, running_total

RELU = "(float[2, 3] x) => (float[2, 3] y) { y = Relu(x) }"


@pytest.fixture(params=["ref", "cpu_simd"])
def backends(request):
    return [request.param]


def relu(shape, backends=("ref",)):
    return gi.compile(graph_of(lambda b, x: b.relu(x), shape), backends)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"hello, world", "not a TFLite, ONNX or Arm NN file"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\x1c\0\0\0TFL3\0\0", "."),
    ],
)
def test_a_file_that_is_no_model_is_named_with_the_cause(tmp_path, content, message):
    path = tmp_path / "net.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(gi.FileError, match=f"net.onnx: .*{message}"):
        gi.compile(path)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = onnx_file(tmp_path, "(float[4] x) => (float[4] y) { y = Add(x, w) }", w=noise(4))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(gi.GraphirError):
            gi.compile(path, ["ref"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backends": ["gpu"]}, "no backend called 'gpu'.*cpu_simd"),
        ({"backends": ["gpu", "ref"]}, "no backend called 'gpu'"),
        ({"backends": []}, "one or more"),
        ({"backends": ["ref", "ref"]}, "each once"),
        ({"backends": 3}, "a name or a Backend"),
        ({"threads": 0}, "from 1 up"),
        ({"threads": 1.5}, "whole number"),
        ({"passes": "all"}, "list of functions"),
        ({"precision": "int8"}, "'float32' or 'float16'"),
        ({"hints": ["ref"]}, "must be a dict"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(gi.GraphirError, match=message):
        gi.compile(onnx_file(tmp_path, RELU), **options)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"image": noise(1, 3, 4, 5)}, r"no input 'image'; the model takes \['x'\]"),
        ({}, "missing input 'x'"),
        ({"x": None}, "missing input 'x'"),
        ({"x": noise(3, 4, 5)}, r"x\[None\]"),
        ({"x": noise(1, 4, 5, 3)}, r"x.transpose\(0, 3, 1, 2\)"),
        ({"x": noise(2, 3, 4, 5)}, r"shape \(2, 3, 4, 5\), but the model takes \(1, 3, 4, 5\)"),
        ({"x": np.zeros((1, 3, 4, 5), np.uint8)}, r"type uint8.*x.astype\(np.float32\)"),
        ({"x": "cat.png"}, "array of numbers"),
        ({"x": [[1, 2], [3]]}, "cannot be read as an array"),
        (noise(1, 3, 4, 5), "call the model itself"),
    ],
)
def test_a_wrong_input_says_what_to_do(inputs, message):
    with pytest.raises(gi.InputError, match=message):
        relu((1, 3, 4, 5)).run(inputs)


def test_wrong_positional_inputs_say_what_to_do():
    model = relu((2,))
    for inputs, message in [((), "missing"), ((1, 2), "got 2 inputs"), (({"x": 1},), "model.run")]:
        with pytest.raises(gi.InputError, match=message):
            model(*inputs)


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "read_only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "misaligned": misaligned,
    "big_endian": lambda x: x.astype(">f4"),
    "float64": lambda x: x.astype(np.float64),
    "list": np.ndarray.tolist,
    "memoryview": memoryview,
}


@pytest.mark.parametrize("shape", [(2, 3), (200, 301)], ids=["copied", "imported"])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_works(backends, form, shape):
    given = FORMS[form](noise(*shape))
    assert_array_equal(relu(shape, backends)(given), np.maximum(np.array(given, np.float32), 0))


@pytest.mark.parametrize("size", [3, 20_000])
def test_every_result_is_the_callers_own(backends, size):
    b = gi.GraphBuilder()
    x = b.input("x", (size,))
    y = -x
    for name, value in {"input": x, "y": y, "again": y, "constant": np.ones(size)}.items():
        b.output(name, value)
    model, given = gi.compile(b.build(), backends), noise(size)

    first = model(given)
    for result in model(given):
        result[:] = 7

    for results in (first, model(given)):
        assert_array_equal(results, [noise(size), -noise(size), -noise(size), np.ones(size)])
    assert not np.shares_memory(first[1], first[2])


def test_a_graph_that_folds_to_nothing_runs(tmp_path):
    model = gi.compile(onnx_file(tmp_path, "(float[2, 7] x) => (int64[2] y) { y = Shape(x) }"))
    model(noise(2, 7))[:] = 0
    out = np.zeros(2, np.int64)
    model.run({"x": noise(2, 7)}, out={"y": out})
    assert (model.placement, out.tolist()) == ({}, [2, 7])


def test_an_input_with_a_default_is_not_folded_away(tmp_path):
    text = "(float x, float k) => (float y) { n = Neg(k)  y = Add(x, n) }"
    model = gi.compile(onnx_file(tmp_path, text, k=np.array(1, np.float32)))
    assert [model(10), model(10, 4), model.run({"x": 10})["y"]] == [9, 6, 9]


def test_a_model_works_on_after_a_failed_call(backends):
    b = gi.GraphBuilder()
    b.output("y", b.gather(np.arange(4.0), b.input("at", (1,), "int32"), name="pick"))
    model = gi.compile(b.build(), backends)
    with pytest.raises(gi.InputError, match="'pick'"):
        model([4])
    assert model([3]) == 3


def test_a_dynamic_model_is_compiled_once_for_each_recent_shape(tmp_path, backends):
    path = onnx_file(tmp_path, "(float[n, m] x) => (float[n, m] y) { y = Relu(x) }")
    compiled = []
    model = gi.compile(path, backends, passes=[compiled.append])
    assert model.inputs["x"].shape == model.outputs["y"].shape == (None, None)
    for shape in [(2, 3), (5, 1), (0, 3), (2, 3), (2, 3), (5, 1)]:
        assert_array_equal(model(noise(*shape)), np.maximum(noise(*shape), 0))
    assert len(compiled) == 3


@pytest.mark.parametrize("size", ["6", "n"])
def test_an_inputs_values_may_decide_the_shapes(tmp_path, size):
    text = f"(float[{size}] x, int64[2] to) => (float[a, b] y) {{ y = Reshape(x, to) }}"
    model, to = gi.compile(onnx_file(tmp_path, text)), np.zeros(2, np.int64)
    for to[:] in [(2, 3), (3, 2), (2, 3)]:
        assert_array_equal(model(noise(6), to), noise(6).reshape(to))


def test_a_shape_that_a_layer_cannot_take_is_named(tmp_path):
    text = "(float[n, 2, 3] x) => (float[n, 6] y) { [flatten] y = Reshape(x, to) }"
    model = gi.compile(onnx_file(tmp_path, text, to=np.array([1, 6])))
    with pytest.raises(gi.GraphError, match=r"\(4, 2, 3\).*'flatten'.*\(1, 6\)"):
        model(noise(4, 2, 3))
    assert model(noise(1, 2, 3)).shape == (1, 6)


@pytest.mark.parametrize("size", [2, 20_000])
def test_state_lasts_and_can_be_read_set_and_reset(backends, size):
    model, x = gi.compile(running_total((size,)), backends), np.ones(size, np.float32)
    model(x)[:] = 99
    model.state["total"][:] = 99
    assert_array_equal(model(x), 2 * x)
    model.state["total"] = 10 * x
    assert_array_equal(model.run({"x": x}, out={"y": np.empty_like(x)})["y"], 11 * x)
    model.reset_state()
    assert_array_equal(model(x), x)


def test_state_is_checked_like_an_input():
    state = gi.compile(running_total(), ["ref"]).state
    with pytest.raises(gi.InputError, match="no state 'sum'"):
        state["sum"] = [0, 0]
    with pytest.raises(gi.InputError, match=r"shape \(3,\)"):
        state["total"] = [0, 0, 0]
    assert "sum" not in state and list(state) == ["total"]


def test_two_states_can_swap(backends):
    b = gi.GraphBuilder()
    left, right = b.state("left", [1.0]), b.state("right", [2.0])
    b.update_state(left, right)
    b.update_state(right, left)
    b.output("y", left)
    model = gi.compile(b.build(), backends)
    assert [model()[0] for _ in range(3)] == [1, 2, 1]


def test_a_tensor_too_large_for_memory_is_a_graphir_error(backends, monkeypatch):
    monkeypatch.setattr("graphir.limits.LARGEST_TENSOR_BYTES", 1 << 60)
    graph = graph_of(lambda b, x: b.broadcast_to(x, (1 << 23, 1 << 23)), (1,))
    with pytest.raises(gi.GraphirError, match=r"memory|limit|large"):
        gi.compile(graph, backends)([1])


def test_running_out_of_memory_anywhere_is_a_graphir_error():
    def fail(*_):
        raise MemoryError

    graph, backend = graph_of(lambda b, x: -x, (2,)), Accelerator()
    with pytest.raises(gi.BackendError, match="out of memory while compiling"):
        gi.compile(graph, passes=[fail])
    backend.create_workload = lambda queue: fail
    model = gi.compile(graph, [backend])
    for call in (lambda: model(noise(2)), lambda: model.run({"x": [1, 2]})):
        with pytest.raises(gi.BackendError, match="out of memory while running"):
            call()
