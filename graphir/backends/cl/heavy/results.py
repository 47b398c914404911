"""Takes a tile's sums to the epilogue: from the registers, or through local memory."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from graphir.backends.cl.emitter import Code, Fetched, Pointer, Term, Test, all_of, dividing
from graphir.backends.cl.epilogue import Ending, Epilogue
from graphir.backends.cl.heavy.row_sums import RowSums
from graphir.backends.cl.heavy.sums import Sums
from graphir.backends.cl.heavy.tiles import GroupTile
from graphir.sizes.multiples import ceil_div

# The operands of so many results are on their way at once.
_FETCHED_AHEAD = 32
# For the sums and their operands, which leaves the rest enough.
_MOST_REGISTERS = 184


class Corner(NamedTuple):
    """Where a tile starts: the index of its matrix, a row and a column."""

    batch: Sequence[Term]
    top: Term
    left: Term


class _Piece(NamedTuple):
    """As much of a run as can be stored as one."""

    lanes: slice
    place: list[Term]
    exists: Test
    fetched: list[Fetched]


class Results:
    """One tile of the output."""

    def __init__(
        self,
        code: Code,
        to: Epilogue,
        tile: GroupTile,
        sums: Sums,
        row_sums: RowSums | None,
        corner: Corner,
    ) -> None:
        self._code, self._tile, self._sums, self._row_sums = code, tile, sums, row_sums
        self._batch, self._top, self._left = corner
        shape = to.output.shape
        self._rows, self._columns = math.prod(shape[len(self._batch) : -1]), shape[-1]
        # With the rows on one axis, finding an element takes no division.
        flat = (*shape[: len(self._batch)], self._rows, self._columns)
        if all(view.reshape(flat) for view in to.views):
            to = to.map(lambda view: view.reshape(flat) or view)
        self._ending, self._row_sizes = Ending(code, to), to.output.shape[len(self._batch) : -1]
        # For each result. A lane's two rows share a bias.
        words = (
            x.dtype.itemsize / (4 if any(x.strides[:-1]) else 8)
            for x in to.operands
            if x.strides[-1]
        )
        self._operand_words = sum(words)
        self._length = len(sums.runs[0])
        self._ahead = max(_FETCHED_AHEAD // self._length, 1)

    def prefetch(self, is_alone: bool, is_short: bool) -> None:
        """Before the products, if they will not take long, or registers are to spare.

        They are if the group `is_alone` on its compute unit, which would else idle at the end.
        """
        slices, count = self._tile.slices, len(self._sums.runs)
        early = self._ahead if is_short or count <= self._ahead else 0
        if is_alone:
            spare = _MOST_REGISTERS - count * self._length
            early = max(early, int(spare / (self._length * self._operand_words + 1)))
        for first in itertools.islice(range(0, count, slices), early):
            self._pieces(self._own_run(first, count))

    def store_from_registers(self) -> None:
        runs = self._sums.runs
        for number, values in enumerate(runs):
            for later in range(number, min(number + self._ahead, len(runs))):
                self._pieces(self._code.term(later))
            self._store(self._code.term(number), values)

    def store_through(self, memory: Pointer, size: int) -> None:
        """In as many passes as `size` bytes need. That adds up the slices, which share the runs.

        And it keeps a long formula from being compiled for each sum.
        """
        code, sums, slices = self._code, self._sums, self._tile.slices
        spilled, workers = memory.cast(sums.kind), code.items // slices
        stride = self._length * code.items
        per_pass = size // (4 * stride)
        for first in range(0, len(sums.runs), per_pass):
            runs = sums.runs[first : first + per_pass]
            code.barrier()
            for at, value in enumerate(itertools.chain(*runs)):
                spilled[code.item + at * code.items].set(value)
            code.barrier()
            end, is_few = first + len(runs), ceil_div(len(runs), slices) <= 2
            turns = range(first, end, slices) if is_few else code.loop(first, end, slices)
            for turn in turns:
                run = self._own_run(turn, end)
                own = spilled + code.fixed((run - first) * stride + code.item % workers)
                totals = [code.variable(sums.kind, 0) for _ in range(self._length)]
                for other in code.loop(0, slices, unroll=min(slices, 8)):
                    for lane, total in enumerate(totals):
                        total.set(total + own[other * workers + lane * code.items])
                self._store(run, totals, len(runs) % slices == 0 or sums.slice + turn < end)

    def _own_run(self, first: Term | int, end: int) -> Term:
        run = self._sums.slice + first
        return (
            run
            if self._tile.slices == 1
            else self._code.fixed(self._code.apply("min", run, end - 1))
        )

    def _store(self, run: Term, values: Sequence[Term], is_own: Test = True) -> None:
        shared = self._row_sums.results(self._sums.place(run)[0]) if self._row_sums else []
        for lanes, index, exists, fetched in self._pieces(run):
            when = all_of([is_own, exists])
            self._ending.store(index, values[lanes], *shared, fetched=fetched, when=when)

    def _pieces(self, run: Term) -> list[_Piece]:
        """The first time, this starts to load their operands."""
        code, tile, width = self._code, self._tile, dividing(self._length, self._columns)

        def emit() -> list[_Piece]:
            down, across = self._sums.place(run)
            row, pieces = code.fixed(self._top + down), []
            rows = code.unravel(code.inside(row, self._rows, tile.rows), self._row_sizes)
            for lane in range(0, self._length, width):
                column = code.fixed(self._left + across) + lane
                fits = code.is_inside(column, self._columns, tile.columns)
                if fits is not True:
                    column = code.fixed(code.apply("min", column, self._columns - width))
                index = [*self._batch, *rows, column]
                exists = all_of([fits, code.is_inside(row, self._rows, tile.rows)])
                fetched = self._ending.fetch(index, width)
                pieces.append(_Piece(slice(lane, lane + width), index, exists, fetched))
            return pieces

        return code.once((self, str(run)), emit)
