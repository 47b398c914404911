"""Every error that a file, a graph or an input can cause."""

import errno
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class GraphirError(Exception):
    """The base of graphir's errors. The message names the cause and what to do."""


class FileError(GraphirError):
    """A file is missing, damaged or of another format."""


class UnsupportedError(GraphirError):
    """A valid model needs something that graphir, or the chosen backends, cannot do."""


class GraphError(GraphirError):
    """A graph, or a layer's parameters, make no sense."""


class ShapeError(GraphError):
    """A layer's inputs do not fit it, in shape or in type."""


class InputError(GraphirError):
    """An argument has the wrong name, shape, type or value."""


class SizeError(InputError, ShapeError):
    """A call's sizes contradict each other, or a layer cannot take them."""


class OpenSizeError(GraphError):
    """Code needs the value of a size that is open. `compile` then fixes the sizes of these `names`,
    or with none all, and makes a program for each value of them."""

    def __init__(self, message: str, names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.names = frozenset(names)


class BackendError(GraphirError):
    """A backend is unknown, or cannot work on this machine."""


class UnavailableError(BackendError):
    """This machine lacks what a backend needs, so `compile` goes on with the next one."""


class FallbackWarning(UserWarning):
    """Some layers run on a slower backend than the one that was preferred."""


class error_context:  # noqa: N801 (used like a function; a class is several times quicker to enter)
    """Puts `where` before the message of a GraphirError raised inside."""

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, GraphirError):
            error.args = (f"{self._where}: {error}",)
        elif isinstance(error, MemoryError):
            raise BackendError(f"{self._where}: {out_of_memory('at this point', error)}") from None


@contextmanager
def size_needed_by(layer: str) -> Iterator[None]:
    """Names the layer in an OpenSizeError raised inside, for `explain` to show."""
    try:
        yield
    except OpenSizeError as error:
        error.args = (f"layer {layer!r} {error}",)
        raise


def out_of_memory(when: str, cause: Exception) -> BackendError:
    detail = f" ({cause})" if str(cause) else ""
    return BackendError(f"out of memory {when}{detail}; try smaller inputs, or free some memory")


@contextmanager
def memory_errors(when: str) -> Iterator[None]:
    """Turns a failed allocation, by Python or by the system, into a GraphirError."""
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        raise out_of_memory(when, error) from None


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warns at the line that called into graphir, however deep inside this is."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("graphir."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
