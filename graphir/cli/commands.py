"""The list of commands, and how their failures reach the user."""

import pkgutil
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

import graphir as gi
from graphir.backends import available_backends, get_backend
from graphir.cli.groups import with_groups
from graphir.cli.plugins import with_imports
from graphir.cli.terminal import remark, say
from graphir.errors import BackendError, GraphirError
from graphir.host.files import sparing_inputs

# Only the module of the command that is asked for gets imported.
_COMMANDS = {
    "run": "running:run",
    "bench": "timing:bench",
    "batch": "batching:batch",
    "explain": "tools:explain",
    "profile": "tools:profile",
    "diff": "tools:diff",
    "draw": "tools:draw",
    "convert": "converting:convert",
    "quantize": "quantizing:quantize",
    "export": "exporting:export",
    "tune": "tuning:tune",
    "backends": "commands:list_backends",
    "cache": "caching:cache",
}


def application(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in names:
        command = with_groups(pkgutil.resolve_name(f"graphir.cli.{_COMMANDS[name]}"))
        app.command(name)(command if name in ("backends", "cache") else with_imports(command))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line and exits: with 1 for a GraphirError, with 2 for wrong usage."""
    first = next(iter(sys.argv[1:] if arguments is None else arguments), "")
    app = application([] if first == "--version" else [first] if first in _COMMANDS else _COMMANDS)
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


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Runs TFLite, ONNX, Arm NN and .gir models."""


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
