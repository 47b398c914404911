"""The command that writes a model as native code."""

from pathlib import Path
from typing import Annotated

import typer

from graphir import tools
from graphir.cli import options
from graphir.cli.inputs import model_and_inputs
from graphir.cli.plugins import imported_passes
from graphir.cli.terminal import say


def export(
    path: options.ModelFile,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE.o", help="The header is written beside it."),
    ],
    name: Annotated[
        str | None, typer.Option(help="The prefix of the C names. Default: the file's name.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(help="An instruction set, such as avx2 or neon. Default: this CPU's best."),
    ] = None,
    inputs: options.Inputs = None,
    shape: options.Shapes = None,
    exact: options.Exact = False,
) -> None:
    """Write a model as an object file and a C header, which need no Python and no heap."""
    with model_and_inputs(path, inputs, shape) as (model, feeds):
        written = tools.export(
            model, output, feeds, name=name, target=target, exact=exact, **imported_passes()
        )
    say(f"wrote {written.object_file} and {written.header} for {written.target}")
    say(f"{written.name}_run takes an arena of {written.arena_bytes:,} bytes, and")
    for role, tensors in (("input", written.inputs), ("output", written.outputs)):
        for at, (tensor, info) in enumerate(tensors.items()):
            say((f"  {role}{at}  ", "bold"), f"{tensor}: {info}")
    for number, meaning in written.faults.items():
        say(f"It returns {number} for: {meaning}")
