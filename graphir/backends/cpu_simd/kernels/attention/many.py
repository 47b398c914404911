"""Attention for many rows, which lie along the lanes.

Both products then take keys and values one number at a time, so nothing is packed but a tile's
own queries, and the softmax never works across lanes.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

import attrs

from graphir.backends.cpu_simd.kernels.attention.heads import (
    LOWEST,
    AttentionKernel,
    Head,
    Matrices,
    Row,
    each_piece,
    powers_of,
)
from graphir.backends.cpu_simd.kernels.rows import larger
from graphir.backends.cpu_simd.kernels.sliding import each_vector
from graphir.backends.cpu_simd.native.calls import KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Int, Pointer, Reg, Variable
from graphir.backends.cpu_simd.native.lanes import load_lanes, store_lanes, transposed
from graphir.backends.cpu_simd.native.runs import first_lanes
from graphir.backends.cpu_simd.target import Target
from graphir.sizes.multiples import round_up
from graphir.tensor import DType

TILE_VECTORS = 3
"""A piece of work is at most this many vectors of rows."""

BLOCK_KEYS = 64
_KEYS_TOGETHER = 4
_UNROLL = 2
_LINE = 16


@attrs.frozen(kw_only=True, cache_hash=True)
class ManyRowsKernel(AttentionKernel):
    def scratch_size(self, target: Target) -> int:
        """The queries, the scores and the sums, all transposed, and a block of widened rows."""
        lines = self.depth + BLOCK_KEYS + round_up(self.width, target.lanes)
        widest = round_up(max(self.depth, self.width), target.lanes)
        return lines * TILE_VECTORS * target.lanes + BLOCK_KEYS * widest

    def emit(self, code: KernelEmitter) -> None:
        for head, _, piece, scratch in each_piece(self, code):
            RowTile(head, piece, scratch).emit()


class RowTile:
    """Some rows of one head. A vector that overhangs them repeats the last."""

    def __init__(self, head: Head, piece: Reg, scratch: Pointer) -> None:
        self.head, self.kernel, self.code = head, head.kernel, head.code
        code, pieces = self.code, head.a.pieces
        self.lanes = lanes = code.target.lanes
        self.pitch = TILE_VECTORS * lanes
        self.height = 8 if code.target.registers > 16 else 4
        # First, last, second...: under a causal mask, any run of pieces is then a fair share.
        piece = code.select((piece & 1).equals(0), piece >> 1, pieces - 1 - (piece >> 1))
        vectors = (head.rows + (lanes - 1)) // lanes
        self.first_row, stop = (vectors * (piece + n) // pieces * lanes for n in (0, 1))
        self.rows = stop - self.first_row
        self.queries, self.scores = scratch, scratch + self.kernel.depth * self.pitch
        self.sums = self.scores + BLOCK_KEYS * self.pitch
        self.widened = self.sums + round_up(self.kernel.width, lanes) * self.pitch
        self.q, self.y, self.masks = (code.stack("ptr", self.pitch) for _ in range(3))
        self.starts, self.ends = (code.stack("i32", self.pitch) for _ in range(2))
        self.tops, self.totals, self.decays = (code.stack("float", self.pitch) for _ in range(3))

    def emit(self) -> None:
        code = self.code
        (start, end), (common_start, common_end) = self._find_rows()
        if self.head.mask:
            start, end = self._without_hidden_ends(start, end)
        self.pack_queries()
        for first in code.loop(end, start, BLOCK_KEYS):
            count = code.intrinsic("smin", end - first, BLOCK_KEYS)
            self.score(first, count)
            for row in self.each_vector():
                self._adjust(row, first, count)
                if self.kernel.causal or self.kernel.has_lengths:
                    with code.when((first < common_start) | (first + count > common_end)):
                        self._limit(row, first, count)
                self._exponentiate(row, count)
            self.weigh_values(first, count)
        self._store_results()

    def score(self, first: Reg, count: Reg) -> None:
        keys = self._block(self.head.k, self.kernel.depth, first, count)
        for vectors in self._each_width():
            self._score(vectors, keys, first, count)

    def weigh_values(self, first: Reg, count: Reg) -> None:
        values = self._block(self.head.v, self.kernel.width, first, count)
        for vectors in self._each_width():
            self._weigh_values(vectors, values, count)

    def each_vector(self) -> Iterator[Reg]:
        return self.code.loop(self.rows, step=self.lanes)

    def _each_width(self) -> Iterator[int]:
        for vectors in range(1, TILE_VECTORS + 1):
            with self.code.when(self.rows.equals(vectors * self.lanes)):
                yield vectors

    def _find_rows(self) -> tuple[tuple[Reg, Reg], tuple[Reg, Reg]]:
        """Fills the tables of rows. Returns the keys that any of them sees, and those all see."""
        code, head = self.code, self.head
        start, end = code.variable(head.a.keys), code.variable(0)
        common_start, common_end = code.variable(0), code.variable(head.a.keys)
        query, member = map(code.variable, head.row(self.first_row))
        for at in code.loop(self.rows):
            row = Row(query.get(), member.get())
            for table, tensor in ((self.q, head.q), (self.y, head.y), (self.masks, head.mask)):
                if tensor:
                    (table + at).store(tensor.at(row).address)
            own_start, own_end = head.band(row)
            (self.starts + at).store(own_start.convert("trunc", "i32"))
            (self.ends + at).store(own_end.convert("trunc", "i32"))
            for bound, pick, own in (
                (start, "smin", own_start),
                (end, "smax", own_end),
                (common_start, "smax", own_start),
                (common_end, "smin", own_end),
            ):
                bound.set(code.intrinsic(pick, bound.get(), own))
            with code.when(self.first_row + at + 1 < head.rows):
                wraps = (row.head + 1).equals(head.a.group)
                query.set(code.select(wraps, row.query + 1, row.query))
                member.set(code.select(~wraps, row.head + 1, 0))
        return (start.get(), end.get()), (common_start.get(), common_end.get())

    def _mask_row(self, row: Int) -> Pointer:
        return Pointer((self.masks + row).load(), str(self.kernel.mask))

    def _without_hidden_ends(self, first: Reg, stop: Reg) -> tuple[Reg, Reg]:
        """Skips the keys at either end that the mask hides from every row, such as padding."""
        code, lanes = self.code, self.lanes
        start, end = code.variable(first), code.variable(stop)
        for bound, zeros in ((start, "cttz"), (end, "ctlz")):
            with code.forever() as done:
                code.leave_if(start.get() >= end.get(), done)
                key = start.get()
                if bound is end:
                    key = code.intrinsic("smax", end.get() - lanes, key)
                seen = self._seen(key, end.get())
                name, is_defined_for_0 = f"llvm.{zeros}.i{lanes}", code.constant("i1", 0)
                hidden = code.call(seen.type, name, seen, is_defined_for_0).convert("zext", "i64")
                bound.set(key + hidden if bound is start else key + lanes - hidden)
                code.leave_if(~seen.equals(0), done)
        return start.get(), end.get()

    def _seen(self, key: Reg, stop: Reg) -> Reg:
        """A bit for each of a vector of keys: whether the mask lets any row see it."""
        code = self.code
        seen = code.variable(code.mask([False] * self.lanes))
        for row in code.loop(1 if self.kernel.shares_mask else self.rows):
            bias = self.head.bias(self._mask_row(row), key, stop)
            seen.set(seen.get() | ~bias.equals(-math.inf))
        inside = seen.get() & first_lanes(stop - key)
        return code.emit(f"i{self.lanes}", f"bitcast {inside} to i{self.lanes}")

    def pack_queries(self) -> None:
        code = self.code
        for row in self.each_vector():
            for feature, count in each_vector(code, self.kernel.depth):
                rows = (Pointer((self.q + (row + at)).load()) for at in range(self.lanes))
                square = [load_lanes(each + feature, range(count)) for each in rows]
                for at, column in enumerate(transposed(square)[:count]):
                    place = self.queries + (feature * self.pitch + row) + at * self.pitch
                    place.store(column * self.kernel.scale)
            (self.tops + row).store(code.vector(LOWEST))
            (self.totals + row).store(code.vector(0))
            for feature in code.loop(self.kernel.width):
                (self.sums + (feature * self.pitch + row)).store(code.vector(0))

    def _block(self, x: Matrices, size: int, first: Reg, count: Reg) -> Matrices:
        """Some keys or values in float32: where they lie, unless they are narrower."""
        if self.kernel.stored is DType.FLOAT32:
            return x._replace(start=x.row(first))
        block = x._replace(start=self.widened, row_stride=first.like(round_up(size, self.lanes)))
        for key in self.code.loop(count):
            for feature, lanes in each_vector(self.code, size):
                vector = self.head.load(x.row(first + key) + feature, range(lanes))
                (block.row(key) + feature).store(vector)
        return block

    def _score(self, vectors: int, block: Matrices, first: Reg, count: Reg) -> None:
        code, head, height = self.code, self.head, self.height
        for key in code.loop(count, step=height):
            for ahead in code.loop(first + key + height, first + key):
                _prefetch_row(head.k.row(ahead + 2 * height), self.kernel.depth)
                _prefetch_row(head.v.row(ahead), self.kernel.width)
            picks = (code.intrinsic("smin", key + at, count - 1) for at in range(height))
            keys = [block.row(pick) for pick in picks]
            factors = functools.partial(_elements, keys)
            sums = self._multiply(factors, height, self.queries, vectors, self.kernel.depth)
            for at, line in enumerate(sums):
                for n, total in enumerate(line):
                    place = self.scores + key * self.pitch + (at * self.pitch + n * self.lanes)
                    place.store(total.get())

    def _adjust(self, row: Reg, first: Reg, count: Reg) -> None:
        """Applies the softcap and the mask to one vector of rows."""
        code, head, lanes, scores = self.code, self.head, self.lanes, self.scores + row
        if self.kernel.softcap or self.kernel.shares_mask:
            for key in code.loop(count):
                score = head.capped((place := scores + key * self.pitch).load(lanes))
                if self.kernel.shares_mask:
                    score += head.as_bias(code.splat((self._mask_row(0) + (first + key)).load()))
                place.store(score)
        if head.mask and not self.kernel.shares_mask:
            for key in code.loop(count, step=lanes):
                masks = [self._mask_row(row + at) for at in range(lanes)]
                square = [head.bias(mask, first + key, first + count) for mask in masks]
                for mask in masks:
                    (mask + (first + key + BLOCK_KEYS)).prefetch()
                for at, column in enumerate(transposed(square)):
                    place = scores + key * self.pitch + at * self.pitch
                    place.store(place.load(lanes) + column)

    def _limit(self, row: Reg, first: Reg, count: Reg) -> None:
        code, lanes = self.code, self.lanes
        starts, ends = ((table + row).load(lanes) for table in (self.starts, self.ends))
        for key in code.loop(count):
            index = code.splat((first + key).convert("trunc", "i32"))
            place = self.scores + (key * self.pitch + row)
            place.store(
                code.select((starts <= index) & (index < ends), place.load(lanes), -math.inf)
            )

    def _exponentiate(self, row: Reg, count: Reg) -> None:
        """Turns scores into powers, and notes by how much the earlier ones have decayed."""
        code, lanes, scores = self.code, self.lanes, self.scores + row
        for key in code.loop((count + (_KEYS_TOGETHER - 1)) & -_KEYS_TOGETHER, count):
            (scores + key * self.pitch).store(code.vector(-math.inf))

        def each_group() -> Iterator[list[Pointer]]:
            for key in code.loop(count, step=_KEYS_TOGETHER):
                yield [scores + key * self.pitch + at * self.pitch for at in range(_KEYS_TOGETHER)]

        largest = code.variable(before := (self.tops + row).load(lanes))
        for places in each_group():
            best = functools.reduce(larger, (place.load(lanes) for place in places))
            largest.set(larger(best, largest.get()))
        top, total = largest.get(), code.variable(code.vector(0))
        for places in each_group():
            powers = powers_of(*(place.load(lanes) - top for place in places))
            for place, power in zip(places, powers, strict=True):
                place.store(power)
            total.set(total.get() + functools.reduce(operator.add, powers))
        (decay,), totals = powers_of(before - top), self.totals + row
        (self.tops + row).store(top)
        (self.decays + row).store(decay)
        totals.store(code.multiply_add(totals.load(lanes), decay, total.get()))

    def _weigh_values(self, vectors: int, v: Matrices, count: Reg) -> None:
        code, lanes, width = self.code, self.lanes, self.kernel.width
        whole = width - width % self.height
        for start, stop, height in ((0, whole, self.height), (whole, width, width - whole)):
            for feature in code.loop(stop, start, self.height):
                columns = [v.start + feature + at for at in range(height)]
                factors = functools.partial(_elements, columns, stride=v.row_stride)
                sums = self._multiply(factors, height, self.scores, vectors, count)
                for n in range(vectors):
                    decay = (self.decays + n * lanes).load(lanes)
                    for at, line in enumerate(sums):
                        place = self.sums + feature * self.pitch + (at * self.pitch + n * lanes)
                        place.store(code.multiply_add(place.load(lanes), decay, line[n].get()))

    def _multiply(
        self,
        factors: Callable[[Reg], Sequence[Pointer]],
        height: int,
        matrix: Pointer,
        vectors: int,
        depth: Int,
    ) -> list[list[Variable]]:
        """The sums, over the lines of a matrix in the scratch, of each line times its factors."""
        code, lanes = self.code, self.lanes
        sums = [[code.variable(code.vector(0)) for _ in range(vectors)] for _ in range(height)]
        whole = depth & -_UNROLL
        for start, stop, count in ((0, whole, _UNROLL), (whole, depth, 1)):
            for first in code.loop(stop, start, count):
                for step in range(count):
                    line = matrix + first * self.pitch + step * self.pitch
                    rows = [(line + n * lanes).load_in_order(lanes) for n in range(vectors)]
                    for factor, totals in zip(factors(first + step), sums, strict=True):
                        x = code.splat(factor.load())
                        for total, vector in zip(totals, rows, strict=True):
                            total.add_product(x, vector)
        return sums

    def _store_results(self) -> None:
        code, head, lanes = self.code, self.head, self.lanes
        for row in self.each_vector():
            gain = head.gain((self.totals + row).load(lanes))
            for feature, count in each_vector(code, self.kernel.width):
                sums = self.sums + (feature * self.pitch + row)
                square = [(sums + at * self.pitch).load(lanes) * gain for at in range(lanes)]
                for at, result in enumerate(transposed(square)):
                    y = Pointer((self.y + (row + at)).load())
                    store_lanes(y + feature, range(count), result)
        for row in code.loop(self.rows if self.kernel.blind == "mean" else 0):
            head.mend_if_blind(Pointer((self.y + row).load()), (self.totals + row).load())


def _elements(starts: Sequence[Pointer], index: Reg, stride: Int = 1) -> list[Pointer]:
    offset = index * stride
    return [start + offset for start in starts]


def _prefetch_row(row: Pointer, size: int) -> None:
    """Heads that are read in place have rows too far apart to be foreseen."""
    for feature in range(0, min(size, 16 * _LINE), _LINE):
        (row + feature).prefetch()
