"""Every error that a file, a graph or an input can cause."""

from collections.abc import Iterator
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


class BackendError(GraphirError):
    """A backend is unknown, or cannot work on this machine."""


class UnavailableError(BackendError):
    """This machine lacks what a backend needs, so `compile` goes on with the next one."""


class FallbackWarning(UserWarning):
    """Some layers run on a slower backend than the one that was preferred."""


@contextmanager
def error_context(where: str) -> Iterator[None]:
    """Puts `where` before the message of a GraphirError raised inside."""
    try:
        yield
    except GraphirError as error:
        error.args = (f"{where}: {error}",)
        raise
