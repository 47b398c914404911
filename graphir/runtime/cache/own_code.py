"""Tells this graphir from any other, edited checkouts included."""

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

_PACKAGE = str(Path(__file__).parents[2])
_IMPORTED_AT = time.time_ns()


@cache
def code_digest() -> str | None:
    """None if the files on disk may not be the code that runs."""
    digest = hashlib.sha256(repr((sys.version, sys.platform, np.__version__)).encode())
    try:
        for source in (sources := list(_sources(_PACKAGE))):
            with open(source.path, "rb", buffering=0) as file:  # noqa: PTH123 (twice as quick)
                digest.update(os.fsencode(source.name) + b"\0" + file.readall() + b"\0")
        return digest.hexdigest() if sources and _are_old(sources) else None
    except OSError:
        return None


def is_as_imported() -> bool:
    """False once an upgrade or an edit has come under this process's feet."""
    return _are_old(list(_sources(_PACKAGE)))


def has_user_operators() -> bool:
    """They change what a file means."""
    tables = sys.modules.get("graphir.frontends.user_operators")
    return bool(tables and (tables.ONNX_OPERATORS or tables.TFLITE_OPERATORS))


def _are_old(sources: list[os.DirEntry[str]]) -> bool:
    return all(each.stat().st_ctime_ns < _IMPORTED_AT for each in sources)


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda each: each.name)
    for each in entries:
        if each.name.endswith(".py"):
            yield each
        elif each.name != "__pycache__" and each.is_dir():
            yield from _sources(each.path)
