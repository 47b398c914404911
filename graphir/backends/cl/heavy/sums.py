"""A work-item's sums for its tile of a product, and how each multiplier adds to them."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from graphir.backends.cl import ptx
from graphir.backends.cl.emitter import Code, Index, Term, Variable
from graphir.backends.cl.heavy.matrices import Slots
from graphir.backends.cl.heavy.multipliers import Multiplier
from graphir.backends.cl.heavy.tiles import GroupTile
from graphir.tensor import DType


class Sums(ABC):
    """They come in `runs`, each of which is some neighbours in one row of the result.

    `dtype` is that of the left operand's tiles. If `by_depth`, the right operand's are transposed,
    so that the depth runs along the rows of both.
    """

    runs: list[Sequence[Variable]]
    lag = 0
    """How many steps' products may still be under way when the next step starts."""

    def __init__(
        self, code: Code, by: Multiplier, tile: GroupTile, dtype: DType, by_depth: bool
    ) -> None:
        self._code, self._tile, self._dtype, self._by_depth = code, tile, dtype, by_depth
        self._high, self._wide = tile.blocks(by)
        self._turns = range(0, tile.depth // by.block[2], tile.slices)
        self.kind = "float" if dtype.is_float else "int"
        self.slice = code.fixed(code.item // (code.items // tile.slices) % tile.slices)
        self._declare()

    @abstractmethod
    def _declare(self) -> None: ...

    @abstractmethod
    def multiply(self, a: Slots, b: Slots, slot: Index) -> Iterator[None]:
        """Adds the product of one step's tiles, and yields once, where other work best overlaps."""

    @abstractmethod
    def place(self, run: Term) -> tuple[Term, Term]:
        """The row and the first column of a run, within the tile."""

    def clear(self) -> None:
        for total in itertools.chain(*self.runs):
            total.set(0)

    def order(self, row: Term) -> Term:
        """Which column of the result a row of the right operand's transposed tile is for."""
        return row

    def publish(self) -> None:  # noqa: B027 (most need nothing)
        """Goes between the writing of a tile and the barrier after it."""

    def finish(self) -> None:  # noqa: B027
        """Goes before the sums are read."""


class ItemSums(Sums):
    """Plain OpenCL, in float32."""

    def _declare(self) -> None:
        code, tile, item = self._code, self._tile, self._code.item
        # Neighbours in pairs read the same chunk of b, which halves the cost of that load.
        pair = min(tile.down, 2)
        self._down = code.fixed(
            item % pair + item // (pair * tile.across) % (tile.down // pair) * pair
        )
        self._across = code.fixed(item // pair % tile.across)
        self._sums = [
            [code.variable(f"{self.kind}4", 0, "sum") for _ in range(self._high)]
            for _ in range(self._wide)
        ]
        self.runs = [each.parts for column in self._sums for each in column]

    def place(self, run: Term) -> tuple[Term, Term]:
        tile = self._tile
        return run % self._high * tile.down + self._down, (
            run // self._high * tile.across + self._across
        ) * 4

    def multiply(self, a: Slots, b: Slots, slot: Index) -> Iterator[None]:
        code = self._code
        for turn in self._turns:
            k, rows = self.slice + turn, range(0, self._tile.rows, self._tile.down)
            left = [code.let(a.chunk(slot, self._down + i, k)[0], "left") for i in rows]
            if turn == 0:
                yield
            self._add(left, b, slot, k)

    def _add(self, left: Sequence[Term], b: Slots, slot: Index, k: Term) -> None:
        code = self._code
        for lane in range(4):
            for j, column in enumerate(self._sums):
                chunk = b.chunk(slot, k * 4 + lane, self._across + j * self._tile.across)
                right = code.let(chunk[0].bits("float4"), "right")
                for total, x in zip(column, left, strict=True):
                    factor = x.lanes[lane].bits("float").cast("float4")
                    total.set(code.apply("fma", factor, right, total))


class CodeItemSums(ItemSums):
    """Four codes at a time, by a dot-product instruction where the device has one.

    Those take signed codes, so unsigned ones count as 128 less.
    """

    def order(self, row: Term) -> Term:
        across = self._tile.across
        return (row // (4 * across) * across + row % across) * 4 + row // across % 4

    def _add(self, left: Sequence[Term], b: Slots, slot: Index, k: Term) -> None:
        code = self._code
        if self._dtype is DType.UINT8:
            left = [code.let(x ^ 0x80808080, "signed") for x in left]
        for j, column in enumerate(self._sums):
            for lane in range(4):
                row = self._across + (j * 4 + lane) * self._tile.across
                right = code.let(b.chunk(slot, row, k)[0], "right")
                for sums, x in zip(column, left, strict=True):
                    total: Term = sums.parts[lane]
                    for words in zip(x.lanes, right.lanes, strict=True):
                        total = code.call("int", "add_byte_products", total, *words)
                    sums.parts[lane].set(total)


class WarpSums(Sums):
    """On the tensor cores, which give each lane two columns of every eight.

    The right operand's columns are dealt so that several such pairs are neighbours in the result,
    and can be stored as one vector straight from the registers.
    """

    def _declare(self) -> None:
        code, tile = self._code, self._tile
        self._lane, warp = code.fixed(code.item % ptx.WARP), code.item // ptx.WARP
        self._down = code.fixed(warp // tile.across % tile.down)
        self._left = code.fixed(warp % tile.across * self._wide * 16)
        self._run = (4 if self._wide % 2 else 8) if self._by_depth else 2
        self._sums: list[list[Variable]] = [
            [code.variable(self.kind, 0, "sum") for _ in range(self._wide * 8)]
            for _ in range(self._high)
        ]
        self.runs = [
            [sums[first + at // 2 * 4 + half + at % 2] for at in range(self._run)]
            for first in range(0, self._wide * 8, self._run * 2)
            for sums in self._sums
            for half in (0, 2)
        ]

    def order(self, row: Term) -> Term:
        row, groups = row.split(span := 4 * self._run)
        return (
            row // span * span + row % 8 // 2 * self._run + row % span // 8 * 2 + row % 2 + groups
        )

    def place(self, run: Term) -> tuple[Term, Term]:
        block = run // 2 % self._high * self._tile.down + self._down
        column = (run // (2 * self._high) * 4 + self._lane % 4) * self._run
        return block * 16 + run % 2 * 8 + self._lane // 4, self._left + column

    def multiply(self, a: Slots, b: Slots, slot: Index) -> Iterator[None]:
        tile, lane = self._tile, self._lane
        for turn in self._turns:
            k, tops = self.slice + turn, range(0, tile.rows, tile.down * 16)
            left = [left_fragment(a, slot, self._down * 16 + top, k, lane) for top in tops]
            columns = [self._left + j * 16 for j in range(self._wide)]
            right = [right_fragments(b, slot, at, k, lane, self._by_depth) for at in columns]
            if turn == 0:
                yield
            for sums, fragment in zip(self._sums, left, strict=True):
                add_products(sums, fragment, right, self._dtype)


class WarpgroupSums(WarpSums):
    """The same sums, to which four warps add as one. They read local memory, and do not wait."""

    lag = 1

    def multiply(self, a: Slots, b: Slots, slot: Index) -> Iterator[None]:
        code, tile = self._code, self._tile
        top = code.fixed(self._down // 4 * 64) if tile.down > 4 else code.term(0)
        ptx.begin_warpgroup_products(code)
        for turn in self._turns:
            right = b.corner(slot, code.term(0), turn * 2)
            for i, sums in enumerate(self._sums):
                left = a.corner(slot, top + i * tile.down * 16, turn * 2)
                ptx.start_warpgroup_product(sums, left, right, a.pitch, self._dtype)
        ptx.end_warpgroup_products(code)
        yield
        ptx.await_warpgroup_products(code, self.lag)

    def publish(self) -> None:
        ptx.publish_to_warpgroups(self._code)

    def finish(self) -> None:
        ptx.await_warpgroup_products(self._code, 0, [x for sums in self._sums for x in sums])


def left_fragment(tiles: Slots, slot: Index, top: Term, k: Term, lane: Term) -> list[Term]:
    """16 rows of block `k` along the depth."""
    return ptx.load_fragment(tiles.chunk(slot, top + lane % 16, k * 2 + lane // 16))


def right_fragments(
    tiles: Slots, slot: Index, left: Term, k: Term, lane: Term, by_depth: bool
) -> list[Term]:
    """16 columns of block `k` along the depth: two words for each eight."""
    if by_depth:
        row = left + lane % 8 + lane // 16 * 8
        return ptx.load_fragment(tiles.chunk(slot, row, k * 2 + lane // 8 % 2))
    own, more = left.split(8)
    chunk = tiles.chunk(slot, k * 16 + lane % 16, own // 8 + more // 8 + lane // 16)
    return ptx.load_fragment(chunk, transposed=True)


def add_products(
    sums: Sequence[Variable], left: Sequence[Term], right: Sequence[Sequence[Term]], dtype: DType
) -> None:
    """To a row of blocks of 16 x 16 sums, of which each lane has eight."""
    words = [word for fragments in right for word in fragments]
    for at in range(0, len(words), 2):
        ptx.multiply_fragments(sums[at * 2 : at * 2 + 4], left, words[at : at + 2], dtype)
