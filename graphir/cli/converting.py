"""The command that saves a model as a .gir or an ONNX file."""

from pathlib import Path
from typing import Annotated, Any

import typer

import graphir as gi
from graphir.cli import options
from graphir.cli.files import check_another_file
from graphir.cli.terminal import say
from graphir.frontends.loading import read_template
from graphir.tools.subject import opened


def convert(
    path: options.ModelFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help=".gir (the default) or .onnx."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]N,N,...", help="Fix an input's shape, or one open size."),
    ] = None,
) -> None:
    """Save a model as a .gir or an ONNX file."""
    shapes: dict[str, Any] = options.parse_shapes(shape)
    inputs = read_template(path).inputs if shapes else {}
    if "" in shapes:
        shapes[next(iter(inputs), "")] = shapes.pop("")
    sizes = {name: x[0] for name, x in shapes.items() if len(x) == 1 and name not in inputs}
    graph = gi.load(path, shapes | sizes)
    file = output or path.with_suffix(".gir")
    if not output and file == path:
        raise typer.BadParameter("it is a .gir file already; name another with -o")
    if file.suffix.lower() == ".onnx":
        check_another_file(file, path)
    gi.save(graph, file)
    say(f"wrote {file}")
    for name, info in opened(graph).inputs.items():
        say((f"  {name}", "bold"), f": {info}")
