import copy
import os
import shutil

import pytest

from graphir.backends import get_backend
from graphir.backends.cl.heavy import trials
from graphir.backends.cl.heavy.tuner import Tuner
from graphir.errors import UnavailableError
from tests.backends.cl.heavy import emulation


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


@pytest.fixture
def launches(monkeypatch):
    """Collects the launches of everything that is compiled."""
    seen = []
    monkeypatch.setattr(Tuner, "tuned", lambda _, planned: seen.extend(planned) or planned)
    return seen


@pytest.fixture
def gpu(backend):
    """The backend, on a device that is planned for as a GPU."""
    backend = copy.copy(backend)
    backend._device = copy.copy(backend._device)
    backend._device.is_gpu = True
    return backend


@pytest.fixture
def nvidia(gpu, monkeypatch):
    """The backend on NVIDIA's paths. Other devices emulate its instructions."""
    device = gpu._device
    if not device.has_ptx:
        device.has_ptx = device.shares_buffers = True
        emulation.emulate(monkeypatch)
        monkeypatch.setattr(trials, "has_warpgroups", lambda _: True)
        monkeypatch.setattr(trials, "most_local_bytes", lambda _: 48 * 1024)
    return gpu
