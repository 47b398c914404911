"""Finds a call of `compile` in the cache, or puts its result there."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from graphir.backends.registry import MACHINE_KEYS, machine_key
from graphir.errors import GraphirError, error_context
from graphir.graph.template import Template
from graphir.host import allowed_cores
from graphir.runtime.cache.folder import Folder
from graphir.runtime.cache.own_code import code_digest, has_user_operators
from graphir.runtime.cache.shelf import Shelf
from graphir.runtime.cache.sources import SourceFile
from graphir.runtime.cache.stand_ins import LazyTemplate, description_of
from graphir.runtime.program import Program

if TYPE_CHECKING:
    from graphir.frontends.loading import ModelFile

# A larger model that may need more programs keeps its files open, not their bytes.
_RESTS_FROM_BYTES = 32 << 20
_EXTERNAL, _MODEL = "names of external data", "model"


class Stored(NamedTuple):
    description: dict[str, Any]
    program: Program | None
    """None if there is one for each case."""


@attrs.frozen
class FileRecipe:
    """Stands for a ModelFile, whose module imports the graph."""

    path: Path
    stamp: tuple[int, int]
    signature: str | None

    def file(self) -> ModelFile:
        from graphir.frontends.loading import ModelFile

        return ModelFile(self.path, self.stamp, signature=self.signature)

    def template(self) -> Template:
        return self.file().template()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.file().__reduce__()


class Request:
    """To compile a file with options that are all in the key."""

    shelf: Shelf
    """Of the file with its external data, once those are known."""

    def __init__(
        self,
        path: Path,
        signature: str | None,
        folder: Folder,
        key: object,
        threads: int,
        backends: Sequence[str],
    ) -> None:
        self.threads, self.backends = threads, backends
        self._main, self._folder, self._began = SourceFile(path), folder, time.time_ns()
        self._key = key, signature, self._main.digest
        self._external: dict[str, SourceFile] = {}
        self.recipe = FileRecipe(path, self._main.stamp[2:4], signature)

    @staticmethod
    def of(
        model: object, backends: object, given: Mapping[str, Any], signature: object
    ) -> Request | None:
        """None if the result could depend on anything that the key cannot hold."""
        if not isinstance(model, str | os.PathLike) or not isinstance(signature, str | None):
            return None
        names = list(backends) if isinstance(backends, list | tuple) else backends
        names = [names] if isinstance(names, str) else names
        if (keyed := ["cpu_simd"] if names is None else _keyed(names)) is None:
            return None
        options = dict(given)
        if options["threads"] is None:
            options["threads"] = allowed_cores()
        if options["passes"] is not None or has_user_operators():
            return None
        if not all(type(x) in (int, bool, str, type(None)) for x in options.values()):
            return None
        with contextlib.suppress(OSError, ValueError, TypeError, ImportError, GraphirError):
            path, folder = Path(model).absolute(), Folder()
            # What PyTorch makes of its files depends on more than they hold.
            if folder.limit and path.suffix.lower() != ".pt2" and (code := code_digest()):
                key = code, [*map(machine_key, keyed)], repr(names), options
                return Request(path, signature, folder, key, options["threads"], keyed)
        return None

    def find(self) -> Stored | None:
        with contextlib.suppress(OSError, GraphirError):
            if (names := Shelf(self._folder, self._key, self.backends).get(_EXTERNAL)) is not None:
                self._open_external(names)
                stored: Stored | None = self.shelf.get(_MODEL)
                if stored and stored.program is None and not self._rests():
                    for file in (self._main, *self._external.values()):
                        file.move_to_memory()
                return stored
        return None

    def lazy_template(self, description: dict[str, Any]) -> LazyTemplate:
        read = partial(_read, self.recipe, self._main, self._external)
        return LazyTemplate(**description, origin=self.recipe, read=read, rests=self._rests())

    def adopt(self, template: Template) -> Template | None:
        """What to compile in place of a template that has just been read from the path.

        None if it must not be cached, as when a file changed while it was read.
        """
        from graphir.frontends.gir import MAGIC

        with contextlib.suppress(OSError):
            with self._main.path.open("rb") as file:
                is_gir = file.read(len(MAGIC)) == MAGIC
            source = getattr(template, "source", None)
            external = source.external_data if source and not is_gir else {}
            self._open_external(list(external))
            is_sound = all(x.holds(external[n], self._began) for n, x in self._external.items())
            if is_sound and self._main.is_unchanged() and not (is_gir and _has_user_layers()):
                if is_gir or not self._rests():
                    return template
                return attrs.evolve(self.lazy_template(description_of(template)), awake=template)
        return None

    def store(self, template: Template, program: Program | None) -> None:
        self.shelf.put(_MODEL, Stored(description_of(template), program))
        Shelf(self._folder, self._key, self.backends).put(_EXTERNAL, list(self._external))

    def _open_external(self, names: list[str]) -> None:
        self._external = {name: SourceFile(self._main.path.parent / name) for name in names}
        digests = [(name, file.digest) for name, file in self._external.items()]
        self.shelf = Shelf(self._folder, (self._key, digests), self.backends)

    def _rests(self) -> bool:
        """Windows lets nobody delete a file that is open."""
        size = sum(file.stamp.size for file in (self._main, *self._external.values()))
        return size >= _RESTS_FROM_BYTES and os.name == "posix"


def _keyed(names: object) -> list[str] | None:
    """The backends whose programs can be kept, if the others are at most a last `ref`."""
    if not isinstance(names, list) or not all(type(name) is str for name in names):
        return None
    keyed = names[:-1] if "ref" in names[-1:] else names
    return keyed if keyed and MACHINE_KEYS.keys() >= set(keyed) else None


def _read(recipe: FileRecipe, main: SourceFile, external: dict[str, SourceFile]) -> Template:
    others = {name: np.frombuffer(file.read(), np.uint8) for name, file in external.items()}
    data = memoryview(main.read())
    with error_context(str(recipe.path)):
        return attrs.evolve(recipe.file(), external_data=others).parse(data)


def _has_user_layers() -> bool:
    """A .gir file may name any of them."""
    from graphir.layers import Layer

    kinds: list[type] = [Layer]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return not all(kind.__module__.startswith("graphir.") for kind in kinds)
