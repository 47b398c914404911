import re
import shlex

import typer.main

from graphir.cli.commands import application
from tests.tools.models import ROOT

PAGE = (ROOT / "docs" / "tools.md").read_text(encoding="utf-8")


def test_the_examples_run(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)

    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {})

    assert "The first layer that departs is" in capsys.readouterr().out


def test_the_command_lines_parse():
    commands = typer.main.get_command(application()).commands
    lines = re.findall(r"^graphir (.*)", PAGE, re.MULTILINE)
    assert len(lines) > 5
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        assert commands[name].make_context(name, arguments).params["path"]
