"""Replaces default tiles by those of a tuning file, and finds the ones that it lacks."""

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyopencl as cl

from graphir.backends.base import Handles
from graphir.backends.cl.constants import Constants
from graphir.backends.cl.device import Device
from graphir.backends.cl.executable import Executable
from graphir.backends.cl.heavy.jobs import TunableJob, TunableLaunch
from graphir.backends.cl.heavy.tuning_file import Tiles, add_tuning, read_tuning
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.memory import device_errors
from graphir.errors import BackendError, FallbackWarning
from graphir.sizes import substituted, symbols_of
from graphir.tensor import DType, TensorInfo

FILE_VARIABLE = "GRAPHIR_CL_TUNING"
TILES_TRIED = (0, 4, 12, 40)
"""For each kernel, at each level."""

_RUNS = 7
_TRIAL_SIZES = (64, 16, 4, 320, 2048)
# A tile replaces an earlier one only if it wins by more than noise does.
_CLEAR_WIN = 0.98


def tuning_path(given: str | os.PathLike[str] | None) -> Path | None:
    path = given or os.path.expanduser(os.environ.get(FILE_VARIABLE, ""))  # noqa: PTH111
    return Path(path) if path else None


class Tuner:
    """Level 0 only reads the file. Higher ones measure the kernels that it lacks, and add them."""

    def __init__(self, device: Device, path: str | os.PathLike[str] | None, level: int) -> None:
        if not isinstance(level, int) or not 0 <= level < len(TILES_TRIED):
            raise BackendError(f"tuning_level is 0, 1, 2 or 3, not {level!r}")
        if not isinstance(path, str | os.PathLike | None):
            raise BackendError(f"tuning is the path of a file, not {path!r}")
        self._device, self._level, self._path = device, level, tuning_path(path)
        self._tiles: Tiles = {}
        if self._path is None:
            return
        if level:
            # A file that cannot be written should fail now, and not after the measuring.
            add_tuning(self._path, device.name, {})
        devices = read_tuning(self._path)
        self._tiles = devices.get(device.name, {})
        if device.name not in devices:
            message = f"{self._path} has no tiles for {device.name}; using the default ones"
            warnings.warn(message, FallbackWarning, stacklevel=3)

    def tuned(self, launches: Sequence[Launch]) -> list[Launch]:
        if not self._tiles and not self._level:
            return [*launches]
        jobs = [each.job for each in launches if isinstance(each, TunableLaunch)]
        if self._level and (new := [job for job in jobs if not self._knows(job)]):
            found = self._measure(new)
            self._tiles |= found
            if self._path is not None:
                add_tuning(self._path, self._device.name, found)
        return [self._with_known_tile(each) for each in launches]

    def _knows(self, job: TunableJob) -> bool:
        # Only a candidate is sure to be safe, whoever wrote the file.
        return self._tiles.get(job.key) in job.candidates()

    def _with_known_tile(self, launch: Launch) -> Launch:
        if not isinstance(launch, TunableLaunch) or not self._knows(job := launch.job):
            return launch
        candidates = job.candidates()
        return launch.retiled(candidates[candidates.index(self._tiles[job.key])])

    def _measure(self, jobs: Sequence[TunableJob]) -> Tiles:
        """Each round tries one more tile for every job.

        The jobs run in turn, as in the model, so that each finds the caches as it will there.
        """
        stopwatch = Stopwatch(self._device)
        searches = {job.key: Search(job.candidates()) for job in jobs}
        for _ in _with_progress(range(TILES_TRIED[self._level]), f"Tuning {len(searches)} kernels"):
            trials = {key: search.next_tile() for key, search in searches.items()}
            times = stopwatch.seconds([job.launch(trials[job.key]) for job in jobs])
            totals = dict.fromkeys(trials, 0.0)
            for job, seconds in zip(jobs, times, strict=True):
                totals[job.key] += seconds
            for key, seconds in totals.items():
                searches[key].record(trials[key], seconds)
        return {key: search.best for key, search in searches.items()}


class Search:
    """Tries the tiles that are like the best so far, and that the estimate ranks high."""

    def __init__(self, candidates: Sequence[tuple[int, ...]]) -> None:
        self.best, self._seconds = candidates[0], math.inf
        self._candidates, self._sizes = candidates, np.log2(candidates)
        self._doubts = np.log2(np.arange(len(candidates)) + 2.0)

    def next_tile(self) -> tuple[int, ...]:
        distances = np.abs(self._sizes - np.log2(self.best)).sum(axis=1)
        return self._candidates[int(np.argmin(distances + self._doubts))]

    def record(self, tile: tuple[int, ...], seconds: float) -> None:
        if seconds < _CLEAR_WIN * self._seconds:
            self.best, self._seconds = tile, seconds
        # The close kin of a tile that has been tried have less to tell.
        distances = np.abs(self._sizes - np.log2(tile)).sum(axis=1)
        self._doubts += np.where(distances == 0, np.inf, distances <= 1)


class Stopwatch:
    """Runs launches on memory of their own, and times each by the device's clock."""

    def __init__(self, device: Device) -> None:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._device, self._queue = device, cl.CommandQueue(device.context, device.cl, profiling)
        self._constants = Constants(device)
        self._latest: Executable | None = None

    def seconds(self, launches: Sequence[Launch]) -> list[float]:
        """Each open size is given the first trial value at which the launch has work."""
        values = [*map(_trial_value, launches)]
        times: dict[Launch, float] = {}
        for value in set(values) - {None}:
            alike = [x for x, its in zip(launches, values, strict=True) if its == value]
            times |= dict(zip(alike, self._seconds(alike, value or 0), strict=True))
        return [times.get(launch, 0.0) for launch in launches]

    def _seconds(self, launches: Sequence[Launch], value: int) -> list[float]:
        device = self._device
        # While one executable lives, the next shares its constants.
        self._latest = executable = Executable(launches, (), device, self._constants)
        numbers = [n for x in launches for n in (*x.sizes, *x.global_size)]
        numbers += (n for x in launches for view in x.views for n in (view.offset, view.size))
        sizes = _all_at(value, executable.scratch_bytes, *numbers)
        size = substituted(executable.scratch_bytes, sizes)
        scratch = device.memory.allocate(TensorInfo((size,), DType.UINT8))
        with device_errors("tuning"):
            cl.enqueue_fill_buffer(device.queue, scratch.buffer, np.zeros(1, np.uint8), 0, size)
        run = executable.bind(Handles([], [], scratch, sizes=sizes))
        ticks = [
            [e.profile.end - e.profile.start for e in run.on(self._queue).values()]
            for _ in range(_RUNS)
        ]
        return [*np.median(ticks, axis=0) / 1e9]


def _all_at(value: int, *sizes: int) -> dict[str, int]:
    return {each.name: value for each in symbols_of(*sizes)}


def _trial_value(launch: Launch) -> int | None:
    (items,) = launch.global_size
    return next((n for n in _TRIAL_SIZES if substituted(items, _all_at(n, items)) > 0), None)


def _with_progress(rounds: range, description: str) -> Iterable[int]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(rounds, description, console=console, disable=not console.is_terminal)
