"""What the descriptions of all recurrent layers share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphir.graph import Node
from graphir.kernel.casts import convert, widen
from graphir.kernel.describe import reshaped
from graphir.kernel.formula import HALVES, Expr, Formula, operand, select
from graphir.kernel.nest import Nest, compute, reduce
from graphir.kernel.script import Script
from graphir.kernel.storage import Storage
from graphir.kernel.views import Buffer, View
from graphir.tensor import DType, Shape


@attrs.frozen
class GateProduct:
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


Work: TypeAlias = Nest | GateProduct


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


class Cell(Script, ABC):
    """Writes a Recurrence: a Script with products between its nests.

    h has a row for each step, so a step never overwrites what it reads. c is updated in place.
    """

    def __init__(self, node: Node[Any], storage: Storage) -> None:
        super().__init__(node.name, exact=True)
        self.layer, self._node, self._storage = node.layer, node, storage
        self._work: list[Work] = []
        self.infos = self.layer.named([value.info for value in node.inputs])
        self.views = self.layer.named([self._widened(storage.read(x)) for x in node.inputs])
        self.units = self.views["w"].shape[0] // self.layer.gate_count

    @abstractmethod
    def project(self, x: View) -> View:
        """The inputs' share of every gate's sum, for the rows of all steps at once."""

    @abstractmethod
    def step(self, projected: View, h: View, next_h: View) -> None:
        """Computes `next_h`, and updates `views["c"]` if there is one."""

    def recurrence(self) -> Recurrence:
        x, h = self.views["x"], self.views["h"]
        steps, batch, features = x.shape
        history = View.new((steps + 1, *h.shape), h.dtype)
        self.store(_at(history, 0), self.load(h))
        if "c" in self.views:
            self.views["c"] = self._copied(self.views["c"])
        projected = self.project(self._reshaped(x, (steps * batch, features)))
        projected = self._reshaped(projected, (steps, batch, projected.shape[1]))
        moving = [history, projected]
        if mask := self.views.get("mask"):
            moving.append(mask := self._copied(mask).insert_axes(2))
            self.views["mask"] = _at(mask, 0)
        before = self._take_work()
        self.step(_at(projected, 0), _at(history, 0), _at(history, 1))
        step = self._take_work()
        self._write_results(history, mask)
        strides = {view.buffer: view.strides[0] * view.dtype.itemsize for view in moving}
        return Recurrence(before=before, step=step, steps=steps, strides=strides, after=self.nests)

    def read(self, view: View | str, columns: slice = slice(None)) -> Expr:
        """Some columns of a view, or of the input of that name."""
        view = self.views[view] if isinstance(view, str) else view
        return self.load(part(view, len(view.shape) - 1, columns))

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
        """Adds a GateProduct, whose sums go through `finish`."""
        sums = View.new((x.shape[0], w.shape[0]), _sum_type(x))
        expr = finish(self.load(sums))
        output = output or View.new(sums.shape, expr.dtype)
        nest = self._nest(output, expr)
        views = sorted(nest.operands, key=lambda view: view.buffer is not sums.buffer)
        formula = Formula.of(
            nest.formula(*(operand(views.index(v), v.dtype) for v in nest.operands))
        )
        self._work = [
            *self._take_work(),
            GateProduct(output, formula, views[1:], x, w, bias, *zeros),
        ]
        return output

    def _take_work(self) -> list[Work]:
        work, self._work, self.nests = [*self._work, *self.nests], [], []
        return work

    def _write_results(self, history: View, mask: View | None) -> None:
        steps = history.shape[0] - 1
        y = history.slice(0, 1, steps)
        y = self.keep(select(self.load(mask), self.load(y), 0)) if mask else y
        results = y, _at(history, steps), *(self.views[name] for name in self.layer.state_names[1:])
        for value, view in zip(self._node.outputs, results, strict=True):
            if view.dtype is value.info.dtype:
                self.nests += self._storage.alias(value, view)
            else:
                self.store(self._storage.write(value), convert(self.load(view), value.info.dtype))

    def _widened(self, view: View) -> View:
        if view.dtype in HALVES and (data := view.constant) is not None:
            return View.of(data.astype(np.float32))
        return self.keep(widen(self.load(view)))

    def _copied(self, view: View) -> View:
        self.store(copy := View.new(view.shape, view.dtype), self.load(view))
        return copy

    def _reshaped(self, view: View, shape: Shape) -> View:
        nests, view = reshaped(view, shape)
        self.nests += nests
        return view


def part(view: View, axis: int, indices: slice) -> View:
    chosen = range(view.shape[axis])[indices]
    return view.slice(axis, chosen.start, len(chosen))


def _at(sequence: View, step: int) -> View:
    return sequence.with_layout(
        sequence.shape[1:], sequence.strides[1:], step * sequence.strides[0]
    )


def _sum_type(x: View) -> DType:
    return DType.FLOAT32 if x.dtype.is_float else DType.INT32
