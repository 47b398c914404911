"""The public interface is what the snapshot and docs/api.md say, and all that the docs need."""

import ast
import re
from pathlib import Path

import pytest

from tests.api import surface

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
FOR_USERS = [ROOT / "README.md", *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.py")])]
FOR_USERS.remove(ROOT / "docs/cpu-kernels.md")  # It is about the inside of a backend.


def section(heading):
    return re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", PAGE)[1]


def rows(heading):
    """For each row of the section's table, the names in each of its cells."""
    lines = re.findall(r"(?m)^\| (`.*)", section(heading))
    return [[re.findall(r"`(.*?)`", cell) for cell in line.split("|")] for line in lines]


def test_the_interface_is_the_recorded_one():
    recorded = surface.SNAPSHOT.read_text(encoding="utf-8")

    assert surface.snapshot().splitlines() == recorded.splitlines(), "if meant, run `make api`"


def test_the_page_lists_the_public_names_and_no_others():
    modules = re.findall(r"(?m)^### (graphir.*)", PAGE)

    listed = [f"{module}.{name}" for module in modules for row in rows(module) for name in row[0]]

    assert sorted(listed) == sorted(surface.public_objects())


def test_the_page_lists_each_command_with_its_flags():
    flags = {
        f"graphir {name}": [p.opts[0] for p in command.params if p.param_type_name == "option"]
        for name, command in surface.commands().items()
    }
    flags |= {"graphir": ["--version"], "pytest --pyargs graphir.testing": surface.kit_options()}

    assert {row[0][0]: row[1] for row in rows("Commands")} == flags


@pytest.mark.parametrize("page", ["api.md", "runtime.md"])
def test_each_environment_variable_is_documented(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")

    named = re.findall(r"`(GRAPHIR_\w+)`", text.partition("## Environment variables")[2])

    assert sorted(named) == surface.environment_variables()


def names_used(path):
    """The full names of what the file imports from graphir, or reaches through `gi.`."""
    text = path.read_text(encoding="utf-8")
    names = [f"graphir{rest}" for rest in re.findall(r"(?<![\w/])(?:gi|graphir)((?:\.\w+)+)", text)]
    sources = [text] if path.suffix == ".py" else re.findall(r"(?s)```python\n(.*?)```", text)
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "graphir":
            names += [f"{node.module}.{each.name}" for each in node.names]
    return set(names)


@pytest.mark.parametrize("path", FOR_USERS, ids=lambda path: str(path.relative_to(ROOT)))
def test_docs_and_examples_use_only_public_names(path):
    modules = surface.public_modules()
    objects = tuple(f"{name}." for name in surface.public_objects() if name not in modules)

    private = [n for n in names_used(path) if n not in modules and not f"{n}.".startswith(objects)]

    assert not private
