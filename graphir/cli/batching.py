"""The command that runs a model over a folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import attrs
import typer
from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from graphir import tools
from graphir.cli import options
from graphir.cli.terminal import remark, say


def batch(
    *,
    path: options.ModelFile,
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="Pictures, .npy files or .npz files.")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FOLDER", help="Gets a .npz file for each item."),
    ],
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    pixels: options.Pixels,
    shape: options.Shapes = None,
    compiling: options.Compiling,
) -> None:
    """Run a model on every file in a folder. Run it again to resume."""
    settings = compiling.settings
    if settings.pop("passes", None) is not None:
        remark("warning", "a batch job runs the default passes, not those that were imported")
    with _display() as show:
        report = tools.batch(
            path,
            folder,
            output,
            shapes=options.parse_shapes(shape),
            scheduler=scheduler,
            progress=show,
            **attrs.asdict(pixels.preprocessing),
            **settings,
        )
    say(str(report))
    if report.failures:
        raise typer.Exit(1)


@contextmanager
def _display() -> Iterator[Callable[[tools.Batch], None]]:
    """A bar on a terminal, and above it a line for each bad item."""
    console = Console(stderr=True)
    bar = Progress(BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), console=console)
    task, failures_shown = bar.add_task(""), 0
    live = Live(bar, console=console, transient=True)

    def show(report: tools.Batch) -> None:
        nonlocal failures_shown
        if (failed := len(report.failures)) > failures_shown:
            live.stop()
            remark("error", ": ".join(next(reversed(report.failures.items()))))
            failures_shown = failed
        bar.update(task, total=report.items, completed=report.written + report.skipped + failed)
        if console.is_interactive:
            live.start(refresh=True)

    try:
        yield show
    finally:
        live.stop()
