"""Open sizes, branches and loops in files.

Never write `version_2/sizes.gir` again: if its test fails, mend the reader. It has each function of
sizes, each kind of symbol, a condition, and each layer that the run time drives.
"""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphir as gi
from tests.frontends.gir.graphs import contents, dense, rewrite, round_trip
from tests.frontends.onnx.files import ints, noise, parse, save

STORED = Path(__file__).parent / "version_2" / "sizes.gir"


def version(path):
    return int.from_bytes(path.read_bytes()[8:16], "little")


def test_the_stored_file_means_what_it_did():
    model = gi.compile(STORED, ["ref"])

    y = model.run({"x": np.float32([[1, -2, 3, 4], [-5, 6, 7, -8]]), "k": 2})

    assert model.size_names["x"] == ("rows", "columns")
    assert y["sizes"].tolist() == [2 * 4 + 1, 4 // 3, min(2, 4), max(2, 4)]
    assert y["left"].tolist() == [[1, -2], [-5, 6]]
    assert y["grown"].tolist() == [1, 3, 4, 6, 7, 0, 1, 0, -1, -2]
    assert y["seed"].dtype == np.uint64
    with pytest.raises(gi.InputError, match="'halves' needs"):
        model(noise(2, 3), 1)


def test_only_files_that_need_it_are_of_version_2(tmp_path):
    gi.save(dense(), tmp_path / "static.gir")
    gi.save(gi.load(STORED), tmp_path / "open.gir")
    gi.save(gi.load(tmp_path / "open.gir"), tmp_path / "again.gir")

    assert (version(tmp_path / "static.gir"), version(tmp_path / "open.gir")) == (1, 2)
    assert b"conditions" not in (tmp_path / "static.gir").read_bytes()
    assert (tmp_path / "open.gir").read_bytes() == (tmp_path / "again.gir").read_bytes()


def test_a_compiled_file_pickles():
    model = pickle.loads(pickle.dumps(gi.compile(STORED, ["ref"])))

    assert model.run({"x": noise(3, 2), "k": 0})["left"].shape == (3, 1)


@pytest.fixture(params=["onnx", "gir"])
def two_inputs(request, tmp_path):
    text = (
        "(float[batch, length] x, float[batch, 1] y) => (float[batch, length] z) { z = Add(x, y) }"
    )
    path = save(tmp_path, parse(text))
    if request.param == "gir":
        graph = gi.load(path)
        graph.template = None
        gi.save(graph, path := tmp_path / "layers.gir")
    return path


def test_an_edited_graph_stays_open(two_inputs, tmp_path):
    graph = gi.load(two_inputs)
    graph.add_node(gi.layers.Output(name="negated"), -graph.outputs["z"])

    loaded = round_trip(graph, tmp_path)

    assert contents(loaded) == contents(graph)
    assert gi.compile(loaded, ["ref"])([[1, 2, 3]], [[1]])[1].tolist() == [[-2, -3, -4]]


def test_an_edited_graph_takes_the_small_sizes_that_its_file_takes(tmp_path):
    text = """(float[n] x) => (float[m] y) {
        size = Shape(x) margin = Sub(size, three) pads = Concat <axis = 0> (margin, margin)
        padded = Pad(x, pads) y = Slice(padded, one, size) }"""
    graph = gi.load(parse(text, three=ints(3), one=ints(1)))
    graph.add_node(gi.layers.Output(name="z"), graph.inputs["x"])

    model = gi.compile(round_trip(graph, tmp_path), ["ref"])

    assert [model(x)[0].tolist() for x in ([1, 2], [1, 2, 3, 4])] == [[], [1, 2, 3]]


@pytest.mark.parametrize(
    ("shapes", "x", "y"),
    [
        ({"length": 128}, "[batch, 128]", "[batch, 1]"),
        ({"batch": 2}, "[2, length]", "[2, 1]"),
        ({"batch": 2, "length": np.int64(0)}, "[2, 0]", "[2, 1]"),
        ({"y": (3, 1)}, "[3, length]", "[3, 1]"),
        ({"x": ("n", 5)}, "[n, 5]", "[n, 1]"),
    ],
)
def test_sizes_are_settled_by_name(two_inputs, tmp_path, shapes, x, y):
    graph = round_trip(gi.load(two_inputs, shapes), tmp_path)

    assert [str(each.info) for each in graph.inputs.values()] == [f"float32{x}", f"float32{y}"]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"width": 3}, r"open sizes are \['batch', 'length'\]"),
        ({"x": 3}, "give it a shape"),
        ({"length": -1}, "'length'.*negative"),
        ({"length": 1.5}, "'length'.*whole numbers"),
        ({"y": (3, 2)}, "cannot be"),
        ({"batch": 2, "y": (3, 1)}, "'batch' is 2"),
    ],
)
def test_wrong_sizes_are_named(two_inputs, shapes, message):
    with pytest.raises(gi.GraphirError, match=message):
        gi.load(two_inputs, shapes)


def node(description, layer):
    return next(each for each in description["nodes"] if each["layer"] == layer)


def doubling(function):
    def edit(description):
        sizes = description["sizes"]
        for _ in range(200):
            last = {"size": len(sizes) - 1}
            sizes.append({"function": "+", "operands": [last, {"size": 0}, 1]})
            sizes.append({"function": function, "operands": [last, {"size": len(sizes) - 1}]})

    return edit


def nested_deeply(description):
    loop = node(description, "While")
    for _ in range(70):
        loop["fields"] |= {
            "body": {"nodes": [loop | {"fields": dict(loop["fields"])}], "conditions": []}
        }


def rename_all(description):
    for entry in description["sizes"]:
        entry |= {"name": "n"} if "name" in entry else {}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.pop("sizes"), "nor one of the file's sizes"),
        (lambda d: d.update(sizes=3), "not a list"),
        (lambda d: d["sizes"].append({"function": "**", "operands": [1, 2]}), "no size.* upgrade"),
        (lambda d: d["sizes"].append({"function": "+", "operands": [1, {"size": 99}]}), "nor one"),
        (rename_all, "two of its sizes"),
        (doubling("*"), "far longer"),
        (doubling("//"), "far longer"),
        (nested_deeply, "nest over"),
        (lambda d: node(d, "ReadSizes").update(fields={"new_sizes": [7]}), "no input has size"),
        (lambda d: node(d, "While")["fields"].update(shapes=[[{"size": 0}]]), "gives no value"),
        (lambda d: node(d, "While")["fields"].update(carried=5), "too few inputs"),
        (lambda d: node(d, "While")["fields"]["body"]["nodes"].pop(), "too few inputs"),
        (lambda d: node(d, "While")["fields"].update(body=1), "is not of type Graph"),
        (lambda d: node(d, "Slice").update(inputs=[[{"size": 0}, 0]]), "model.gir"),
    ],
)
def test_sizes_and_bodies_are_checked_whatever_their_checksum(tmp_path, edit, message):
    rewrite(path := shutil.copy(STORED, tmp_path / "model.gir"), edit)

    with pytest.raises(gi.GraphirError, match=message):
        gi.load(path)
