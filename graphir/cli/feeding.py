"""Gathers a model's inputs from a command's options."""

from collections.abc import Mapping

from graphir.cli.files import read_inputs
from graphir.cli.pictures import Preprocessing
from graphir.cli.terminal import remark
from graphir.errors import InputError
from graphir.tensor import Array, Shape, TensorInfo
from graphir.tools.samples import made_up, with_shapes


def gather_inputs(
    declared: Mapping[str, TensorInfo],
    files: list[str] | None,
    shapes: dict[str, Shape],
    preprocessing: Preprocessing,
) -> dict[str, Array]:
    """From the files, or made up if there are none."""
    inputs = with_shapes(declared, shapes)
    feeds = read_inputs(files or (), inputs, preprocessing)
    for name in inputs.keys() & feeds.keys():
        if inputs[name] != declared[name] and inputs[name].shape != feeds[name].shape:
            raise InputError(f"the array for {name!r} is {feeds[name].shape}; drop its --shape")
    if files or not inputs:
        return feeds
    feeds = made_up(inputs)
    listing = ", ".join(f"{name!r} {TensorInfo(x.shape, x.dtype)}" for name, x in feeds.items())
    remark("note", f"no -i was given, so these inputs are made up: {listing}")
    return feeds
