"""The README and the architecture page match the tree."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "graphir"
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", text(page), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


def test_the_readme_leads_to_every_page():
    for page in ROOT.glob("docs/*.md"):
        assert f"(docs/{page.name})" in text("README.md")


def test_the_readmes_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall(r"```python\n(.*?)```", text("README.md"), re.DOTALL)
    exec(example, names := {})
    assert [y.shape for y in names["outputs"].values()] == [(1, 10)]


def test_the_architecture_page_names_each_part_and_no_other():
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", text("docs/architecture.md")))
    homes = ROOT, PACKAGE, PACKAGE / "backends/cpu_simd"
    assert not [name for name in named if not any((home / name).exists() for home in homes)]
    parts = {path.name for path in PACKAGE.glob("[a-z]*.py")}
    parts |= {f"{path.parent.name}/" for path in PACKAGE.glob("*/__init__.py")}
    assert parts <= named
