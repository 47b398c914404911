"""How narrow weights, and the rows that meet them, lie in memory.

Weights are cut into panels of a few vectors of columns, and a panel into groups of terms. A group
is its columns' scales, their offsets, and then its steps. A step has one word for each column,
with that column's next weights as the file gives them. So a single row reads one stream from end
to end, and the same bytes serve any number of rows.

Shifts and masks take a step's words apart into `parts`. Each part meets one word of a row.
"""

import attrs

from graphir.sizes.multiples import ceil_div, round_up
from graphir.tensor import DType

WORD = 4
"""Bytes."""


@attrs.frozen(kw_only=True, cache_hash=True)
class WeightLayout:
    dtype: DType
    """A float type, or uint8 for codes."""
    bits: int
    columns: int
    group: int
    scales: DType | None = None
    offsets: DType | None = None
    """The type of `centre` less the zero points, if they differ."""

    @property
    def centre(self) -> int:
        return 1 << self.bits - 1

    @property
    def word_bytes(self) -> int:
        """CPUs widen float16 only from a vector that is half as long."""
        return 2 if self.dtype is DType.FLOAT16 else WORD

    @property
    def terms(self) -> int:
        """In a step."""
        return 8 * self.word_bytes // self.bits

    @property
    def steps(self) -> int:
        return self.group // self.terms

    @property
    def step_bytes(self) -> int:
        return self.columns * self.word_bytes

    @property
    def step_lines(self) -> int:
        """Of the cache."""
        return ceil_div(self.step_bytes, 64)

    @property
    def offsets_at(self) -> int:
        return self.columns * self.scales.itemsize if self.scales else 0

    @property
    def steps_at(self) -> int:
        return self.offsets_at + (self.columns * self.offsets.itemsize if self.offsets else 0)

    @property
    def group_bytes(self) -> int:
        return self.steps_at + self.steps * self.step_bytes


@attrs.frozen(kw_only=True, cache_hash=True)
class RowLayout:
    """A tile of up to `height` rows is [groups, rows, record].

    A record of floats is just its terms. One of integers has them in the order of the parts, and
    then their scale, what their sums start from, and their total.
    """

    weights: WeightLayout
    dtype: DType
    height: int
    planes: int = 1
    """The signed bytes that are an integer's digits, lowest first."""
    refined: bool = False
    """Whether each record is followed by one of the `rest`."""
    shared_bytes: int | None = None
    """How far apart the records are, if they lie among those of another layout."""

    @property
    def rest(self) -> "RowLayout":
        """What rounding left over, in bytes. Its scale is 0 where that is too little to matter."""
        return attrs.evolve(self._bytes, shared_bytes=self.record_bytes)

    @property
    def _bytes(self) -> "RowLayout":
        return RowLayout(weights=self.weights, dtype=DType.INT8, height=self.height)

    @property
    def alone(self) -> "RowLayout":
        """That of a single row of floats."""
        return RowLayout(weights=self.weights, dtype=DType.FLOAT32, height=1)

    @property
    def depth(self) -> int:
        """Terms in a word."""
        return WORD // self.dtype.itemsize

    @property
    def parts(self) -> int:
        return self.weights.terms // self.depth

    @property
    def order(self) -> list[int]:
        """The term of a group that lies at each place."""
        steps = range(0, self.weights.group, self.weights.terms)
        parts, fields = range(self.parts), range(self.depth)
        return [
            step + field * self.parts + part for step in steps for part in parts for field in fields
        ]

    @property
    def plane_bytes(self) -> int:
        return self.weights.group * self.dtype.itemsize

    @property
    def scale_at(self) -> int:
        return self.planes * self.plane_bytes

    @property
    def start_at(self) -> int:
        return self.scale_at + WORD

    @property
    def total_at(self) -> int:
        return self.start_at + WORD

    @property
    def rest_at(self) -> int:
        return self.plane_bytes if self.dtype.is_float else round_up(self.total_at + WORD, 16)

    @property
    def record_bytes(self) -> int:
        return self.shared_bytes or self.rest_at + (self._bytes.rest_at if self.refined else 0)

    @property
    def group_bytes(self) -> int:
        return self.height * self.record_bytes
