"""Writing files so that none is ever seen half-written, and reading those that users name."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from graphir.errors import FileError

LFS_POINTER = b"version https://git-lfs"
PARTIAL_FILES = ".graphir-*.partial"
"""The names of files while they are written. A process that is killed leaves one behind."""


def read_file(path: Path) -> bytes:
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
        with path.open("wb") if is_special else _swapped_in(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None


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
