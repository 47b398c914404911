"""Models from memory, their metadata, and TFLite's signatures."""

import io
import pickle

import numpy as np
import onnx
import pytest

import graphir as gi
from tests.frontends.onnx.files import floats, noise, parse
from tests.frontends.tflite.writer import Writer, pack, schema


def doubling(size="2"):
    model = parse(f"(float[{size}] x) => (float[{size}] y) {{ y = Add(x, x) }}")
    onnx.helper.set_model_props(model, {"labels": "猫\ndog"})
    return model


def two_signatures():
    """`sum` is a + b, and `gap` is a - b with its inputs listed the other way round."""
    first = Writer()
    for w, key, kind in (first, "sum", "ADD"), (first.subgraph(), "gap", "SUB"):
        a, b = w.input((None, 2)), w.input((None, 2))
        w.graph.outputs = [w.apply(kind, [a, b])]
        w.sign(key, {"b": b, "a": a}, {key: w.graph.outputs[0]})
    return pack(first.model)


@pytest.mark.parametrize(
    "given",
    [bytes, bytearray, memoryview, io.BytesIO, onnx.load_from_string],
    ids=lambda f: f.__name__,
)
def test_a_model_from_memory_runs_and_pickles(given):
    data = doubling("n").SerializeToString()

    model = gi.compile(given(data), ["ref"])

    for each in model, pickle.loads(pickle.dumps(model)):
        assert each(floats(1, 2, 3)).tolist() == [2, 4, 6]
        assert each.metadata == {"labels": "猫\ndog"}
    assert gi.load(given(data), {"x": (5,)}).outputs["y"].shape == (5,)


def test_a_buffer_may_be_reused_once_it_is_compiled():
    w = noise(600)
    text = "(float[n, 600] x) => (float[n, 600] y) { y = Add(x, w) }"
    data = bytearray(parse(text, w=w).SerializeToString())
    model = gi.compile(data, ["ref"])

    data[:] = bytes(len(data))

    np.testing.assert_equal(model(np.zeros((2, 600))), [w, w])


def test_external_data_is_found_beside_an_open_file_but_not_for_bytes(tmp_path):
    w, path = noise(600), tmp_path / "model.onnx"
    model = parse("(float[600] x) => (float[600] y) { y = Add(x, w) }", w=w)
    onnx.save(model, path, save_as_external_data=True, location="weights")

    with path.open("rb") as file:
        np.testing.assert_equal(gi.compile(file, ["ref"])(np.zeros(600)), w)
    with pytest.raises(gi.FileError, match=r"in memory.*'weights'.*pass the model's path"):
        gi.compile(path.read_bytes())


def test_what_is_no_model_is_named():
    closed = io.BytesIO(b"x")
    closed.close()
    for given, error, message in [
        (io.StringIO("x"), gi.InputError, "mode 'rb'"),
        (closed, gi.FileError, "closed file"),
        (b"", gi.FileError, "empty"),
        (doubling().graph, gi.InputError, "not a GraphProto"),
    ]:
        with pytest.raises(error, match=message):
            gi.compile(given)


@pytest.mark.parametrize("size", ["2", "n"])
def test_metadata_lasts_through_a_graph_and_its_file(size, tmp_path):
    graph = gi.load(doubling(size))
    graph.metadata["licence"] = "MIT"

    gi.save(graph.copy(), tmp_path / "model.gir")

    expected = {"labels": "猫\ndog", "licence": "MIT"}
    assert gi.compile(graph, ["ref"]).metadata == expected
    assert gi.compile(tmp_path / "model.gir", ["ref"]).metadata == expected


def test_tflite_metadata_is_the_entries_that_are_text():
    w = Writer()
    y = w.apply("NEG", [w.input((2,))])
    w.model.metadata = []
    for name, content in {"version": b"1.5.0\0\0\0", "table": b"\x0c\0\0\0\x08\xff"}.items():
        w.model.metadata.append(entry := schema.MetadataT())
        entry.name, entry.buffer = name, len(w.model.buffers)
        w.constant(np.frombuffer(content, np.uint8))

    assert gi.compile(w.finish(y), ["ref"]).metadata == {"version": "1.5.0"}


def test_signatures_go_by_their_own_names(tmp_path):
    data, feeds = two_signatures(), {"a": [[5, 7]] * 3, "b": [[1, 2]] * 3}
    gi.save(gi.load(data, signature="gap"), tmp_path / "gap.gir")
    gap = gi.compile(data, ["ref"], signature="gap")

    assert gi.compile(data, ["ref"]).signatures == ("sum", "gap")
    assert gi.compile(data, ["ref"], signature="sum").run(feeds)["sum"].tolist() == [[6, 9]] * 3
    for model in gap, pickle.loads(pickle.dumps(gap)), gi.compile(tmp_path / "gap.gir", ["ref"]):
        assert model.run(feeds)["gap"].tolist() == [[4, 5]] * 3


def test_a_signature_that_is_not_there():
    with pytest.raises(gi.InputError, match=r"no signature 'mean'; the file has \['sum', 'gap'\]"):
        gi.compile(two_signatures(), signature="mean")
    with pytest.raises(gi.InputError, match="only TFLite files"):
        gi.load(doubling(), signature="sum")
    with pytest.raises(gi.InputError, match="pass it to load"):
        gi.compile(gi.load(two_signatures()), signature="sum")
