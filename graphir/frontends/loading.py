"""Opens a model file, whatever its name, with the frontend that its content calls for."""

import contextlib
import mmap
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from graphir.errors import (
    FileError,
    GraphError,
    InputError,
    OpenSizeError,
    ShapeError,
    error_context,
)
from graphir.frontends import gir, pytorch
from graphir.frontends.graph_template import GraphTemplate
from graphir.frontends.in_memory import InMemory, bytes_of, path_of
from graphir.frontends.input_shapes import given_shapes, with_given_shapes
from graphir.frontends.source import Source, SourceTemplate
from graphir.graph import Graph
from graphir.graph.template import Template, ValuesNeeded
from graphir.graph.unsettled import OpenGraph
from graphir.host.files import LFS_POINTER
from graphir.sizes import is_open
from graphir.sizes.conditions import without_assumptions
from graphir.tensor import Array, Shape

_EXPORT = "export the model to ONNX or TFLite"
_ZIP = b"PK\x03\x04"
_FOREIGN = {
    LFS_POINTER: "a Git LFS pointer; fetch the model with `git lfs pull`",
    _ZIP: f"a zip archive, such as a PyTorch or Keras file; unpack it, or {_EXPORT}. What "
    "torch.export.save wrote can run code, and is read only from a file whose name ends in .pt2",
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
# Where the first table of a flatbuffer may lie.
_ROOT_OFFSETS = range(4, 36, 4)
_HEAD_BYTES = 64

Loadable: TypeAlias = str | os.PathLike[str] | InMemory
"""A model's file: its path, or its content."""


def load(
    path: Loadable,
    shapes: Mapping[str, Sequence[int | str] | int] | None = None,
    *,
    signature: str | None = None,
) -> Graph:
    """Reads a TFLite, ONNX, Arm NN or .gir file into a Graph.

    In place of its path, it takes the file's bytes, a binary file object or an onnx.ModelProto.
    It also takes PyTorch's ExportedProgram, and its .pt2 files, which can run code.
    `signature` picks one of a TFLite file's signatures, whose names the inputs and outputs get.

    `shapes` settles open sizes: by an input's name with its shape, or by a size's name with its
    value. The others stay open, but that a lone batch size reads as 1, and sizes that the file
    suggests as those. `compile` and `save` take such a graph for any size until it is edited; to
    keep it open beyond that, give the size a name in `shapes`, as in ("batch", 3, 224, 224).

    If an input's values decide the layers, there is no single graph: `compile`, `save` and the
    tools take what is returned, but reading or editing its layers is an InputError.
    """
    if not isinstance(shapes, Mapping | None):
        raise InputError(f"shapes must be a dict by the inputs' names, not {shapes!r}")
    template, where = read_template(path, signature), _described(path)
    with error_context(where):
        given = given_shapes(template, shapes or {})
        opened = template.open_shapes({name: x.rank for name, x in template.inputs.items()})
        opened = settled = with_given_shapes(template, opened, given)
        if isinstance(template, GraphTemplate):
            return template.specialise(opened, {})
        usual = template.usual_shapes() | given
        if usual.keys() >= template.inputs.keys() and _are_static(usual):
            settled = with_given_shapes(template, usual, given)
        is_static = _are_static(settled)
        try:
            graph = _graph_at(template, settled, opened)
        except ValuesNeeded as need:
            reason = (
                f"the values of {sorted(need.names)} decide the graph, so there is no single one; "
                "compile() builds it for the values that are fed"
            )
            return OpenGraph(_narrowed(template, given), f"{where}: {reason}")
        except GraphError as error:
            is_guess = any(n not in given and not x.is_static for n, x in template.inputs.items())
            if is_static and not (is_guess or isinstance(error, OpenSizeError)):
                raise
            reason = (
                f"{error}; settle the open sizes with shapes={{name: shape}}, "
                "or give the path to compile(), which takes any"
            )
            if given and not is_static:
                raise InputError(reason) from None
            return OpenGraph(_narrowed(template, given), f"{where}: {reason}")
    graph.metadata = dict(template.metadata)
    if not given and not template.is_static:
        graph.template = template
    return graph


def _graph_at(template: Template, shapes: dict[str, Shape], opened: dict[str, Shape]) -> Graph:
    """The sizes that a file suggests are no promise. If they do not fit, they are left open."""
    if not (_are_static(shapes) or template.takes_symbols):
        raise OpenSizeError("the reader of this format takes no open sizes")
    try:
        return _widest_graph(template, shapes)
    except ShapeError:
        if shapes != opened and template.takes_symbols:
            with contextlib.suppress(GraphError):
                return _widest_graph(template, opened)
        raise


def _widest_graph(template: Template, shapes: dict[str, Shape]) -> Graph:
    """An edited graph has no file to go back to, so it assumes as little of its sizes as it can."""
    if not _are_static(shapes):
        with contextlib.suppress(GraphError, ValuesNeeded), without_assumptions():
            return template.specialise(shapes, {})
    return template.specialise(shapes, {})


def _are_static(shapes: Mapping[str, Shape]) -> bool:
    return not is_open(*(size for shape in shapes.values() for size in shape))


def read_template(model: Loadable, signature: str | None = None) -> Template:
    with error_context(_described(model)):
        if pytorch.is_program(model):
            return _from_pytorch(model, signature)
        if isinstance(model, str | os.PathLike):
            origin = ModelFile(path := Path(model).absolute(), _stamp(path), signature=signature)
            data = _read(path)
        else:
            origin = ModelFile(path_of(model), None, given := bytes_of(model), signature=signature)
            data = memoryview(given)
        # Such a file can run code, so content alone must never lead here.
        if origin.path and origin.path.suffix.lower() == ".pt2" and data[:4] == _ZIP:
            return _from_pytorch(pytorch.load_archive(data), signature)
        return origin.parse(data)


def _from_pytorch(program: Any, signature: str | None) -> Template:
    data, weights = pytorch.as_onnx(program)
    return ModelFile(None, None, data, signature=signature, external_data=weights).template()


def _described(model: Loadable) -> str:
    if isinstance(model, str | os.PathLike):
        return str(model)
    return str(path_of(model) or "the model in memory")


def _narrowed(template: Template, shapes: dict[str, Shape]) -> Template:
    shapes = {name: shape for name, shape in shapes.items() if not is_open(*shape)}
    if not shapes:
        return template
    assert isinstance(template, SourceTemplate) and isinstance(template.origin, ModelFile)
    narrowed = template.with_shapes(shapes)
    narrowed.origin = attrs.evolve(template.origin, shapes=shapes)
    return narrowed


@attrs.frozen
class ModelFile:
    """Holds a file's bytes only if they were given, or once a pickle has read them again."""

    path: Path | None
    stamp: tuple[int, int] | None
    data: bytes | None = attrs.field(default=None, repr=False)
    shapes: dict[str, Shape] = attrs.Factory(dict)
    signature: str | None = None
    external_data: dict[str, Array] = attrs.field(factory=dict, repr=False)

    def template(self) -> Template:
        return _narrowed(self.parse(memoryview(self._bytes())), self.shapes)

    def parse(self, data: memoryview) -> Template:
        kind = _format(bytes(data[:_HEAD_BYTES]))
        if self.signature is not None and kind != "tflite":
            raise InputError(f"only TFLite files have signatures, and this is a .{kind} file")
        if kind == "gir":
            template = gir.read(data)
        else:
            content = np.frombuffer(data, np.uint8)
            files = dict(self.external_data)
            source = Source(
                format=kind, data=content, external_data=files, signature=self.signature
            )
            template = source.read(self.path)
        template.origin = self
        return template

    def __reduce__(self) -> tuple[Any, ...]:
        rest = self.shapes, self.signature, self.external_data
        return ModelFile, (self.path, self.stamp, self._bytes(), *rest)

    def _bytes(self) -> bytes:
        if self.data is not None:
            return self.data
        assert self.path is not None
        with error_context(f"a model is pickled with its file, {self.path}"):
            data = bytes(_read(self.path))
            if _stamp(self.path) != self.stamp:
                raise FileError("it has changed since it was loaded; compile it again")
        return data


_ModelFile = ModelFile  # As older pickles name it.


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def _read(file: Path) -> memoryview:
    try:
        if file.is_dir():
            raise FileError("is a folder; name the .tflite, .onnx, .armnn or .gir file in it")
        with file.open("rb", buffering=0) as stream:
            # A mapped file that someone rewrites kills the process with SIGBUS. Other exporters
            # do rewrite theirs, while a .gir file is replaced whole. Windows would refuse that.
            with contextlib.suppress(OSError, ValueError):  # Pipes and empty files do not map.
                mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                if mapped[: len(gir.MAGIC)] == gir.MAGIC and os.name != "nt":
                    return memoryview(mapped)
            return memoryview(stream.readall())
    except FileNotFoundError:
        raise FileError("no such file; check the path") from None
    except (OSError, ValueError) as error:
        raise FileError(f"cannot be read ({getattr(error, 'strerror', error)})") from None


def _format(data: bytes) -> Literal["gir", "tflite", "onnx", "armnn"]:
    if not data:
        raise FileError("the file is empty; download or export the model again")
    if data.startswith(gir.MAGIC[:4]):
        return "gir"
    if data[4:8] == b"TFL3":
        return "tflite"
    # Arm NN leaves out the identifier that its schema declares.
    is_nameless = int.from_bytes(data[:4], "little") in _ROOT_OFFSETS and not data[4:8].isalnum()
    if data[4:8] == b"ARMN" or is_nameless:
        return "armnn"
    for magic, what in _FOREIGN.items():
        if data.startswith(magic):
            raise FileError(f"not a model that graphir reads: it is {what}")
    if data[0] in _ONNX_TAGS:
        return "onnx"
    raise FileError(f"not a TFLite, ONNX or Arm NN file; if it is not just cut short, {_EXPORT}")
