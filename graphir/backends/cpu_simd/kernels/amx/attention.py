"""Attention for many rows, whose two products are rounded to bfloat16. The softmax is float32."""

from collections.abc import Callable, Iterator

import attrs

from graphir.backends.cpu_simd.kernels.amx.planes import TERMS
from graphir.backends.cpu_simd.kernels.attention.heads import Head, each_piece
from graphir.backends.cpu_simd.kernels.attention.many import (
    BLOCK_KEYS,
    TILE_VECTORS,
    ManyRowsKernel,
    RowTile,
)
from graphir.backends.cpu_simd.native.amx import ROW_BYTES, ROWS, SIDE, Halves, Square, configured
from graphir.backends.cpu_simd.native.calls import KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Int, Pointer, Reg, vector_type
from graphir.backends.cpu_simd.native.lanes import transposed
from graphir.backends.cpu_simd.target import Target
from graphir.tensor import DType


@attrs.frozen(kw_only=True, cache_hash=True)
class AmxAttentionKernel(ManyRowsKernel):
    """The depth and the width are multiples of TERMS."""

    def scratch_size(self, target: Target) -> int:
        """The powers in pairs follow."""
        return super().scratch_size(target) + BLOCK_KEYS // 2 * TILE_VECTORS * ROWS

    def emit(self, code: KernelEmitter) -> None:
        with configured(code):
            for head, _, piece, scratch in each_piece(self, code):
                _AmxTile(head, piece, scratch).emit()


class _AmxTile(RowTile):
    """Keys and features are the rows of a square, and queries its columns."""

    def __init__(self, head: Head, piece: Reg, scratch: Pointer) -> None:
        super().__init__(head, piece, scratch)
        self.powers = self.widened + BLOCK_KEYS * max(self.kernel.depth, self.kernel.width)

    def pack_queries(self) -> None:
        super().pack_queries()
        for row in self.each_vector():
            for pair in self.code.loop(self.kernel.depth // 2):
                lines = (self.queries + ((2 * pair + n) * self.pitch + row) for n in (0, 1))
                words = _in_pairs(*(line.load(ROWS) for line in lines))
                (self.queries + (pair * self.pitch + row)).store(words)

    def score(self, first: Reg, count: Reg) -> None:
        code, head, depth = self.code, self.head, self.kernel.depth
        keys = Pointer(self.widened.address, "i16")
        for key in code.loop(count):
            for feature in range(0, depth, ROWS):
                (head.v.row(first + key) + feature).prefetch()
                (head.k.row(first + key + BLOCK_KEYS) + feature).prefetch()
                terms = head.load(head.k.row(first + key) + feature, range(ROWS))
                (keys + (key * depth + feature)).store(terms.convert("fptrunc", "bfloat"))
        for key in code.loop(count, step=SIDE):

            def left(term: Reg, key: Reg = key) -> Halves:
                return Halves([keys + ((key + n) * depth + term) for n in (0, ROWS)], 2 * depth)

            for square, row in self._squares(count - key > ROWS, left, self.queries, depth):
                square.store(self.scores + (key * self.pitch + row), self.pitch)

    def weigh_values(self, first: Reg, count: Reg) -> None:
        code, terms = self.code, (count + (TERMS - 1)) & -TERMS
        self._pair_powers(count, terms)
        for feature in code.loop(self.kernel.width, step=SIDE):
            self._turn_values(first, count, feature)

            def left(term: Reg) -> Halves:
                run = self.widened + term * (SIDE // 2)
                return Halves([run, run + ROWS * ROWS], ROW_BYTES)

            for square, row in self._squares(code.constant("i1", 1), left, self.powers, terms):
                square.store(self.scores + row, self.pitch)
            self._add_to_sums(self.sums + feature * self.pitch)

    def _add_to_sums(self, sums: Pointer) -> None:
        """The last square's results lie where the scores did."""
        for row in self.each_vector():
            decay = (self.decays + row).load(ROWS)
            for line in self.code.loop(SIDE * self.pitch, step=self.pitch):
                fresh, place = (self.scores + (line + row)).load(ROWS), sums + (line + row)
                place.store(self.code.multiply_add(place.load(ROWS), decay, fresh))

    def _squares(
        self, is_tall: Reg, left: Callable[[Reg], Halves], right: Pointer, terms: Int
    ) -> Iterator[tuple[Square, int]]:
        """Works out the sums for all the tile's rows. Yields each square and its first row."""
        for row in range(0, self.pitch, SIDE):
            with self.code.when(self.rows > row):
                (square := Square(is_tall, min(self.pitch - row, SIDE) // ROWS)).clear()
                for term in self.code.loop(terms, step=TERMS):
                    line = right + (term * (self.pitch // 2) + row)
                    w = Halves([line, line + ROWS], 4 * self.pitch)
                    square.add_products(DType.BFLOAT16, left(term), w)
                yield square, row

    def _pair_powers(self, count: Reg, terms: Reg) -> None:
        code, pairs = self.code, (count + 1) >> 1
        for row in self.each_vector():
            # The softmax has left a 0 after an odd number of keys.
            for pair in code.loop(pairs):
                lines = (self.scores + ((2 * pair + n) * self.pitch + row) for n in (0, 1))
                words = _in_pairs(*(line.load(ROWS) for line in lines))
                (self.powers + (pair * self.pitch + row)).store(words)
            for pair in code.loop(terms >> 1, pairs):
                (self.powers + (pair * self.pitch + row)).store(code.vector(0))

    def _turn_values(self, first: Reg, count: Reg, feature: Reg) -> None:
        """Makes [runs of keys, SIDE features, TERMS]. Past the last key, its value is repeated."""
        code, head = self.code, self.head
        for key in code.loop(count, step=TERMS):
            for half in code.loop(SIDE, step=ROWS):
                picks = (code.intrinsic("smin", key + n, count - 1) for n in range(TERMS))
                rows = (head.v.row(first + pick) + (feature + half) for pick in picks)
                values = (head.load(row, range(ROWS)) for row in rows)
                square = transposed([_in_pairs(even, next(values)) for even in values])
                for at, line in enumerate(square):
                    (self.widened + (key * (SIDE // 2) + (half + at) * ROWS)).store(line)


def _in_pairs(even: Reg, odd: Reg) -> Reg:
    """A word for each lane, with two bfloat16."""
    code, words = even.code, vector_type(ROWS, "i32")
    halves = (each.convert("fptrunc", "bfloat").convert("bitcast", "i16") for each in (even, odd))
    mixed = code.shuffle(next(halves), next(halves), [n // 2 + n % 2 * ROWS for n in range(SIDE)])
    return code.emit(words, f"bitcast {mixed} to {words}")
