"""The built-in backends pass the test kit. To look into a failure, run its command yourself."""

import pytest

from graphir.backends import get_backend
from graphir.errors import UnavailableError
from tests.testing.installing import run_pytest

RUNS = [
    "graphir.testing --backend=ref --quick",
    # In parts, so that workers can share them.
    "graphir.testing.test_layers --backend=cpu_simd -k float32",
    "graphir.testing.test_layers --backend=cpu_simd -k (qint or quint) and not float32",
    "graphir.testing.test_layers --backend=cpu_simd -k not (qint or quint or float32)",
    "graphir.testing --backend=cpu_simd --graphs=6 -k not test_layers",
    # PoCL is slow to build a program, so tests/backends/cl runs the layers, many to each.
    "graphir.testing --backend=cl --graphs=1 -k not test_layers and not (trace and not Conv)",
]


@pytest.mark.parametrize("command", RUNS)
def test_the_kit_passes(tmp_path, command):
    options, _, selection = command.partition(" -k ")
    try:
        get_backend(options.partition("--backend=")[2].split()[0])
    except UnavailableError as error:
        pytest.skip(str(error))

    result = run_pytest(tmp_path, "--pyargs", *options.split(), "-k", selection, "--tb=short")

    assert result.returncode == 0, result.stdout + result.stderr
