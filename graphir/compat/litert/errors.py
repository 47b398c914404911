"""LiteRT raises Python's own exceptions. Here they are GraphirErrors too."""

from graphir import GraphirError


class ArgumentError(GraphirError, ValueError):
    """A file, an index or an array is not what it must be."""


class InterpreterError(GraphirError, RuntimeError):
    """The model cannot be prepared or run."""
