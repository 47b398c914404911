"""Knows a model's files by their content, without reading a large one at every start."""

import hashlib
import os
import time
import weakref
from pathlib import Path
from typing import NamedTuple

from graphir.backends.disk_cache import DiskCache
from graphir.errors import FileError
from graphir.host.files import note_input
from graphir.runtime.locks import fork_safe_lock
from graphir.tensor import Array

SECTION = "digests"

_REMEMBERED_FROM_BYTES = 1 << 20
# A second change within one tick of the file system's clock would leave no trace.
_SETTLED_AFTER_NS = 2 * 10**9
# FAT and read-only images have coarse times, which do not tell of every change.
_COARSE_NS = 10**7


class _Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    modified: int
    changed: int
    """Set by the system at each write or rename. No copy can restore it, as it can `modified`."""

    @staticmethod
    def of(file: int | Path) -> "_Stamp":
        x = os.stat(file)  # noqa: PTH116
        return _Stamp(x.st_dev, x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns)

    def tells_changes_from(self, moment: int) -> bool:
        """On Windows, `changed` is when the file was made."""
        is_fine = os.name == "posix" and bool(self.inode and self.changed % _COARSE_NS)
        return is_fine and self.changed < moment - _SETTLED_AFTER_NS


class SourceFile:
    """An open file, which keeps its content when it is deleted, or replaced by another."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():  # A pipe can be read only once.
            raise FileNotFoundError(path)
        note_input(path)
        self.path, self._file, self._opened_at = path, path.open("rb", buffering=0), time.time_ns()
        self._close = weakref.finalize(self, self._file.close)
        self._content: bytes | None = None
        self._lock = fork_safe_lock()
        self.stamp = _Stamp.of(self._file.fileno())
        self.digest = self._known_digest()

    def is_unchanged(self) -> bool:
        """Whether whoever read the path since this was opened got the content of `digest`."""
        return _Stamp.of(self.path) == self.stamp and (
            self.stamp.tells_changes_from(self._opened_at) or self._hashed() == self.digest
        )

    def holds(self, data: Array, read_after: int) -> bool:
        """For bytes that were read from the path before this was opened."""
        is_settled = self.stamp.tells_changes_from(read_after) and data.size == self.stamp.size
        return is_settled or hashlib.sha256(data.data).digest() == self.digest

    def read(self) -> bytes:
        if self._content is not None:
            return self._content
        with self._lock:
            self._file.seek(0)
            content = self._file.readall()
        is_same = _Stamp.of(self._file.fileno()) == self.stamp
        is_same &= (
            self.stamp.tells_changes_from(self._opened_at) and len(content) == self.stamp.size
        )
        if not is_same and hashlib.sha256(content).digest() != self.digest:
            raise FileError(
                f"this call needs another program, but {self.path} has been overwritten since it "
                "was loaded; compile it again"
            )
        return content

    def move_to_memory(self) -> None:
        self._content = self.read()
        self._close()

    def _known_digest(self) -> bytes:
        is_telling = self.stamp.tells_changes_from(self._opened_at)
        if self.stamp.size < _REMEMBERED_FROM_BYTES or not is_telling:
            return self._hashed()
        known = DiskCache(SECTION)
        key = hashlib.sha256(ascii((str(self.path), self.stamp)).encode()).hexdigest()
        if (digest := known.read(key)) is None:
            digest = self._hashed()
            if _Stamp.of(self._file.fileno()) != self.stamp:
                raise OSError(f"{self.path} is being written")
            known.write(key, digest)
        return digest

    def _hashed(self) -> bytes:
        self._file.seek(0)
        return hashlib.file_digest(self._file, "sha256").digest()
