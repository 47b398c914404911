"""Writes a layer's nests from code that reads like numpy.

    x = script.real(tensor)
    top = script.load(script.reduce("max", [axis], x))
    script.store_real(result, x - top)

An expression remembers the views that it loads, and these broadcast against each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
import numpy.typing as npt

from graphir.kernel.casts import convert, widen
from graphir.kernel.formula import Expr, Formula, Term, operand
from graphir.kernel.nest import OUTPUT, Lookup, Nest
from graphir.kernel.quantized.codes import centred, dequantize, quantize, steps_type
from graphir.kernel.views import COUNTING, View
from graphir.layers.base import Rounding, broadcast_shapes
from graphir.layers.reduction import ReduceFunction
from graphir.sizes import at_least, is_open, smaller, typical
from graphir.tensor import DType, Shape, TensorInfo


class TypedView(NamedTuple):
    """Stored numbers, with the description that gives them meaning."""

    view: View
    info: TensorInfo

    @staticmethod
    def plain(view: View) -> TypedView:
        return TypedView(view, TensorInfo(view.shape, view.dtype))


class Move(NamedTuple):
    """A Lookup, by its indices themselves. Those that are `checked` come from the user."""

    indices: View
    stride: int
    size: int
    checked: bool = False


class Script:
    """Collects the `nests` of the layer called `name`."""

    def __init__(self, name: str, exact: bool) -> None:
        self.name, self.exact = name, exact
        self.nests: list[Nest] = []
        self._sources: list[tuple[View, tuple[Move, ...]]] = []

    def load(self, view: View, *moves: Move) -> Expr:
        if not all(_has_first(move) for move in moves):
            # Every index is a fault, and is taken for 0, which must be readable.
            view = View.of(np.zeros((), view.dtype)).broadcast(view.shape)
            moves = tuple(move._replace(stride=0) for move in moves)
        if (view, moves) not in self._sources:
            self._sources.append((view, moves))
        return operand(self._sources.index((view, moves)), view.dtype)

    def constant(self, numbers: npt.ArrayLike, dtype: DType) -> Expr:
        """Numbers that are data, so that layers which differ only in them share their code."""
        return self.load(View.of(np.array(numbers, dtype, order="C")))

    def size(self, size: int) -> Expr:
        """As an int64, though it may be open."""
        if not is_open(size):
            return self.constant(size, DType.INT64)
        return self.load(View(COUNTING, DType.INT64, (), (), size))

    def positions(self, count: int, dtype: DType = DType.INT32, trailing: int = 0) -> View:
        """0, 1, 2 and so on, along an axis that has so many `trailing` ones after it."""
        if not is_open(count):
            return along(np.arange(count), dtype, 0, 1 + trailing)
        counting = View(COUNTING, DType.INT64, (count,), (1,)).insert_axes(1, trailing)
        self.store(numbers := View.new(counting.shape, dtype), self.load(counting).cast(dtype))
        return numbers

    def store(self, output: View, expr: Expr, *moves: Move, ordered: Sequence[int] = ()) -> None:
        if not all(map(_has_first, moves)):
            output = View.new((), output.dtype).broadcast(output.shape)
            moves = tuple(move._replace(stride=0) for move in moves)
        if output.size:
            self.nests.append(attrs.evolve(self._nest(output, expr, moves), ordered=(*ordered,)))

    def keep(self, expr: Expr) -> View:
        """A view that holds the expression's values."""
        if expr.operation == "operand":
            view, moves = self._sources[int(expr.number)]
            if not moves and view.buffer is not COUNTING:
                return view
        self.store(kept := View.new(self.shape_of(expr), expr.dtype), expr)
        return kept

    def reduce(
        self, function: ReduceFunction, axes: Sequence[int], expr: Expr, into: View | None = None
    ) -> View:
        """The result keeps its axes."""
        shape = self.shape_of(expr)
        into = into or View.new([1 if a in axes else n for a, n in enumerate(shape)], expr.dtype)
        if into.size:
            nest = self._nest(into.broadcast(shape), expr)
            self.nests.append(attrs.evolve(nest, reduce=function, reduced=tuple(axes)))
        return into

    def total(self, function: ReduceFunction, axes: Sequence[int], expr: Expr) -> Expr:
        return self.load(self.reduce(function, axes, expr))

    def less_mean(self, axes: Sequence[int], expr: Expr) -> Expr:
        """The second mean is the first one's rounding error, so equal numbers leave zeros."""
        rough = expr - self.total("mean", axes, expr)
        return rough - self.total("mean", axes, rough)

    def steps(self, x: TypedView) -> Expr:
        """The codes less their zero point."""
        return centred(self.load(x.view), self._quantization(x.info)[1])

    def real(self, x: TypedView) -> Expr:
        """What the numbers stand for: in float32, if they are halves or codes."""
        if x.info.quantization is None:
            return widen(self.load(x.view))
        return dequantize(self.load(x.view), *self._quantization(x.info))

    def precise(self, x: TypedView) -> Expr:
        """`real`, but float64 if the result has to be rounded to the same codes as on `ref`."""
        real = self.real(x)
        return real.cast(DType.FLOAT64) if self.exact and x.info.quantization else real

    def store_real(self, y: TypedView, real: Expr, rounding: Rounding = "half_even") -> None:
        if y.info.quantization is None:
            self.store(y.view, convert(real, y.info.dtype))
        else:
            self.store(y.view, quantize(real, *self._quantization(y.info), y.info.dtype, rounding))

    def _quantization(self, info: TensorInfo) -> tuple[Term, Term]:
        assert info.quantization is not None
        scales, zeros = info.quantization.broadcast(info.rank)
        return (
            scales.item() if scales.size == 1 else self.constant(scales, DType.FLOAT32),
            zeros.item() if zeros.size == 1 else self.constant(zeros, steps_type(info.dtype)),
        )

    def shape_of(self, expr: Expr) -> Shape:
        return broadcast_shapes(
            *(self._sources[n][0].shape for n in _operands_of(Formula.of(expr)))
        )

    def _nest(self, output: View, expr: Expr, scatter: Sequence[Move] = ()) -> Nest:
        formula = Formula.of(expr)
        # The largest view comes first, since backends walk a reduction in its order.
        used = sorted(_operands_of(formula), key=lambda n: -typical(self._sources[n][0].size))
        views = [self._sources[number][0] for number in used]
        renumbered = [
            operand(used.index(number) if number in used else 0, view.dtype)
            for number, (view, _) in enumerate(self._sources)
        ]
        moves = [(at, move) for at, number in enumerate(used) for move in self._sources[number][1]]
        moves += [(OUTPUT, move) for move in scatter]
        indices = list(dict.fromkeys(move.indices for _, move in moves))
        sizes = dict.fromkeys(str(move.size) for _, move in moves if move.checked)
        fault = f"layer {self.name!r}: an index is out of range for an axis of size "
        return Nest(
            output,
            Formula.of(formula(*renumbered)),
            tuple(view.broadcast(output.shape) for view in (*views, *indices)),
            tuple(
                Lookup(at, len(views) + indices.index(move.indices), move.stride, move.size)
                for at, move in moves
            ),
            fault=fault + " or ".join(sizes) if sizes else "",
        )


def along(numbers: npt.ArrayLike, dtype: DType, axis: int, rank: int) -> View:
    """A constant that varies along one axis."""
    return View.of(np.array(numbers, dtype).reshape(-1, *[1] * (rank - 1 - axis)))


def held(x: View, axes: Sequence[int], shape: Shape) -> View:
    """x in another shape, held at index 0 on the axes that moves will carry it along."""
    return x.with_layout(shape, [0 if axis in axes else s for axis, s in enumerate(x.strides)])


def _has_first(move: Move) -> bool:
    """Whether there is an element 0, for a bad index to be taken for."""
    if not is_open(move.size):
        return move.size > 0
    return not move.checked or at_least(move.size, smaller(move.indices.size, 1))


def _operands_of(formula: Formula) -> list[int]:
    return [int(each.number) for each in formula.statements if each.operation == "operand"]
