"""One line on a terminal that tells how far a long compilation has come."""

import contextlib
import sys
import time
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN = 0.1


class _Line:
    def __init__(self) -> None:
        self._start, self._width = time.monotonic(), 0
        self._due = self._start + _QUIET_SECONDS

    def show(self, text: str) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN
            self.write(f"graphir is compiling, {now - self._start:.0f} s: {text}")

    def write(self, text: str) -> None:
        if text or self._width:
            with contextlib.suppress(OSError, ValueError):
                print(f"{text:<{self._width}}", end="\r", file=sys.stderr, flush=True)
        self._width = len(text)


_line = ContextVar[_Line | None]("line", default=None)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """The line is wiped at the end. Files and pipes get none."""
    if _line.get() is not None or not _is_terminal():
        yield
        return
    token = _line.set(line := _Line())
    try:
        yield
    finally:
        _line.reset(token)
        line.write("")


def counted(items: Collection[T], kind: str) -> Iterator[T]:
    line = _line.get()
    for number, item in enumerate(items, 1):
        if line:
            line.show(f"{kind} {number} of {len(items)}")
        yield item
    if line:
        line.write("")  # A warning may follow.


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False
