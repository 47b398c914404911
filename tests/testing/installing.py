"""Runs the kit as its users do: in a process of its own, on backends found by entry point."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run_pytest(folder, *arguments, backends=None, paths=()):
    """`backends` has the entry points of a package that is made to look installed."""
    record = folder / "backends-1.dist-info"
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text("Name: backends\nVersion: 1\n")
    entries = (f"{name} = {location}" for name, location in (backends or {}).items())
    (record / "entry_points.txt").write_text("\n".join(["[graphir.backends]", *entries]))
    path = os.pathsep.join(map(str, [folder, ROOT, *paths]))
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "COLUMNS": "400", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
        check=False,
    )


def run_kit(folder, backends, *arguments, paths=()):
    options = [f"--backend={name}" for name in backends]
    command = ["--pyargs", "graphir.testing", *options, *arguments]
    return run_pytest(folder, *command, backends=backends, paths=paths)
