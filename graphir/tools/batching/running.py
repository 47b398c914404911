"""`batch`: finds what is left to do, keeps the workers supplied, and stores what they return."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np

from graphir.backends import Backend
from graphir.backends.base import Precision
from graphir.display.text import Report, counted
from graphir.errors import GraphirError, InputError, UnsupportedError
from graphir.frontends import gir
from graphir.frontends.loading import load
from graphir.graph import Graph
from graphir.host.files import note_input, read_file, sparing_inputs
from graphir.runtime.compiling.settings import checked_threads
from graphir.tensor import TensorInfo
from graphir.tools.batching.folders import Results, find_items
from graphir.tools.batching.job import BatchJob, Outcome, Workers, local_workers
from graphir.tools.images import Preprocessing
from graphir.tools.samples import by_input, with_shapes
from graphir.tools.subject import opened
from graphir.tools.tensor_files import InputFile

# Enough that no thread waits for its next item, and few enough to hold in memory.
_ITEMS_FOR_EACH_THREAD = 4
_SECONDS_BETWEEN_COUNTS = 2


@attrs.define(kw_only=True, repr=False)
class Batch(Report):
    """How far a job has come."""

    items: int
    written: int = 0
    skipped: int = 0
    """The items whose results an earlier run wrote."""
    failures: dict[str, str] = attrs.Factory(dict)
    """Why each bad item has no result, by its path in the folder."""

    def lines(self) -> list[str]:
        return [
            f"{counted(self.items, 'item')}: {self.written:,} written, "
            f"{self.skipped:,} done before, {len(self.failures):,} failed"
        ]


@sparing_inputs()
def batch(
    model: Graph | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    mean: float | Sequence[float] = (),
    scale: float | Sequence[float] = (),
    bgr: bool = False,
    shapes: Mapping[str, Sequence[int] | int] | None = None,
    backends: Sequence[str | Backend] | Literal["auto"] | None = None,
    threads: int | None = None,
    precision: Precision = "float32",
    exact: bool = False,
    scheduler: str | None = None,
    progress: Callable[[Batch], object] | None = None,
) -> Batch:
    """Runs a model on each picture or array under `folder`, and saves `output/ITEM.npz`.

    A bad item is listed in the result, and the rest go on. Called again, it does what is left.

    Args:
        mean, scale, bgr: A picture's pixels, from 0 to 255, become (pixel - mean) * scale.
        shapes: Settles the open sizes that pictures are resized to, by an input's name or a size's.
        backends, precision, exact: As for `compile`.
        threads: How many items are worked on at once. A cluster's workers have their own number.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        progress: Called with the figures so far, at the start and after each item.
    """
    folder, output = _path("folder", folder), _path("output", output)
    graph = model if isinstance(model, Graph) else load(model)
    job = BatchJob(
        model=b"".join(gir.encoded(graph)),
        shapes=_checked_shapes(graph, shapes),
        preprocessing=Preprocessing(_numbers("mean", mean), _numbers("scale", scale), bool(bgr)),
        options={"backends": backends, "precision": str(precision), "exact": bool(exact)},
    )
    starting = _workers(job, threads, scheduler, output)
    items, results = find_items(folder, output), Results(output, job.settings())
    for item in items:
        note_input(folder / item)
    report, notify = Batch(items=len(items)), progress or (lambda _: None)
    with results.claimed(items), starting as workers:
        notify(report)
        for item, outcome in _outcomes(folder, items, results, workers):
            if outcome is None:
                report.skipped += 1
            elif isinstance(outcome, str):
                report.failures[item] = outcome
            else:
                results.write(item, outcome)
                report.written += 1
            notify(report)
    return report


def _outcomes(
    folder: Path, items: Sequence[str], results: Results, workers: Workers
) -> Iterator[tuple[str, Outcome | None]]:
    """Each item once, as it ends. One that was done before comes with None."""
    under_way: dict[Future[Outcome], str] = {}

    def ended() -> Iterator[tuple[str, Outcome]]:
        for future in wait(under_way, return_when=FIRST_COMPLETED).done:
            yield under_way.pop(future), workers.outcome(future)

    most, counted_at = 0, -math.inf
    for item in items:
        try:
            if results.keep_if_current(item, stamp := results.stamp(folder / item)):
                yield item, None
                continue
            file = InputFile(item, read_file(folder / item))
        except GraphirError as error:
            yield item, str(error)
            continue
        under_way[workers.submit(file, stamp)] = item
        # A cluster may grow or shrink meanwhile.
        if (now := time.monotonic()) > counted_at + _SECONDS_BETWEEN_COUNTS:
            most, counted_at = _ITEMS_FOR_EACH_THREAD * max(workers.threads(), 1), now
        while len(under_way) >= most:
            yield from ended()
    while under_way:
        yield from ended()


def _workers(
    job: BatchJob, threads: int | None, scheduler: str | None, output: Path
) -> AbstractContextManager[Workers]:
    if scheduler is None:
        return local_workers(job, checked_threads(threads))
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(f"scheduler is an address such as tcp://host:8786, not {scheduler!r}")
    if threads is not None:
        raise InputError("a cluster's workers have their own threads: dask worker --nthreads N")
    try:
        from graphir.tools.batching.cluster import cluster_workers
    except ImportError:
        raise UnsupportedError("a cluster needs Dask: pip install 'dask[distributed]'") from None
    return cluster_workers(job, scheduler, output)


def _checked_shapes(graph: Graph, shapes: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(shapes, Mapping | None):
        raise InputError(f"shapes must be a dict by the inputs' names, not {shapes!r}")
    model = opened(graph)
    given = {
        n: TensorInfo([s] if isinstance(s, int) else s).shape for n, s in (shapes or {}).items()
    }
    declared, settled = model.inputs, with_shapes(model.inputs, by_input(given, model))
    return {name: info.shape for name, info in settled.items() if info != declared[name]}


def _numbers(name: str, given: Any) -> tuple[float, ...]:
    try:
        return tuple(np.asarray_chkfinite(given, float).ravel().tolist())
    except (TypeError, ValueError):
        raise InputError(f"{name} is a number, or one for each channel, not {given!r}") from None


def _path(name: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise InputError(f"{name} is the path of a folder, not {given!r}")
    # Or a mistaken folder named "~" would be made.
    return Path(os.path.expanduser(given))  # noqa: PTH111
