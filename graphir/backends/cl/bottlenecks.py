"""Two small products in one launch, as in a squeeze and excitation.

Each work-group makes all of one row of the first for itself, and then some columns of the second.
"""

from __future__ import annotations

import math

import attrs
import numpy as np

from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Term, Test, all_of, dividing, vector_width
from graphir.backends.cl.epilogue import Ending, Epilogue
from graphir.backends.cl.formulas import compute
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.teams import team_totals
from graphir.kernel.casts import widen
from graphir.kernel.formula import operand
from graphir.kernel.views import View
from graphir.sizes import is_open
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType

_GROUP = 256
_MOST_ROWS, _MOST_HIDDEN = 64, 256
# One work-group reads these in about the time that a launch takes.
_MOST_WEIGHT_BYTES = 160 << 10


@attrs.frozen
class Bottleneck:
    """x [rows, depth] times constant weights [depth, hidden], and the epilogue of that."""

    x: View
    weights: View
    to: Epilogue

    @staticmethod
    def of(x: View, weights: View, to: Epilogue, device: Device) -> Bottleneck | None:
        rows, (depth, hidden) = math.prod(x.shape[:-1]), weights.shape[-2:]
        if not device.is_gpu or device.largest_group < _GROUP or not _is_one_matrix(weights):
            return None
        if is_open(rows) or rows > _MOST_ROWS or hidden > min(depth, _MOST_HIDDEN):
            return None
        matrix, flat = x.reshape((rows, depth)), _as_rows(to, rows)
        if not (matrix and flat and to.output.is_dense) or weights.nbytes > _MOST_WEIGHT_BYTES:
            return None
        return Bottleneck(matrix, weights, flat)

    def can_feed(self, x: View, weights: View, to: Epilogue) -> bool:
        """Whether x is just this one's result, and its product with the weights is as simple."""
        hidden = self.to.output
        is_result = x.is_dense and (x.offset, x.size) == (hidden.offset, hidden.size)
        is_simple = _is_one_matrix(weights) and _as_rows(to, hidden.shape[0]) is not None
        return is_result and x.shape[-1] == hidden.shape[1] and is_simple

    def feeding(self, weights: View, to: Epilogue, device: Device) -> Launch:
        code, (rows, hidden), columns = (
            Code(_GROUP, device.has_ptx),
            self.to.output.shape,
            weights.shape[-1],
        )
        grid = [rows, ceil_div(columns, _GROUP)]
        row, part = code.unravel(code.group, grid)
        column = code.fixed(code.inside(part * _GROUP + code.item, columns, _GROUP))
        ending = Ending(code, _as_rows(to, rows) or to)
        fetched = ending.fetch([row, column], 1)
        shared = code.local("float", hidden, "hidden")
        number, value, is_own = self._hidden(code, row)
        with code.when(is_own):
            shared[number].set(value)
        code.barrier()
        second, total = code.read(_matrix(weights), "second"), code.variable("float", 0)
        for k in code.loop(0, hidden, unroll=min(hidden, 64)):
            total.set(code.apply("fma", shared[k], second.run([k, column])[0], total))
        exists = code.is_inside(part * _GROUP + code.item, columns, _GROUP)
        ending.store([row, column], [total], fetched=fetched, when=exists)
        return code.launch("bottleneck", math.prod(grid))

    def _hidden(self, code: Code, row: Term) -> tuple[Term, Term, Test]:
        """A team sums each. Returns a work-item's column, its value, and if it is to store that."""
        depth, hidden = self.weights.shape[-2:]
        members = 1 << (_GROUP // hidden).bit_length() - 1
        member, team = code.item % members, code.item // members
        number = code.fixed(code.apply("min", team, hidden - 1))
        x, first = (
            code.read(self.x, "x"),
            code.read(View.of(np.asarray(_matrix(self.weights).constant).T), "first"),
        )
        operands = [code.read(view, "operand").fetch([row, number], 1) for view in self.to.operands]
        width, total = dividing(vector_width(self.x, 8), depth), code.variable("float", 0)
        for k in code.loop(member * width, depth, members * width, unroll=8):
            for a, b in zip(x.run([row, k], width), first.run([number, k], width), strict=True):
                total.set(code.apply("fma", a, b, total))
        (whole,) = team_totals(code, "sum", DType.FLOAT32, [total], members)
        kinds = (operand(at, view.dtype) for at, view in enumerate(self.to.operands, 1))
        stored = widen(self.to.formula(operand(0), *kinds))
        value = compute(code, stored, whole, *(each()[0] for each in operands))
        return number, value, all_of([member.equals(0), team < hidden])


def _is_one_matrix(weights: View) -> bool:
    return (
        weights.constant is not None
        and weights.dtype.is_float
        and math.prod(weights.shape[:-2]) == 1
    )


def _matrix(weights: View) -> View:
    return View.of(np.asarray(weights.constant).reshape(weights.shape[-2:]))


def _as_rows(to: Epilogue, rows: int) -> Epilogue | None:
    shape = rows, to.output.shape[-1]
    if to.output.size != math.prod(shape) or not to.output.dtype.is_float:
        return None
    return (
        to.map(lambda x: x.reshape(shape) or x) if all(x.reshape(shape) for x in to.views) else None
    )
