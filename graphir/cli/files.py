"""Reads labels, and writes what commands make."""

import io
from collections.abc import Mapping
from pathlib import Path

from graphir.errors import FileError, InputError
from graphir.files import read_file, replacing
from graphir.tensor import Array
from graphir.tools.tensor_files import write_npy, write_npz


def read_labels(path: Path) -> list[str]:
    """One label a line. A blank line keeps its place, except at the end."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read_file(path)), "utf-8-sig").read()
    except UnicodeDecodeError:
        text = None
    # UTF-16 without its mark is valid UTF-8, with a zero beside each letter.
    if text is None or "\0" in text:
        raise FileError(f"the labels in {path} are not UTF-8 text; save the file as UTF-8")
    if not text.strip():
        raise FileError(f"{path} is empty; it should hold one label a line")
    return [line.strip() for line in text.rstrip().split("\n")]


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """Writes a .npz or a .npy file."""
    is_archive = path.suffix.lower() == ".npz"
    if not is_archive and len(outputs) != 1:
        raise InputError(f"a .npy file cannot hold {len(outputs)} outputs; write a .npz file")
    with replacing(path) as file:
        if is_archive:
            write_npz(file, outputs)
        else:
            write_npy(file, *outputs.values())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
