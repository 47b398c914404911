"""Each test runs one program on ONNX Runtime and on graphir, and compares what they say."""

import json
import queue
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as real
import pytest

import graphir as gi
import graphir.compat.onnxruntime as ours
from tests.frontends.onnx.files import floats, parse, save

X = floats(1, 2, 3, 4).reshape(2, 2)


def model():
    text = """(float[n, 2] x, int64 k, float[2] w) => (float[n, 2] y, int64 j) {
        y = Mul(x, w)
        j = Neg(k)
    }"""
    proto = parse(text, w=floats(10, 100))
    proto.producer_name, proto.doc_string, proto.graph.doc_string = "me", "a model", "a graph"
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    return proto


def session(ort, options=None):
    return ort.InferenceSession(model().SerializeToString(), options, ["CPUExecutionProvider"])


def feeds(**changes):
    return {"x": X, "k": np.array(3, np.int64)} | changes


def ports(args):
    return [(x.name, x.type, x.shape) for x in args]


def same_on_both(program):
    np.testing.assert_equal(program(ours), expected := program(real))
    return expected


def test_a_session_describes_its_model(tmp_path):
    def program(ort):
        s = ort.InferenceSession(save(tmp_path, model()), providers=["CPUExecutionProvider"])
        meta = s.get_modelmeta()
        return [
            ports(s.get_inputs() + s.get_outputs() + s.get_overridable_initializers()),
            {name: getattr(meta, name) for name in dir(real.ModelMetadata) if name[0] != "_"},
            s.get_providers(),
            s.get_provider_options(),
        ]

    assert same_on_both(program)[0][0] == ("x", "tensor(float)", ["n", 2])


@pytest.mark.parametrize("names", [None, [], ["j"], ["j", "y", "j"]])
def test_outputs_come_in_the_order_that_is_asked_for(names):
    results = same_on_both(lambda ort: session(ort).run(names, feeds()))

    assert len(results) == len(names or "yj")


def test_lists_values_and_defaults_can_be_fed():
    def program(ort):
        w = ort.OrtValue.ortvalue_from_numpy(floats(2, 3))
        return session(ort).run(["y"], feeds(x=[[1, 2]], k=[3], w=w))

    assert same_on_both(program)[0].tolist() == [[2, 6]]


def test_values_describe_themselves_and_share_memory():
    def program(ort):
        x = X.copy()
        value = ort.OrtValue.ortvalue_from_numpy(x)
        value.update_inplace(X + 1)
        given = {"x": value, "k": ort.OrtValue.ortvalue_from_numpy(np.array(3))}
        y, _ = session(ort).run_with_ort_values(None, given)
        empty = ort.OrtValue.ortvalue_from_shape_and_type([3, 1], onnx.TensorProto.INT16)
        asks = "shape", "data_type", "element_type", "device_name", "tensor_size_in_bytes"
        told = [getattr(each, ask)() for each in (y, empty) for ask in asks]
        return x, y.numpy(), value.data_ptr() == x.ctypes.data, told

    assert same_on_both(program)[1].tolist() == [[20, 300], [40, 500]]


def test_bound_memory_is_used_where_it_lies():
    def program(ort):
        s, x, y = session(ort), X.copy(), np.zeros_like(X)
        binding = s.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_cpu_input("k", np.array(3))
        binding.bind_output("j")
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        s.run_with_iobinding(binding)
        first = binding.copy_outputs_to_cpu()
        x += 1
        s.run_with_iobinding(binding)
        return y, first, [value.numpy().copy() for value in binding.get_outputs()]

    assert same_on_both(program)[0].tolist() == [[20, 300], [40, 500]]


def test_a_run_can_report_to_a_callback():
    answers = queue.Queue()

    for given in feeds(), feeds(x=X[0]):
        session(ours).run_async(["j"], given, lambda *told: answers.put(told), "mine")
        results, data, error = answers.get(timeout=60)

        assert data == "mine"
        assert "'x'" in error if given["x"].ndim == 1 else (results, error) == ([-3], "")


@pytest.mark.parametrize(("how", "key"), [("name", "n"), ("denotation", "data_batch")])
def test_open_sizes_can_be_fixed(how, key):
    def program(ort):
        options = ort.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{how}")(key, 2)
        s = session(ort, options)
        return ports(s.get_inputs()), s.run(None, feeds())

    assert same_on_both(program)[0][0][2] == [2, 2]


@pytest.mark.parametrize("way", ["shared", "external", "memory", "folder"])
def test_weights_can_come_from_the_options(way, tmp_path):
    w = np.arange(400, dtype=np.float32)
    proto = parse("(float[400] x) => (float[400] y) { y = Add(x, w) }", w=w)
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    other = w * 2

    def program(ort):
        options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(other)
        source = (tmp_path / "model.onnx").read_bytes()
        if way == "shared":
            source = tmp_path / "model.onnx"
            options.add_initializer("w", value)
        elif way == "external":
            options.add_external_initializers(["w"], [value])
        elif way == "memory":
            options.add_external_initializers_from_files_in_memory(["weights"], [other], [1600])
        else:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(tmp_path))
        return ort.InferenceSession(source, options).run(None, {"x": w})[0]

    np.testing.assert_equal(same_on_both(program), w * (2 if way == "folder" else 3))


def test_a_seed_repeats_random_numbers(monkeypatch):
    monkeypatch.setattr(ours.environment, "seed", None)
    text = "(float[9] x) => (y, z) { y = RandomNormalLike(x) z = RandomNormalLike(x) }"

    def draw(seed):
        ours.set_seed(seed)
        s = ours.InferenceSession(parse(text).SerializeToString())
        return np.array(s.run(None, {"x": np.zeros(9, np.float32)}))

    first, again, other = draw(1), draw(1), draw(2)

    assert (first == again).all() and (first != other).all() and (first[0] != first[1]).all()


def test_a_sequence_is_a_list():
    text = """(seq(float[n]) xs, float[n] x) => (seq(float[n]) ys) {
        ys = SequenceInsert(xs, x)
    }"""

    def program(ort):
        s = ort.InferenceSession(parse(text).SerializeToString())
        results = s.run(None, {"xs": [floats(1), floats(2, 3)], "x": floats(4)})
        return ports(s.get_inputs() + s.get_outputs()), results

    assert same_on_both(program)[0][0] == ("xs", "seq(tensor(float))", [])


def test_the_manuals_example_runs(monkeypatch):
    monkeypatch.chdir(root := Path(__file__).parents[2])
    page = (root / "docs" / "compat.md").read_text("utf-8")

    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), names := {})

    assert names["scores"].shape == (1, 10)


def test_a_tensor_of_unknown_rank_has_no_sizes():
    data = parse("(float[] x) => (float[] y) { y = Neg(x) }").SerializeToString()

    assert same_on_both(lambda ort: ports(ort.InferenceSession(data).get_inputs()))[0][2] == []


def test_the_files_that_options_ask_for_are_written(tmp_path):
    options = ours.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    s = session(ours, options)

    results = s.run(None, feeds())

    assert [x["name"] for x in json.loads(Path(s.end_profiling()).read_bytes())] == ["model_run"]
    saved = real.InferenceSession(tmp_path / "saved.onnx")
    np.testing.assert_equal(saved.run(None, feeds()), results)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_fields_and_defaults(kind):
    theirs, mine = getattr(real, kind)(), getattr(ours, kind)()
    fields = [n for n in dir(theirs) if n[0] != "_" and not callable(getattr(theirs, n))]

    for name in fields:
        expected = getattr(theirs, name)
        assert getattr(mine, name) == getattr(expected, "value", expected), name
    with pytest.raises(AttributeError):
        mine.threads = 2


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    return session(ort).run(None, feeds(), options)


UNKNOWN = parse("(float[2] x) => (float[2] y) { y = local.Foo(x) }").SerializeToString()


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        ("NoSuchFile", lambda ort: ort.InferenceSession("missing.onnx")),
        ("InvalidProtobuf", lambda ort: ort.InferenceSession(b"no model")),
        ("Fail", lambda ort: ort.InferenceSession(UNKNOWN)),
        ("InvalidArgument", lambda ort: session(ort).run(None, feeds(x=X.astype(float)))),
        ("InvalidArgument", lambda ort: session(ort).run(None, feeds(x=X[0]))),
        ("InvalidArgument", lambda ort: session(ort).run(None, feeds(z=X))),
        ("InvalidArgument", lambda ort: session(ort).run(["z"], feeds())),
        ("Fail", terminated),
        (ValueError, lambda ort: session(ort).run(None, {"x": X})),
        (TypeError, lambda ort: ort.InferenceSession(3)),
        (RuntimeError, lambda ort: ort.SessionOptions().get_session_config_entry("a")),
    ],
)
def test_mistakes_raise_what_they_do_in_onnx_runtime(error, mistake):
    for ort in real, ours:
        with pytest.raises(getattr(ort.capi.onnxruntime_pybind11_state, str(error), error)):
            mistake(ort)


@pytest.mark.parametrize(
    "request_",
    [
        lambda: ours.SessionOptions().register_custom_ops_library("extensions.so"),
        lambda: ours.SessionOptions().add_session_config_entry("session.load_model_format", "ORT"),
        lambda: ours.RunOptions().add_active_adapter(None),
        lambda: ours.OrtValue.ortvalue_from_numpy(X, "cuda"),
        lambda: session(ours).io_binding().bind_output("y", "cuda"),
    ],
)
def test_what_cannot_be_honoured_is_refused(request_):
    with pytest.raises(gi.GraphirError, match=r"graphir|'cpu'"):
        request_()


def test_a_missing_provider_is_a_warning():
    wanted = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]

    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        s = ours.InferenceSession(model().SerializeToString(), providers=wanted)

    assert s.get_providers() == ours.get_available_providers() == ["CPUExecutionProvider"]
