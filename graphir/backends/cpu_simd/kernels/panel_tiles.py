"""The sums of a few rows with one panel of narrow weights, which are unpacked in registers."""

import itertools
import math
from collections.abc import Iterator
from functools import reduce
from operator import add, or_
from typing import NamedTuple

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type, render
from graphir.backends.cpu_simd.kernels.panel_layout import WORD, RowLayout, WeightLayout
from graphir.backends.cpu_simd.native import dots
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import (
    Emitter,
    Int,
    Pointer,
    Reg,
    Variable,
    vector_type,
)
from graphir.kernel.casts import widen
from graphir.kernel.formula import Formula, operand
from graphir.tensor import DType

LOW_TILE = 4
_PRODUCTS_PER_TURN = 48
# Without dot-product instructions, two 16-bit sums hold this many products of a nibble and a byte.
_TERMS_IN_16_BITS = 32
_SUMS_THAT_HIDE_LATENCY = 8


@attrs.frozen
class TileKernel(Kernel):
    """`tile(words)`, whose words are: weights, rows, sums, how many rows, how many groups, and
    where to prefetch from and how far to go on each time.

    A PanelKernel calls it with addresses. It knows no size and no epilogue, so one serves a whole
    model. A row's sums are the same bits in a tile of any height.
    """

    layout: RowLayout

    def emit(self, code: KernelEmitter) -> None:
        *addresses, count, groups, upcoming, pace = code.integers(7)
        w, x, sums = (Pointer(each.convert("inttoptr", "ptr"), "i8") for each in addresses)
        kind = _FloatTile if self.layout.dtype.is_float else _IntegerTile
        tallest, done = self.layout.height, code.variable(0)
        for height in (tallest, *(n for n in (8, 4, 2, 1) if n < tallest)):
            first = done.get()
            with code.when(count - first >= height):
                rows = x + first * self.layout.record_bytes
                results = Pointer(sums.address) + first * self.layout.weights.columns
                tile = kind(code, self.layout, height, _Ahead(code.variable(upcoming), pace))
                tile.sweep(w, rows, results, groups)
                done.set(first + height)


class PanelReader:
    """Reads a panel's weights, a vector of columns at a time."""

    def __init__(self, code: Emitter, weights: WeightLayout) -> None:
        self.code, self.weights, self.lanes = code, weights, code.target.lanes
        self.vectors = range(weights.columns // self.lanes)

    def words(self, step: Pointer) -> list[Reg]:
        words = Pointer(step.address, f"i{8 * self.weights.word_bytes}")
        return [(words + at * self.lanes).load_in_order(self.lanes) for at in self.vectors]

    def floats(self, at: Pointer, dtype: DType) -> list[Reg]:
        """One number for each column."""
        stored = Pointer(at.address, element_type(dtype))
        return [
            self._widened((stored + n * self.lanes).load(self.lanes), dtype) for n in self.vectors
        ]

    def real(self, words: list[Reg], term: int, group: Pointer) -> list[Reg]:
        """One of the terms that a step's words hold, as float32."""
        weights = self.weights
        if weights.dtype is DType.FLOAT16:
            return [self._widened(word, weights.dtype) for word in words]
        if weights.dtype is DType.BFLOAT16:
            words = [word & -0x10000 if term else word << 16 for word in words]
        if weights.scales is None:
            return [word.convert("bitcast", "float") for word in words]
        codes = ((word >> term * weights.bits) & (2**weights.bits - 1) for word in words)
        steps = [(each - weights.centre).convert("sitofp", "float") for each in codes]
        if weights.offsets:
            offsets = self.floats(group + weights.offsets_at, weights.offsets)
            steps = [each + offset for each, offset in zip(steps, offsets, strict=True)]
        return [a * b for a, b in zip(steps, self.floats(group, weights.scales), strict=True)]

    def _widened(self, stored: Reg, dtype: DType) -> Reg:
        return render(self.code, Formula.of(widen(operand(0, dtype))), [stored])


class _Ahead(NamedTuple):
    address: Variable
    pace: Reg

    def ask(self, times: int) -> None:
        for _ in range(times):
            Pointer(self.address.get().convert("inttoptr", "ptr")).prefetch()
            self.address.set(self.address.get() + self.pace)


class _Tile(PanelReader):
    def __init__(self, code: Emitter, layout: RowLayout, height: int, ahead: _Ahead | None) -> None:
        super().__init__(code, layout.weights)
        self.layout, self.rows, self.ahead = layout, range(height), ahead

    def groups(self, w: Pointer, x: Pointer, count: Reg) -> Iterator[tuple[Pointer, Pointer]]:
        for group in self.code.loop(count):
            self._prefetch(here := w + group * self.weights.group_bytes, self.weights.steps_at)
            yield here, x + group * self.layout.group_bytes

    def _prefetch(self, at: Pointer, size: int) -> None:
        """A low tile waits for the memory."""
        if len(self.rows) <= LOW_TILE:
            at.stream(size)

    def steps(
        self, w: Pointer, x: Pointer, count: int, first: Int = 0
    ) -> Iterator[tuple[Pointer, "_Inputs"]]:
        """Loops over some of a group's steps. With longer turns, LLVM would spill."""
        weights, layout = self.weights, self.layout
        products = len(self.rows) * len(self.vectors) * layout.parts * layout.planes
        unroll = math.gcd(count, 1 << max(_PRODUCTS_PER_TURN // products, 1).bit_length() - 1)
        for start in self.code.loop(count, step=unroll):
            here = w + (weights.steps_at + (start + first) * weights.step_bytes)
            there = x + (start + first) * (layout.parts * WORD)
            for n in range(unroll):
                self._prefetch(here + n * weights.step_bytes, weights.step_bytes)
                if self.ahead and len(self.rows) >= LOW_TILE:
                    self.ahead.ask(weights.step_lines)
                yield here + n * weights.step_bytes, _Inputs(self, there + n * layout.parts * WORD)

    def field(self, x: Pointer, row: int, at: int, element: str = "float") -> Reg:
        """A word of a row's record, in every lane."""
        word = Pointer((x + (row * self.layout.record_bytes + at)).address, element)
        return self.code.shuffle(word.load_in_order(1), None, [0] * self.lanes)


class _Inputs:
    """The rows' words for one step. On Arm a register holds several, and a product picks a lane."""

    def __init__(self, tile: _Tile, x: Pointer) -> None:
        self._tile, self._x = tile, x
        self._element = "float" if tile.layout.dtype.is_float else "i32"
        self._together = min(tile.layout.parts, 4) if tile.code.target.multiplies_by_lane else 1
        self._held: dict[int, Reg] = {}

    def get(self, row: int, part: int, plane: int = 0) -> Reg:
        layout, lane = self._tile.layout, part % self._together
        at = row * layout.record_bytes + plane * layout.plane_bytes + (part - lane) * WORD
        if at not in self._held:
            words = Pointer((self._x + at).address, self._element)
            self._held[at] = words.load_in_order(self._together)
        return self._tile.code.shuffle(self._held[at], None, [lane] * self._tile.lanes)


class _FloatTile(_Tile):
    def sweep(self, panel: Pointer, tile: Pointer, results: Pointer, groups: Reg) -> None:
        code, weights = self.code, self.weights
        sums = [[code.variable(code.vector(0)) for _ in self.vectors] for _ in self.rows]
        for w, x in self.groups(panel, tile, groups):
            for step, inputs in self.steps(w, x, weights.steps):
                for part in range(self.layout.parts):
                    # With few registers, reading the words again is cheaper than holding them.
                    if not part or code.target.registers <= 16:
                        words = self.words(step)
                    in_pairs = self.layout.dtype is DType.BFLOAT16
                    factors = words if in_pairs else self.real(words, part, w)
                    for row, totals in enumerate(sums):
                        splat = inputs.get(row, part)
                        for total, factor in zip(totals, factors, strict=True):
                            self._add(total, splat, factor)
        for at, total in enumerate(total for row in sums for total in row):
            (results + at * self.lanes).store(total.get())

    def _add(self, total: Variable, x: Reg, w: Reg) -> None:
        if self.layout.dtype is DType.BFLOAT16:
            total.set(dots.add_bfloat16_pairs(total.get(), w, x))
        else:
            total.add_product(x, w)


class _Sum(NamedTuple):
    row: int
    vector: int
    plane: int
    chain: int


class _IntegerTile(_Tile):
    """A group is summed exactly. Its scales then take it to float sums, which stay in memory."""

    def sweep(self, panel: Pointer, tile: Pointer, results: Pointer, groups: Reg) -> None:
        code, layout, count = self.code, self.layout, len(self.rows) * len(self.vectors)
        is_low = 2 * count * layout.planes <= _SUMS_THAT_HIDE_LATENCY
        # Few sums fit in registers, and each is then split so that no product waits for another.
        totals = code.stack(code.vector(0).type, count) if is_low else results
        chains = 2 if is_low else 1
        totals = Pointer(totals.address)
        for at in range(count):
            (totals + at * self.lanes).store(code.vector(0))
        for w, x in self.groups(panel, tile, groups):
            self._add_scaled(totals, self._group(w, x, chains), w, x)
            if layout.refined:
                rest = _IntegerTile(code, layout.rest, len(self.rows), None)
                rest._refine(totals, w, x + layout.rest_at)
        for at in range(count if is_low else 0):
            (results + at * self.lanes).store((totals + at * self.lanes).load(self.lanes))

    def _refine(self, totals: Pointer, w: Pointer, x: Pointer) -> None:
        """A row that has no rest gains zeros, so its bits do not depend on the other rows."""
        places = (x + (row * self.layout.record_bytes + self.layout.scale_at) for row in self.rows)
        scales = reduce(or_, (Pointer(place.address, "i32").load() for place in places))
        with self.code.when(scales > 0):
            self._add_scaled(totals, self._group(w, x, chains=1), w, x)

    def _group(self, w: Pointer, x: Pointer, chains: int) -> list[list[Reg]]:
        code, layout, weights = self.code, self.layout, self.weights
        zero = code.constant(vector_type(self.lanes, "i32"), 0)
        ranges = self.rows, self.vectors, range(layout.planes), range(chains)
        places = [_Sum(*each) for each in itertools.product(*ranges)]

        def start(row: int) -> Reg:
            return zero if self._takes_signed_codes else self.field(x, row, layout.start_at, "i32")

        starts = [start(row) for row in self.rows]
        sums = {
            at: code.variable(zero if at.plane or at.chain else starts[at.row]) for at in places
        }
        if self.layout.dtype is DType.INT8 and dots.byte_dot(code.target, DType.INT8) is None:
            count = min(weights.group, _TERMS_IN_16_BITS) // weights.terms
            for first in code.loop(weights.steps, step=count):
                halves = {at: code.variable(dots.regrouped(zero, "i16")) for at in places}
                self._add_steps(halves, self.steps(w, x, count, first), chains)
                for at, total in sums.items():
                    total.set(dots.add_halves(total.get(), halves[at].get()))
        else:
            self._add_steps(sums, self.steps(w, x, weights.steps), chains)
        return [[self._joined(sums, row, at, chains) for at in self.vectors] for row in self.rows]

    def _joined(self, sums: dict[_Sum, Variable], row: int, vector: int, chains: int) -> Reg:
        """The sum of a group, as a float."""
        lowest, *higher = (
            reduce(add, (sums[_Sum(row, vector, plane, chain)].get() for chain in range(chains)))
            for plane in range(self.layout.planes)
        )
        return sum((each << 8 for each in higher), lowest).convert("sitofp", "float")

    def _add_steps(
        self, sums: dict[_Sum, Variable], steps: Iterator[tuple[Pointer, _Inputs]], chains: int
    ) -> None:
        for number, (step, inputs) in enumerate(steps):
            words = self.words(step)
            for part in range(self.layout.parts):
                codes = [self._codes(word, part) for word in words]
                for at, total in sums.items():
                    if at.chain == (number * self.layout.parts + part) % chains:
                        word = inputs.get(at.row, part, at.plane)
                        total.set(self._dot(total.get(), codes[at.vector], word))

    @property
    def _takes_signed_codes(self) -> bool:
        """Arm multiplies signed bytes, which a code of 8 bits is not until it is centred."""
        return self.weights.bits == 8 and self.code.target.architecture == "aarch64"

    def _codes(self, word: Reg, part: int) -> Reg:
        bits, element = self.weights.bits, element_type(self.layout.dtype)
        fields = dots.regrouped(word, element)
        if self._takes_signed_codes:
            return fields.binary("xor", -128)
        fields = fields.binary("lshr", part * bits)
        return fields if part == self.layout.parts - 1 else fields & (2**bits - 1)

    def _dot(self, sums: Reg, codes: Reg, word: Reg) -> Reg:
        target, x = self.code.target, dots.regrouped(word, codes.element)
        if sums.element == "i16":
            return dots.add_byte_pairs(sums, codes, x)
        if self.layout.dtype is DType.INT16:
            return dots.word_dot(target).add(sums, [codes], x)
        if target.architecture == "aarch64":
            return dots.Dot(DType.INT8, 4).add(sums, [x], codes)
        return dots.Dot(DType.UINT8, 4).add(sums, [codes], x)

    def _add_scaled(self, totals: Pointer, sums: list[list[Reg]], w: Pointer, x: Pointer) -> None:
        code, layout, weights = self.code, self.layout, self.weights
        assert weights.scales is not None
        scales = self.floats(w, weights.scales)
        offsets = weights.offsets and self.floats(w + weights.offsets_at, weights.offsets)
        for row in self.rows:
            step = self.field(x, row, layout.scale_at)
            for at in self.vectors:
                steps = sums[row][at]
                if offsets:
                    total = self.field(x, row, layout.total_at)
                    steps = code.multiply_add(offsets[at], total, steps)
                place = totals + (row * weights.columns + at * self.lanes)
                place.store(code.multiply_add(steps, scales[at] * step, place.load(self.lanes)))
