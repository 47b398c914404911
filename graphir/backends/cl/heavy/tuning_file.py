"""The file that keeps tuned tiles. Users ship it, so every version of it stays readable."""

import json
from pathlib import Path
from typing import Any, TypeAlias

from graphir.errors import FileError
from graphir.host.files import replacing

Tiles: TypeAlias = dict[str, tuple[int, ...]]
"""A tile for each job's key."""

_FORMAT = "graphir-cl-tuning"
_VERSION = 1


def read_tuning(path: Path) -> dict[str, Tiles]:
    """The tiles of each device, by its name."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise FileError(f"cannot read the tuning file {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise FileError(f"{path} is not a tuning file; `graphir tune` writes one")
    if (version := content.get("version")) != _VERSION:
        raise FileError(
            f"the tuning file {path} has version {version}, but this graphir reads version "
            f"{_VERSION}; upgrade graphir, or tune again"
        )
    devices = content.get("devices")
    if not isinstance(devices, dict) or not all(map(_are_tiles, devices.values())):
        raise FileError(f"the tuning file {path} is damaged; delete it and tune again")
    return {name: {key: (*t,) for key, t in tiles.items()} for name, tiles in devices.items()}


def add_tuning(path: Path, device: str, tiles: Tiles) -> None:
    """Keeps whatever else the file holds. Readers never see it half written."""
    devices = read_tuning(path) if path.exists() else {}
    devices.setdefault(device, {}).update(tiles)
    sections = (
        f"  {json.dumps(name)}: {{\n"
        + ",\n".join(f"    {json.dumps(key)}: {list(t)}" for key, t in sorted(each.items()))
        + "\n  }"
        for name, each in sorted(devices.items())
    )
    head = f'{{"format": "{_FORMAT}", "version": {_VERSION}, "devices": {{\n'
    with replacing(path) as file:
        file.write((head + ",\n".join(sections) + "\n}}\n").encode())


def _are_tiles(tiles: Any) -> bool:
    return isinstance(tiles, dict) and all(
        isinstance(tile, list) and all(type(size) is int for size in tile)
        for tile in tiles.values()
    )
