"""No command writes over a file that it reads."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphir as gi
from graphir import tools
from graphir.backends.disk_cache import DiskCache


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A model with external data, under several names, and what is fed to it."""
    monkeypatch.chdir(tmp_path)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3]) for name in "xy")
    weights = numpy_helper.from_array(np.ones(3, np.float32), "w")
    graph = helper.make_graph(
        [helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weights]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    gi.save(gi.load("m.onnx"), "m.gir")
    for name in ("link.svg", "link.npz", "m.h"):
        Path(name).symlink_to("m.onnx")
    os.link("m.onnx", "twin")
    np.save("x.npy", np.zeros((1, 3), np.float32))
    Path("labels.npy").write_text("a\nb\nc")
    return contents()


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "export m.onnx -o m.onnx",
        "export m.onnx -o weights",
        "export m.onnx -o m.o",
        "export m.onnx -i x.npy -o x.npy",
        "explain m.onnx --seconds 0.01 --html ./m.onnx",
        "explain m.onnx --seconds 0.01 --html twin",
        "profile m.gir --seconds 0.01 --trace m.gir",
        "draw m.onnx -o link.svg",
        "convert m.onnx -o weights",
        "convert m.gir -o m.gir",
        "run m.onnx -o link.npz",
        "run m.onnx -i x=x.npy -o x.npy",
        "run m.onnx --labels labels.npy -o labels.npy",
    ],
)
def test_an_output_that_is_an_input_is_refused(graphir, files, command):
    result = graphir(*command.split())
    assert (result.status, "is an input" in result.err) == (1, True)
    assert contents() == files


def test_the_output_of_one_command_may_be_replaced_by_the_next(graphir, files):
    assert graphir("run", "m.onnx", "-i", "x.npy", "-o", "y.npy").status == 0
    assert graphir("run", "m.onnx", "-i", "y.npy", "-o", "x.npy").status == 0
    assert np.load("x.npy").tolist() == [[2, 2, 2]]


def test_the_export_function_spares_its_model_too(files):
    with pytest.raises(gi.FileError, match="is an input"):
        tools.export("m.onnx", "m.onnx")
    assert contents() == files


def test_a_batch_spares_an_item_that_lies_where_a_result_would(files):
    Path("in/in").mkdir(parents=True)
    Path("in/in/a").write_bytes(files[Path("x.npy")])
    np.savez("in/a.npz", x=np.ones((1, 3), np.float32))
    item = Path("in/a.npz").read_bytes()

    with pytest.raises(gi.FileError, match="is an input"):
        tools.batch("m.onnx", "in", ".", threads=1)

    assert Path("in/a.npz").read_bytes() == item


def test_a_tilde_is_the_home_folder_where_no_shell_has_seen_it(graphir, files, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    monkeypatch.setenv("GRAPHIR_CACHE_DIR", "~/cache")
    Path("in").mkdir()
    Path("x.npy").rename("in/x.npy")

    tools.batch("m.onnx", "in", "~/results")
    DiskCache("section").write("key", b"code")

    assert not Path("~").exists()
    assert Path("home/results/x.npy.npz").exists()
    assert any(Path("home/cache/section").iterdir())
