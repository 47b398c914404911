"""Lets a large model's bytes go once its weights are packed, and reads them again if need be."""

import mmap
import os
import weakref
from collections.abc import Mapping
from pathlib import Path

import attrs
import numpy as np

from graphir.errors import FileError
from graphir.frontends.source import Source, SourceTemplate
from graphir.graph import Graph
from graphir.graph.template import Template
from graphir.host.memory import return_memory
from graphir.tensor import Array, Shape

_FEWEST_BYTES = 32 << 20


class _HeldFile:
    """An open file, which keeps its content when it is deleted, or replaced by another."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._first_stamp = self._stamp()

    def read(self) -> Array:
        if self._stamp() != self._first_stamp:
            raise FileError(
                f"this call needs another program, but {self._path} has been overwritten since it "
                "was loaded; compile it again"
            )
        with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as mapped:
            return np.frombuffer(mapped.read(), np.uint8)

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


@attrs.define(kw_only=True, eq=False)
class _RestingTemplate(Template):
    awake: Template | None
    source: Source
    """Without its bytes."""
    main: _HeldFile
    external: dict[str, _HeldFile]

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        if (awake := self.awake) is None:
            others = {name: file.read() for name, file in self.external.items()}
            source = attrs.evolve(self.source, data=self.main.read(), external_data=others)
            awake = self.awake = source.read(None)
        return awake.specialise(shapes, values)

    def rest(self) -> None:
        self.awake = None
        return_memory()


def able_to_rest(template: Template, path: Path) -> Template:
    """A template that was just read from `path`, as one that `rest` frees, if that is worth it."""
    # Windows lets nobody delete a file that is open.
    if not isinstance(template, SourceTemplate) or os.name != "posix":
        return template
    source = template.source
    names = {path: source.data} | {path.parent / n: x for n, x in source.external_data.items()}
    if sum(data.size for data in names.values()) < _FEWEST_BYTES:
        return template
    # Nor will a pipe do, or a .gir file with the model inside it.
    if not all(each.is_file() and each.stat().st_size == data.size for each, data in names.items()):
        return template
    return _RestingTemplate(
        **{field.name: getattr(template, field.name) for field in attrs.fields(Template)},
        awake=template,
        source=attrs.evolve(source, data=np.empty(0, np.uint8), external_data={}),
        main=_HeldFile(path),
        external={name: _HeldFile(path.parent / name) for name in source.external_data},
    )
