"""Finds out by trial whether a short table gains from its threads.

That depends on how far apart the cores are, and on whether workers fall asleep between calls,
which no plan can know. Either way gives the same bits.
"""

from collections.abc import Callable
from time import perf_counter

# With more work than this, in all threads together, sharing it always pays.
_LONGEST_SECONDS = 1e-3
# The first call after a change finds the caches cold, so the quickest of these counts.
_TRIAL_CALLS = 3
# Calls between trials, times how much slower the loser was: trials cost about 1%.
_PAUSE_CALLS = 250
_LONGEST_PAUSE_CALLS = 4000


class Pacer:
    """Makes `call`, with `threads` or with one. `set_threads` says which from then on."""

    def __init__(
        self, call: Callable[[], None], set_threads: Callable[[int], None], threads: int
    ) -> None:
        self._call, self._set_threads, self._threads = call, set_threads, threads
        self._pause = 0
        self._shared: list[float] = []
        self._alone: list[float] = []

    def call(self) -> None:
        if self._pause:
            self._pause -= 1
            self._call()
        elif len(self._shared) < _TRIAL_CALLS:
            self._shared.append(self._timed(self._threads))
        elif min(self._shared) * self._threads > _LONGEST_SECONDS:
            self._settle(self._threads, _PAUSE_CALLS)
        elif len(self._alone) < _TRIAL_CALLS:
            self._alone.append(self._timed(1))
        else:
            shared, alone = min(self._shared), min(self._alone)
            ratio = max(shared, alone) / max(min(shared, alone), 1e-9)
            self._settle(1 if alone < shared else self._threads, int(_PAUSE_CALLS * ratio))

    def restart(self) -> None:
        """For when the work is no longer what it was."""
        self._pause, self._shared, self._alone = 0, [], []

    def _timed(self, threads: int) -> float:
        self._set_threads(threads)
        start = perf_counter()
        self._call()
        return perf_counter() - start

    def _settle(self, threads: int, pause: int) -> None:
        self._set_threads(threads)
        self._pause, self._shared, self._alone = min(pause, _LONGEST_PAUSE_CALLS), [], []
        self._call()
