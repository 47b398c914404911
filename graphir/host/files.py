"""Writing files so that none is ever seen half-written, and reading those that users name."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from graphir.errors import FileError

LFS_POINTER = b"version https://git-lfs"
PARTIAL_FILES = ".graphir-*.partial"
"""The names of files while they are written. A process that is killed leaves one behind."""

_inputs = ContextVar[set[object] | None]("inputs", default=None)


@contextmanager
def sparing_inputs() -> Iterator[None]:
    """In here, `replacing` refuses every file that has been read or noted, under any name."""
    outer = _inputs.get()
    token = _inputs.set(set() if outer is None else outer)
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: Path) -> None:
    """For a file that is read by other means than `read_file`."""
    if (inputs := _inputs.get()) is not None:
        with suppress(OSError, ValueError):
            inputs.add(_identity(path))


def read_file(path: Path) -> bytes:
    note_input(path)
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if data.startswith(LFS_POINTER):
        raise FileError(f"{path} is a Git LFS pointer; fetch the file with `git lfs pull`")
    return data


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole, and is dropped on any failure.

    A link keeps leading to it. A pipe or a device, such as /dev/stdout, is only written to.
    """
    try:
        is_special = path.exists() and not path.is_file()
        if path.is_file() and _identity(path) in (_inputs.get() or ()):
            raise FileError(f"{path} is an input, and would be lost; give the output another name")
        with path.open("wb") if is_special else _swapped_in(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None


def _identity(path: Path) -> object:
    """Some network drives do not number their files."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


@contextmanager
def _swapped_in(path: Path) -> Iterator[BinaryIO]:
    partial = path.parent / PARTIAL_FILES.replace("*", secrets.token_hex(8))
    file = partial.open("xb")
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
