"""The files of the program cache. Each appears whole, and is never changed afterwards."""

import contextlib
import mmap
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from graphir.backends.disk_cache import SUFFIX, cache_root, is_ours, is_private, limit_in_bytes
from graphir.backends.handles import aligned_bytes
from graphir.tensor import Array

SECTION = "programs"

_DEFAULT_MEGABYTES = 8192
_PARTIAL = f".partial{SUFFIX}"
_ABANDONED_AFTER_SECONDS = 600
# Each mapping keeps a file descriptor.
_MAPPED_FROM_BYTES = 1 << 20
_OPEN_FILES = Path("/proc/self/fd")


def program_limit() -> int:
    """In bytes. Turning the cache of machine code off turns this one off too."""
    return limit_in_bytes() and limit_in_bytes("GRAPHIR_PROGRAM_CACHE_MB", _DEFAULT_MEGABYTES)


class Folder:
    """Its methods raise OSError for whatever is missing, untrusted or cannot be done."""

    def __init__(self) -> None:
        self._path, self.limit = (cache_root() / SECTION).absolute(), program_limit()

    def read(self, name: str) -> Array:
        """Bytes that outlast the file. Processes share them, and Windows gets a copy, since it
        lets nobody delete a file that is mapped."""
        path = self._path / (name + SUFFIX)
        if not (is_private(self._path) and path.is_file()):
            raise FileNotFoundError(path)
        with path.open("rb") as file:
            if not is_ours(status := os.fstat(file.fileno())):
                raise PermissionError(path)
            if status.st_size >= _MAPPED_FROM_BYTES and os.name == "posix":
                data = np.frombuffer(_mapped(file), np.uint8)
            else:
                data = aligned_bytes(status.st_size)
                data = data[: file.readinto(data.data)]
        with contextlib.suppress(OSError):
            os.utime(path)
        return data

    def make_room(self, count: int) -> None:
        """Deletes what was used longest ago. No entry may take over half of the limit."""
        for folder in (self._path.parent, self._path):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (is_private(self._path) and os.access(self._path, os.W_OK)):
            raise PermissionError(self._path)
        if 2 * count > min(self.limit, shutil.disk_usage(self._path).free):
            raise OSError("no room")
        files = []
        for path in self._path.glob(f"*{SUFFIX}"):
            with contextlib.suppress(OSError):
                age = time.time() - (status := path.stat()).st_mtime
                if path.name.endswith(_PARTIAL) and age > _ABANDONED_AFTER_SECONDS:
                    path.unlink()
                else:
                    files.append((status.st_mtime_ns, status.st_size, path))
        total = count + sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if total > self.limit:
                with contextlib.suppress(OSError):
                    path.unlink()
                total -= size

    def write(self, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        partial = self._path / (secrets.token_hex(8) + _PARTIAL)
        try:
            with _created(partial) as file:
                file.writelines(pieces)
            partial.replace(self._path / (name + SUFFIX))
        finally:
            partial.unlink(missing_ok=True)


def _mapped(file: BinaryIO) -> mmap.mmap:
    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    with contextlib.suppress(OSError, AttributeError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


@contextlib.contextmanager
def _created(path: Path) -> Iterator[BinaryIO]:
    """On Linux the file gets its name only once it is whole, so a kill leaves nothing behind."""
    nameless = None
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with contextlib.suppress(OSError):
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o644)
    if nameless is None:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
            yield file
        return
    with os.fdopen(nameless, "wb") as file:
        yield file
        file.flush()
        # Python follows the link only if it is given a descriptor, which a full path ignores.
        os.link(_OPEN_FILES / str(nameless), path, src_dir_fd=nameless)
