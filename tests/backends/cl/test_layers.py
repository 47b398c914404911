import os
import subprocess
import sys

import pytest

from tests.backends.cl.layer_suite import BATCH, NAMES, SAMPLE, all_failures

CHOSEN = NAMES if os.environ.get("GRAPHIR_TEST_ALL") else SAMPLE
BATCHES = [CHOSEN[start : start + BATCH] for start in range(0, len(CHOSEN), BATCH)]


@pytest.mark.parametrize("names", BATCHES, ids=lambda names: f"{names[0]}..{names[-1]}")
def test_cases_match_ref(names):
    assert all_failures(names) == []


def test_kernels_have_no_race_and_stay_in_their_buffers(oclgrind, request):
    done = subprocess.run(
        [*oclgrind, sys.executable, "-m", "tests.backends.cl.layer_suite", "--every", "29"],
        cwd=request.config.rootpath,
        env=os.environ | {"GRAPHIR_CL_DEVICE": "oclgrind"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
