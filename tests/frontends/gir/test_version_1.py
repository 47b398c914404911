"""Files that graphir 0.1 wrote. Never write them again: if a test here fails, mend the reader.

`layers.gir` has every layer and element type, and every choice of each field that has choices.
Its layers read constants, and `layers.npz` holds what `ref` made of those in that release.
"""

import re
from pathlib import Path

import numpy as np

import graphir as gi
from tests.frontends.gir.graphs import contents, round_trip
from tests.frontends.onnx.files import noise, parse, save

FILES = Path(__file__).parent / "version_1"
# Maths libraries differ in the last place, which may tip a rounding to half precision.
TOLERANCES = {"float64": 1e-10, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


def test_every_layer_means_what_it_did():
    model = gi.compile(FILES / "layers.gir", ["ref"], passes=[])

    outputs = model(np.full((2, 3), 3, np.int8))

    with np.load(FILES / "layers.npz") as expected:
        assert list(model.outputs) == list(expected)
        for name, y in zip(expected, outputs, strict=True):
            tolerance = TOLERANCES.get(y.dtype.name, 0)
            y = y.astype(np.float32) if y.dtype.name == "bfloat16" else y
            np.testing.assert_allclose(
                y, expected[name], tolerance, tolerance, err_msg=name, strict=True
            )
    assert model.state["total"].tolist() == [[2, 3, 4], [5, 6, 7]]


def test_names_and_layouts_are_as_they_were(tmp_path):
    graph = gi.load(FILES / "layers.gir")

    node = graph["sum"]
    assert (node.origins, node.hint, node.output.name) == (("add", "cast"), "ref", "the sum")
    assert graph.inputs["entrée"].info == gi.TensorInfo((2, 3), "int8", gi.Quantization(0.5, -1))
    assert graph.outputs["transposed"].constant.tolist() == [[0, 2, 4], [1, 3, 5]]
    assert graph.outputs["repeated"].constant.tolist() == [[0, 1, 2]] * 2
    assert contents(round_trip(graph, tmp_path)) == contents(graph)


def test_an_onnx_source_with_external_data_and_a_settled_shape():
    model = gi.compile(FILES / "onnx_source.gir", ["ref"])

    assert model.inputs["x"].shape == (3, 2)
    assert model(np.ones((3, 2)), [2, 3]).tolist() == [[2, 3, 2], [3, 2, 3]]


def test_a_tflite_source_with_a_hint():
    model = gi.compile(FILES / "tflite_source.gir", ["cpu_simd", "ref"])

    assert model(np.ones((4, 2))).tolist() == [[2, 3]] * 4
    assert set(model.placement.values()) == {"ref"}


def test_the_manuals_own_reader_finds_the_weights(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "gir.md").read_text(encoding="utf-8")
    w = noise(3, 2)
    save(tmp_path, parse("(float[3, 2] x) => (float[3, 2] y) { y = Add(x, w) }", w=w))
    monkeypatch.chdir(tmp_path)

    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})

    np.testing.assert_equal(list(names["weights"].values()), [w])
