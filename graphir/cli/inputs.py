"""Gathers a model's inputs from a command's options."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from graphir.cli.options import parse_shapes
from graphir.cli.terminal import remark
from graphir.errors import ShapeError
from graphir.graph.template import Template
from graphir.host.files import read_file
from graphir.tensor import Array, Shape, TensorInfo
from graphir.tools.images import Preprocessing
from graphir.tools.samples import HasInputs, by_input, made_up, with_shapes_alike
from graphir.tools.tensor_files import InputFile, read_inputs


def gather_inputs(
    model: HasInputs,
    arguments: list[str] | None,
    shapes: dict[str, Shape],
    preprocessing: Preprocessing,
) -> dict[str, Array]:
    """From the arguments NAME=FILE or FILE, or made up if there are none."""
    declared, shapes = model.inputs, by_input(shapes, model)
    files = [_input_file(argument, declared) for argument in arguments or ()]
    feeds = read_inputs(files, declared, shapes, preprocessing)
    if files or not declared:
        return feeds
    feeds = made_up(with_shapes_alike(declared, shapes))
    listing = ", ".join(f"{name!r} {TensorInfo(x.shape, x.dtype)}" for name, x in feeds.items())
    remark("note", f"no -i was given, so these inputs are made up: {listing}")
    return feeds


@contextmanager
def model_and_inputs(
    path: Path,
    arguments: list[str] | None,
    shapes: list[str] | None,
    preprocessing: Preprocessing | None = None,
) -> Iterator[tuple[Template, dict[str, Array]]]:
    """For the tools, which compile a model themselves."""
    from graphir.tools.subject import opened

    parsed, model = parse_shapes(shapes), opened(path)
    feeds = gather_inputs(model, arguments, parsed, preprocessing or Preprocessing())
    with suggesting_shape(model.inputs):
        yield model, feeds


@contextmanager
def suggesting_shape(declared: Mapping[str, TensorInfo]) -> Iterator[None]:
    """A model with open sizes seldom takes all of them: many want multiples of 32."""
    try:
        yield
    except ShapeError as error:
        if not all(info.is_static for info in declared.values()):
            error.args = (f"{error}; for a picture or made-up inputs, try another --shape",)
        raise


def _input_file(argument: str, inputs: Mapping[str, TensorInfo]) -> InputFile:
    """Both a name and a path may hold "=", so known names and existing files come first."""
    name = max((name for name in inputs if argument.startswith(f"{name}=")), key=len, default="")
    # Unlike Path's methods, these take a name that is too long, and a "~" that is no one's home.
    if not name and "=" in argument and not os.path.exists(argument):  # noqa: PTH110
        name = argument.partition("=")[0]
    path = os.path.expanduser(argument.removeprefix(f"{name}="))  # noqa: PTH111
    return InputFile(path, read_file(Path(path)), name)
