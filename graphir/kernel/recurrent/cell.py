"""What the descriptions of all recurrent layers share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphir.graph import Node
from graphir.kernel.casts import convert, widen, widened
from graphir.kernel.formula import Expr, Formula, operand, select
from graphir.kernel.nest import Nest, compute, copy, reduce
from graphir.kernel.storage import Storage
from graphir.kernel.views import Buffer, View
from graphir.layers.reduction import ReduceFunction
from graphir.tensor import DType, Shape


@attrs.frozen
class Product:
    """output = formula((x - x_zero) @ (w - w_zero).T + bias, *operands), on matrices.

    The sums are float32, or int32 for codes.
    """

    output: View
    formula: Formula
    operands: Sequence[View]
    x: View
    w: View
    bias: View | None
    x_zero: int
    w_zero: int

    def nests(self) -> list[Nest]:
        """The same, slowly, for a backend that has no kernel for these operands."""
        dtype = _sum_type(self.x)
        x, w = (operand(at, view.dtype).cast(dtype) for at, view in enumerate((self.x, self.w)))
        sums, shape = View.new(self.output.shape, dtype), (*self.output.shape, self.w.shape[1])
        rows, term = self.x.insert_axes(1).broadcast(shape), (x - self.x_zero) * (w - self.w_zero)
        nests = [reduce(sums.insert_axes(2), "sum", [2], rows, self.w, expr=term)]
        if self.bias is not None:
            nests.append(compute(sums, operand(0, dtype) + operand(1, dtype), sums, self.bias))
        return [*nests, compute(self.output, self.formula, sums, *self.operands)]


Work: TypeAlias = Nest | Product


@attrs.frozen(kw_only=True)
class Recurrence:
    """`before`, then `step` once for each of the `steps`, then `after`."""

    before: list[Work]
    step: list[Work]
    """The first step. Each later one is the same, with the buffers in `strides` moved on."""
    steps: int
    strides: dict[Buffer, int]
    """In bytes."""
    after: list[Nest]


class Cell(ABC):
    """Builds a Recurrence. Expressions come from `read`, and `store` makes nests of them.

    h has a row for each step, so a step never overwrites what it reads. c is updated in place.
    """

    def __init__(self, node: Node[Any], storage: Storage) -> None:
        self.layer, self._node, self._storage = node.layer, node, storage
        self.infos = self.layer.named([value.info for value in node.inputs])
        self._work: list[Work] = []
        self._views: list[View] = []
        self.views = self.layer.named([self._widened(storage.read(x)) for x in node.inputs])
        self.steps, self.batch, _ = self.views["x"].shape
        self.units = self.views["w"].shape[0] // self.layer.gate_count

    @abstractmethod
    def project(self, x: View) -> View:
        """The inputs' share of every gate's sum, for the rows of all steps at once."""

    @abstractmethod
    def step(self, projected: View, h: View, next_h: View) -> None:
        """Computes `next_h`, and updates `views["c"]` if there is one."""

    def recurrence(self) -> Recurrence:
        x, h = self.views["x"], self.views["h"]
        history = View.new((self.steps + 1, *h.shape), h.dtype)
        self._work.append(copy(_at(history, 0), h))
        if c := self.views.get("c"):
            self.views["c"] = self._dense(c)
        rows = (self.steps * self.batch, x.shape[2])
        projected = self.project(_reshape(x if x.is_pitched else self._dense(x), rows))
        projected = _reshape(projected, (self.steps, self.batch, projected.shape[1]))
        moving, y = [history, projected], history.slice(0, 1, self.steps)
        if mask := self.views.get("mask"):
            moving.append(mask := self._dense(mask).insert_axes(2))
            self.views["mask"] = _at(mask, 0)
        before, self._work = self._work, []
        self.step(_at(projected, 0), _at(history, 0), _at(history, 1))
        after = []
        if mask:
            expr = select(operand(0, DType.BOOL), operand(1), 0)
            after.append(compute(zeroed := View.new(y.shape), expr, mask, y))
            y = zeroed
        results = y, _at(history, self.steps), *([self.views["c"]] if c else [])
        for value, view in zip(self._node.outputs, results, strict=True):
            if view.dtype is value.info.dtype:
                after += self._storage.alias(value, view)
            else:
                narrowed = convert(operand(0), value.info.dtype)
                after.append(compute(self._storage.write(value), narrowed, view))
        strides = {view.buffer: view.strides[0] * view.dtype.itemsize for view in moving}
        return Recurrence(
            before=before, step=self._work, steps=self.steps, strides=strides, after=after
        )

    def read(self, view: View | str, columns: slice = slice(None)) -> Expr:
        """Some columns of a view, or of the input of that name."""
        view = self.views[view] if isinstance(view, str) else view
        self._views.append(part(view, len(view.shape) - 1, columns))
        return operand(len(self._views) - 1, view.dtype)

    def store(self, expr: Expr, output: View | None = None) -> View:
        """Adds the nest that computes `expr`, by default into a view of its own."""
        formula, views = self._bind(expr)
        output = output or View.new(np.broadcast_shapes(*(v.shape for v in views)), expr.dtype)
        self._work.append(compute(output, formula, *views))
        return output

    def over_units(self, function: ReduceFunction, expr: Expr) -> Expr:
        formula, views = self._bind(expr)
        output, shape = View.new((self.batch, 1), expr.dtype), (self.batch, self.units)
        operands = tuple(view.broadcast(shape) for view in views)
        nest = Nest(output.broadcast(shape), formula, operands, reduce=function, reduced=(1,))
        self._work.append(nest)
        return self.read(output)

    def product(
        self,
        x: View,
        w: View,
        finish: Callable[[Expr], Expr] = lambda sums: sums,
        *,
        bias: View | None = None,
        zeros: tuple[int, int] = (0, 0),
        output: View | None = None,
    ) -> View:
        """Adds a Product, whose sums go through `finish`."""
        shape = x.shape[0], w.shape[0]
        expr = finish(sums := self.read(View.new(shape, _sum_type(x))))
        formula, (_, *views) = self._bind(expr, first=sums)
        output, operands = (
            output or View.new(shape, expr.dtype),
            [v.broadcast(shape) for v in views],
        )
        self._work.append(Product(output, formula, operands, x, w, bias, *zeros))
        return output

    def _bind(self, expr: Expr, first: Expr | None = None) -> tuple[Formula, list[View]]:
        """The formula over just the views that it reads, and those."""
        formula = Formula.of(expr)
        read = [int(each.number) for each in formula.statements if each.operation == "operand"]
        used = list(dict.fromkeys(read if first is None else [int(first.number), *read]))
        operands = [
            operand(used.index(at) if at in used else 0, view.dtype)
            for at, view in enumerate(self._views)
        ]
        return Formula.of(formula(*operands)), [self._views[at] for at in used]

    def _widened(self, view: View) -> View:
        if widened(view.dtype) is view.dtype:
            return view
        if (data := view.constant) is not None:
            return View.of(data.astype(np.float32))
        self._work.append(
            compute(wide := View.new(view.shape), widen(operand(0, view.dtype)), view)
        )
        return wide

    def _dense(self, view: View) -> View:
        self._work.append(copy(dense := View.new(view.shape, view.dtype), view))
        return dense


def part(view: View, axis: int, indices: slice) -> View:
    chosen = range(view.shape[axis])[indices]
    return view.slice(axis, chosen.start, len(chosen))


def _at(sequence: View, step: int) -> View:
    return sequence.with_layout(
        sequence.shape[1:], sequence.strides[1:], step * sequence.strides[0]
    )


def _reshape(pitched: View, shape: Shape) -> View:
    view = pitched.reshape(shape)
    assert view is not None
    return view


def _sum_type(x: View) -> DType:
    return DType.FLOAT32 if x.dtype.is_float else DType.INT32
