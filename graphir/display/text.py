"""Turns figures, tables and names from a file into text that is safe to show."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from graphir.sizes import is_open
from graphir.tensor import Shape

_LONGEST_NAME = 60
_NAMES_SHOWN = 3


def printable(text: str) -> str:
    """With escape codes, line breaks and whatever XML forbids spelt out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shortened(name: str, length: int = _LONGEST_NAME) -> str:
    """The telling parts of a long name: its end, and the number of the block that it is in."""
    name = printable(name)
    if len(name) > length and ";" in name:
        name = f"{name.partition(';')[0]};…"  # TFLite joins the names of fused layers so.
    if len(name) <= length:
        return name
    *folders, last = name.split("/")
    blocks = [at for at, folder in enumerate(folders) if re.search(r"[._]\d+$", folder)]
    block, inner = (folders[blocks[-1]], folders[blocks[-1] + 1 :]) if blocks else ("…", folders)
    for dropped in range(len(inner) + 1):
        gap = ["…"] if dropped and blocks else []
        if len(short := "/".join([block, *gap, *inner[dropped:], last])) <= length:
            return short
    start = f"{block[-(length // 3) :]}/…" if blocks else "…"
    return start + name[len(start) - length :]


def listed(names: Sequence[str]) -> str:
    listed = ", ".join(shortened(name) for name in names[:_NAMES_SHOWN])
    return listed + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")


def sizes(shape: Shape) -> str:
    if is_open(*shape):
        return f"[{', '.join(map(str, shape))}]"
    return "x".join(map(str, shape)) or "scalar"


def figure(number: float) -> str:
    """Three digits, or all of those before the point."""
    return f"{number:,.0f}" if 1000 <= number < 1e9 else f"{number:.3g}".replace("1e+03", "1,000")


def duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} us"


def memory(count: int) -> str:
    for unit, size in ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10):
        if count >= size:
            return f"{figure(count / size)} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(layers: Mapping[str, int]) -> str:
    """How many each backend runs."""
    return ", ".join(f"{count} on {name}" for name, count in layers.items()) or "none"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Aligned lines. A heading that starts with ">" marks a column of numbers."""
    cells = [[h.removeprefix(">") for h in headings], *([*map(printable, row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if heading.startswith(">") else cell.ljust(width)
            for cell, width, heading in zip(row, widths, headings, strict=True)
        ).rstrip()
        for row in cells
    ]


class Report:
    """What a tool returns. `print` shows it as the command does."""

    def lines(self) -> list[str]:
        raise NotImplementedError

    def to_json(self) -> str:
        """All its fields. A number that is not finite becomes null, and an open size text."""
        report: Any = self
        fields = attrs.asdict(report, filter=lambda f, _: bool(f.repr), value_serializer=_finite)
        return json.dumps(fields, indent=1, default=str)

    def __str__(self) -> str:
        return "\n".join(map(printable, self.lines()))

    __repr__ = __str__


def _finite(_instance: object, _field: object, value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
