"""Places boxes and arrows with Graphviz, which is told only their sizes."""

import itertools
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np

from graphir.errors import UnsupportedError

BOX_HEIGHT = 38
ROW_GAP = 18
COLUMN_GAP = 28

_POINTS_PER_INCH = 72
_MOST_SECONDS = 120
# Past this, Graphviz would spend minutes on the last few crossings.
_MOST_BOXES_WITH_CARE = 500
_WIDEST_PICTURE = 1400
_SHORTEST_COLUMN = 450

Point: TypeAlias = tuple[float, float]


class Column(NamedTuple):
    """The stretch of a tall layout from `top` to `bottom`, and how far it reaches sideways."""

    top: float
    bottom: float
    left: float
    right: float


@attrs.frozen
class Layout:
    """In pixels, from the top down."""

    centres: list[Point]
    widths: Sequence[float]
    curves: list[list[Point]]
    """Each arrow's start, then three points for each cubic piece."""

    def crossings(self, y: float) -> dict[int, float]:
        """Where each arrow that passes this height does so, by its number."""
        found = {}
        for number, curve in enumerate(self.curves):
            if curve[0][1] < y < curve[-1][1]:
                xs, ys = _traced(curve)
                found[number] = float(np.interp(y, ys, xs))
        return found

    def columns(self) -> list[Column]:
        """Most models are long and thin. Cut into columns, far more of one fits on a screen."""
        rows = sorted({y for _, y in self.centres})
        top, bottom = rows[0] - BOX_HEIGHT / 2 - 1, rows[-1] + BOX_HEIGHT / 2 + 1
        gaps = [(above + below) / 2 for above, below in itertools.pairwise(rows)]
        best = [self._column(top, bottom)]
        for count in range(2, int((bottom - top) / _SHORTEST_COLUMN) + 1):
            height = (bottom - top) / count
            cuts = {self._cut_near(top + height * n, height, gaps) for n in range(1, count)}
            columns = [
                self._column(*ends) for ends in itertools.pairwise([top, *sorted(cuts), bottom])
            ]
            if sum(column.right - column.left + COLUMN_GAP for column in columns) > _WIDEST_PICTURE:
                break
            best = columns
        return best

    def _cut_near(self, y: float, height: float, gaps: Sequence[float]) -> float:
        """The gap between rows that the fewest arrows cross, among those close by."""

        def cost(gap: float) -> float:
            cut = sum(curve[0][1] < gap < curve[-1][1] for curve in self.curves)
            return cut + (8 * (gap - y) / height) ** 2

        return min(sorted(gaps, key=lambda gap: abs(gap - y))[:16], key=cost)

    def _column(self, top: float, bottom: float) -> Column:
        reach = [
            x + side * width / 2
            for (x, y), width in zip(self.centres, self.widths, strict=True)
            if top < y < bottom
            for side in (-1, 1)
        ]
        for xs, ys in map(_traced, self.curves):
            reach += xs[(top <= ys) & (ys <= bottom)].tolist()
        reach += [x for y in (top, bottom) for x in self.crossings(y).values()]
        return Column(top, bottom, min(reach) - 2, max(reach) + 2)


def lay_out(widths: Sequence[float], arrows: Sequence[tuple[int, int]]) -> Layout:
    hurry = "nslimit=1 mclimit=0.1" if len(widths) > _MOST_BOXES_WITH_CARE else ""
    source = [
        f"digraph {{ graph [ranksep={ROW_GAP / _POINTS_PER_INCH} nodesep=0.2 {hurry}]",
        f'node [shape=box fixedsize=true label="" height={BOX_HEIGHT / _POINTS_PER_INCH}]',
        "edge [arrowhead=none]",
        *(f"{n} [width={width / _POINTS_PER_INCH}]" for n, width in enumerate(widths)),
        *(f"{tail} -> {head} [weight={pull}]" for (tail, head), pull in _pulls(arrows).items()),
        "}",
    ]
    centres, curves = {}, []
    for kind, *words in map(
        str.split, _run_dot("\n".join(source)).replace("\\\n", "").splitlines()
    ):
        if kind == "node":
            (centres[int(words[0])],) = _points(words[1:3])
        elif kind == "edge":
            curves.append(_points(words[3 : 3 + 2 * int(words[2])]))
    return Layout([centres[number] for number in range(len(widths))], widths, curves)


def _pulls(arrows: Sequence[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Short arrows pull hardest, which keeps the main path straight and bends the skips."""
    rows: Counter[int] = Counter()
    for tail, head in sorted(arrows):
        rows[head] = max(rows[head], rows[tail] + 1)
    return {(tail, head): 50 if rows[head] == rows[tail] + 1 else 1 for tail, head in arrows}


def _run_dot(source: str) -> str:
    if (dot := shutil.which("dot")) is None:
        raise UnsupportedError(
            "a picture needs Graphviz's `dot` program, which is not on the PATH: install it "
            "(apt install graphviz, brew install graphviz), or ask for a .dot file"
        )
    try:
        return subprocess.run(
            [dot, "-Tplain"],
            input=source,
            capture_output=True,
            text=True,
            check=True,
            timeout=_MOST_SECONDS,
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise UnsupportedError(
            f"Graphviz could not lay this graph out ({error}); ask for a .dot file"
        ) from None


def _points(inches: Sequence[str]) -> list[Point]:
    numbers = [float(word) * _POINTS_PER_INCH for word in inches]
    return [(x, -y) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]


def _traced(curve: Sequence[Point]) -> np.typing.NDArray[np.float64]:
    """The x and the y of many points along a curve."""
    t = np.linspace(0, 1, 17)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return np.vstack([weights @ curve[at : at + 4] for at in range(0, len(curve) - 1, 3)]).T
