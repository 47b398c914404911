"""The commands that show what a model does."""

from pathlib import Path
from typing import Annotated

import attrs
import typer

from graphir import tools
from graphir.cli import options
from graphir.cli.files import write_text
from graphir.cli.groups import Without
from graphir.cli.inputs import model_and_inputs
from graphir.cli.terminal import remark, say
from graphir.display.text import Report


def explain(
    *,
    path: options.ModelFile,
    inputs: options.Inputs = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page with a picture and a profile too."),
    ] = None,
    seconds: options.Seconds = 1.0,
    as_json: options.Json = False,
    shape: options.Shapes = None,
    compiling: options.Compiling,
) -> None:
    """Show where each layer runs and why, what was fused, each copy, and the memory plan."""
    settings = compiling.settings
    with model_and_inputs(path, inputs, shape) as (model, feeds):
        report = attrs.evolve(tools.explain(model, feeds, **settings), model=path.name)
    if html:
        _write(html, report.html(seconds))
    if as_json or not html:
        _show(report, as_json)


def profile(
    *,
    path: options.ModelFile,
    inputs: options.Inputs = None,
    seconds: options.Seconds = 1.0,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show only the slowest N layers.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a trace for ui.perfetto.dev.")
    ] = None,
    as_json: options.Json = False,
    shape: options.Shapes = None,
    compiling: options.Compiling,
) -> None:
    """Time each layer, and compare its speed with the machine's peak."""
    settings = compiling.settings
    with model_and_inputs(path, inputs, shape) as (model, feeds):
        report = tools.profile(model, feeds, seconds=seconds, **settings)
    if trace:
        _write(trace, report.trace())
    _show(report, as_json, report.lines(top))


def diff(
    *,
    path: options.ModelFile,
    other: Annotated[
        Path | None,
        typer.Argument(metavar="OTHER", help="A file to check against MODEL, such as its int8."),
    ] = None,
    inputs: options.Inputs = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="The backends that give the expected values. Default: ref, with no passes.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="T",
            help="A layer's allowed error, as a share of its largest value. Default: by type.",
        ),
    ] = None,
    as_json: options.Json = False,
    pixels: options.Pixels,
    shape: options.Shapes = None,
    compiling: options.Compiling,
) -> None:
    """Compare backends, precisions or files layer by layer, and name the first that departs."""
    with model_and_inputs(path, inputs, shape, pixels.preprocessing) as (model, feeds):
        report = tools.diff(
            model,
            other,
            feeds if inputs or shape else None,
            against=compiling.as_reference(against) if against else None,
            tolerance=tolerance,
            **compiling.settings,
        )
    if (
        not other
        and compiling.precision == "float32"
        and report.found.keys() == report.expected.keys()
    ):
        remark("note", "both sides ran on the same backend; choose with --backends and --against")
    _show(report, as_json)


def draw(
    *,
    path: options.ModelFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .svg or .dot file. Default: print the SVG."
        ),
    ] = None,
    original: Annotated[
        bool, typer.Option("--original", help="Draw the graph as it is read, before any pass.")
    ] = False,
    as_json: options.Json = False,
    inputs: options.Inputs = None,
    shape: options.Shapes = None,
    compiling: Annotated[options.Compiling, Without({"threads"})],
) -> None:
    """Draw the layers that run, coloured by backend."""
    if output and output.suffix.lower() not in (".svg", ".dot"):
        raise typer.BadParameter("the name must end in .svg or .dot", param_hint="--output")
    settings = compiling.settings
    with model_and_inputs(path, inputs, shape) as (model, feeds):
        picture = tools.draw(model, feeds, compiled=not original, **settings)
    if output:
        _write(output, picture.svg() if output.suffix.lower() == ".svg" else f"{picture}\n")
    if as_json:
        print(picture.to_json())
    elif not output:
        print(picture.svg().encode("ascii", "xmlcharrefreplace").decode())


def _show(report: Report, as_json: bool, lines: list[str] | None = None) -> None:
    if as_json:
        print(report.to_json())
        return
    for line in lines or report.lines():
        say(line)


def _write(path: Path, text: str) -> None:
    write_text(path, text)
    remark("note", f"wrote {path}")
