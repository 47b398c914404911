"""Turns a custom layer's `kernel` into nests. `docs/custom-layers.md` is the guide."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal

from graphir.errors import GraphError, error_context
from graphir.kernel.casts import convert, widen
from graphir.kernel.element import Element, Line, Loop, element, line_of
from graphir.kernel.formula import select
from graphir.kernel.quantized.codes import dequantize
from graphir.kernel.script import Move, Script, TypedView
from graphir.kernel.views import View
from graphir.layers import Custom, Layer
from graphir.layers.base import broadcast_shapes
from graphir.sizes import never_negative, same_shape
from graphir.tensor import DType, Shape

__all__ = ["Element", "Elements", "Kernel"]


class Elements:
    """A tensor inside a kernel. `x[i, j]` is one element, as a real number if it is quantized."""

    def __init__(self, script: Script, shape: Shape, source: TypedView | Element) -> None:
        self._script, self._shape, self._source = script, shape, source

    @property
    def shape(self) -> Shape:
        return self._shape

    def __getitem__(self, key: Any) -> Element:
        indices = key if isinstance(key, tuple) else (key,)
        if len(indices) != len(self.shape):
            raise GraphError(f"shape {self.shape} takes an index for each axis, not {len(indices)}")
        view, info = self._stored
        place, moves = Line(0, {}), []
        for index, size, stride in zip(indices, view.shape, view.strides, strict=True):
            if (line := line_of(index)) is not None and _stays_within(line, size):
                place = place.plus(line.times(stride))
            else:
                moves.append(Move(self._looked_up(index), stride, size, checked=True))
        shape = broadcast_shapes(
            (),
            *((loop.size, *[1] * loop.depth) for loop in place.steps),
            *(move.indices.shape for move in moves),
        )
        steps = {loop.depth: step for loop, step in place.steps.items()}
        strides = [steps.get(depth, 0) for depth in reversed(range(len(shape)))]
        number = self._script.load(view.with_layout(shape, strides, place.start), *moves)
        if (unit := info.quantization) is not None:
            number = dequantize(number, unit.scale, unit.zero_point)
        return Element(self._script, widen(number))

    def _looked_up(self, index: object) -> View:
        number = _before_the_scan(element(self._script, index), "an index")._expr
        if not number.dtype.is_integer:
            raise GraphError(f"an index is an integer, not a {number.dtype}; use astype('int32')")
        return self._script.keep(number)

    @cached_property
    def _stored(self) -> TypedView:
        """A tensor that is only returned never needs memory of its own."""
        script, source = self._script, self._source
        if isinstance(source, Element):
            script.store(view := View.new(self.shape, source._expr.dtype), source._expr)
            return TypedView.plain(view)
        is_per_axis = source.info.quantization and source.info.quantization.axis is not None
        return TypedView.plain(script.keep(script.real(source))) if is_per_axis else source


class Kernel:
    """Makes tensors from functions of their indices. A custom layer's `kernel` gets one."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._depth = 0

    def tensor(self, shape: Sequence[int], formula: Callable[..., Any]) -> Elements:
        """The tensor that holds `formula(i, j, ...)` at each place."""
        with self._outermost_loops(shape) as indices:
            return Elements(self._script, tuple(shape), element(self._script, formula(*indices)))

    def reduce(
        self, function: Literal["sum", "max", "min", "prod"], count: int, term: Callable[..., Any]
    ) -> Element:
        """Combines `term(r)` for each r below `count`, in any order. It goes inside a formula."""
        if function not in ("sum", "max", "min", "prod"):
            raise GraphError(f"reduce() takes 'sum', 'max', 'min' or 'prod', not {function!r}")
        with self._loops([count]) as (index,):
            terms = _before_the_scan(element(self._script, term(index)), "a term")._expr
            terms = terms.cast(DType.INT32) if terms.dtype is DType.BOOL else terms
            shape = self._script.shape_of(terms)
            if len(shape) < self._depth or shape[0] != count:
                # Terms that are all the same must still be counted.
                terms = select(index._expr >= 0, terms, terms)
        totals = self._script.reduce(function, [0], terms)
        totals = totals.with_layout(totals.shape[1:], totals.strides[1:])
        return Element(self._script, self._script.load(totals))

    def scan(
        self, shape: Sequence[int], axis: int, step: Callable[..., Any], initial: float = 0.0
    ) -> Elements:
        """The tensor that holds `step(previous, i, j, ...)`, worked out in order along `axis`.

        `previous` is the element before on that axis, or at first `initial`, which sets the type.
        """
        if not -len(shape) <= axis < len(shape):
            raise GraphError(f"shape {tuple(shape)} has no axis {axis}")
        script, axis = self._script, axis % len(shape)
        first, size = element(script, initial)._expr, shape[axis]
        # One place more, for the initial value.
        room = View.new((*shape[:axis], size + 1, *shape[axis + 1 :]), first.dtype)
        previous = Element(script, script.load(room.slice(axis, 0, size)), is_carried=True)
        with self._outermost_loops(shape) as indices:
            following = element(script, step(previous, *indices))._expr
        if following.dtype.is_float and not first.dtype.is_float:
            raise GraphError(f"the step gives {following.dtype}, so write initial={initial:.1f}")
        script.store(room.slice(axis, 0, 1), first)
        result = room.slice(axis, 1, size)
        script.store(result, convert(following, first.dtype), ordered=[axis])
        return Elements(script, tuple(shape), TypedView.plain(result))

    @contextmanager
    def _outermost_loops(self, shape: Sequence[int]) -> Iterator[list[Element]]:
        if self._depth:
            raise GraphError("make each tensor outside the formulas of the others")
        with self._loops(shape) as indices:
            yield indices

    @contextmanager
    def _loops(self, shape: Sequence[int]) -> Iterator[list[Element]]:
        self._depth += len(shape)
        loops = [Loop(self._depth - 1 - axis, size) for axis, size in enumerate(shape)]
        yield [Element(self._script, Line(0, {loop: 1})) for loop in loops]
        self._depth -= len(shape)


def has_kernel(layer: Layer) -> bool:
    return isinstance(layer, Custom) and type(layer).kernel is not Custom.kernel


def custom(script: Script, layer: Custom, ys: Sequence[TypedView], xs: Sequence[TypedView]) -> None:
    with error_context(f"layer {script.name!r}: {layer.kind}.kernel()"):
        returned = layer.kernel(Kernel(script), *(Elements(script, x.info.shape, x) for x in xs))
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(ys) or not all(isinstance(each, Elements) for each in results):
            raise GraphError(f"must return {len(ys)} tensor(s), from k.tensor() or k.scan()")
        for y, result in zip(ys, results, strict=True):
            if not same_shape(result.shape, y.info.shape):
                raise GraphError(f"gave shape {result.shape}, but infer() promised {y.info.shape}")
            source = result._source
            real = source._expr if isinstance(source, Element) else script.real(source)
            script.store_real(y, convert(real, DType.FLOAT32) if y.info.quantization else real)


def _stays_within(line: Line, size: int) -> bool:
    lowest = highest = line.start
    for loop, step in line.steps.items():
        if never_negative(step):
            highest += step * (loop.size - 1)
        elif never_negative(-step):
            lowest += step * (loop.size - 1)
        else:
            return False
    return never_negative(lowest) and never_negative(size - 1 - highest)


def _before_the_scan(x: Element, role: str) -> Element:
    if x._is_carried:
        raise GraphError(f"{role} is worked out before a scan starts, so it cannot use `previous`")
    return x
