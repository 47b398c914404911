"""The list of commands, and how their failures reach the user."""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import graphir as gi
from graphir.backends import available_backends, get_backend
from graphir.cli.batching import batch
from graphir.cli.converting import convert
from graphir.cli.exporting import export
from graphir.cli.quantizing import quantize
from graphir.cli.running import run
from graphir.cli.terminal import remark, say
from graphir.cli.timing import bench
from graphir.cli.tools import diff, draw, explain, profile
from graphir.cli.tuning import tune
from graphir.errors import BackendError, GraphirError
from graphir.files import sparing_inputs

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line and exits: with 1 for a GraphirError, with 2 for wrong usage."""
    with warnings.catch_warnings(), sparing_inputs():
        warnings.showwarning = lambda message, *_: remark("warning", message)
        try:
            app(arguments, prog_name="graphir")
        except GraphirError as error:
            remark("error", error)
        except MemoryError:
            remark("error", "out of memory; try smaller inputs")
    sys.exit(1)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"graphir {gi.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Runs TFLite, ONNX, Arm NN and .gir models."""


for command in run, bench, batch, explain, profile, diff, draw, convert, quantize, export, tune:
    app.command()(command)


@app.command("backends")
def list_backends() -> None:
    """List the installed backends, and whether each works here."""
    for name in available_backends():
        try:
            state, details = "available", get_backend(name).details()
        except BackendError as error:
            state, details = f"unavailable: {error}", ()
        say((f"{name:<11} ", "bold"), state)
        for line in details:
            say(f"  {line}")
