"""What a picture's boxes say, and their colours."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import attrs


@attrs.frozen(kw_only=True)
class Box:
    """A layer, or else a port: an input or an output."""

    name: str
    title: str
    shape: str
    is_port: bool = False
    backend: str | None = None
    origins: tuple[str, ...] = ()
    refusals: dict[str, str] = attrs.Factory(dict)
    seconds: float | None = None


class Colour(NamedTuple):
    fill: str
    line: str


_KNOWN = {
    None: Colour("#f1f3f5", "#868e96"),
    "cpu_simd": Colour("#dbeafe", "#3b76c4"),
    "cl": Colour("#d7f5df", "#2f9150"),
    "ref": Colour("#ffe3c2", "#d2720a"),
}
_SPARE = (
    Colour("#ebdffc", "#8456cf"),
    Colour("#fddde9", "#cf4a7e"),
    Colour("#fbf3bf", "#a08a08"),
    Colour("#cdf3f3", "#12908f"),
)


def backend_colours(boxes: Iterable[Box]) -> dict[str | None, Colour]:
    """graphir's own backends look the same in every picture."""
    others = dict.fromkeys(box.backend for box in boxes if box.backend not in _KNOWN)
    return _KNOWN | dict(zip(others, itertools.cycle(_SPARE)))
