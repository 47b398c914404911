"""Turns figures, tables and names from a file into text that is safe to show."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from graphir.tensor import Shape

LONGEST_NAME = 60


def printable(text: str) -> str:
    """With escape codes, line breaks and whatever XML forbids spelt out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shortened(name: str, length: int = LONGEST_NAME) -> str:
    """The telling part of a long name: its end, or its first where TFLite has joined several."""
    name = printable(name)
    if len(name) > length and (first := name.partition(";")[0]) != name:
        name = f"{first};…"
    return name if len(name) <= length else f"…{name[1 - length :]}"


def sizes(shape: Shape) -> str:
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
        """All its fields. A number that is not finite becomes null."""
        assert attrs.has(type(self))
        fields = attrs.asdict(self, filter=lambda field, _: field.repr, value_serializer=_finite)
        return json.dumps(fields, indent=1)

    def __str__(self) -> str:
        return "\n".join(map(printable, self.lines()))

    __repr__ = __str__


def _finite(_instance: object, _field: object, value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
