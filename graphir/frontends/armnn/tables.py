"""Reads a flatbuffer's tables into dicts, by a description of their fields."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from flatbuffers.table import Table

from graphir.errors import FileError


@attrs.frozen
class Scalar:
    """A number, or a struct of them. `code` is in the notation of the struct module."""

    code: str
    default: Any = 0


@attrs.frozen
class Choice:
    """An enum of one byte, which reads as its member's name."""

    names: Sequence[str]
    default: int = 0


@attrs.frozen
class Vector:
    """Of numbers, which read as an array, or of tables, which read as a list."""

    of: str | Fields


@attrs.frozen
class Text:
    pass


@attrs.frozen
class Union:
    """A table of the kind that the Choice just before it names."""

    tables: Mapping[str, Fields]


Field: TypeAlias = "Scalar | Choice | Vector | Text | Union | Fields"
Fields: TypeAlias = Mapping[str, Field]
"""A table's fields, in the schema's order. A table that is absent reads as None."""
Record: TypeAlias = dict[str, Any]

_OFFSET_BYTES = 4
# Writers share vtables, but little else.
_MOST_READS_OF_A_BYTE = 4


class Reader:
    """The flatbuffers package verifies nothing, so a bad offset raises wherever it is followed."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        # Offsets can lead to one part again and again, and so ask for unbounded work.
        self._allowance = _MOST_READS_OF_A_BYTE * len(data)

    def root(self, fields: Fields) -> Record:
        return self._table(self._follow(0), fields)

    def _follow(self, at: int) -> int:
        offset: int = struct.unpack_from("<I", self._data, at)[0]
        return at + offset

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ValueError("its parts overlap")

    def _table(self, at: int, fields: Fields) -> Record:
        self._spend(2 * _OFFSET_BYTES)
        table, record, last = Table(self._data, at), {}, None
        for slot, (name, field) in enumerate(fields.items()):
            offset = table.Offset(4 + 2 * slot)
            wanted = field.tables.get(last or "") if isinstance(field, Union) else field
            last = record[name] = self._field(name, wanted, at + offset if offset else None)
        return record

    def _field(self, name: str, field: Field | None, at: int | None) -> Any:
        if isinstance(field, Scalar):
            if at is None:
                return field.default
            numbers = struct.unpack_from(f"<{field.code}", self._data, at)
            return numbers if len(numbers) > 1 else numbers[0]
        if isinstance(field, Choice):
            number = field.default if at is None else self._data[at]
            if number >= len(field.names):
                raise FileError(
                    f"has the unknown {name} number {number}; it is damaged, or from an Arm NN "
                    "that is newer than this graphir"
                )
            return field.names[number]
        if isinstance(field, Text):
            text = self._vector("B", at)
            self._spend(text.size)
            return text.tobytes().decode(errors="replace")
        if isinstance(field, Vector):
            return self._vector(field.of, at)
        if at is None or not isinstance(field, Mapping):
            return None
        return self._table(self._follow(at), field)

    def _vector(self, of: str | Fields, at: int | None) -> Any:
        start, count = 0, 0
        if at is not None:
            start = self._follow(at) + _OFFSET_BYTES
            (count,) = struct.unpack_from("<I", self._data, start - _OFFSET_BYTES)
        if isinstance(of, str):
            return np.frombuffer(self._data, f"<{of}", count, start)
        self._spend(count)
        places = range(start, start + _OFFSET_BYTES * count, _OFFSET_BYTES)
        return [self._table(self._follow(place), of) for place in places]
