"""Gathers a model's inputs from a command's options."""

import os
from collections.abc import Mapping
from pathlib import Path

from graphir.cli.terminal import remark
from graphir.files import read_file
from graphir.tensor import Array, Shape, TensorInfo
from graphir.tools.images import Preprocessing
from graphir.tools.samples import made_up, with_shapes
from graphir.tools.tensor_files import InputFile, read_inputs


def gather_inputs(
    declared: Mapping[str, TensorInfo],
    arguments: list[str] | None,
    shapes: dict[str, Shape],
    preprocessing: Preprocessing,
) -> dict[str, Array]:
    """From the arguments NAME=FILE or FILE, or made up if there are none."""
    files = [_input_file(argument, declared) for argument in arguments or ()]
    feeds = read_inputs(files, declared, shapes, preprocessing)
    if files or not declared:
        return feeds
    feeds = made_up(with_shapes(declared, shapes))
    listing = ", ".join(f"{name!r} {TensorInfo(x.shape, x.dtype)}" for name, x in feeds.items())
    remark("note", f"no -i was given, so these inputs are made up: {listing}")
    return feeds


def _input_file(argument: str, inputs: Mapping[str, TensorInfo]) -> InputFile:
    """Both a name and a path may hold "=", so known names and existing files come first."""
    name = max((name for name in inputs if argument.startswith(f"{name}=")), key=len, default="")
    # Unlike Path's methods, these take a name that is too long, and a "~" that is no one's home.
    if not name and "=" in argument and not os.path.exists(argument):  # noqa: PTH110
        name = argument.partition("=")[0]
    path = os.path.expanduser(argument.removeprefix(f"{name}="))  # noqa: PTH111
    return InputFile(path, read_file(Path(path)), name)
