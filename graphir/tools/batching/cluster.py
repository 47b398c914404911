"""Hands a job's items to the workers of a Dask distributed cluster."""

import contextlib
import hashlib
import socket
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from graphir.errors import BackendError, GraphirError
from graphir.tools.batching.job import BatchJob, Outcome, Processor, Workers
from graphir.tools.tensor_files import InputFile

_RESUME = "run the job again to resume it"


class _JobPlugin(WorkerPlugin):  # type: ignore[misc]
    """Reaches each worker once, also those that join later or are restarted."""

    def __init__(self, job: BatchJob) -> None:
        self._job = job

    def setup(self, worker: object) -> None:
        self.processor = Processor(self._job)


def _process(plugin: str, path: str, data: bytes, stamp: bytes) -> Outcome:
    if (found := get_worker().plugins.get(plugin)) is None:
        raise BackendError("a worker did not get the model; install the same graphir on each")
    assert isinstance(found, _JobPlugin)
    return found.processor.process(InputFile(path, data), stamp)


@contextlib.contextmanager
def cluster_workers(job: BatchJob, address: str, output: Path) -> Iterator[Workers]:
    # A job that was killed leaves its plugin behind, and the one that resumes it replaces that.
    place = f"{socket.gethostname()}:{output.resolve()}"
    name = f"graphir-batch-{hashlib.sha256(ascii(place).encode()).hexdigest()[:16]}"
    with _faults(f"cannot reach a Dask scheduler at {address}"):
        client = Client(address, set_as_default=False)
    lost = f"the cluster at {address} failed; {_RESUME}"

    def submit(file: InputFile, stamp: bytes) -> Future[Outcome]:
        with _faults(lost), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future: Future[Outcome] = executor.submit(_process, name, file.path, file.data, stamp)
        return future

    def outcome(future: Future[Outcome]) -> Outcome:
        with _faults(lost):
            try:
                return future.result()
            except KilledWorker:
                return "each worker that took it died, perhaps for lack of memory"

    def threads() -> int:
        with _faults(lost):
            return sum(client.nthreads().values())

    try:
        executor = client.get_executor(pure=False)
        with _faults("cannot give the model to the workers; install the same graphir on each"):
            client.register_plugin(_JobPlugin(job), name=name)
        yield Workers(submit, outcome, threads)
    finally:
        if client.status == "running":
            with contextlib.suppress(Exception):
                client.unregister_worker_plugin(name)
        client.close()


@contextlib.contextmanager
def _faults(what: str) -> Iterator[None]:
    """Dask passes on whatever its transport or a worker raises."""
    try:
        yield
    except GraphirError:
        raise
    except Exception as error:
        raise BackendError(f"{what} ({str(error) or type(error).__name__})") from None
