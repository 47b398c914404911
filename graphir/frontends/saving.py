"""Writes a graph in the format that the file's name calls for."""

import importlib
import os
from pathlib import Path

from graphir.errors import InputError, error_context
from graphir.frontends import gir
from graphir.graph import Graph
from graphir.host.files import replacing


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Writes a Graph as ONNX if the name ends in .onnx, and else as a .gir file.

    The file takes the place of `path` whole or not at all. Open sizes stay open.
    """
    if not isinstance(graph, Graph):
        raise InputError(
            f"save() takes a Graph, from load() or a builder, not a {type(graph).__name__}"
        )
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"save() takes the path of the file to write, not {path!r}")
    file = Path(path)
    if file.suffix.lower() == ".onnx":
        # Importing onnx takes long, and most programs never write it.
        importlib.import_module("graphir.frontends.onnx_writing").write_onnx(graph, file)
        return
    with error_context(f"cannot save {path}"):
        check_suffix(file)
        pieces = gir.encoded(graph)
    with replacing(file) as stream:
        stream.writelines(pieces)


def check_suffix(file: Path) -> None:
    if file.suffix.lower() in (".tflite", ".armnn"):
        raise InputError(
            f"graphir does not write {file.suffix} files; end the name in .gir or .onnx"
        )
