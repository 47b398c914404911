"""Compiled code kept between processes. A cache that fails costs time, never an answer."""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class DiskCache:
    """Entries are checksummed with their key, and appear whole or not at all."""

    def __init__(self, section: str) -> None:
        root = os.environ.get("GRAPHIR_CACHE_DIR") or platformdirs.user_cache_dir("graphir")
        self._folder = Path(root) / section

    def read(self, key: str) -> bytes | None:
        try:
            entry = (self._folder / key).read_bytes() if self._is_private() else b""
        except OSError:
            return None
        checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        return payload if checksum == _checksum(key, payload) else None

    def write(self, key: str, payload: bytes) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(dir=self._folder, suffix=".part")
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(_checksum(key, payload) + payload)
                Path(name).replace(self._folder / key)
            finally:
                Path(name).unlink(missing_ok=True)

    def _is_private(self) -> bool:
        """Entries get executed, so a folder that other users can write to is not read."""
        if not hasattr(os, "geteuid"):
            return True
        status = self._folder.stat()
        shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return status.st_uid in (0, os.geteuid()) and not shared


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
