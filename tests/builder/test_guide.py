"""docs/builder.md tells the truth."""

import re
from pathlib import Path

import graphir as gi

GUIDE = (Path(__file__).parents[2] / "docs" / "builder.md").read_text(encoding="utf-8")


def test_its_examples_run():
    examples = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    assert examples and all("assert" in example for example in examples)

    exec("\n".join(examples), {"__name__": __name__})


def test_it_lists_every_method():
    table = GUIDE.split("## Methods")[1].split("## ")[0].split("|---|---|")[1]
    methods = {name for name in dir(gi.GraphBuilder) if not name.startswith("_")}

    assert set(re.findall(r"`(\w+)`", table)) == methods
