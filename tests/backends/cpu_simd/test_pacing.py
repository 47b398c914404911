"""The pacer, against a clock that the tests move."""

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd import pacing


@pytest.fixture
def machine(monkeypatch):
    class Machine:
        def __init__(self):
            self.now, self.threads, self.seconds = 0.0, None, {}
            self.pacer = pacing.Pacer(self.work, lambda n: setattr(self, "threads", n), 4)

        def work(self):
            self.used.append(self.threads)
            self.now += self.seconds[self.threads]

        def share_alone(self, calls, shared, alone):
            self.used, self.seconds = [], {4: shared, 1: alone}
            for _ in range(calls):
                self.pacer.call()
            assert len(self.used) == calls
            return self.used.count(1) / calls

    machine = Machine()
    monkeypatch.setattr(pacing, "perf_counter", lambda: machine.now)
    return machine


def test_it_follows_the_quicker_way_as_that_changes(machine):
    assert machine.share_alone(20_000, shared=100e-6, alone=40e-6) > 0.99
    assert machine.share_alone(20_000, shared=20e-6, alone=40e-6) < 0.05


def test_a_long_call_is_never_tried_alone(machine):
    assert machine.share_alone(2000, shared=5e-3, alone=1e-3) == 0


def test_both_ways_give_the_same_bits():
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    y = b.input("x", (1, 24, 24, 16))
    for _ in range(3):
        y = b.conv2d(y, rng.standard_normal((16, 3, 3, 16), np.float32), padding="same")
    b.output("y", y)
    model = gi.compile(b.build(), ["cpu_simd"], threads=2)
    x = rng.standard_normal((1, 24, 24, 16), np.float32)

    assert len({model(x).tobytes() for _ in range(20)}) == 1
