"""Switching a whole program, each in a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from graphir.compat.__main__ import main

ROOT = Path(__file__).parents[2]
PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, sys
import neighbour
import onnxruntime
import tflite_runtime.interpreter
from ai_edge_litert.interpreter import Interpreter
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def report():
    classes = onnxruntime.InferenceSession, InvalidArgument, Interpreter
    print({cls.__module__.partition(".")[0] for cls in classes}, flush=True)

if __name__ == "__main__":
    report()
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
    assert tflite_runtime.interpreter.Interpreter is Interpreter
    assert importlib.util.find_spec("onnxruntime") and importlib.util.find_spec("tflite_runtime")
    assert importlib.util.find_spec("onnxruntime.quantization")
    print(importlib.metadata.version("tflite_runtime"), sys.argv[1:])
    sys.exit(7)
"""


def test_a_script_and_its_children_get_graphir(tmp_path):
    """ONNX Runtime is installed here, and tflite_runtime is not."""
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "graphir.compat", tmp_path / "program.py", "--help"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}

    done = subprocess.run(command, capture_output=True, text=True, env=environment)

    assert done.stdout.splitlines() == ["{'graphir'}"] * 2 + ["2.14.0 ['--help']"], done.stderr
    assert done.returncode == 7


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "usage"), (["-m"], "usage"), (["missing.py"], "no such file")]
)
def test_a_wrong_command_says_what_is_wrong(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_the_stand_ins_use_the_public_api_alone():
    sources = (path.read_text("utf-8") for path in (ROOT / "graphir" / "compat").rglob("*.py"))

    assert not re.findall(r"(?m)^ *(?:from|import) graphir\.(?!compat).*", "\n".join(sources))
