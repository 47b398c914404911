"""The folder of items, and the folder of results that remembers what has been done."""

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from graphir.errors import FileError, InputError
from graphir.host.files import PARTIAL_FILES, replacing

_SETTINGS_FILE = ".graphir-batch.json"
_LOCK_FILE = ".graphir-batch.lock"
_STAMP_PREFIX = b"graphir batch "


def find_items(folder: Path, output: Path) -> list[str]:
    """The files under `folder` that are not hidden, in order, as paths relative to it."""
    items = []
    with _system_errors("cannot list"):
        # A link may lead to a folder that has been seen, or to the results.
        seen = {output.resolve()}
        if folder.resolve() in seen:
            raise InputError(f"the results need a folder of their own, not {folder} itself")
        for parent, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
            if (real := Path(parent).resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = _visible(folders)
            inner = Path(parent).relative_to(folder)
            items += [(inner / name).as_posix() for name in _visible(files)]
    if not items:
        raise FileError(f"there is no file in {folder}; it should hold pictures or arrays")
    return items


class Results:
    """An item is done if its result ends in the stamp of this job and of the item as it is now.

    A result appears whole or not at all, so nothing else need survive a kill.
    """

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._folder = folder
        self._settings = json.dumps(settings, indent=1, default=lambda backend: backend.name)
        self._is_recorded = False

    @contextlib.contextmanager
    def claimed(self, items: Iterable[str]) -> Iterator[None]:
        """Keeps other jobs out of the folder, and clears away what a killed one left."""
        import filelock

        lock = filelock.FileLock(self._folder / _LOCK_FILE, blocking=False)
        with contextlib.ExitStack() as held:
            with _system_errors("cannot write to"):
                self._folder.mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(lock)
                except filelock.Timeout:
                    raise FileError(f"another job is writing to {self._folder}") from None
                self._check_settings()
                for folder in {self._folder, *(self._path(item).parent for item in items)}:
                    for partial in folder.glob(PARTIAL_FILES):
                        partial.unlink()
            yield

    def stamp(self, file: Path) -> bytes:
        with _system_errors("cannot read"):
            status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FileError(f"{file} is a pipe, a socket or a device, not a file")
        facts = f"{self._settings} {status.st_size} {status.st_mtime_ns}"
        return _STAMP_PREFIX + hashlib.sha256(facts.encode()).hexdigest()[:32].encode()

    def keep_if_current(self, item: str, stamp: bytes) -> bool:
        """Whether the item is done. The result of what it was before is removed."""
        path = self._path(item)
        with _system_errors("cannot use the name"), contextlib.suppress(FileNotFoundError):
            with path.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - len(stamp), 0))
                found = file.read()
            if found == stamp:
                return True
            if found.startswith(_STAMP_PREFIX):
                path.unlink()
        return False

    def write(self, item: str, result: bytes) -> None:
        # Until there is a result, a mistaken option may be put right.
        if not self._is_recorded:
            with replacing(self._folder / _SETTINGS_FILE) as file:
                file.write(self._settings.encode())
            self._is_recorded = True
        with _system_errors("cannot write to"):
            self._path(item).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._path(item)) as file:
            file.write(result)

    def _path(self, item: str) -> Path:
        # The item keeps its extension, or cat.png and cat.jpg would share a result.
        return self._folder / f"{item}.npz"

    def _check_settings(self) -> None:
        file, ours = self._folder / _SETTINGS_FILE, json.loads(self._settings)
        if not file.exists():
            return
        try:
            theirs = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError):
            raise FileError(f"{file} is damaged; delete it, and run the job again") from None
        if changed := [name for name in ours if theirs.get(name) != ours[name]]:
            raise InputError(
                f"{self._folder} holds the results of a job that differs in {', '.join(changed)}; "
                "delete that folder, or name another"
            )
        self._is_recorded = True


def _visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def _raise(error: OSError) -> None:
    raise error


@contextlib.contextmanager
def _system_errors(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"{what} {error.filename}: {error.strerror or error}") from None
