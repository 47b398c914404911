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
    """A file that takes the place of `path` once it is whole, and is dropped on any failure."""
    partial = path.parent / PARTIAL_FILES.replace("*", secrets.token_hex(8))
    try:
        file = partial.open("xb")
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None
