"""What a step that runs many layers can tell `graphir profile` and `graphir explain`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs


class Span(NamedTuple):
    """A stretch of work on one layer, in seconds since its step began. A layer may have many."""

    layer: str
    """The node's name."""
    start: float
    end: float
    thread: int = 0


class Region(NamedTuple):
    """Bytes of a step's scratch that hold a result of `layer`, until `last_layer` has run."""

    layer: str
    last_layer: str
    offset: int
    size: int


@attrs.frozen(kw_only=True)
class Inspection:
    """A step needs one only when `Options.inspect` is set. One thread calls such a step."""

    spans: Callable[[], Sequence[Span]]
    """Those of the latest run. It is called when the whole model is done."""
    regions: Sequence[Region] = ()
