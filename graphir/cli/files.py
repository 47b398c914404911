"""Reads inputs and labels, and writes outputs."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from graphir.cli.pictures import Preprocessing, read_picture
from graphir.errors import FileError, InputError, error_context
from graphir.files import replacing
from graphir.tensor import Array, DType, TensorInfo
from graphir.tools.samples import input_named

NUMPY_SIGNATURES = (b"\x93NUMPY", b"PK")


def read_inputs(
    arguments: Sequence[str], inputs: Mapping[str, TensorInfo], preprocessing: Preprocessing
) -> dict[str, Array]:
    """The arrays for arguments NAME=FILE or FILE. Files without a name fill the rest, in order."""
    feeds: dict[str, Array] = {}
    pictures = 0
    sources = [_split(argument, inputs) for argument in arguments]
    for given, path in sorted(sources, key=lambda source: not source[0]):
        arrays = _read_arrays(path)
        if arrays and not given and (len(arrays) > 1 or arrays.keys() <= inputs.keys()):
            found = arrays
        elif not (name := given or next((name for name in inputs if name not in feeds), "")):
            raise InputError(f"no input is left for {path}; the model's are {list(inputs)}")
        elif arrays is not None:
            found = {name: _pick(arrays, name, path)}
        else:
            info = input_named(name, inputs)
            with error_context(f"input {name!r}"):
                found = {name: read_picture(path, info, preprocessing)}
            pictures += 1
        if repeated := sorted(found.keys() & feeds.keys()):
            raise InputError(f"input {repeated[0]!r} is given twice")
        feeds |= found
    if not pictures and preprocessing != Preprocessing():
        raise InputError("--mean, --scale and --bgr apply to pictures, and -i names none")
    return feeds


def _split(argument: str, inputs: Mapping[str, TensorInfo]) -> tuple[str, Path]:
    """Both a name and a path may hold "=", so known names and existing files come first."""
    name = max((name for name in inputs if argument.startswith(f"{name}=")), key=len, default="")
    # Unlike Path.exists, this takes a name that is too long for a file.
    if not name and "=" in argument and not os.path.exists(argument):  # noqa: PTH110
        name = argument.partition("=")[0]
    return name, Path(argument.removeprefix(f"{name}=")).expanduser()


def _read_arrays(path: Path) -> dict[str, Array] | None:
    """None if the file is not numpy's. The one array of a .npy file has an empty name."""
    try:
        with path.open("rb") as file:
            if not file.read(8).startswith(NUMPY_SIGNATURES):
                return None
            file.seek(0)
            stored = np.load(file, allow_pickle=False)
            return {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:
        # numpy passes on whatever its zip, zlib and header parsers raise.
        raise FileError(f"{path} is damaged, or holds more than numbers: {error}") from None


def _pick(arrays: Mapping[str, Array], name: str, path: Path) -> Array:
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if name not in arrays:
        raise InputError(f"{path} has no array called {name!r}; it holds {list(arrays)}")
    return arrays[name]


def read_labels(path: Path) -> list[str]:
    """One label a line. A blank line keeps its place, except at the end."""
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise FileError(f"cannot read the labels {path}: {error.strerror}") from None
    if not text.strip():
        raise FileError(f"{path} is empty; it should hold one label a line")
    return [line.strip() for line in text.rstrip().split("\n")]


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """Writes a .npz or a .npy file."""
    if path.suffix == ".npy" and len(outputs) != 1:
        raise InputError(f"a .npy file cannot hold {len(outputs)} outputs; write a .npz file")
    with replacing(path) as file:
        _write(file, outputs, zipped=path.suffix == ".npz")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _write(file: BinaryIO, outputs: Mapping[str, Array], zipped: bool) -> None:
    # numpy's format has no bfloat16.
    arrays = {
        name: y.astype(np.float32) if y.dtype == DType.BFLOAT16.numpy else y
        for name, y in outputs.items()
    }
    if not zipped:
        np.save(file, next(iter(arrays.values())))
        return
    # np.savez would take an output called "file" for its own parameter.
    with zipfile.ZipFile(file, "w") as archive:
        for name, y in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, y)
