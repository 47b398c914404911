"""Combines one value from each work-item of a team, and gives them all the result."""

from collections.abc import Sequence

from graphir.backends.cl import ptx
from graphir.backends.cl.emitter import Code, Term
from graphir.backends.cl.formulas import compute
from graphir.kernel.nest import combining
from graphir.layers.reduction import ReduceFunction
from graphir.tensor import DType

_MOST_READS = 16


def team_totals(
    code: Code,
    function: ReduceFunction,
    dtype: DType,
    values: Sequence[Term],
    members: int,
    gap: int = 1,
) -> list[Term]:
    """Every work-item must get here. The members are `gap` apart; both are powers of two."""
    formula, totals, end = combining(function, dtype), list(values), members * gap
    if code.has_ptx and dtype is DType.FLOAT32:
        while gap < min(end, ptx.WARP):
            totals = [compute(code, formula, x, ptx.shuffled(x, gap)) for x in totals]
            gap *= 2
    while gap < end:
        count = min(end // gap, _MOST_READS)
        shared = code.local(totals[0].kind, len(totals) * code.items, "totals")
        for at, total in enumerate(totals):
            shared[code.item + at * code.items].set(total)
        code.barrier()
        first = code.fixed(code.item - code.item // gap % count * gap)
        sums = [
            code.variable(x.kind, shared[first + at * code.items]) for at, x in enumerate(totals)
        ]
        for other in code.loop(1, count, unroll=count):
            for at, each in enumerate(sums):
                each.set(
                    compute(code, formula, each, shared[first + other * gap + at * code.items])
                )
        totals, gap = [*sums], gap * count
    return totals
