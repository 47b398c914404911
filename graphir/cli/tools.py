"""The commands that show what a model does."""

from typing import Annotated

import typer

from graphir.cli import options
from graphir.cli.terminal import say
from graphir.tools import profiling
from graphir.tools.samples import made_up, with_shapes
from graphir.tools.subject import input_infos, opened


def profile(
    path: options.ModelFile,
    seconds: Annotated[float, typer.Option(min=0, max=86400, metavar="S")] = 1.0,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="The slowest N.")] = None,
    shape: options.Shapes = None,
    backends: options.Backends = None,
    threads: options.Threads = None,
    exact: options.Exact = False,
) -> None:
    """Time each layer."""
    model = opened(path)
    feeds = made_up(with_shapes(input_infos(model), options.parse_shapes(shape)))
    names = backends.split(",") if backends else None
    found = profiling.profile(
        model, feeds, seconds=seconds, backends=names, threads=threads, exact=exact
    )
    layers = sorted(found.layers, key=lambda x: -x.seconds)[:top] if top else found.layers
    say("      us share GFLOP/s peak   GB/s backend  kind")
    for x in (x for x in layers if x.seconds):
        speed = x.operations / x.seconds
        say(
            f"{x.seconds * 1e6:8.1f} {x.seconds / found.seconds:5.1%} {speed / 1e9:7.1f} "
            f"{speed / found.peak_flops:4.0%} {x.bytes / x.seconds / 1e9:6.1f} {x.backend:<8} "
            f"{x.kind:<14} {x.shapes:<44} {x.name[-40:]}"
        )
    inside = sum(x.seconds for x in found.layers)
    say(
        f"{found.seconds * 1e3:.4g} ms a call, {inside * 1e3:.4g} ms in layers; ",
        f"peak {found.peak_flops / 1e9:.0f} GFLOP/s",
    )
