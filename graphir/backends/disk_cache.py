"""Compiled code kept between processes. A cache that fails costs time, never an answer."""

import contextlib
import hashlib
import math
import os
import stat
import tempfile
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DEFAULT_MEGABYTES = 256
# Only files that end like this are ever deleted, whatever folder the user has named.
_SUFFIX = ".cached"
# Listing a folder is slow, so a process does it once for each such share of the limit it writes.
_TRIM_SHARE = 1 / 8

_written_since_trim: dict[Path, float] = {}


class DiskCache:
    """Entries are checksummed with their key, and appear whole or not at all."""

    def __init__(self, section: str) -> None:
        root = os.environ.get("GRAPHIR_CACHE_DIR") or platformdirs.user_cache_dir("graphir")
        self._folder = Path(os.path.expanduser(root)) / section  # noqa: PTH111
        self._limit = _limit_in_bytes()

    def read(self, key: str) -> bytes | None:
        path = self._folder / (key + _SUFFIX)
        try:
            if not (self._limit and self._is_private() and path.is_file()):
                return None
            with path.open("rb") as file:
                entry = file.read() if _is_ours(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum != _checksum(key, payload):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return payload

    def write(self, key: str, payload: bytes) -> None:
        if len(entry := _checksum(key, payload) + payload) > self._limit:
            return
        with contextlib.suppress(OSError):
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._is_private():
                return
            self._make_room(len(entry))
            descriptor, name = tempfile.mkstemp(dir=self._folder, suffix=_SUFFIX)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(entry)
                Path(name).replace(self._folder / (key + _SUFFIX))
            finally:
                Path(name).unlink(missing_ok=True)

    def _make_room(self, wanted: int) -> None:
        """Deletes the entries that were used longest ago, until the next writes will fit."""
        allowance = max(self._limit * _TRIM_SHARE, wanted)
        written = _written_since_trim.get(self._folder, math.inf) + wanted
        if written > self._limit * _TRIM_SHARE:
            entries = []
            for path in self._folder.glob(f"*{_SUFFIX}"):
                with contextlib.suppress(OSError):
                    entries.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
            total = sum(size for _, size, _ in entries)
            for _, size, path in sorted(entries):
                if total + allowance > self._limit:
                    with contextlib.suppress(OSError):
                        path.unlink()
                    total -= size
            written = wanted
        _written_since_trim[self._folder] = written

    def _is_private(self) -> bool:
        """Entries get executed, so a cache that other users can write to is left alone."""
        root_is_open = hasattr(os, "geteuid") and self._folder.parent.stat().st_mode & stat.S_IWOTH
        return _is_ours(self._folder.stat()) and not root_is_open


def _is_ours(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (0, os.geteuid()) and not is_shared


def _limit_in_bytes() -> int:
    try:
        return max(int(float(os.environ["GRAPHIR_CACHE_MB"]) * 2**20), 0)
    except (KeyError, ValueError, OverflowError):
        return _DEFAULT_MEGABYTES * 2**20


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
