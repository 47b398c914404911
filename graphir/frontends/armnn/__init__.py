"""Reads the .armnn files that Arm NN's serializer writes."""

from pathlib import Path

from graphir.frontends.armnn import (  # noqa: F401 (they register their converters)
    elementwise,
    movement,
    products,
    recurrent,
    reduction,
    spatial,
)
from graphir.frontends.armnn.conversion import CONVERTERS
from graphir.frontends.armnn.file import read_file
from graphir.frontends.armnn.template import read_template
from graphir.graph.template import Template
from graphir.tensor import Array


def read(data: memoryview, path: Path | None, external_data: dict[str, Array]) -> Template:
    """The model in `data`. Its weights are views of those bytes."""
    return read_template(read_file(data))


def operator_names() -> list[str]:
    return sorted([*CONVERTERS, "Input", "Merge", "Output", "Switch"])
