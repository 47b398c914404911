"""What is done to each item, on whichever machine does it."""

import hashlib
import io
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import attrs

from graphir.errors import GraphirError
from graphir.frontends import gir
from graphir.runtime.compiler import compile
from graphir.runtime.model import Model
from graphir.tensor import Shape
from graphir.tools.images import Preprocessing
from graphir.tools.tensor_files import InputFile, read_inputs, write_npz

Outcome = bytes | str
"""An item's .npz file, or why it has none."""


@attrs.frozen(kw_only=True)
class BatchJob:
    """It holds the model as a .gir file, so a worker needs none of the caller's files."""

    model: bytes = attrs.field(repr=False)
    shapes: dict[str, Shape]
    preprocessing: Preprocessing
    options: dict[str, Any]
    """For `compile`."""

    def settings(self) -> dict[str, Any]:
        """All that decides an item's result, besides the item."""
        return {
            "model": hashlib.sha256(self.model).hexdigest(),
            "shapes": self.shapes,
            **attrs.asdict(self.preprocessing),
            **self.options,
        }


class Processor:
    """Compiles a job's model once. Many threads may then work on an item each."""

    def __init__(self, job: BatchJob) -> None:
        self._job = job
        self._model: Model | None = None
        self._may_have_state = True
        self._lock = threading.Lock()

    def model(self) -> Model:
        with self._lock:
            if self._model is None:
                template = gir.read(memoryview(self._job.model))
                self._model = compile(template, threads=1, **self._job.options)
            return self._model

    def process(self, file: InputFile, stamp: bytes) -> Outcome:
        """A fault of the item is returned. One of the model or the options is raised."""
        model, job = self.model(), self._job
        try:
            feeds = read_inputs([file], model.inputs, job.shapes, job.preprocessing)
            # Items take turns at a state. A model with open sizes shows one only once it has run.
            with self._lock if self._may_have_state else nullcontext():
                model.reset_state()
                outputs = model.run(feeds)
                self._may_have_state = bool(model.state)
            write_npz(result := io.BytesIO(), outputs, stamp)
        except GraphirError as error:
            return str(error)
        except MemoryError:
            return "out of memory"
        return result.getvalue()


class Workers(NamedTuple):
    """The threads that items are handed to, here or on a cluster."""

    submit: Callable[[InputFile, bytes], Future[Outcome]]
    outcome: Callable[[Future[Outcome]], Outcome]
    threads: Callable[[], int]


@contextmanager
def local_workers(job: BatchJob, threads: int) -> Iterator[Workers]:
    """Each thread takes whole items, so that decoding is shared out too."""
    processor = Processor(job)
    with processor.model():
        pool = ThreadPoolExecutor(threads, "graphir-batch")
        try:
            yield Workers(
                submit=lambda file, stamp: pool.submit(processor.process, file, stamp),
                outcome=Future.result,
                threads=lambda: threads,
            )
        finally:
            pool.shutdown(cancel_futures=True)
