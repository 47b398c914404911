"""Reads a file of class names, and fits it to a model's number of classes."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from graphir.errors import FileError
from graphir.host.files import read_file

_NUMBERED = re.compile(r"([0-9]{1,6})(?:\s*[:,]\s*|\s+)(\S.*)")
# Lists come with and without such a first class, which some models lack.
_BACKGROUNDS = ("background", "__background__", "_background_", "???")


@attrs.frozen
class Labels:
    readings: Sequence[Sequence[str]]
    """The names by class, in each way that the file can be meant, the likeliest first."""

    def for_classes(self, count: int) -> Sequence[str]:
        """A name for each class, or none if the file is for another number of them."""
        for names in self.readings:
            if len(names) == count:
                return names
            if len(names) == count + 1 and names[0].lower() in _BACKGROUNDS:
                return names[1:]
        return ()


def read_labels(path: Path) -> Labels:
    """Each line is a name, or else each is a class's index and then its name."""
    lines = _lines(path)
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    numbered = {int(match[1]): match for match in matches if match}
    if len(numbered) < len(matches):
        return Labels([lines])
    by_index = [numbered[at][2] if at in numbered else "" for at in range(max(numbered) + 1)]
    if 0 in numbered:
        return Labels([by_index])
    # The numbers may also count from 1, or be part of the names, as in "2 stars" and "50 km/h".
    if max(numbered) == len(numbered):
        lines = [numbered[at][0] for at in sorted(numbered)]
    return Labels([lines, by_index])


def _lines(path: Path) -> list[str]:
    """A blank line keeps its place, except at the end."""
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
