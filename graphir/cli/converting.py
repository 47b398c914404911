"""The command that saves a model as a .gir or an ONNX file."""

from pathlib import Path
from typing import Annotated

import typer

import graphir as gi
from graphir.cli import options
from graphir.cli.files import check_another_file
from graphir.cli.terminal import say
from graphir.frontends.loading import read_template
from graphir.tools.subject import input_infos, opened


def convert(
    path: options.ModelFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help=".gir (the default) or .onnx."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]N,N,...", help="Fix the shape of an input with open sizes."),
    ] = None,
) -> None:
    """Save a model as a .gir or an ONNX file."""
    shapes = options.parse_shapes(shape)
    if "" in shapes:
        shapes[next(iter(read_template(path).inputs), "")] = shapes.pop("")
    graph = gi.load(path, shapes)
    file = output or path.with_suffix(".gir")
    if not output and file == path:
        raise typer.BadParameter("it is a .gir file already; name another with -o")
    if file.suffix.lower() == ".onnx":
        check_another_file(file, path)
    gi.save(graph, file)
    say(f"wrote {file}")
    for name, info in input_infos(opened(graph)).items():
        say((f"  {name}", "bold"), f": {info}")
