"""Attention on the tensor cores. A warp has 16 queries, whose scores never leave its registers."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import attrs

from graphir.backends.cl import ptx
from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Index, Term, Variable, dividing
from graphir.backends.cl.heavy import trials
from graphir.backends.cl.heavy.attention.heads import Block, Heads
from graphir.backends.cl.heavy.jobs import Band
from graphir.backends.cl.heavy.matrices import CHUNK, CHUNK_BYTES, Matrix, Slots, Stage
from graphir.backends.cl.heavy.sums import add_products, left_fragment, right_fragments
from graphir.backends.cl.launch import Launch
from graphir.kernel.views import View
from graphir.sizes import is_open, never_negative, typical
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType

_WIDEST_HEAD = 256
_HALF = DType.FLOAT16


class Cut(NamedTuple):
    """A work-group's warps, and the keys that it takes at a time."""

    warps: int
    keys: int


def fits(dtype: DType, depth: int, features: int, device: Device) -> bool:
    is_small = max(depth, features) <= _WIDEST_HEAD and device.largest_group >= ptx.WARP
    return dtype is _HALF and device.has_ptx and is_small


@attrs.frozen
class WarpAttention:
    heads: Heads
    device: Device
    band: Band | None = None

    @property
    def key(self) -> str:
        x = self.heads
        sizes = f"{math.prod(x.batch)}x{x.queries}x{x.keys}x{x.depth}x{x.features}"
        return f"attention float16 {sizes}{' causal' * x.layer.causal}{self.band or ''}"

    def candidates(self) -> Sequence[Cut]:
        cuts = itertools.starmap(
            Cut, itertools.product((1, 2, 4, 5, 7, 8), (16, 32, 48, 64, 80, 112, 128))
        )
        return sorted(filter(self._fits, cuts), key=self._cycles)

    def launch(self, cut: Cut) -> Launch:
        heads, code = self.heads, Code(cut.warps * ptx.WARP, has_ptx=True)
        block, zero = Block(code, heads, cut.warps * 16, cut.keys), code.term(0)
        slots = 1 if never_negative(cut.keys - heads.keys) else 2
        q = _stage(code, heads.q, block.head, cut.warps * 16, 1)
        k, v = (
            _stage(code, x, block.shared_head, cut.keys, slots, block.stop)
            for x in (heads.k, heads.v)
        )

        def copy(slot: Index, first: Term) -> None:
            for stage in (k, v):
                stage.copy(slot, first, zero, first < block.stop)
            ptx.end_copy_group(code)

        q.copy(0, block.top, zero)
        copy(0, code.term(block.first))
        warp = _Warp(code, block, heads)
        slot = code.variable("int", 0, "slot")
        for first in code.loop(block.first, block.stop, cut.keys):
            scorers = warp.scorers(first, cut.keys)
            ptx.await_copy_groups(code, but=0)
            code.barrier()
            if slots > 1:
                copy(1 - slot, first + cut.keys)
            scores = warp.products(q.slots, k.slots, slot)
            for score, scorer in zip(scores, scorers, strict=True):
                score.set(scorer(score))
            warp.add_values(warp.shares(scores), v.slots, slot)
            slot.set(slots - 1 - slot)
        # If no key was seen, the queries are still on their way.
        ptx.await_copy_groups(code, but=0)
        warp.store()
        return code.launch(
            "attention", block.groups * (self.band.holds(heads.queries) if self.band else 1)
        )

    def _fits(self, cut: Cut) -> bool:
        depth, features = _chunks(self.heads.depth), _chunks(self.heads.features)
        size = (cut.warps * 16 * depth + 2 * cut.keys * (depth + features)) * CHUNK_BYTES
        registers = cut.keys // 2 + self.heads.features // 2
        is_held = size <= trials.most_local_bytes(self.device) and registers <= 144
        return is_held and cut.warps * ptx.WARP <= self.device.largest_group

    def _cycles(self, cut: Cut) -> float:
        """The longer of the busiest unit's work, and of one warp's way through all the keys."""
        heads = self.heads
        queries = self.band.usual if self.band else typical(heads.queries)
        groups = math.prod(n for n in heads.batch if not is_open(n)) * ceil_div(
            queries, cut.warps * 16
        )
        steps, breadth = ceil_div(typical(heads.keys), cut.keys), heads.depth + heads.features
        # A float32 cache passes through registers, so more warps are worth having just to read it.
        copies = cut.keys * breadth / (64 if heads.k.dtype is _HALF else 4) / cut.warps
        warp = steps * (cut.keys * (4 + breadth / 32) + copies + 100) + 200
        registers = (cut.keys + heads.features) // 2 + 60
        resident = (
            min(65536 // (registers * cut.warps * ptx.WARP), 56_000 // (cut.keys * breadth)) or 1
        )
        each = ceil_div(groups, self.device.compute_units)
        alone = 2 * warp + 1500 + 300 * steps
        # Every group reads all the keys and values.
        reading = each * steps * cut.keys * breadth / 16
        return math.hypot(
            each * cut.warps * warp / 4 * (1 + 1 / (4 * resident)),
            reading,
            ceil_div(each, resident) * alone,
        )


def _chunks(length: int) -> int:
    """Of a row in local memory: whole blocks, and whole panels or a part that divides one."""
    chunks = 2 * ceil_div(length, 16)
    return chunks if chunks <= 4 else 8 * ceil_div(chunks, 8)


def _stage(
    code: Code, x: View, head: Sequence[Term], rows: int, slots: int, height: Index | None = None
) -> Stage:
    across = _chunks(x.shape[-1])
    home = code.local(CHUNK, slots * rows * across, "tiles", 128)
    return Stage(Matrix(x), head, Slots(home, rows, across), _HALF, height=height)


class _Warp:
    """Scores and sums lie as `ptx.multiply_fragments` has them: a lane has parts of two rows."""

    def __init__(self, code: Code, block: Block, heads: Heads) -> None:
        self._code, self._block, self._heads = code, block, heads
        self._lane, self._top = (
            code.fixed(code.item % ptx.WARP),
            code.fixed(code.item // ptx.WARP * 16),
        )
        self._rows = [code.fixed(self._top + self._lane // 4) + half for half in (0, 8)]
        self._column = code.fixed(self._lane % 4 * 2)
        self._highest = [code.variable("float", -math.inf, "highest") for _ in self._rows]
        self._totals = [code.variable("float", 0, "total") for _ in self._rows]
        self._sums = self._new_sums(heads.features)

    def scorers(self, first: Term, keys: int) -> list[Callable[[Term], Term]]:
        rows, key = [*map(self._block.row, self._rows)], self._code.fixed(first + self._column)
        places = range(keys // 2)
        return [self._block.scorer(rows[at // 2 % 2], key + at // 4 * 8 + at % 2) for at in places]

    def products(self, q: Slots, k: Slots, slot: Term) -> list[Variable]:
        code, scores = self._code, self._new_sums(k.rows)
        for turn in map(code.term, range(ceil_div(self._heads.depth, 16))):
            keys = (code.term(key) for key in range(0, k.rows, 16))
            right = [right_fragments(k, slot, key, turn, self._lane, by_depth=True) for key in keys]
            add_products(scores, left_fragment(q, 0, self._top, turn, self._lane), right, _HALF)
        return scores

    def shares(self, scores: Sequence[Variable]) -> list[Term]:
        """As pairs of halves, which are just the left fragments of the next product."""
        code, block = self._code, self._block
        for half, (highest, total) in enumerate(zip(self._highest, self._totals, strict=True)):
            own = _of_row(scores, half)
            risen = self._across_row(
                "fmax", reduce(partial(code.apply, "fmax"), list[Term]([highest, *own]))
            )
            shift = block.rise(highest, risen, [total, *_of_row(self._sums, half)])
            for score in own:
                score.set(block.power(score, shift))
                total.set(total + score)
        pairs = (code.vector(scores[at : at + 2]) for at in range(0, len(scores), 2))
        return [code.let(code.call("uint", "narrow2", pair), "shares") for pair in pairs]

    def add_values(self, shares: Sequence[Term], v: Slots, slot: Term) -> None:
        code = self._code
        for turn in range(v.rows // 16):
            columns = map(code.term, range(0, self._heads.features, 16))
            right = [
                right_fragments(v, slot, at, code.term(turn), self._lane, by_depth=False)
                for at in columns
            ]
            add_products(self._sums, shares[turn * 4 : turn * 4 + 4], right, _HALF)

    def store(self) -> None:
        width = dividing(2, self._heads.features)
        totals = [self._across_row("+", total) for total in self._totals]
        for half, (row, total) in enumerate(zip(self._rows, totals, strict=True)):
            own = _of_row(self._sums, half)
            starts = range(0, len(own), width)
            runs = [(self._column + at // 2 * 8 + at % 2, own[at : at + width]) for at in starts]
            self._block.store(row, total, runs)

    def _new_sums(self, columns: int) -> list[Variable]:
        return [self._code.variable("float", 0, "sum") for _ in range(8 * ceil_div(columns, 16))]

    def _across_row(self, function: str, x: Term) -> Term:
        """Combined over the four lanes that share a row."""
        code = self._code
        for flipped in (1, 2):
            other = ptx.shuffled(x := code.let(x), flipped)
            x = x + other if function == "+" else code.apply(function, x, other)
        return code.let(x)


def _of_row(sums: Sequence[Variable], half: int) -> list[Variable]:
    return [each for at, each in enumerate(sums) if at // 2 % 2 == half]
