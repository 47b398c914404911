"""Attention for a few rows, as in a decoder's step, where memory sets the pace.

The features lie along the lanes. Each piece of work takes one stretch of a head's keys through all
its rows, and a second kernel joins the pieces, so that a single head can keep many threads busy.
"""

import math
import operator
from collections.abc import Callable

import attrs

from graphir.backends.cpu_simd.kernels.attention.heads import (
    LOWEST,
    AttentionKernel,
    Head,
    Row,
    each_piece,
    powers_of,
    spans,
)
from graphir.backends.cpu_simd.kernels.rows import larger
from graphir.backends.cpu_simd.native.calls import KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, Variable
from graphir.backends.cpu_simd.native.lanes import load_lanes, store_lanes
from graphir.backends.cpu_simd.native.runs import across_lanes, first_lanes
from graphir.sizes.multiples import round_up

# So many sums at a time hide the latency of a multiply-add.
_SUMS = 8
# Keys and values take short turns.
_BLOCK_KEYS = 32


def partial_size(width: int, lanes: int) -> int:
    """What a piece leaves in the scratch for each row: see `_Partial`."""
    return round_up(width, lanes) + 2 * lanes


class _Partial:
    """A vector of the largest score, one whose lanes add up to the total, and the sums."""

    def __init__(self, head: Head, scratch: Pointer, piece: Reg, row: Reg) -> None:
        lanes = head.code.target.lanes
        self.top = scratch + (piece * head.rows + row) * partial_size(head.kernel.width, lanes)
        self.totals, self.sums = self.top + lanes, self.top + 2 * lanes


@attrs.frozen(kw_only=True, cache_hash=True)
class FewRowsKernel(AttentionKernel):
    together: int
    """So many heads of a group share each load. They must see the same band of keys."""

    def emit(self, code: KernelEmitter) -> None:
        for head, number, piece, scratch in each_piece(self, code):
            stretch = _Stretch(head, self.together)
            start, end = stretch.bounds(piece)
            piece += number * head.a.pieces
            for row in code.loop(head.rows):
                partial = _Partial(head, scratch, piece, row)
                partial.top.store(code.vector(LOWEST))
                for at in code.loop(self.width + code.target.lanes, step=code.target.lanes):
                    (partial.totals + at).store(code.vector(0))
            for first in code.loop(end, start, _BLOCK_KEYS):
                stop = code.intrinsic("smin", first + _BLOCK_KEYS, end)
                for row in code.loop(head.rows, step=self.together):
                    parts = [_Partial(head, scratch, piece, row + n) for n in range(self.together)]
                    stretch.attend(head.row(row), first, stop, parts)


@attrs.frozen(kw_only=True, cache_hash=True)
class JoinKernel(AttentionKernel):
    """Takes the arguments that FewRowsKernel took, and works on the first piece of each head."""

    def emit(self, code: KernelEmitter) -> None:
        for head, number, piece, scratch in each_piece(self, code):
            with code.when(piece.equals(0)):
                for row in code.loop(head.rows):
                    self._join(head, scratch, number * head.a.pieces, row)

    def _join(self, head: Head, scratch: Pointer, first: Reg, row: Reg) -> None:
        code, lanes, stop = head.code, head.code.target.lanes, first + head.a.pieces
        top, totals = code.variable(code.vector(LOWEST)), code.variable(code.vector(0))
        for piece in code.loop(stop, first):
            top.set(larger(_Partial(head, scratch, piece, row).top.load(lanes), top.get()))
        for piece in code.loop(stop, first):
            partial = _Partial(head, scratch, piece, row)
            (weight,) = powers_of(partial.top.load(lanes) - top.get())
            partial.top.store(weight)
            totals.set(code.multiply_add(partial.totals.load(lanes), weight, totals.get()))
        total, y = across_lanes(totals.get(), operator.add), head.y.at(head.row(row))
        gain = head.gain(total)
        for feature, parts in spans(code, self.width, _SUMS):
            sums = [code.variable(code.vector(0)) for _ in parts]
            for piece in code.loop(stop, first):
                partial = _Partial(head, scratch, piece, row)
                for part, each in zip(parts, sums, strict=True):
                    terms = (partial.sums + feature + part.start).load(lanes)
                    each.set(code.multiply_add(terms, partial.top.load(lanes), each.get()))
            for part, each in zip(parts, sums, strict=True):
                store_lanes(y + feature, part, each.get() * gain)
        head.mend_if_blind(y, code.emit("float", f"extractelement {total}, i32 0"))


class _Stretch:
    def __init__(self, head: Head, together: int) -> None:
        self.head, self.kernel, self.code = head, head.kernel, head.code
        self.lanes = self.code.target.lanes
        self.scores = [self.code.stack("float", _BLOCK_KEYS) for _ in range(together)]

    def bounds(self, piece: Reg) -> tuple[Reg, Reg]:
        """This piece's share of the keys that any row may see."""
        code, head = self.code, self.head
        start, end = code.variable(head.a.keys), code.variable(0)
        for row in code.loop(head.rows):
            own_start, own_end = head.band(head.row(row))
            start.set(code.intrinsic("smin", start.get(), own_start))
            end.set(code.intrinsic("smax", end.get(), own_end))
        blocks = (end.get() - start.get() + (_BLOCK_KEYS - 1)) // _BLOCK_KEYS
        first, stop = (blocks * (piece + n) // head.a.pieces * _BLOCK_KEYS for n in (0, 1))
        return start.get() + first, code.intrinsic("smin", start.get() + stop, end.get())

    def attend(self, row: Row, first: Reg, stop: Reg, partials: list[_Partial]) -> None:
        """Takes a row, and those that go together with it, through a block of keys."""
        code, lanes = self.code, self.lanes
        rows = [Row(row.query, row.head + n) for n in range(len(partials))]
        start, end = self.head.band(row)
        first = code.intrinsic("smax", first, start)
        stop = code.intrinsic("smax", code.intrinsic("smin", stop, end), first)
        largest = [code.variable(partial.top.load(lanes)) for partial in partials]
        for key in code.loop(stop, first, lanes):
            found = self._score(rows, key, stop)
            for scores, line, best in zip(found, self.scores, largest, strict=True):
                (line + (key - first)).store(scores)
                best.set(larger(scores, best.get()))
        tops = [across_lanes(best.get(), larger) for best in largest]
        decays = powers_of(
            *(p.top.load(lanes) - top for p, top in zip(partials, tops, strict=True))
        )
        for partial, top, decay in zip(partials, tops, decays, strict=True):
            partial.top.store(top)
            partial.totals.store(partial.totals.load(lanes) * decay)
        for key in code.loop(stop - first, step=lanes):
            places = [line + key for line in self.scores]
            powers = powers_of(
                *(at.load(lanes) - top for at, top in zip(places, tops, strict=True))
            )
            for place, power, partial in zip(places, powers, partials, strict=True):
                place.store(power)
                partial.totals.store(partial.totals.load(lanes) + power)
        self._weigh_values(first, stop - first, partials, decays)

    def _score(self, rows: list[Row], first: Reg, stop: Reg) -> list[Reg]:
        """A vector of scores for each row."""
        code, head = self.code, self.head
        sums = [code.variable(code.vector(0)) for _ in rows]
        is_whole, stride = first + self.lanes <= stop, head.k.row_stride
        with code.when(is_whole):
            self._add_products(rows, sums, first, lambda _: stride)
        with code.when(~is_whole):
            # The last key is repeated.
            self._add_products(rows, sums, first, lambda at: stride * _as_number(first + at < stop))
        scores = [head.capped(total.get() * self.kernel.scale) for total in sums]
        if mask := head.mask:
            scores = [
                x + head.bias(mask.at(r), first, stop) for x, r in zip(scores, rows, strict=True)
            ]
        return [code.select(first_lanes(stop - first), x, -math.inf) for x in scores]

    def _add_products(
        self, rows: list[Row], sums: list[Variable], first: Reg, step_to: Callable[[int], Reg]
    ) -> None:
        code, head = self.code, self.head
        for feature, parts in spans(code, self.kernel.depth, _SUMS):
            queries = [[load_lanes(head.q.at(r) + feature, p, fill=0) for p in parts] for r in rows]
            trees = [_LaneSums() for _ in rows]
            key, value = head.k.row(first) + feature, head.v.row(first) + feature
            for at in range(self.lanes):
                self._ask_ahead(key, parts, value)
                vectors = [head.load(key, part) for part in parts]
                for query, tree in zip(queries, trees, strict=True):
                    tree.add(_products(query, vectors))
                key, value = key + step_to(at + 1), value + head.v.row_stride
            for total, tree in zip(sums, trees, strict=True):
                total.set(total.get() + tree.result)

    def _weigh_values(
        self, first: Reg, count: Reg, partials: list[_Partial], decays: list[Reg]
    ) -> None:
        code, head, lanes = self.code, self.head, self.lanes
        vectors = min(_SUMS, code.target.registers // 2 // len(partials))
        for feature, parts in spans(code, self.kernel.width, vectors):
            sums = [[code.variable(code.vector(0)) for _ in parts] for _ in partials]
            for key in code.loop(count):
                value = head.v.row(first + key) + feature
                self._ask_ahead(value, parts, head.k.row(first + key + _BLOCK_KEYS) + feature)
                terms = [head.load(value, part) for part in parts]
                for line, totals in zip(self.scores, sums, strict=True):
                    power = code.splat((line + key).load())
                    for term, total in zip(terms, totals, strict=True):
                        total.set(code.multiply_add(power, term, total.get()))
            for partial, decay, totals in zip(partials, decays, sums, strict=True):
                for part, total in zip(parts, totals, strict=True):
                    place = partial.sums + feature + part.start
                    place.store(code.multiply_add(place.load(lanes), decay, total.get()))

    def _ask_ahead(self, row: Pointer, parts: list[range], next_turn: Pointer) -> None:
        """One line of each row keeps a core's own prefetcher on the stream whose turn is next."""
        if self.code.target.streaming:
            row.stream(sum(map(len, parts)) * self.kernel.stored.itemsize)
        else:
            next_turn.prefetch()


def _as_number(condition: Reg) -> Reg:
    return condition.convert("zext", "i64")


def _products(xs: list[Reg], ys: list[Reg]) -> Reg:
    total = xs[0] * ys[0]
    for x, y in zip(xs[1:], ys[1:], strict=True):
        total = x.code.multiply_add(x, y, total)
    return total


class _LaneSums:
    """Takes as many vectors as there are lanes. Lane i of the result is the sum of vector i.

    Pairs are joined as soon as they are whole, so that few registers are taken.
    """

    def __init__(self) -> None:
        self._waiting: dict[int, Reg] = {}

    def add(self, y: Reg) -> None:
        bit = 1
        while (x := self._waiting.pop(bit, None)) is not None:
            own = [lane + y.lanes * bool(lane & bit) for lane in range(y.lanes)]
            y = y.code.shuffle(x, y, own) + y.code.shuffle(x, y, [pick ^ bit for pick in own])
            bit *= 2
        self._waiting[bit] = y

    @property
    def result(self) -> Reg:
        (vector,) = self._waiting.values()
        return vector
