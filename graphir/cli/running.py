"""The command that runs a model once."""

from pathlib import Path
from typing import Annotated

import typer

import graphir as gi
from graphir.cli import options
from graphir.cli.files import write_outputs
from graphir.cli.inputs import gather_inputs, suggesting_shape
from graphir.cli.labels import read_labels
from graphir.cli.summary import show_outputs

DEFAULT_TOP = 5


def run(
    *,
    path: options.ModelFile,
    inputs: options.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the outputs as .npz or .npy."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Class names, one a line: show the top classes."),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"How many classes. Default: {DEFAULT_TOP}."),
    ] = None,
    pixels: options.Pixels,
    shape: options.Shapes = None,
    compiling: options.Compiling,
) -> None:
    """Run a model once, and show or save its outputs."""
    shapes = options.parse_shapes(shape)
    if output and output.suffix.lower() not in (".npz", ".npy"):
        raise typer.BadParameter("the name must end in .npz or .npy", param_hint="--output")
    names = read_labels(labels) if labels else None
    model = gi.compile(path, **compiling.settings)
    feeds = gather_inputs(model, inputs, shapes, pixels.preprocessing)
    with suggesting_shape(model.inputs):
        results = model.run(feeds)
    if output:
        write_outputs(output, results)
    show_outputs(results, model.outputs, names, top or (DEFAULT_TOP if names else None))
