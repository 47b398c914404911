import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")


def python(*arguments):
    """In a process of its own, since the children are forked."""
    command, root = [sys.executable, *arguments], Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_seeded_damage_ends_in_a_result_or_a_graphir_error():
    done = python("-m", "tests.corruption", "--count", "150")

    assert done.returncode == 0, done.stdout + done.stderr
    ends = {tuple(line.split()[:2]) for line in done.stdout.splitlines()}
    formats = (".onnx", ".tflite", ".armnn", ".gir")
    assert ends >= {(suffix, end) for suffix in formats for end in ("result", "refused")}


def test_the_harness_notices_crashes_exceptions_and_warnings():
    program = """
import os, warnings
from tests.corruption.capped import ending
for attempt in os.abort, lambda: [][0], lambda: warnings.warn("overflow"):
    print(ending(attempt).splitlines()[-1].partition(":")[0])
"""
    assert python("-c", program).stdout == "killed by SIGABRT\nIndexError\nUserWarning\n"
