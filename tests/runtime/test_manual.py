"""docs/runtime.md tells the truth."""

import inspect
import re
from pathlib import Path

import pytest

import graphir as gi
from tests.runtime.models import cl_backend

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "runtime.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("on_cl", [False, True])
def test_its_examples_run(monkeypatch, on_cl):
    examples = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    assert examples and all("assert" in example for example in examples)
    if on_cl:
        cl_backend()
    monkeypatch.chdir(ROOT)

    exec("\n".join(each for each in examples if on_cl or "pyopencl" not in each), {})


def test_it_lists_every_option_and_variable():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("graphir/**/*.py"))
    options = list(inspect.signature(gi.compile).parameters)[1:]
    for name in {*options, *re.findall(r"environ.{1,5}\"(GRAPHIR_\w+)", source)}:
        assert f"| `{name}` |" in MANUAL
