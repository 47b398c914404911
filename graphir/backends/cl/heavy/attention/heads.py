"""What both kernels of attention share: its operands, which keys a query sees, and the softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import attrs

from graphir.backends.cl.emitter import Code, Index, Term, Test, Variable, all_of
from graphir.backends.cl.epilogue import Ending, Epilogue
from graphir.backends.cl.formulas import compute
from graphir.kernel import functions as fn
from graphir.kernel.formula import operand
from graphir.kernel.views import View
from graphir.layers import Attention
from graphir.layers.attention import mask_and_lengths
from graphir.sizes import larger
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Shape, TensorInfo

_LOG2_E = 1 / math.log(2)
_LONGEST_LENGTH = 2**30


@attrs.frozen
class Heads:
    """All have the output's leading axes, but that k and v have one head for each group."""

    layer: Attention
    q: View
    k: View
    v: View
    mask: View | None
    lengths: View | None
    to: Epilogue

    @staticmethod
    def of(layer: Attention, inputs: Sequence[View], to: Epilogue) -> Heads:
        (q, k, v, *limits), (*batch, queries, _) = inputs, to.output.shape
        mask, lengths = mask_and_lengths(limits, lambda view: TensorInfo((), view.dtype))
        shared = [*batch[:-1], batch[-1] // layer.group_size] if batch else []
        return Heads(
            layer,
            q.broadcast((*batch, *q.shape[-2:])),
            k.broadcast((*shared, *k.shape[-2:])),
            v.broadcast((*shared, *v.shape[-2:])),
            mask and mask.broadcast((*batch, queries, k.shape[-2])),
            lengths and lengths.broadcast((*batch, queries, 1)),
            to,
        )

    @property
    def batch(self) -> Shape:
        return self.q.shape[:-2]

    @property
    def queries(self) -> int:
        return self.q.shape[-2]

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def depth(self) -> int:
        return self.q.shape[-1]

    @property
    def features(self) -> int:
        return self.v.shape[-1]


class Block:
    """The `rows` queries of one head that a work-group has, and the tiles of `step` keys for them.

    Scores are in such units that `power` gives their exponentials.
    """

    def __init__(self, code: Code, heads: Heads, rows: int, step: int) -> None:
        self._code, self._heads, self._rows, self._step = code, heads, rows, step
        layer, grid = heads.layer, [*heads.batch, ceil_div(heads.queries, rows)]
        self.groups = math.prod(grid)
        *self.head, tile = code.unravel(code.group, grid)
        # Under a causal limit the last queries have the most work, and so start first.
        self.top = code.fixed((grid[-1] - 1 - tile if layer.causal else tile) * rows)
        self.shared_head = [*self.head[:-1], *(at // layer.group_size for at in self.head[-1:])]
        self._mask = heads.mask and code.read(heads.mask, "mask")
        self._lengths = heads.lengths and code.read(heads.lengths, "lengths")
        self._ending = Ending(code, heads.to)
        # A huge finite mask must not overflow on its way to other units.
        self._unit = 1 if heads.mask and heads.mask.dtype.is_float else _LOG2_E
        self.first: Index = 0
        self.stop: Index = heads.keys
        """No query of the block sees a key outside these."""
        is_uniform = heads.lengths is None or heads.lengths.strides[-2] == 0
        if is_uniform and (layer.causal or heads.lengths):
            self.stop = code.let(code.apply("min", self._end(self.row(rows - 1)), heads.keys))
        if is_uniform and layer.window:
            self.first = code.let(
                code.apply("max", self._end(self.top) - layer.window, 0) // step * step
            )

    def row(self, within: Index) -> Term:
        """One of the block's queries. Those past the end repeat the last."""
        return self._code.fixed(
            self._code.inside(self.top + within, self._heads.queries, self._rows)
        )

    def scorer(self, row: Term, key: Term) -> Callable[[Term], Term]:
        """Starts to load a query's mask at a key, and returns what makes a product a score."""
        code, heads, layer = self._code, self._heads, self._heads.layer
        index = [*self.head, row, code.fixed(code.inside(key, heads.keys, self._step))]
        mask = self._mask and self._mask.fetch(index, 1)
        tests: list[Test] = [code.is_inside(key, heads.keys, self._step)]
        if layer.causal or heads.lengths:
            tests.append(key < self._end(row))
        if layer.window:
            tests.append(key >= self._end(row) - layer.window)

        def score(product: Term) -> Term:
            if layer.softcap is None:
                x = product * (layer.scale * self._unit)
            else:
                x = compute(code, fn.tanh(operand(0)), product * (layer.scale / layer.softcap))
                x *= layer.softcap * self._unit
            (term,) = mask() if mask else [None]
            if term is not None and term.kind == "float":
                x, term = x + term, None
            is_seen = all_of([*tests, term is None or term.differs(0)])
            return code.select(is_seen, x, -math.inf)

        return score

    def power(self, score: Term, shift: Term) -> Term:
        x = score - shift if self._unit != 1 else (score - shift) * _LOG2_E
        return self._code.let(self._code.apply("quick_exp2", x), "share")

    def rise(self, highest: Variable, risen: Term, sums: Sequence[Variable]) -> Term:
        """Takes a query's new highest score, and fades its sums. Returns the shift for `power`."""
        code = self._code
        # While every key so far is masked, the shares must be 0 and not NaN.
        shift = code.let(code.select(risen.equals(-math.inf), 0, risen), "shift")
        fade = self.power(highest, shift)
        highest.set(risen)
        for total in sums:
            total.set(total * fade)
        return shift

    def store(
        self, within: Term, total: Term, runs: Sequence[tuple[Term, Sequence[Variable]]]
    ) -> None:
        """Divides a query's sums by the total of its shares. Each run comes with its column."""
        code, heads = self._code, self._heads
        whole = code.variable("float", total, "whole")
        if heads.layer.blind != "nan":
            with code.when(total.equals(0)):
                self._give_sight(whole, runs)
        inverse = code.let(code.apply("quick_inverse", whole))
        row = self.top + within
        for column, sums in runs:
            exists = all_of(
                [code.is_inside(row, heads.queries, self._rows), column < heads.features]
            )
            self._ending.store([*self.head, row, column], [x * inverse for x in sums], when=exists)

    def _give_sight(self, whole: Variable, runs: Sequence[tuple[Term, Sequence[Variable]]]) -> None:
        """Makes the sums what a query that sees no key should give."""
        code, heads = self._code, self._heads
        whole.set(larger(heads.keys, 1))
        for total in (total for _, sums in runs for total in sums):
            total.set(0)
        if heads.layer.blind == "mean":
            v = code.read(heads.v, "values")
            for key in code.loop(0, heads.keys):
                for column, sums in runs:
                    at = code.apply("min", column, heads.features - len(sums))
                    for total, x in zip(
                        sums, v.run([*self.shared_head, key, at], len(sums)), strict=True
                    ):
                        total.set(total + x)

    def _end(self, row: Term) -> Term:
        """A query sees no key from here on, by its length and the causal limit."""
        code, heads = self._code, self._heads
        end = code.term(heads.keys)
        if self._lengths:
            (length,) = self._lengths.run([*self.head, row, 0])
            end = code.call("int", "convert_int_sat", length)
            end = code.apply("clamp", end, -_LONGEST_LENGTH, _LONGEST_LENGTH)
        return code.fixed(end + row + 1 - heads.queries if heads.layer.causal else end)
