"""docs/layers.md and docs/operators.md say what the code does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.machines import IS_X86

CHECK = """
from docs.generate_tables import pages
print(*(path.name for path, text in pages().items() if path.read_text() != text))
"""


# With the oldest instruction set too: the pages must not depend on the CPU that wrote them.
@pytest.mark.parametrize("settings", [{}, *[{"GRAPHIR_CPU_TARGET": "sse2"}] * IS_X86], ids=str)
def test_the_tables_are_current(settings):
    stale = subprocess.check_output(
        [sys.executable, "-c", CHECK],
        cwd=Path(__file__).parents[2],
        env=os.environ | settings,
        text=True,
    )

    assert not stale.split(), "run `python -m docs.generate_tables`"
