"""Every layer case on cpu_simd alone, against ref, with each buffer next to a forbidden page."""

import subprocess
import sys
from pathlib import Path

import pytest

from graphir.testing import random_graph
from graphir.testing.layer_cases import CASES
from tests.kernel.running import TARGETS, assert_agrees

# Each lower target gets another sample.
_SAMPLE_STEP = 17


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    assert_agrees(*CASES[name]())


@pytest.mark.parametrize(
    ("target", "name"),
    [(each, name) for at, each in enumerate(TARGETS[1:]) for name in [*CASES][at::_SAMPLE_STEP]],
)
def test_case_on_a_lower_instruction_set(target, name):
    assert_agrees(*CASES[name](), target)


@pytest.mark.parametrize("seed", range(8))
def test_random_graph(seed):
    assert_agrees(*random_graph(seed))


@pytest.mark.parametrize(("at_end", "offset"), [(True, 100), (False, -1)])
def test_a_byte_beyond_a_fence_cannot_be_read(at_end, offset):
    program = (
        "import ctypes; from tests.backends.cpu_simd.fences import fenced_bytes;"
        f"x = fenced_bytes(100, {at_end}); ctypes.string_at(x.ctypes.data, 100);"
        f"print('inside', flush=True); ctypes.string_at(x.ctypes.data + {offset}, 1)"
    )
    root = Path(__file__).parents[3]

    result = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True)

    assert result.stdout == b"inside\n"
    assert result.returncode < 0
