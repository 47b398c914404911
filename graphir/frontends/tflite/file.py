"""A TFLite flatbuffer as plain, checked records. No other module reads the schema."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import attrs
import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from graphir.errors import FileError, error_context
from graphir.frontends.operator_scope import damage_reported
from graphir.frontends.tflite.tensors import FileTensor, read_tensor
from graphir.limits import check_layer_count
from graphir.tensor import Array

_SCHEMA_VERSION = 3
_BUILTIN_CODE_SLOT = 10


@attrs.frozen(kw_only=True)
class OperatorRecord:
    """One operator. Tensors are indices into its subgraph's; -1 is an omitted input."""

    kind: str
    """The builtin operator's name in the schema, or the custom operator's own."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Mapping[str, Any]
    custom_options: bytes


@attrs.frozen(kw_only=True)
class Subgraph:
    tensors: tuple[FileTensor, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: tuple[OperatorRecord, ...]

    def name_of(self, operator: OperatorRecord) -> str:
        """Operators have no names in the file, so each goes by its first output's."""
        return self.tensors[operator.outputs[0]].name if operator.outputs else operator.kind.lower()


@attrs.frozen(kw_only=True)
class Signature:
    """An entry point: a subgraph, with names for its inputs' and outputs' indices."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class File:
    """Reads each subgraph when it is first asked for. Weights stay in `data`."""

    def __init__(self, data: memoryview) -> None:
        self._bytes = np.frombuffer(data, np.uint8)
        self._subgraphs: dict[int, Subgraph] = {}
        with damage_reported():
            self._model = tflite.Model.GetRootAs(data)
            if (version := self._model.Version()) != _SCHEMA_VERSION:
                raise FileError(f"has TFLite schema version {version}, not {_SCHEMA_VERSION}")
            codes = self._tables(self._model.OperatorCodes, self._model.OperatorCodesLength())
            self._kinds = [_kind(code) for code in codes]

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._subgraphs:
            with damage_reported():
                _check_index("subgraph", index, self._model.SubgraphsLength())
                self._subgraphs[index] = self._read_subgraph(self._model.Subgraphs(index))
        return self._subgraphs[index]

    def signatures(self) -> dict[str, Signature]:
        def ports(getter: Callable[[int], Any], count: int) -> dict[str, int]:
            return {_text(port.Name()): port.TensorIndex() for port in self._tables(getter, count)}

        with damage_reported():
            tables = self._tables(self._model.SignatureDefs, self._model.SignatureDefsLength())
            return {
                _text(table.SignatureKey()): Signature(
                    subgraph=table.SubgraphIndex(),
                    inputs=ports(table.Inputs, table.InputsLength()),
                    outputs=ports(table.Outputs, table.OutputsLength()),
                )
                for table in tables
            }

    def metadata(self) -> dict[str, str]:
        """The entries that are text. Others hold flatbuffers, each with a schema of its own."""
        entries = {}
        with damage_reported():
            for entry in self._tables(self._model.Metadata, self._model.MetadataLength()):
                # Tools that strip a file leave entries behind whose buffers are gone.
                with suppress(FileError, UnicodeDecodeError):
                    text = self._buffer(entry.Buffer()).tobytes().decode().rstrip("\0")
                    if "\0" not in text:
                        entries[_text(entry.Name())] = text
        return entries

    def _tables(self, getter: Callable[[int], Any], count: int) -> Iterator[Any]:
        if 4 * count > self._bytes.size:
            raise FileError(f"is damaged: a list of {count} entries cannot fit in it")
        return map(getter, range(count))

    def _read_subgraph(self, table: Any) -> Subgraph:
        tensors: list[FileTensor] = []
        count = table.TensorsLength()
        operators = self._tables(table.Operators, table.OperatorsLength())
        check_layer_count(table.OperatorsLength())
        inputs = _indices(table.InputsAsNumpy(), count)
        outputs = _indices(table.OutputsAsNumpy(), count)
        if len(set(inputs)) < len(inputs):
            raise FileError(f"is damaged: the inputs {inputs} repeat a tensor")
        tables = list(self._tables(table.Tensors, count))
        for tensor, name in zip(tables, _names(tables, inputs + outputs), strict=True):
            with error_context(f"tensor {name!r}"):
                tensors.append(read_tensor(tensor, name, self._buffer(tensor.Buffer())))
        return Subgraph(
            tensors=tuple(tensors),
            inputs=inputs,
            outputs=outputs,
            operators=tuple(self._read_operator(operator, count) for operator in operators),
        )

    def _read_operator(self, table: Any, tensor_count: int) -> OperatorRecord:
        _check_index("operator code", table.OpcodeIndex(), len(self._kinds))
        custom = self._stored(
            table.CustomOptionsAsNumpy(),
            table.LargeCustomOptionsOffset(),
            table.LargeCustomOptionsSize(),
        )
        return OperatorRecord(
            kind=self._kinds[table.OpcodeIndex()],
            inputs=_indices(table.InputsAsNumpy(), tensor_count, lowest=-1),
            outputs=_indices(table.OutputsAsNumpy(), tensor_count),
            intermediates=_indices(table.IntermediatesAsNumpy(), tensor_count),
            options=_options("BuiltinOptions", table.BuiltinOptionsType(), table.BuiltinOptions())
            | _options("BuiltinOptions2", table.BuiltinOptions2Type(), table.BuiltinOptions2()),
            custom_options=custom.tobytes(),
        )

    def _buffer(self, index: int) -> Array:
        if index == 0:  # By convention the empty one, which some writers leave out.
            return self._bytes[:0]
        _check_index("buffer", index, self._model.BuffersLength())
        buffer = self._model.Buffers(index)
        return self._stored(buffer.DataAsNumpy(), buffer.Offset(), buffer.Size())

    def _stored(self, inside: Array | int, offset: int, size: int) -> Array:
        """Bytes that lie in the flatbuffer, or else behind it, as in models of over 2 GB."""
        if not isinstance(inside, int):
            return inside
        if offset <= 1:
            return self._bytes[:0]
        if offset + size > self._bytes.size:
            raise FileError(
                f"{size} bytes at offset {offset} lie beyond the file's {self._bytes.size}; "
                "it may be truncated"
            )
        return self._bytes[offset : offset + size]


@functools.cache
def _enum_names(enum: str) -> dict[int, str]:
    members = vars(getattr(tflite, enum)).items()
    return {number: name for name, number in members if not name.startswith("_")}


def _kind(code: Any) -> str:
    # The package's BuiltinCode() gives the old field for numbers under 127, even if it is unset.
    newer = code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags)
    number = max(newer, code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return _text(code.CustomCode()) or "CUSTOM"
    return _enum_names("BuiltinOperator").get(number, f"builtin operator {number}")


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _check_index(what: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise FileError(f"is damaged: it refers to {what} {index}, but has {count}")


def _indices(vector: Array | int, count: int, lowest: int = 0) -> tuple[int, ...]:
    indices = () if isinstance(vector, int) else tuple(vector.tolist())
    for index in indices:
        if index != lowest or lowest == 0:
            _check_index("tensor", index, count)
    return indices


def _names(tensors: list[Any], first: tuple[int, ...]) -> list[str]:
    """A distinct name for each tensor. Of those that share one, `first` have the first claim."""
    names = [_text(tensor.Name()) or f"tensor_{index}" for index, tensor in enumerate(tensors)]
    in_file, given = set(names), set()
    for index in dict.fromkeys([*first, *range(len(names))]):
        if names[index] in given:
            while names[index] in in_file:
                names[index] += f"_{index}"
            in_file.add(names[index])
        given.add(names[index])
    return names


def _options(union: str, number: int, table: Any) -> dict[str, Any]:
    """The fields of an options table, by their names in the schema."""
    name = _enum_names(union).get(number, "NONE")
    if table is None or name == "NONE":
        return {}
    reader = getattr(tflite, name)()
    reader.Init(table.Bytes, table.Pos)
    options: dict[str, Any] = {}
    for field, getter in _getters(name).items():
        value = getter(reader)
        if isinstance(value, np.ndarray):
            options[field] = tuple(value.tolist())
        elif value is not None and not getter.__name__.endswith("AsNumpy"):
            options[field] = _text(value) if isinstance(value, bytes) else value
    return options


@functools.cache
def _getters(table: str) -> dict[str, Callable[[Any], Any]]:
    return {
        re.sub("(?<=.)(?=[A-Z])", "_", name.removesuffix("AsNumpy")).lower(): method
        for name, method in vars(getattr(tflite, table)).items()
        if hasattr(method, "__code__")
        and method.__code__.co_argcount == 1
        and not name.endswith(("Length", "IsNone"))
    }
