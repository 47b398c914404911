"""Reads TensorFlow Lite (LiteRT) files."""

from pathlib import Path

from graphir.frontends.tflite import (  # noqa: F401 (they register their converters)
    complex_numbers,
    control,
    custom,
    elementwise,
    generating,
    image,
    indexing,
    movement,
    products,
    recurrent,
    reduction,
    spatial,
    spectral,
    svdf,
    variables,
)
from graphir.frontends.tflite.conversion import CONVERTERS
from graphir.frontends.tflite.file import File
from graphir.frontends.tflite.template import read_template
from graphir.graph.template import Template
from graphir.tensor import Array


def read(data: memoryview, path: Path | None, external_data: dict[str, Array]) -> Template:
    """The model in `data`. Its weights are views of those bytes."""
    return read_template(File(data))


def read_signature(data: memoryview, name: str) -> Template:
    """One of the file's entry points, under its own names for inputs and outputs."""
    return read_template(File(data), name)


def operator_names() -> list[str]:
    return sorted(CONVERTERS)
