"""Turns values into JSON and back, each checked against the type that its field declares."""

import contextlib
import enum
import math
import numbers
import reprlib
import types
import typing
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NewType, get_args, get_origin

import attrs
import numpy as np

from graphir.errors import FileError, GraphError, GraphirError, UnsupportedError, error_context
from graphir.frontends.gir.arrays import ArrayWriter, StoredArray
from graphir.frontends.gir.sizes import SizeReader, SizeWriter
from graphir.graph import Graph
from graphir.layers import Layer
from graphir.layers.control import Control
from graphir.sizes import Dim

_NON_FINITE = ("inf", "-inf", "nan", "-nan")
_INTEGERS = range(-(2**63), 2**64)

Fields = NewType("Fields", dict[str, Any])
"""A record that is left as JSON, since its class is named beside it."""


class _MismatchError(Exception):
    """A value is not of the type that was asked for."""


@cache
def field_types(cls: Any) -> dict[str, Any]:
    """The type of each field that an attrs class is made from."""
    try:
        hints = typing.get_type_hints(
            cls, localns={"Body": Graph} if issubclass(cls, Control) else None
        )
    except NameError as error:
        raise UnsupportedError(f"the fields of {cls.__name__} cannot be stored: {error}") from None
    return {f.name: hints.get(f.name, f.type) for f in attrs.fields(cls) if f.init}


def layer_classes(kind: Any) -> tuple[type[Layer], ...]:
    """Those that a field's type is, or is a union of."""
    members = get_args(kind) if get_origin(kind) in (typing.Union, types.UnionType) else (kind,)
    return tuple(each for each in members if isinstance(each, type) and issubclass(each, Layer))


class _Translator(ABC):
    """The walk through a type, which is the same in both directions."""

    _error: type[GraphirError]

    def fields(self, cls: type, values: Mapping[str, object]) -> dict[str, Any]:
        declared, results = field_types(cls), {}
        for name, value in values.items():
            if name not in declared:
                raise self._error(
                    f"{cls.__name__} has no field {name!r}; if the file is newer, upgrade graphir"
                )
            with error_context(name):
                try:
                    results[name] = self._translate(declared[name], value)
                except _MismatchError:
                    wanted = _spelt(declared[name])
                    raise self._error(f"{reprlib.repr(value)} is not of type {wanted}") from None
        return results

    def _translate(self, kind: Any, value: Any) -> Any:
        origin, parts = get_origin(kind) or kind, get_args(kind)
        if kind in (str, types.NoneType):
            return _expect(kind, value)
        if kind in (bool, int, float):
            return self._number(kind, value)
        if origin is tuple and parts:
            items = _expect(tuple | list, value)
            parts = parts[:1] * len(items) if parts[-1] is ... else parts
            _require(len(parts) == len(items))
            return tuple(map(self._translate, parts, items))
        if origin is dict and parts[:1] == (str,):
            pairs = _expect(dict, value).items()
            return {_expect(str, key): self._translate(parts[1], item) for key, item in pairs}
        if self._is_named_layer(kind, value):
            return self.named_layer(kind, value)
        if origin in (typing.Union, types.UnionType):
            for part in parts:
                with contextlib.suppress(_MismatchError):
                    return self._translate(part, value)
            raise _MismatchError
        if origin is Literal:
            _require(isinstance(value, str | int | None) and value in parts)
            return parts[parts.index(value)]
        if origin is np.ndarray:
            return self._array(value)
        if isinstance(kind, type) and issubclass(kind, enum.Enum):
            return self._member(kind, value)
        if kind is Graph:
            return self.body(value)
        if attrs.has(kind):
            return self.record(kind, value)
        if hasattr(origin, "__value__"):  # An alias from a `type` statement.
            return self._translate(origin.__value__, value)
        if kind is Fields:
            return _expect(dict, value)
        raise UnsupportedError(
            f"a .gir file cannot hold the type {_spelt(kind)}; docs/gir.md lists those that it can"
        )

    @abstractmethod
    def record(self, cls: Any, value: Any) -> Any: ...

    @abstractmethod
    def body(self, value: Any) -> Any: ...

    @abstractmethod
    def named_layer(self, kind: Any, value: Any) -> Any:
        """A layer in a field whose type leaves its class open, so that its name is stored too."""

    @abstractmethod
    def _is_named_layer(self, kind: Any, value: Any) -> bool: ...

    @abstractmethod
    def _number(self, kind: type, value: Any) -> Any: ...

    @abstractmethod
    def _member(self, kind: type[enum.Enum], value: Any) -> Any: ...

    @abstractmethod
    def _array(self, value: Any) -> Any: ...


class Encoder(_Translator):
    _error = GraphError

    def __init__(self) -> None:
        self.arrays, self.sizes = ArrayWriter(), SizeWriter()

    def record(self, cls: Any, value: Any) -> dict[str, Any]:
        _expect(cls, value)
        return self.fields(cls, {name: getattr(value, name) for name in field_types(cls)})

    def _is_named_layer(self, kind: Any, value: Any) -> bool:
        return isinstance(value, classes := layer_classes(kind)) and classes != (type(value),)

    def _number(self, kind: type, value: Any) -> Any:
        if kind is not bool and isinstance(value, Dim):
            return self.sizes.stored(value)
        if isinstance(value, np.generic | np.ndarray) and not value.shape:
            value = value.item()
        _expect(numbers.Real, value)
        if kind is bool:
            _require(value in (0, 1))
            return bool(value)
        # A float field keeps an integer as it is: not every int64 has a float.
        if isinstance(value, int):
            _require(int(value) in _INTEGERS)
            return int(value)
        _require(kind is float)
        if math.isfinite(value):
            return float(value)
        return {"float": f"{'-' if math.copysign(1, value) < 0 else ''}{abs(value)}"}

    def _member(self, kind: type[enum.Enum], value: Any) -> str:
        member = next((member for member in kind if member == value), None)
        return str(_expect(kind, member).name).lower()

    def _array(self, value: Any) -> dict[str, Any]:
        array = np.asarray(_expect(np.ndarray | np.generic, value))
        return self.record(StoredArray, self.arrays.add(array))


class Decoder(_Translator):
    _error = FileError

    def __init__(self, data: memoryview, sizes: SizeReader) -> None:
        self._data, self._sizes = data, sizes

    def record(self, cls: Any, value: Any) -> Any:
        """A field that the file lacks takes its default, so that later releases can add some."""
        given = self.fields(cls, _expect(dict, value))
        fields = [field for field in attrs.fields(cls) if field.init]
        if missing := [
            f.name for f in fields if f.default is attrs.NOTHING and f.name not in given
        ]:
            raise FileError(f"the field {missing[0]!r} is missing")
        return cls(**{field.alias: given[field.name] for field in fields if field.name in given})

    def _is_named_layer(self, kind: Any, value: Any) -> bool:
        return (
            type(value) is dict
            and value.keys() == {"class", "fields"}
            and bool(layer_classes(kind))
        )

    def _number(self, kind: type, value: Any) -> Any:
        if kind is not bool and type(value) is dict and value.keys() == {"size"}:
            return self._sizes.size(value)
        if kind is float and type(value) is dict:
            _require(len(value) == 1 and value.get("float") in _NON_FINITE)
            return float(value["float"])
        if type(value) is int:
            _require(kind is not bool and value in _INTEGERS)
        else:
            _require(type(value) is kind)
        return value

    def _member(self, kind: type[enum.Enum], value: Any) -> Any:
        return _expect(kind, next((each for each in kind if each.name.lower() == value), None))

    def _array(self, value: Any) -> Any:
        return self.record(StoredArray, value).view(self._data)


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError


def _expect(kind: Any, value: Any) -> Any:
    _require(isinstance(value, kind))
    return value


def _spelt(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind).replace("typing.", "")
