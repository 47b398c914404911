"""The pages for those who extend graphir, or come from Arm NN, say what is so."""

import pkgutil
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import typer.main
from flatbuffers import flexbuffers

import graphir as gi
from graphir.cli.commands import application
from graphir.frontends.user_operators import ONNX_OPERATORS, TFLITE_OPERATORS
from tests.frontends.tflite.writer import Writer

DOCS = Path(__file__).resolve().parents[1] / "docs"


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


@pytest.fixture
def run_examples(monkeypatch):
    """Runs a page's code as one module, and returns that."""

    def run(name):
        examples = re.findall(r"```python\n(.*?)```", page(name), re.DOTALL)
        assert examples
        monkeypatch.setitem(sys.modules, "manual", module := ModuleType("manual"))
        exec("\n".join(examples), vars(module))
        return module

    yield run
    TFLITE_OPERATORS.clear()
    ONNX_OPERATORS.clear()


@pytest.mark.parametrize("name", ["backends", "armnn", "quantizer"])
def test_the_examples_run(run_examples, name):
    assert run_examples(name).model.placement


def test_the_kernel_on_its_page_scales_each_row_to_a_peak_of_one(run_examples):
    y = run_examples("cpu-kernels").result.copy_out()

    assert np.abs(y).max(axis=1).tolist() == [1] * len(y)


def test_the_checking_example_prints_what_the_page_shows(run_examples, capsys):
    run_examples("passes")

    assert capsys.readouterr().out.splitlines()[-1] in " ".join(page("passes").split())


def test_the_custom_layer_runs_in_a_tflite_file(run_examples, tmp_path, monkeypatch):
    w = Writer()
    y = w.apply("Snake", [w.input((5,))], custom=flexbuffers.Dumps({"alpha": 2.0}))
    (tmp_path / "with_snake.tflite").write_bytes(w.finish(w.apply("NEG", [y])))
    monkeypatch.chdir(tmp_path)
    x = np.linspace(-2, 2, 5, dtype=np.float32)

    model = run_examples("custom-layers").model

    np.testing.assert_allclose(model(x), -x - np.sin(2 * x) ** 2 / 2, rtol=1e-6)


def test_every_name_on_the_arm_nn_page_exists():
    names = re.findall(r"`(graphir|gi|b)\.([\w.]+)`", page("armnn"))
    assert len(names) > 30
    for owner, name in names:
        assert (
            getattr(gi.GraphBuilder, name)
            if owner == "b"
            else pkgutil.resolve_name(f"graphir.{name}")
        )


def test_every_command_and_flag_on_the_arm_nn_page_exists():
    commands = typer.main.get_command(application()).commands
    lines = re.findall(r"`graphir (\w+)(.*?)`", page("armnn"))
    assert len(lines) > 10
    for command, rest in lines:
        flags = {flag for parameter in commands[command].params for flag in parameter.opts}
        assert flags.issuperset(re.findall(r" (-[\w-]+)", rest)), (command, rest)
