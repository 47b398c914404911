"""What the cache holds of one model. Whatever goes wrong in here costs time, never an answer."""

import contextlib
import copy
import hashlib
import pickle
from collections.abc import Sequence
from typing import Any, Self

from graphir.backends.registry import machine_key
from graphir.runtime.cache.folder import Folder
from graphir.runtime.cache.own_code import has_user_operators, is_as_imported
from graphir.runtime.cache.packs import Location, Packs
from graphir.runtime.cache.pickling import pickled, unpickled

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Smaller arrays are written again, so that a program does not need many packs.
_SHARED_FROM_BYTES = 4096
_INDEX = "where its arrays lie"


class Shelf:
    """The `repr` of a key, or of a name, must say all that it stands for, in any process."""

    def __init__(self, folder: Folder, key: object, backends: Sequence[str]) -> None:
        self._folder, self._key, self._packs = folder, repr(key), Packs(folder)
        self._machines = {name: machine_key(name) for name in backends}
        self._section: object = None

    def section(self, name: object) -> Self:
        """Its entries are apart from these, but share their arrays."""
        other = copy.copy(self)
        other._section = self._section, name
        return other

    def get(self, name: object) -> Any:
        """None if it is not there."""
        try:
            text, locations, are_deferred = self._read((self._section, name))
            return unpickled(text, self._packs.read(locations, are_deferred))
        except Exception:
            return None

    def put(self, name: object, value: object) -> None:
        with contextlib.suppress(Exception):
            if has_user_operators() or not is_as_imported():
                return
            if any(machine_key(name) != key for name, key in self._machines.items()):
                return  # Another target or device has been set since.
            text, arrays, are_deferred = pickled(value)
            if 2 * sum(x.size for x in arrays) > self._folder.limit:
                return
            self._folder.make_room(0)  # Fails early if nothing can be written.
            index: dict[bytes, Location] = {}
            with contextlib.suppress(OSError):
                index = self._read(_INDEX) if arrays else {}
            locations, new = self._packs.place(arrays, index, self._file((self._section, name)))
            self._folder.make_room(len(text) + sum(x.size for x, _ in new))
            self._packs.write(new)
            self._write((self._section, name), (text, locations, are_deferred))
            if shared := {at.checksum: at for _, at in new if at.size >= _SHARED_FROM_BYTES}:
                self._write(_INDEX, index | shared)

    def _read(self, name: object) -> Any:
        entry = self._folder.read(file := self._file(name)).tobytes()
        if entry[:_CHECKSUM_BYTES] != _checksum(file, payload := entry[_CHECKSUM_BYTES:]):
            raise OSError(f"entry {file} is damaged")
        return pickle.loads(payload)

    def _write(self, name: object, value: object) -> None:
        file, payload = self._file(name), pickle.dumps(value)
        self._folder.write(file, (_checksum(file, payload), payload))

    def _file(self, name: object) -> str:
        return hashlib.sha256(ascii((self._key, name)).encode()).hexdigest()


def _checksum(file: str, payload: bytes) -> bytes:
    return hashlib.sha256(file.encode() + payload).digest()
