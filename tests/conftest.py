import os
import sys
from pathlib import Path

import pytest

from graphir.backends import get_backend
from graphir.errors import UnavailableError
from tests.sampling import turn

# The peers must not phone home.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None
# Or PoCL would compile each kernel twice.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
# Tests patch and count compilations. Those of the program cache turn it on for themselves.
os.environ.setdefault("GRAPHIR_PROGRAM_CACHE_MB", "0")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_terminal_summary(terminalreporter, exitstatus):
    if exitstatus:
        terminalreporter.line(f"To run these same samples again, set GRAPHIR_TEST_TURN={turn()}")


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party models and conformance cases, beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the third-party test data in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    """Keeps tests out of the user's cache. Workers of one run share theirs."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    os.environ.setdefault("GRAPHIR_CACHE_DIR", str(root / "graphir-cache"))
    os.environ.setdefault("POCL_CACHE_DIR", str(root / "pocl-cache"))


@pytest.fixture(params=["ref", "cpu_simd", "cl"])
def each_backend(request):
    """The name of each built-in backend that works on this machine."""
    try:
        get_backend(request.param)
    except UnavailableError as error:
        (pytest.fail if os.environ.get("GRAPHIR_TEST_ALL") else pytest.skip)(str(error))
    return request.param
