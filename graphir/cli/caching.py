"""The command that shows and clears the disk cache."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from graphir.backends.disk_cache import SUFFIX, cache_root, is_private, limit_in_bytes
from graphir.cli.terminal import remark, say
from graphir.errors import FileError
from graphir.runtime.cache import folder, sources

_SECTIONS = {
    folder.SECTION: "compiled models and their weights",
    sources.SECTION: "digests of large model files",
    "cpu_simd": "machine code",
    "cl": "OpenCL programs",
}


def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Empty it first. Running models are not harmed.")
    ] = False,
) -> None:
    """Show what the disk cache holds, or clear it."""
    say((str(root := cache_root()), "bold"))
    for name, content in _SECTIONS.items():
        if clear:
            _clear(root / name)
        sizes = _sizes(root / name)
        limit = folder.program_limit() if name == folder.SECTION else limit_in_bytes()
        room = f"of {limit / 2**20:,.0f}" if limit else "(off)"
        say(f"{name:<9}{len(sizes):>6} files {sum(sizes) / 2**20:>9,.1f} MiB {room:<9} {content}")
        with contextlib.suppress(OSError):
            if not is_private(root / name):
                remark("warning", f"{root / name} is not used, since other users can write to it")


def _clear(section: Path) -> None:
    for path in section.glob(f"*{SUFFIX}"):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise FileError(f"cannot delete {path}: {error.strerror}") from None


def _sizes(section: Path) -> list[int]:
    sizes = []
    for path in section.glob(f"*{SUFFIX}"):
        with contextlib.suppress(OSError):
            sizes.append(path.stat().st_size)
    return sizes
