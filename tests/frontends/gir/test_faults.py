import math
import os

import pytest

import graphir as gi
from tests.frontends.gir.graphs import contents, dense, rewrite


@pytest.fixture
def path(tmp_path):
    gi.save(dense(), tmp_path / "model.gir")
    return tmp_path / "model.gir"


def node(description, layer):
    return next(each for each in description["nodes"] if each["layer"] == layer)


def test_a_change_to_any_byte_is_noticed(path):
    good = path.read_bytes()
    for at in [*range(96), *range(96, len(good), 13), len(good) - 1]:
        path.write_bytes(good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :])

        with pytest.raises(gi.GraphirError, match=r"model\.gir"):
            gi.load(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file[:50], "cut short inside its header"),
        (lambda file: file[:-1], "cut short: it has"),
        (lambda file: file + b"\n", "damaged: it has"),
        (lambda file: file.replace(b"\r\n", b"\n"), "line ends were changed"),
        (lambda file: file.replace(b"dense", b"dunce"), "description fails its checksum"),
        (lambda file: file[:-1] + b"\1", "weights fail their checksum"),
        # All but the first 16 bytes may be laid out otherwise in a later version.
        (lambda file: file[:8] + (3).to_bytes(8, "little"), "version 3, .* upgrade graphir"),
    ],
)
def test_damage_is_named(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))

    with pytest.raises(gi.GraphirError, match=message):
        gi.load(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: node(d, "Softmax").update(layer="Hardmax"), "no layer 'Hardmax'.* upgrade"),
        (lambda d: node(d, "Softmax").update(layer="this:Layer"), "needs the custom layer"),
        (lambda d: node(d, "Softmax")["fields"].update(new=1), "no field 'new'.* upgrade"),
        (lambda d: node(d, "Softmax")["fields"].pop("axis"), "'axis' is missing"),
        (lambda d: node(d, "Softmax")["fields"].update(axis="1"), "axis: '1' is not of type int"),
        (lambda d: node(d, "Softmax")["fields"].update(axis=2), "layer 'scores'.*axes"),
        (lambda d: node(d, "Softmax").update(inputs=[[9, 0]]), "node 9, which is not there"),
        (lambda d: node(d, "Softmax")["outputs"][0].update(shape=[2]), "when it was saved"),
        (lambda d: node(d, "Softmax").update(name="dense"), "no name of its own"),
        (lambda d: node(d, "Constant")["fields"]["data"].update(offset=64), "outside the file"),
        (lambda d: node(d, "Constant")["fields"]["data"].update(strides=[-3, 1]), "do not fit"),
        (lambda d: node(d, "Softmax")["fields"].update(beta=math.nan), "not JSON: NaN"),
        (lambda d: node(d, "Softmax").update(layer="Copy", fields={}), "no layer 'Copy'"),
        (lambda d: node(d, "Softmax").update(layer="graphir.layers.boundary:Copy"), "custom layer"),
        (lambda d: d.update(nodes=None), "either nodes or a source"),
    ],
)
def test_a_description_is_checked_whatever_its_checksum(path, edit, message):
    rewrite(path, edit)

    with pytest.raises(gi.GraphirError, match=message):
        gi.load(path)


def test_a_field_that_a_file_lacks_takes_its_default(path):
    rewrite(path, lambda description: node(description, "Softmax")["fields"].pop("beta"))

    assert contents(gi.load(path)) == contents(dense())


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)

    with pytest.raises(gi.FileError, match="No space left"):
        gi.save(dense(), path)

    assert [(each, each.read_text()) for each in path.parent.iterdir()] == [(path, "old")]


@pytest.mark.parametrize(
    ("graph", "name", "message"),
    [
        ("model.onnx", "model.gir", "takes a Graph"),
        (dense(), "model.TFLite", "does not write .TFLite files"),
        (dense(), "gone/model.gir", "cannot write"),
        (dense(), "", "cannot write"),
    ],
)
def test_wrong_arguments_to_save(tmp_path, graph, name, message):
    with pytest.raises(gi.GraphirError, match=message):
        gi.save(graph, tmp_path / name)
