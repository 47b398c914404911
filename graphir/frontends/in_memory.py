"""Models that are handed over as objects, instead of as the paths of files."""

from __future__ import annotations

import io
import sys
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from graphir.errors import FileError, InputError


class Readable(Protocol):
    """A file that is open in binary mode, or anything like one."""

    def read(self) -> bytes: ...


class Serializable(Protocol):
    """An `onnx.ModelProto`, described here since onnx is slow to import."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


InMemory: TypeAlias = bytes | bytearray | memoryview | Readable | Serializable


def bytes_of(model: Any) -> bytes:
    """What the model's file would hold. Later changes to `model` do not reach it."""
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if (onnx := sys.modules.get("onnx")) and isinstance(model, onnx.ModelProto):
        return _serialized(model)
    if isinstance(model, io.TextIOBase):
        raise InputError("the model's file is open in text mode; open it with mode 'rb'")
    if not callable(getattr(model, "read", None)):
        raise InputError(
            "a model is a Graph, the path of a file, its bytes, a binary file object, an "
            f"onnx.ModelProto or what torch.export.export gives, not a {type(model).__name__}"
        )
    try:
        data = model.read()
    except (OSError, ValueError) as error:
        raise FileError(f"the model's file cannot be read ({error})") from None
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputError(f"the model's read() gave a {type(data).__name__}; it must give bytes")
    return bytes(data)


def path_of(model: Any) -> Path | None:
    """Where an open file lies on disk, so that its external data can be found."""
    # Members of archives have names too, which are no paths.
    if isinstance(raw := getattr(model, "raw", model), io.FileIO) and isinstance(raw.name, str):
        return Path(raw.name).absolute()
    return None


def _serialized(model: Serializable) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise InputError(
            f"the ModelProto cannot be serialized ({error}); if it is over 2 GB, save it with "
            "external data and pass the path"
        ) from None
