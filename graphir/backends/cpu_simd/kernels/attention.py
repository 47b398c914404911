"""Attention, one head at a time: its scores never leave the thread's cache."""

import math
import operator
from collections.abc import Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.rows import exps, larger
from graphir.backends.cpu_simd.kernels.sliding import each_vector
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Int, Pointer, Reg, Variable
from graphir.backends.cpu_simd.native.lanes import load_lanes, store_lanes, transposed
from graphir.backends.cpu_simd.native.runs import Part, across_lanes, first_lanes
from graphir.backends.cpu_simd.target import Target
from graphir.multiples import round_up

T = TypeVar("T")

TILE_VECTORS = 2
_UNROLL = 4


def tile_rows(target: Target) -> int:
    return 8 if target.registers > 16 else 4


class AttentionArguments(NamedTuple, Generic[T]):
    """A place, a head stride and a row stride follow for each of q, k, v, y and the mask."""

    heads: T
    queries: T
    keys: T
    packed_keys: T
    """Scratch: the scaled keys, transposed, in panels as wide as a tile."""
    packed_values: T
    """Scratch: a dense copy of the values, in whole vectors."""
    scores: T
    """Scratch: for each panel of keys, one tile."""


@attrs.frozen(kw_only=True, cache_hash=True)
class AttentionKernel(Kernel):
    """The numbers of heads, queries and keys are arguments.

    A tile that overhangs the queries or the keys repeats the last one, so there are no tails.
    """

    depth: int
    width: int
    """The length of a value."""
    scale: float
    mask: Literal["shared", "per_query", None]
    """Whether one row of the mask serves all queries."""

    def emit(self, code: KernelEmitter) -> None:
        _Writer(self, code).emit()


class _Matrix(NamedTuple):
    start: Pointer
    pitch: Reg

    def row(self, index: Reg) -> Pointer:
        return self.start + index * self.pitch


class _Writer:
    def __init__(self, kernel: AttentionKernel, code: KernelEmitter) -> None:
        self.kernel, self.code, self.lanes = kernel, code, code.target.lanes
        self.height, self.panel = tile_rows(code.target), TILE_VECTORS * self.lanes
        self.value_pitch = round_up(kernel.width, self.lanes)
        self.a = a = AttentionArguments(*code.integers(len(AttentionArguments._fields)))
        self.keys, self.values = code.pointer(a.packed_keys), code.pointer(a.packed_values)
        self.scores = code.pointer(a.scores)

    def emit(self) -> None:
        code, a = self.code, self.a
        words = [code.integers(3) for _ in range(5 if self.kernel.mask else 4)]
        tensors = [(code.pointer(place), step, pitch) for place, step, pitch in words]
        for head in code.loop(a.heads):
            q, k, v, y, *mask = (_Matrix(x + head * step, pitch) for x, step, pitch in tensors)
            self._pack_keys(k)
            self._pack_values(v)
            for first in code.loop(a.queries, step=self.height):
                rows = self._repeating_last(first, self.height, a.queries)
                masked = rows[:1] if self.kernel.mask == "shared" else rows
                masks = [each.row(row) for each in mask for row in masked]
                self._prefetch(tensors, head + 1, first)
                tops = self._score([q.row(row) for row in rows], masks)
                self._weigh_values([y.row(row) for row in rows], self._exponentiate(tops))

    def _prefetch(self, tensors: list[tuple[Pointer, Reg, Reg]], head: Reg, first: Reg) -> None:
        """A tile's worth of another head's rows, which are too far apart to be foreseen."""
        depth, width = self.kernel.depth, self.kernel.width
        for row in self.code.loop(first + self.height, first):
            for (x, step, pitch), size in zip(tensors, (depth, depth, width, width), strict=False):
                for feature in range(0, size, 16):
                    (x + (head * step + row * pitch + feature)).prefetch()

    def _repeating_last(self, first: Reg, count: int, stop: Reg) -> list[Reg]:
        return [self.code.intrinsic("smin", first + at, stop - 1) for at in range(count)]

    def _pack_keys(self, k: _Matrix) -> None:
        code, lanes, depth = self.code, self.lanes, self.kernel.depth
        for first in code.loop((self.a.keys + (self.panel - 1)) & -self.panel, step=lanes):
            rows = [k.row(row) for row in self._repeating_last(first, lanes, self.a.keys)]
            to = self.keys + ((first & -self.panel) * depth + (first & (self.panel - 1)))
            for feature, count in each_vector(code, depth):
                square = [load_lanes(row + feature, range(count)) for row in rows]
                for at, column in enumerate(transposed(square)[:count]):
                    (to + (feature + at) * self.panel).store(column * self.kernel.scale)

    def _pack_values(self, v: _Matrix) -> None:
        """Rows that are far apart would evict each other from the cache."""
        for key in self.code.loop(self.a.keys):
            for feature, count in each_vector(self.code, self.kernel.width):
                vector = load_lanes(v.row(key) + feature, range(count), fill=0)
                (self.values + (key * self.value_pitch + feature)).store(vector)

    def _score(self, queries: list[Pointer], masks: list[Pointer]) -> list[Reg]:
        """Stores the scores of some queries. Returns the largest of each, in every lane."""
        code, lanes, depth = self.code, self.lanes, self.kernel.depth
        tops = [code.variable(code.vector(-math.inf)) for _ in queries]
        for first in code.loop(self.a.keys, step=self.panel):
            sums = [[code.variable(code.vector(0)) for _ in range(TILE_VECTORS)] for _ in queries]
            self._multiply(queries, self.keys + first * depth, self.panel, depth, sums)
            for at in range(TILE_VECTORS):
                start = first + at * lanes
                part = Part(start, first_lanes(self.a.keys - start))
                added = [part.load(row) for row in masks] or [code.vector(0)]
                added = [part.filled(each, -math.inf) for each in added]
                for row, top in enumerate(tops):
                    score = sums[row][at].get() + added[row % len(added)]
                    (self._tile(first, row) + at * lanes).store(score)
                    top.set(larger(score, top.get()))
        return [across_lanes(top.get(), larger) for top in tops]

    def _exponentiate(self, tops: list[Reg]) -> list[Reg]:
        """Turns the scores into powers. Returns the reciprocal of each query's total."""
        code, lanes = self.code, self.lanes
        totals = [code.variable(code.vector(0)) for _ in tops]
        for key in code.loop(self.a.keys, step=lanes):
            first = self._tile(key & -self.panel, 0) + (key & (self.panel - 1))
            places = [first + row * self.panel for row in range(self.height)]
            powers = exps([at.load(lanes) - top for at, top in zip(places, tops, strict=True)])
            for at, power, total in zip(places, powers, totals, strict=True):
                at.store(power)
                total.set(total.get() + power)
        return [code.vector(1) / across_lanes(total.get(), operator.add) for total in totals]

    def _weigh_values(self, results: list[Pointer], gains: list[Reg]) -> None:
        code, lanes, width = self.code, self.lanes, self.kernel.width
        whole = width - width % self.panel
        for start, stop, count in ((0, whole, self.panel), (whole, width, width - whole)):
            for feature in code.loop(stop, start, self.panel):
                parts = [range(count)[at : at + lanes] for at in range(0, count, lanes)]
                sums = [[code.variable(code.vector(0)) for _ in parts] for _ in results]
                for first in code.loop(self.a.keys, step=self.panel):
                    powers = [self._tile(first, row) for row in range(self.height)]
                    values = self.values + (first * self.value_pitch + feature)
                    keys = code.intrinsic("smin", self.a.keys - first, self.panel)
                    self._multiply(powers, values, self.value_pitch, keys, sums)
                for y, totals, gain in zip(results, sums, gains, strict=True):
                    for part, total in zip(parts, totals, strict=True):
                        store_lanes(y + feature, part, total.get() * gain)

    def _tile(self, first_key: Reg, row: int) -> Pointer:
        return self.scores + (first_key * self.height + row * self.panel)

    def _multiply(
        self,
        rows: Sequence[Pointer],
        matrix: Pointer,
        pitch: int,
        depth: Int,
        sums: list[list[Variable]],
    ) -> None:
        """Adds rows @ matrix to the sums."""
        code, lanes = self.code, self.lanes
        whole = depth & -_UNROLL
        for start, stop, count in ((0, whole, _UNROLL), (whole, depth, 1)):
            for first in code.loop(stop, start, count):
                for step in range(count):
                    line = matrix + first * pitch + step * pitch
                    vectors = [(line + n * lanes).load_in_order(lanes) for n in range(len(sums[0]))]
                    for row, totals in zip(rows, sums, strict=True):
                        x = code.splat((row + first + step).load())
                        for total, vector in zip(totals, vectors, strict=True):
                            total.add_product(x, vector)
