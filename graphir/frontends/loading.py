"""Opens a model file, whatever its name, with the frontend that its content calls for."""

import importlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from graphir.errors import FileError, InputError, error_context
from graphir.graph import Graph
from graphir.template import Template, ValuesNeeded
from graphir.tensor import TensorInfo

_EXPORT = "export the model to ONNX or TFLite"
_FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    b"PK\x03\x04": f"a zip archive, such as a PyTorch or Keras file; unpack it, or {_EXPORT}",
    b"\x89HDF": f"an HDF5 file; {_EXPORT}",
    b"GGUF": f"a GGUF file; {_EXPORT}",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x89PNG": "a picture; give the model first, and pictures as inputs",
    b"\xff\xd8\xff": "a picture; give the model first, and pictures as inputs",
    b"\x93NUMPY": "a numpy array; give the model first, and arrays as inputs",
    b"<": "a web page or XML; if a download went wrong, fetch the model again",
}
# The tags of the fields that an ONNX writer may put first.
_ONNX_TAGS = b"\x08\x12\x1a\x22\x28\x32\x3a\x42"


def load(path: str | os.PathLike[str], shapes: Mapping[str, Sequence[int]] | None = None) -> Graph:
    """Reads a TFLite or ONNX file into a Graph.

    `shapes` settles inputs that have dynamic dimensions. Without it, an open batch size reads
    as 1, and stays open for `compile` as long as the graph is not edited.
    """
    template = read_template(path)
    with error_context(str(path)):
        known = template.inputs | template.optional_inputs
        settled = template.usual_shapes()
        for name, shape in (shapes or {}).items():
            if name not in known:
                raise InputError(f"shapes= names {name!r}, but the inputs are {list(known)}")
            settled[name] = TensorInfo(shape).shape
            if not known[name].admits(settled[name]):
                raise InputError(f"input {name!r} is {known[name]}, so it cannot be {tuple(shape)}")
        if unsettled := [f"{n!r} is {i}" for n, i in template.inputs.items() if n not in settled]:
            raise InputError(
                f"input {', '.join(unsettled)}: settle the open sizes with "
                "shapes={name: shape}, or give the path to compile(), which takes any"
            )
        try:
            graph = template.specialise({n: settled[n] for n in known if n in settled}, {})
        except ValuesNeeded as need:
            raise InputError(
                f"the values of {sorted(need.names)} decide the graph, so there is no single one; "
                "give the path to compile(), which builds it for the values that are fed"
            ) from None
    if not shapes and not template.is_static:
        graph.template = template
    return graph


def read_template(path: str | os.PathLike[str]) -> Template:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a model is a Graph or the path of a file, not a {type(path).__name__}")
    file = Path(path)
    with error_context(str(file)):
        origin = _ModelFile(file.absolute(), _stamp(file))
        return origin.parse(_read(file))


@attrs.frozen
class _ModelFile:
    """Holds a file's bytes only once it has been pickled, when it reads them again."""

    path: Path
    stamp: tuple[int, int] | None
    data: bytes | None = attrs.field(default=None, repr=False)

    def template(self) -> Template:
        return self.parse(self._bytes())

    def parse(self, data: bytes) -> Template:
        frontend = importlib.import_module(f"graphir.frontends.{_format(data)}")
        template: Template = frontend.read(data, self.path)
        template.origin = self
        return template

    def __reduce__(self) -> tuple[Any, ...]:
        return _ModelFile, (self.path, self.stamp, self._bytes())

    def _bytes(self) -> bytes:
        if self.data is not None:
            return self.data
        with error_context(f"a model is pickled with its file, {self.path}"):
            data = _read(self.path)
            if _stamp(self.path) != self.stamp:
                raise FileError("it has changed since it was loaded; compile it again")
        return data


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def _read(file: Path) -> bytes:
    # Not memory-mapped: a mapped file that someone rewrites kills the process with SIGBUS.
    try:
        if file.is_dir():
            raise FileError("is a folder; name the .tflite or .onnx file in it")
        return file.read_bytes()
    except FileNotFoundError:
        raise FileError("no such file; check the path") from None
    except (OSError, ValueError) as error:
        raise FileError(f"cannot be read ({getattr(error, 'strerror', error)})") from None


def _format(data: bytes) -> str:
    if not data:
        raise FileError("the file is empty; download or export the model again")
    if data[4:8] == b"TFL3":
        return "tflite"
    for magic, what in _FOREIGN.items():
        if data.startswith(magic):
            raise FileError(f"not a model that graphir reads: it is {what}")
    if data[0] in _ONNX_TAGS:
        return "onnx"
    raise FileError(f"neither a TFLite nor an ONNX file; if it is not just cut short, {_EXPORT}")
