"""Writes what commands make."""

import os
from collections.abc import Mapping
from pathlib import Path

from graphir.errors import InputError
from graphir.host.files import replacing
from graphir.tensor import Array
from graphir.tools.tensor_files import write_npy, write_npz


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


def check_another_file(output: Path, model: Path) -> None:
    if os.path.realpath(output) == os.path.realpath(model):
        raise InputError(f"{output} is the model itself, which would be lost; name another with -o")
