"""The options that commands share, and their parsers."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from graphir.backends import base
from graphir.cli.groups import OptionGroup
from graphir.cli.plugins import imported_passes
from graphir.host.files import note_input
from graphir.tensor import Shape
from graphir.tools.images import Preprocessing
from graphir.tools.samples import parse_shape


def _noted(path: Path) -> Path:
    note_input(path)
    return path


ModelFile = Annotated[
    Path,
    typer.Argument(metavar="MODEL", callback=_noted, help="TFLite, ONNX, Arm NN or .gir."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A .npy file, a .npz file or a picture. Without any, inputs are made up.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="[NAME=]N,N,...",
        help="An input's shape, or one open size by its name, for a picture or made-up values.",
    ),
]
Mean = Annotated[
    str | None,
    typer.Option(
        metavar="M[,M,M]",
        help="Pixels (0 to 255) become (pixel - mean) * scale. Default: 0.",
    ),
]
Scale = Annotated[
    str | None,
    typer.Option(
        metavar="S[,S,S]",
        help="A number or a fraction. Default: 1/255; 8-bit inputs get the pixels as they are.",
    ),
]
Bgr = Annotated[bool, typer.Option("--bgr", help="Put a picture's blue channel first.")]
Backends = Annotated[
    str | None, typer.Option(metavar="A,B", help="In order of preference. Default: cpu_simd,ref.")
]
Threads = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Default: the physical cores available.")
]
Precision = Annotated[
    base.Precision, typer.Option(help="Lets backends compute float32 layers with fewer bits.")
]
Exact = Annotated[
    bool, typer.Option("--exact", help="Give quantized layers the same bits on every backend.")
]
Json = Annotated[bool, typer.Option("--json", help="Print everything as JSON.")]
Seconds = Annotated[
    float, typer.Option(min=0, max=86400, metavar="S", help="How long to time it for.")
]


class Pixels(OptionGroup):
    def __init__(self, mean: Mean = None, scale: Scale = None, bgr: Bgr = False) -> None:
        self.preprocessing = Preprocessing(
            _numbers(mean, "--mean"), _numbers(scale, "--scale"), bgr
        )


class Compiling(OptionGroup):
    def __init__(
        self,
        backends: Backends = None,
        threads: Threads = None,
        precision: Precision = "float32",
        exact: Exact = False,
    ) -> None:
        self.precision = precision
        chosen = {"threads": threads, "precision": precision, "exact": exact}
        self.settings: dict[str, Any] = {
            "backends": _names(backends),
            **chosen,
            **imported_passes(),
        }
        """The keywords of `compile`."""

    def as_reference(self, backends: str) -> dict[str, Any]:
        return self.settings | {
            "backends": _names(backends),
            "precision": "float32",
            "passes": None,
        }


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def parse_shapes(texts: list[str] | None) -> dict[str, Shape]:
    try:
        return dict(map(parse_shape, texts or ()))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--shape") from None


def _numbers(text: str | None, option: str) -> tuple[float, ...]:
    try:
        return () if text is None else tuple(map(_fraction, text.split(",")))
    except (ValueError, ArithmeticError):
        message = f"{text!r} is not a number such as 0.5 or 1/127.5, or one for each channel"
        raise typer.BadParameter(message, param_hint=option) from None


def _fraction(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    number = float(numerator) / float(denominator if slash else 1)
    if not math.isfinite(number):
        raise ValueError(text)
    return number
