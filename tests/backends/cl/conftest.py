import os
import shutil

import pytest

from graphir.backends import get_backend
from graphir.errors import UnavailableError


def lacking(reason):
    (pytest.fail if os.environ.get("GRAPHIR_TEST_ALL") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def backend():
    try:
        return get_backend("cl")
    except UnavailableError as error:
        lacking(str(error))


@pytest.fixture
def oclgrind():
    """The start of a command line. Oclgrind lacks some instructions that LLVM optimises to."""
    if shutil.which("oclgrind") is None:
        lacking("needs oclgrind")
    return ["oclgrind", "--data-races", "--build-options", "-cl-opt-disable"]
