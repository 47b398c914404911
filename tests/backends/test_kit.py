"""The built-in backends pass the test kit."""

import pytest

from graphir.backends import get_backend
from graphir.errors import UnavailableError
from tests.testing.installing import run_kit

# Compiling is what takes time, so the layer cases run in each backend's own folder: on
# cpu_simd between forbidden pages, and on cl many to a program. So do the graphs with open sizes.
RUNS = {
    "ref": ["--quick"],
    "cpu_simd": ["--quick", "--graphs=4", "-k", "not test_case and not (open_sizes and not 0-)"],
    "cl": ["--quick", "--graphs=1", "-k", "not test_layers and not (trace and not Conv)"],
}


@pytest.mark.parametrize("name", RUNS)
def test_the_kit_passes(tmp_path, name):
    try:
        get_backend(name)
    except UnavailableError as error:
        pytest.skip(str(error))

    result = run_kit(tmp_path, {}, f"--backend={name}", *RUNS[name], "--tb=short")

    assert result.returncode == 0, result.stdout + result.stderr
