"""Compiled code kept between processes. A cache that fails costs time, never an answer."""

import contextlib
import hashlib
import math
import os
import stat
import tempfile
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DEFAULT_MEGABYTES = 256
# Only files that end like this are ever deleted, whatever folder the user has named.
SUFFIX = ".cached"
# Listing a folder is slow, so a process does it once for each such share of the limit it writes.
_TRIM_SHARE = 1 / 8

_written_since_trim: dict[Path, float] = {}


class DiskCache:
    """Entries are checksummed with their key, and appear whole or not at all."""

    def __init__(self, section: str) -> None:
        self._folder = cache_root() / section
        self._limit = limit_in_bytes()

    def read(self, key: str) -> bytes | None:
        path = self._folder / (key + SUFFIX)
        try:
            if not (self._limit and is_private(self._folder) and path.is_file()):
                return None
            with path.open("rb") as file:
                entry = file.read() if is_ours(os.fstat(file.fileno())) else b""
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
            if not is_private(self._folder):
                return
            self._make_room(len(entry))
            descriptor, name = tempfile.mkstemp(dir=self._folder, suffix=SUFFIX)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(entry)
                Path(name).replace(self._folder / (key + SUFFIX))
            finally:
                Path(name).unlink(missing_ok=True)

    def _make_room(self, wanted: int) -> None:
        """Deletes the entries that were used longest ago, until the next writes will fit."""
        allowance = max(self._limit * _TRIM_SHARE, wanted)
        written = _written_since_trim.get(self._folder, math.inf) + wanted
        if written > self._limit * _TRIM_SHARE:
            entries = []
            for path in self._folder.glob(f"*{SUFFIX}"):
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


def cache_root() -> Path:
    if not (root := os.environ.get("GRAPHIR_CACHE_DIR")):
        import platformdirs

        root = platformdirs.user_cache_dir("graphir")
    return Path(os.path.expanduser(root))  # noqa: PTH111


def is_private(section: Path) -> bool:
    """Entries get executed, so a cache that other users can write to is left alone."""
    root_is_open = hasattr(os, "geteuid") and section.parent.stat().st_mode & stat.S_IWOTH
    return is_ours(section.stat()) and not root_is_open


def is_ours(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (0, os.geteuid()) and not is_shared


def limit_in_bytes(variable: str = "GRAPHIR_CACHE_MB", megabytes: int = _DEFAULT_MEGABYTES) -> int:
    try:
        return max(int(float(os.environ[variable]) * 2**20), 0)
    except (KeyError, ValueError, OverflowError):
        return megabytes * 2**20


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
