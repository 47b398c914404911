"""Shows how far a long job has come."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich import console, progress

T = TypeVar("T")


class Progress:
    """A bar on stderr for each stage. `wanted` is None to show them on a terminal only."""

    def __init__(self, wanted: bool | None) -> None:
        self._tasks: dict[str, progress.TaskID] = {}
        stderr = console.Console(stderr=True)
        self._bars = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=stderr,
            disable=not (stderr.is_interactive if wanted is None else wanted),
        )

    def __enter__(self) -> "Progress":
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def through(self, stage: str, items: Sequence[T]) -> Iterator[T]:
        """A stage that comes again starts its bar anew."""
        if not items:
            return
        if stage not in self._tasks:
            self._tasks[stage] = self._bars.add_task(stage)
        self._bars.reset(task := self._tasks[stage], total=len(items))
        for item in items:
            yield item
            self._bars.advance(task)
