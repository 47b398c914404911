"""Keeps Python's garbage collector out of a compilation."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing: set[int] = set()
"""The thread that has paused it, if any has."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is garbage once it is compiled. Collected only then, it never grows old enough to
    call for a sweep of the whole process, which takes longer than compiling does."""
    # If another thread has paused it and is about to resume, pausing again would be for good.
    if was_on := gc.isenabled():
        _pausing.add(threading.get_ident())
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
            _pausing.discard(threading.get_ident())
            gc.collect(0)  # At once, since the graph holds the weights as the file had them.


@contextmanager
def older_objects_spared() -> Iterator[None]:
    """Collections inside pass over all that exists now, which is mostly what was just imported."""
    # A program that has frozen objects itself wants them to stay so.
    if is_ours := not gc.get_freeze_count():
        gc.freeze()
    try:
        yield
    finally:
        if is_ours:
            gc.unfreeze()


def _resume_in_child() -> None:
    """The thread that would have resumed it does not exist there."""
    if _pausing - {threading.get_ident()}:
        _pausing.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
