"""The commands, and how their failures reach the user."""

import json
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import graphir as gi
from graphir.backends import available_backends, get_backend
from graphir.cli import options, tools
from graphir.cli.batching import batch
from graphir.cli.converting import convert
from graphir.cli.exporting import export
from graphir.cli.feeding import gather_inputs
from graphir.cli.files import read_labels, write_outputs
from graphir.cli.summary import show_outputs
from graphir.cli.terminal import remark, say
from graphir.cli.tuning import tune
from graphir.errors import BackendError, GraphirError, ShapeError
from graphir.tensor import Array
from graphir.tools.text import tally

DEFAULT_TOP = 5

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line and exits: with 1 for a GraphirError, with 2 for wrong usage."""
    with warnings.catch_warnings():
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
    """Runs TFLite, ONNX and .gir models."""


@app.command()
def run(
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
    mean: options.Mean = None,
    scale: options.Scale = None,
    bgr: options.Bgr = False,
    shape: options.Shapes = None,
    backends: options.Backends = None,
    threads: options.Threads = None,
    precision: options.Precision = "float32",
    exact: options.Exact = False,
) -> None:
    """Run a model once, and show or save its outputs."""
    shapes, preprocessing = (
        options.parse_shapes(shape),
        options.parse_preprocessing(mean, scale, bgr),
    )
    if output and output.suffix.lower() not in (".npz", ".npy"):
        raise typer.BadParameter("the name must end in .npz or .npy", param_hint="--output")
    names = read_labels(labels) if labels else None
    model = gi.compile(path, **options.for_compile(backends, threads, precision, exact))
    feeds = gather_inputs(model.inputs, inputs, shapes, preprocessing)
    with _suggesting_shape(model):
        results = model.run(feeds)
    if output:
        write_outputs(output, results)
    show_outputs(results, model.outputs, names, top or (DEFAULT_TOP if names else None))


@app.command()
def bench(
    path: options.ModelFile,
    inputs: options.Inputs = None,
    seconds: Annotated[
        float, typer.Option(min=0, max=86400, metavar="S", help="How long to keep calling it.")
    ] = 2.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    mean: options.Mean = None,
    scale: options.Scale = None,
    bgr: options.Bgr = False,
    shape: options.Shapes = None,
    backends: options.Backends = None,
    threads: options.Threads = None,
    precision: options.Precision = "float32",
    exact: options.Exact = False,
) -> None:
    """Time a model's compilation and its calls."""
    shapes, preprocessing = (
        options.parse_shapes(shape),
        options.parse_preprocessing(mean, scale, bgr),
    )
    start = time.perf_counter()
    model = gi.compile(path, **options.for_compile(backends, threads, precision, exact))
    compiling = time.perf_counter() - start
    feeds = gather_inputs(model.inputs, inputs, shapes, preprocessing)
    # A model with open sizes is compiled by its first call.
    with _suggesting_shape(model):
        (first_call,) = _time_calls(model, feeds, 0)
    times = sorted(_time_calls(model, feeds, seconds))
    milliseconds = {
        "compile": compiling * 1e3,
        "first_call": first_call * 1e3,
        "min": times[0] * 1e3,
        "median": statistics.median(times) * 1e3,
        "p90": times[len(times) * 9 // 10] * 1e3,
    }
    layers = Counter(model.placement.values())
    if as_json:
        report = {
            "model": str(path),
            "inputs": {name: x.shape for name, x in feeds.items()},
            "layers": layers,
            "calls": len(times),
        }
        print(json.dumps(report | {f"{name}_ms": t for name, t in milliseconds.items()}))
        return
    say("layers      ", tally(layers))
    say("calls       ", str(len(times)))
    for name, t in milliseconds.items():
        figure = f"{t:.0f}" if t >= 1000 else f"{t:.4g}"
        say(f"{name.replace('_', ' '):<12}", (f"{figure} ms", "bold" if name == "median" else ""))


for command in batch, tools.explain, tools.profile, tools.diff, tools.draw, tune, convert, export:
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


@contextmanager
def _suggesting_shape(model: gi.Model) -> Iterator[None]:
    """A model with open sizes seldom takes all of them: many want multiples of 32."""
    try:
        yield
    except ShapeError as error:
        if not all(info.is_static for info in model.inputs.values()):
            error.args = (f"{error}; for a picture or made-up inputs, try another --shape",)
        raise


def _time_calls(model: gi.Model, feeds: dict[str, Array], seconds: float) -> list[float]:
    """The duration of each call, of which there is at least one."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        model.run(feeds)
        times.append(time.perf_counter() - start)
    return times
