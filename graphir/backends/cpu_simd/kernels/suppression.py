"""Greedy non-maximum suppression: picks the best box, strikes out those it covers, and repeats."""

import math
from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type, render
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, mangle
from graphir.backends.cpu_simd.native.runs import across_lanes
from graphir.kernel.formula import Formula
from graphir.tensor import DType

T = TypeVar("T")


class SuppressionArguments(NamedTuple, Generic[T]):
    boxes: T
    """Four rows: top, left, bottom and right."""
    scores: T
    """A row for each list, which is used up. NaN marks a box that is out."""
    winners: T
    """[lists, limit] indices, as int32."""
    winning_scores: T
    counts: T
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

    def emit(self, code: KernelEmitter) -> None:
        a = SuppressionArguments(*code.integers(len(SuppressionArguments._fields)))
        score_type = element_type(self.rescore.dtype)
        boxes = code.pointer(a.boxes, element_type(self.box_type))
        sides = [boxes + a.length * side for side in range(4)]
        for number in code.loop(a.lists):
            scores = code.pointer(a.scores, score_type) + number * a.length
            count = code.variable(0)
            with code.forever() as done:
                code.leave_if(count.get() >= a.limit, done)
                best = _first_highest(scores, a.length)
                code.leave_if(best >= a.length, done)
                slot = number * a.limit + count.get()
                (code.pointer(a.winners, "i32") + slot).store(best.convert("trunc", "i32"))
                (code.pointer(a.winning_scores, score_type) + slot).store((scores + best).load())
                count.set(count.get() + 1)
                (scores + best).store(code.constant(score_type, math.nan))
                winner = [code.splat((side + best).load()) for side in sides]
                for at in code.loop(a.length, step=code.target.lanes):
                    own = [(row + at).load(code.target.lanes) for row in (scores, *sides)]
                    (scores + at).store(render(code, self.rescore, [*own, *winner]))
            (code.pointer(a.counts, "i32") + number).store(count.get().convert("trunc", "i32"))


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
