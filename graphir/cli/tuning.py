"""The command that tunes a model's OpenCL kernels."""

from pathlib import Path
from typing import Annotated

import typer

import graphir as gi
from graphir.backends import get_backend
from graphir.cli import options
from graphir.cli.inputs import suggesting_shape
from graphir.cli.plugins import imported_passes
from graphir.cli.terminal import say
from graphir.tools.samples import by_input, made_up, with_shapes_alike


def tune(
    path: options.ModelFile,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="The tuning file to write or add to."),
    ],
    level: Annotated[
        int, typer.Option(min=1, max=3, metavar="N", help="From 1 (quick) to 3 (thorough).")
    ] = 2,
    shape: options.Shapes = None,
    precision: options.Precision = "float32",
    exact: options.Exact = False,
) -> None:
    """Find the fastest tiles for a model on the OpenCL device, and save them."""
    shapes = options.parse_shapes(shape)
    backend = get_backend("cl", tuning=output, tuning_level=level)
    model = gi.compile(
        path, backends=[backend, "ref"], precision=precision, exact=exact, **imported_passes()
    )
    # A model with open sizes is compiled, and so tuned, by its first call.
    with suggesting_shape(model.inputs):
        model.run(made_up(with_shapes_alike(model.inputs, by_input(shapes, model))))
    say(f"Tuned. To use the tiles, set GRAPHIR_CL_TUNING={output}")
