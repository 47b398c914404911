"""The numbers that a custom layer's kernel computes with, under numpy's names for functions."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
import numpy.typing as npt

from graphir.errors import GraphError
from graphir.kernel import functions as fn
from graphir.kernel.casts import convert, widen
from graphir.kernel.elementwise import binary, unary
from graphir.kernel.formula import Expr, constant, select
from graphir.kernel.script import Script
from graphir.layers import Unary
from graphir.layers.elementwise import UnaryFunction
from graphir.sizes import Dim
from graphir.tensor import DType


def _named(function: str) -> Callable[[Expr], Expr]:
    return lambda x: unary(Unary(function=cast(UnaryFunction, function)), x)


def _of_two(function: str) -> Callable[[Expr, Expr], Expr]:
    return lambda x, y: binary(function, x, y)


# By the names of numpy's functions. These take their arguments as floats...
_REAL: dict[str, Callable[..., Expr]] = {
    **{name: _named(name) for name in ("sqrt", "exp", "log", "floor", "ceil")},
    **{name + h: _named(name + h) for name in ("sin", "cos", "tan") for h in ("", "h")},
    **{f"arc{name}{h}": _named(f"a{name}{h}") for name in ("sin", "cos", "tan") for h in ("", "h")},
    "rint": _named("round"),
    "expm1": fn.expm1,
    "log1p": fn.log1p,
    "isnan": fn.is_nan,
    "copysign": fn.copysign,
    "divide": _of_two("div"),
    "arctan2": _of_two("atan2"),
}
# ...these as integers or bools...
_BITWISE: dict[str, Callable[..., Expr]] = {
    **{f"bitwise_{name}": _of_two(name) for name in ("and", "or", "xor")},
    "invert": _named("not"),
    "left_shift": _of_two("shift_left"),
    "right_shift": _of_two("shift_right"),
}
# ...and these as any numbers.
_ANY: dict[str, Callable[..., Expr]] = {
    **{name: _of_two(name) for name in ("add", "maximum", "minimum", "equal", "not_equal")},
    **{name + end: _of_two(name + end) for name in ("less", "greater") for end in ("", "_equal")},
    "subtract": _of_two("sub"),
    "multiply": _of_two("mul"),
    "power": _of_two("pow"),
    "floor_divide": _of_two("floor_div"),
    "remainder": _of_two("floor_mod"),
    "negative": _named("neg"),
    "absolute": _named("abs"),
    "sign": _named("sign"),
    "square": _named("square"),
}


class Loop(NamedTuple):
    """An axis that a kernel runs over. Views broadcast, so its `depth` counts from the last."""

    depth: int
    size: int


class Line(NamedTuple):
    """start + the sum of each loop's index times its step. Strides can follow such an index."""

    start: int
    steps: Mapping[Loop, int]

    def plus(self, other: Line) -> Line:
        loops = {*self.steps, *other.steps}
        steps = {each: self.steps.get(each, 0) + other.steps.get(each, 0) for each in sorted(loops)}
        return Line(self.start + other.start, steps)

    def times(self, factor: int) -> Line:
        return Line(self.start * factor, {each: n * factor for each, n in self.steps.items()})


def _operator(ufunc: np.ufunc) -> Callable[..., Any]:
    """It does not go through numpy, which would turn an open size away."""
    return lambda self, *other: self.__array_ufunc__(ufunc, "__call__", self, *other)


def _both_ways(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(ufunc), lambda self, x: self.__array_ufunc__(ufunc, "__call__", x, self)


class Element:
    """One number, at each place that a kernel visits. It takes operators and numpy's functions."""

    def __init__(self, script: Script, value: Expr | Line, is_carried: bool = False) -> None:
        self._script, self._value = script, value
        self._is_carried = is_carried

    __add__, __radd__ = _both_ways(np.add)
    __sub__, __rsub__ = _both_ways(np.subtract)
    __mul__, __rmul__ = _both_ways(np.multiply)
    __truediv__, __rtruediv__ = _both_ways(np.divide)
    __floordiv__, __rfloordiv__ = _both_ways(np.floor_divide)
    __mod__, __rmod__ = _both_ways(np.remainder)
    __pow__, __rpow__ = _both_ways(np.power)
    __lshift__, __rlshift__ = _both_ways(np.left_shift)
    __rshift__, __rrshift__ = _both_ways(np.right_shift)
    __and__, __rand__ = _both_ways(np.bitwise_and)
    __or__, __ror__ = _both_ways(np.bitwise_or)
    __xor__, __rxor__ = _both_ways(np.bitwise_xor)
    __lt__, __gt__ = _both_ways(np.less)
    __le__, __ge__ = _both_ways(np.less_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __neg__, __abs__, __invert__ = map(_operator, (np.negative, np.absolute, np.invert))

    def astype(self, dtype: npt.DTypeLike) -> Element:
        """As numpy converts it, but that a float saturates on its way to an integer."""
        converted = widen(convert(self._expr, DType.of(dtype)))
        return Element(self._script, converted, self._is_carried)

    @cached_property
    def _expr(self) -> Expr:
        if isinstance(line := self._value, Expr):
            return line
        script = self._script
        total = script.size(line.start).cast(DType.INT32)
        for loop, step in line.steps.items():
            index = script.load(script.positions(loop.size, trailing=loop.depth))
            total += index if step == 1 else index * script.size(step).cast(DType.INT32)
        return total

    def __bool__(self) -> NoReturn:
        raise GraphError("an element has no value until the kernel runs; use np.where(c, x, y)")

    __int__ = __float__ = __bool__

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or name not in _REAL | _BITWISE | _ANY:
            raise GraphError(f"a kernel has no np.{name}; docs/custom-layers.md lists what it has")
        if (line := _along_a_line(name, [line_of(each) for each in operands])) is not None:
            return Element(self._script, line)
        if name == "power" and type(operands[1]) is int and operands[1] == 2:
            name, operands = "square", operands[:1]
        terms = self._alike(operands, as_floats=name in _REAL)
        if name in _BITWISE and terms[0].dtype.is_float:
            raise GraphError(f"np.{name} takes integers or bools, not {terms[0].dtype}")
        if name in _ANY and terms[0].dtype is DType.BOOL:
            terms = [each.cast(DType.INT32) for each in terms]
        return self._made((_REAL | _BITWISE | _ANY)[name](*terms), operands)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        if function not in (np.where, np.clip) or len(operands) != 3 or options:
            raise GraphError(
                f"a kernel has no np.{function.__name__} of this form; of numpy's functions on "
                "whole arrays it has np.where(c, x, y) and np.clip(x, low, high)"
            )
        terms: list[Any] = [x if _is_number(x) else element(self._script, x) for x in operands]
        first, second, third = terms
        if function is np.clip:
            return np.minimum(np.maximum(first, second), third)
        condition = convert(element(self._script, first)._expr, DType.BOOL)
        return self._made(select(condition, *self._alike([second, third])), operands)

    def _made(self, expr: Expr, operands: Sequence[Any]) -> Element:
        is_carried = any(isinstance(each, Element) and each._is_carried for each in operands)
        return Element(self._script, expr, is_carried)

    def _alike(self, operands: Sequence[Any], as_floats: bool = False) -> list[Expr]:
        """In one type: that of the elements among them, and a float if any is one."""
        terms = [x if _is_number(x) else element(self._script, x)._expr for x in operands]
        types = [x.dtype for x in terms if isinstance(x, Expr)]
        plain = [x for x in terms if not isinstance(x, Expr)]
        as_floats |= any(not isinstance(x, numbers.Integral) for x in plain)
        if as_floats or any(each.is_float for each in types):
            dtype = DType.FLOAT64 if DType.FLOAT64 in types else DType.FLOAT32
        else:
            dtype = DType.of(np.result_type(*(each.numpy for each in types or [DType.INT32])))
            dtype = DType.INT32 if dtype is DType.BOOL and plain else dtype
        return [convert(x, dtype) if isinstance(x, Expr) else constant(x, dtype) for x in terms]


def element(script: Script, x: object) -> Element:
    if isinstance(x, Element):
        return x
    if (line := line_of(x)) is not None:
        return Element(script, line)
    if not isinstance(x, numbers.Real):
        raise GraphError(
            f"a kernel computes with numbers and elements, such as x[i, j], not {type(x).__name__}"
        )
    return Element(script, script.constant(float(x), DType.FLOAT32))


def line_of(x: object) -> Line | None:
    if isinstance(x, Element):
        return x._value if isinstance(x._value, Line) else None
    if isinstance(x, Dim):
        return Line(cast(int, x), {})
    return Line(int(x), {}) if isinstance(x, numbers.Integral) else None


def _is_number(x: object) -> bool:
    return isinstance(x, numbers.Real) and not isinstance(x, Dim)


def _along_a_line(function: str, operands: list[Line | None]) -> Line | None:
    match function, operands:
        case "negative", [Line() as x]:
            return x.times(-1)
        case "add", [Line() as x, Line() as y]:
            return x.plus(y)
        case "subtract", [Line() as x, Line() as y]:
            return x.plus(y.times(-1))
        case "multiply", [Line() as x, Line() as y] if not (x.steps and y.steps):
            return x.times(y.start) if x.steps else y.times(x.start)
    return None
