"""Sums over each row of a product's left operand, taken as its tiles pass through local memory.

What they come to goes to the epilogue, after the product itself.
"""

from typing import Protocol

import attrs

from graphir.backends.cl.emitter import Code, Index, Term, all_of
from graphir.backends.cl.heavy.matrices import Slots
from graphir.kernel.views import View
from graphir.tensor import DType


class Statistic(Protocol):
    @property
    def kinds(self) -> tuple[str, ...]:
        """Of its sums."""

    @property
    def output(self) -> View | None:
        """Where the results are also stored, as [rows, results]."""

    def add(self, totals: list[Term], chunk: Term, held: DType) -> list[Term]: ...

    def results(self, totals: list[Term], padding: int) -> list[Term]:
        """`padding` is the number of fillers in the sums."""


@attrs.frozen
class Moments:
    """The mean, and the gain that makes the variance 1. One pass will do for halves."""

    length: int
    epsilon: float
    center: bool
    output: View | None
    kinds = ("float", "float")

    def add(self, totals: list[Term], chunk: Term, held: DType) -> list[Term]:
        code, (total, energy) = chunk.code, totals
        floats = (
            chunk.bits("float4") if held is DType.FLOAT32 else code.call("float8", "widen8", chunk)
        )
        first, *rest = code.let(floats).lanes
        # Only the last step waits for the chunk before.
        own, squares = first, first * first
        for x in rest:
            own, squares = own + x, code.apply("fma", x, x, squares)
        return [total + own, energy + squares]

    def results(self, totals: list[Term], padding: int) -> list[Term]:
        code = totals[0].code
        mean = code.let(totals[0] * (1 / self.length) if self.center else code.term(0, "float"))
        variance = code.let(code.apply("fma", -mean, mean, totals[1] * (1 / self.length)))
        gain = code.apply("rsqrt", code.select(variance < 0, 0, variance) + self.epsilon)
        return [mean, code.let(gain, "gain")]


@attrs.frozen
class CodeSum:
    """The sum of the codes, which the weights' zero point multiplies."""

    filler: int
    kinds = ("int",)
    output = None

    def add(self, totals: list[Term], chunk: Term, held: DType) -> list[Term]:
        code, (total,) = chunk.code, totals
        ones = code.term(0x01010101, "uint")
        for word in (chunk ^ 0x80808080 if held is DType.UINT8 else chunk).lanes:
            total = code.call("int", "add_byte_products", total, word, ones)
        return [total + 16 * 128 * (held is DType.UINT8)]

    def results(self, totals: list[Term], padding: int) -> list[Term]:
        return [totals[0].code.let(totals[0] - padding * self.filler)]


class RowSums:
    """Each of a tile's rows is shared among `parts` work-items, or they take several each."""

    def __init__(
        self, code: Code, statistic: Statistic, tiles: Slots, held: DType, padding: int
    ) -> None:
        self._code, self._statistic, self._tiles = code, statistic, tiles
        self._held, self._padding = held, padding
        rows = tiles.rows
        self._parts = min(1 << max(code.items // rows, 1).bit_length() - 1, tiles.across, 8)
        self._cells = range(0, rows * self._parts, code.items)
        self._totals = [[code.variable(kind, 0) for kind in statistic.kinds] for _ in self._cells]
        self._shared = [
            code.local(kind, rows * self._parts, "row_sums") for kind in statistic.kinds
        ]

    def add(self, slot: Index) -> None:
        code, tiles = self._code, self._tiles
        for first, variables in zip(self._cells, self._totals, strict=True):
            cell, totals = code.item + first, list[Term](variables)
            row, part = code.fixed(cell % tiles.rows), code.fixed(cell // tiles.rows % self._parts)
            for column in range(0, tiles.across, self._parts):
                chunk = code.let(tiles.chunk(slot, row, part + column)[0], "chunk")
                totals = [*map(code.let, self._statistic.add(totals, chunk, self._held))]
            for variable, total in zip(variables, totals, strict=True):
                variable.set(total)

    def finish(self, top: Term, is_first: Term) -> None:
        """Shares the sums. Of the groups with these rows, the one that `is_first` stores them."""
        code, rows = self._code, self._tiles.rows
        for first, totals in zip(self._cells, self._totals, strict=True):
            with code.when(code.is_inside(code.item + first, self._cells.stop, code.items)):
                for shared, total in zip(self._shared, totals, strict=True):
                    shared[code.item + first].set(total)
        code.barrier()
        if (output := self._statistic.output) is not None:
            tensor = code.write(output, "moments")
            for row in code.loop(code.item, rows, code.items):
                with code.when(all_of([is_first, top + row < output.shape[0]])):
                    tensor.store([top + row, 0], self.results(row))

    def results(self, row: Term) -> list[Term]:
        def emit() -> list[Term]:
            places = [row + part * self._tiles.rows for part in range(self._parts)]
            totals = [sum((x[at] for at in places[1:]), start=x[row] + 0) for x in self._shared]
            return self._statistic.results(totals, self._padding)

        return self._code.once((self, str(row)), emit)
