"""Greedy non-maximum suppression: takes the boxes by falling score, unless a winner covers them."""

import math
from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type, render
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, mangle
from graphir.backends.cpu_simd.native.runs import across_lanes, each_part
from graphir.kernel.formula import Formula
from graphir.tensor import DType

T = TypeVar("T")

BLOCK = 128
"""The best of each so many scores is remembered, so that the next box is quickly found."""


class SuppressionArguments(NamedTuple, Generic[T]):
    boxes: T
    """Four rows: top, left, bottom and right."""
    scores: T
    """A row for each list, which is used up. NaN marks a box that is out."""
    winners: T
    """[lists, limit] indices, as int32."""
    winning_scores: T
    counts: T
    tops: T
    """Room for a score for each block, and a vector more."""
    winning_boxes: T
    """Room for four rows of `limit` sides."""
    lists: T
    length: T
    """Of a row: whole vectors."""
    limit: T


@attrs.frozen(kw_only=True, cache_hash=True)
class SuppressionKernel(Kernel):
    """Works through some lists of scores for one set of boxes."""

    rescore: Formula
    """A box's new score, from its score, its four sides and those of the winner."""
    box_type: DType
    is_soft: bool
    """Whether a winner lowers the scores around it, instead of striking boxes out."""

    def emit(self, code: KernelEmitter) -> None:
        a = SuppressionArguments(*code.integers(len(SuppressionArguments._fields)))
        for number in code.loop(a.lists):
            contest = _Contest(self, code, a, number)
            if self.is_soft:
                contest.rescore_all()
            else:
                contest.try_in_order()
            count = contest.count.get().convert("trunc", "i32")
            (code.pointer(a.counts, "i32") + number).store(count)


class _Contest:
    """One list of scores."""

    def __init__(
        self, kernel: SuppressionKernel, code: KernelEmitter, a: SuppressionArguments[Reg], at: Reg
    ) -> None:
        self.code, self.a, self.rescore, self.first_slot = code, a, kernel.rescore, at * a.limit
        self.scores = code.pointer(a.scores, element_type(kernel.rescore.dtype)) + at * a.length
        self.out = code.constant(self.scores.element, math.nan)
        self.sides, self.winning_sides = (
            [code.pointer(start, element_type(kernel.box_type)) + pitch * n for n in range(4)]
            for start, pitch in ((a.boxes, a.length), (a.winning_boxes, a.limit))
        )
        self.count = code.variable(0)

    def rescore_all(self) -> None:
        """Each winner visits every box, since it may change their order."""
        code, scores, length = self.code, self.scores, self.a.length
        with code.forever() as done:
            code.leave_if(self.count.get() >= self.a.limit, done)
            best = _first_highest(scores, length)
            code.leave_if(best >= length, done)
            self._win(best)
            (scores + best).store(self.out)
            winner = [code.splat((side + best).load()) for side in self.sides]
            for at in code.loop(length, step=code.target.lanes):
                own = [(row + at).load(code.target.lanes) for row in (scores, *self.sides)]
                (scores + at).store(render(code, self.rescore, [*own, *winner]))

    def try_in_order(self) -> None:
        """Only the boxes whose turn comes are compared, and only with the winners."""
        code, tops = self.code, self.code.pointer(self.a.tops, self.scores.element)
        blocks = (self.a.length + (BLOCK - 1)) // BLOCK
        (tops + blocks).store(code.splat(self.out))
        for block in code.loop(blocks):
            (tops + block).store(self._best_of(block)[1])
        with code.forever() as done:
            code.leave_if(self.count.get() >= self.a.limit, done)
            block = _first_highest(tops, blocks)
            code.leave_if(block >= blocks, done)
            best, score = self._best_of(block)
            with code.when(self._survives(best, score)):
                for side, kept in zip(self.sides, self.winning_sides, strict=True):
                    (kept + self.count.get()).store((side + best).load())
                self._win(best)
            (self.scores + best).store(self.out)
            (tops + block).store(self._best_of(block)[1])

    def _best_of(self, block: Reg) -> tuple[Reg, Reg]:
        """Its index and its score, which is NaN if the whole block is out."""
        code, start = self.code, block * BLOCK
        size = code.intrinsic("smin", self.a.length - start, BLOCK)
        best = start + code.intrinsic("smin", _first_highest(self.scores + start, size), size - 1)
        return best, (self.scores + best).load()

    def _survives(self, index: Reg, score: Reg) -> Reg:
        code = self.code
        own = [code.splat(x) for x in (score, *((side + index).load() for side in self.sides))]
        survives = code.variable(code.constant("i1", 1))
        for part in each_part(self.count.get()):
            with code.when(survives.get()):
                after = render(code, self.rescore, [*own, *map(part.load, self.winning_sides)])
                kept = part.filled(after.equals(after), 1)
                survives.set(code.call("i1", f"llvm.vector.reduce.and.{mangle(kept.type)}", kept))
        return survives.get()

    def _win(self, index: Reg) -> None:
        code, slot = self.code, self.first_slot + self.count.get()
        (code.pointer(self.a.winners, "i32") + slot).store(index.convert("trunc", "i32"))
        winning_scores = code.pointer(self.a.winning_scores, self.scores.element)
        (winning_scores + slot).store((self.scores + index).load())
        self.count.set(self.count.get() + 1)


def _first_highest(scores: Pointer, length: Reg) -> Reg:
    """Its index, or at least `length` if all are NaN."""
    code, lanes = scores.code, scores.code.target.lanes

    def higher(x: Reg, y: Reg) -> Reg:
        return code.select(x > y, x, y)

    tops = code.variable(code.splat(code.constant(scores.element, -math.inf)))
    for at in code.loop(length, step=lanes):
        tops.set(higher((scores + at).load(lanes), tops.get()))
    top, index = across_lanes(tops.get(), higher), code.variable(0)
    with code.forever() as found:
        code.leave_if(index.get() >= length, found)
        hits = (scores + index.get()).load(lanes).equals(top)
        name = f"llvm.vector.reduce.or.{mangle(hits.type)}"
        code.leave_if(code.call("i1", name, hits), found)
        index.set(index.get() + lanes)
    with code.forever() as found:
        code.leave_if(index.get() >= length, found)
        first = code.emit(scores.element, f"extractelement {top}, i32 0")
        code.leave_if((scores + index.get()).load().equals(first), found)
        index.set(index.get() + 1)
    return index.get()
