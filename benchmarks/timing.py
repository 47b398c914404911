"""Times several engines in short turns, so that a machine's changes of pace hit all alike."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise

TURN_SECONDS = 0.03
WARM_UP_SECONDS = 0.003
# Longer than a scheduler tick, which is when other threads' CPU time is added up.
NAP_SECONDS = 0.012
MOST_NAPS = 40


def interleave(
    calls: Mapping[str, Callable[[], object]],
    seconds: float,
    least_rounds: int,
    warm_up: bool = True,
) -> dict[str, list[float]]:
    """Each engine's seconds for one call, in each round."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    order, rounds = list(calls), 0
    deadline = time.perf_counter() + seconds
    while rounds < least_rounds or time.perf_counter() < deadline:
        for name in order:
            wait_for_idle_threads()
            with keep_affinity():
                if warm_up:
                    _median_time(calls[name], WARM_UP_SECONDS)
                times[name].append(_median_time(calls[name], TURN_SECONDS))
        order.append(order.pop(0))
        rounds += 1
    return times


@contextmanager
def keep_affinity() -> Iterator[None]:
    """Frees this thread if OpenVINO pins it, which would hamper the next engine and its threads."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    try:
        yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)


def wait_for_idle_threads() -> None:
    """An engine's workers spin for a while after a call, on the cores that the next one needs."""
    for _ in range(MOST_NAPS):
        before = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - before < NAP_SECONDS / 10:
            return


def _median_time(call: Callable[[], object], seconds: float) -> float:
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < seconds:
        call()
        stamps.append(time.perf_counter())
    return statistics.median(end - start for start, end in pairwise(stamps))
