"""A model's inputs from arrays and pictures in files, and its outputs in numpy's formats."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from typing import IO, NamedTuple

import numpy as np

from graphir.errors import FileError, InputError, error_context
from graphir.tensor import Array, DType, Shape, TensorInfo
from graphir.tools.images import Preprocessing, read_picture
from graphir.tools.samples import input_named, with_shapes

_NUMPY_SIGNATURES = (b"\x93NUMPY", b"PK")


class InputFile(NamedTuple):
    path: str
    """For messages only: the file may lie on another machine."""
    data: bytes
    input: str = ""
    """The input that it is meant for, if the user has said so."""


def read_inputs(
    files: Iterable[InputFile],
    declared: Mapping[str, TensorInfo],
    shapes: Mapping[str, Shape],
    preprocessing: Preprocessing,
) -> dict[str, Array]:
    """The arrays by input. Files that name no input fill the remaining ones, in order."""
    inputs = with_shapes(declared, shapes)
    feeds: dict[str, Array] = {}
    pictures = 0
    for path, data, given in sorted(files, key=lambda file: not file.input):
        arrays = _read_arrays(path, data)
        if arrays and not given and (len(arrays) > 1 or arrays.keys() <= inputs.keys()):
            found = arrays
        elif not (name := given or next((name for name in inputs if name not in feeds), "")):
            raise InputError(f"no input is left for {path}; the model's are {list(inputs)}")
        elif arrays is not None:
            found = {name: _pick(arrays, name, path)}
        else:
            info = input_named(name, inputs)
            with error_context(f"input {name!r}"):
                found = {name: read_picture(path, data, info, preprocessing)}
            pictures += 1
        if repeated := sorted(found.keys() & feeds.keys()):
            raise InputError(f"input {repeated[0]!r} is given twice")
        feeds |= found
    if not pictures and preprocessing != Preprocessing():
        raise InputError("--mean, --scale and --bgr apply to pictures, and no input is one")
    for name in inputs.keys() & feeds.keys():
        if inputs[name] != declared[name] and not inputs[name].admits(feeds[name].shape):
            raise InputError(f"the array for {name!r} is {feeds[name].shape}; drop its --shape")
    return feeds


def _read_arrays(path: str, data: bytes) -> dict[str, Array] | None:
    """None if the file is not numpy's. The one array of a .npy file has an empty name."""
    if not data:
        raise FileError(f"{path} is empty")
    if not data.startswith(_NUMPY_SIGNATURES):
        return None
    try:
        arrays = _parsed(data)
    except Exception as error:
        # numpy passes on whatever its zip, zlib and header parsers raise.
        raise FileError(f"{path} is damaged, or holds more than numbers: {error}") from None
    if not all(isinstance(x, np.ndarray) for x in arrays.values()):
        raise FileError(f"{path} is a zip archive of other files than arrays; unpack it")
    return arrays


def _parsed(data: bytes, attempts: int = 5) -> dict[str, Array]:
    try:
        stored = np.load(io.BytesIO(data), allow_pickle=False)
        return {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except SystemError:
        # numpy reads headers with `ast`, where early Python 3.11 and 3.12 trip over other threads.
        if attempts == 1:
            raise
        return _parsed(data, attempts - 1)


def _pick(arrays: Mapping[str, Array], name: str, path: str) -> Array:
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if name not in arrays:
        raise InputError(f"{path} has no array called {name!r}; it holds {list(arrays)}")
    return arrays[name]


def write_npy(file: IO[bytes], y: Array) -> None:
    # numpy's format has no bfloat16.
    np.save(file, y.astype(np.float32) if y.dtype == DType.BFLOAT16.numpy else y)


def write_npz(file: IO[bytes], outputs: Mapping[str, Array], comment: bytes = b"") -> None:
    """The comment is the last bytes of the file."""
    # np.savez would take an output called "file" for its own parameter.
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for name, y in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(member, y)
