import threading

import pytest

from graphir.backends.cpu_simd.native import jit
from graphir.backends.cpu_simd.native.driver import Run, Stop, Work
from graphir.backends.cpu_simd.target import host_target


@pytest.mark.parametrize("can_start_threads", [True, False])
def test_threads_make_the_same_machine_code(monkeypatch, can_start_threads):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setenv("GRAPHIR_CACHE_MB", "0")
    routines = [Run(), Stop(), Work()]
    expected = jit._object_codes(routines, host_target(), 1)
    if not can_start_threads:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    assert jit._object_codes(routines, host_target(), 3) == expected
