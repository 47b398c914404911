"""`--import` brings a user's layers and passes to the commands."""

import sys

import numpy as np
import pytest

import graphir as gi
from graphir.cli import main
from graphir.frontends.user_operators import TFLITE_OPERATORS
from tests.frontends.tflite.writer import Writer

MODULE = """
import attrs
import graphir as gi

@gi.operator(tflite="Cube")
@attrs.frozen(kw_only=True)
class Cube(gi.layers.Custom):
    def infer(self, x):
        return (x,)

    def compute(self, x):
        return x**3

    def kernel(self, k, x):
        return k.tensor(x.shape, lambda i: x[i] * x[i] * x[i])

passes = [*gi.passes.default_passes(), lambda graph: print("my pass ran")]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    w = Writer()
    (tmp_path / "cube.tflite").write_bytes(w.finish(w.apply("Cube", [w.input((3,))])))
    (tmp_path / "cubes.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("cubes", None)
    TFLITE_OPERATORS.clear()


def status(line):
    with pytest.raises(SystemExit) as ending:
        main(line.split())
    return ending.value.code


@pytest.mark.parametrize("module", ["cubes", "cubes.py"])
def test_a_custom_operator_runs(module):
    np.save("x.npy", np.array([1, 2, 3], np.float32))
    assert status("run cube.tflite -i x.npy") == 1

    assert status(f"run cube.tflite -i x.npy -o y.npy --import {module}") == 0
    assert np.load("y.npy").tolist() == [1, 8, 27]


@pytest.mark.parametrize("command", ["run", "explain", "export -o cube.o", "diff --against ref"])
def test_the_modules_passes_run(command, capsys):
    assert status(f"{command} cube.tflite --import cubes.py") == 0
    assert "my pass ran" in capsys.readouterr().out


def test_a_converted_file_finds_its_layer_again():
    assert status("convert cube.tflite -o cube.gir --import cubes.py") == 0
    assert gi.compile("cube.gir", ["ref"])([1, 2, 3]).tolist() == [1, 8, 27]


@pytest.mark.parametrize(
    ("module", "message"),
    [("absent", "No module named"), ("absent.py", "no such file"), ("json.py", "rename yours")],
)
def test_a_module_that_cannot_be_imported_is_named(module, message, tmp_path, capsys):
    (tmp_path / "json.py").touch()

    assert status(f"run cube.tflite --import {module}") == 1
    assert message in " ".join(capsys.readouterr().err.split())
