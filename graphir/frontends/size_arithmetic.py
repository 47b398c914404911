"""Follows a file's arithmetic on shapes, so that it gives sizes and leaves no layer behind."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from graphir import layers
from graphir.graph import Node, Value
from graphir.graph.selecting import read_count
from graphir.layers.sizing import ReadSizes, SizeTensor
from graphir.passes.evaluation import Evaluator, follows_from_constants, run_on_ref
from graphir.sizes import (
    is_open,
    is_positive,
    is_zero,
    larger,
    smaller,
    symbol,
    symbols_of,
    typical,
)
from graphir.sizes.conditions import assumed
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType, Shape

LONGEST = 64
"""Tensors this small are shapes, axes and scales."""

_DEEPEST = 64
# With a larger one, float32 would round what is taken for exact here.
_LARGEST_DENOMINATOR = 1024
_WIDE_TYPES = (DType.INT32, DType.INT64, DType.FLOAT32, DType.FLOAT64)


class _Exact(NamedTuple):
    """Sizes in an array of objects, all over one denominator."""

    numerators: Array
    denominator: int = 1

    def over(self, denominator: int) -> Array:
        return _each(lambda n: n * (denominator // self.denominator), self.numerators)


class SizeArithmetic:
    """It remembers what it has worked out, so use one for each graph."""

    def __init__(self, evaluate: Evaluator) -> None:
        self._evaluate = evaluate
        self._known: dict[tuple[Value, bool], _Exact | None] = {}

    def sizes(self, value: Value) -> Shape:
        """The elements of a tensor of integers or bools. Those from data are read in the run."""
        if value.constant is not None or follows_from_constants(value):
            return tuple(map(int, self._evaluate(value).flat))
        if value.info.size > LONGEST or (exact := self._exact(value, True, _DEEPEST)) is None:
            return self.read(value)
        return tuple(exact.numerators.flat)

    def folded(self, value: Value) -> Value:
        """`value` in one layer, if shapes alone decide it."""
        if value.constant is not None or value.made_by(SizeTensor):
            return value
        exact = self._exact(value, False, _DEEPEST)
        if exact is None or exact.denominator != 1:
            return value
        return value.graph.size_tensor(exact.numerators, value.info.dtype)

    def foreseen(self, value: Value) -> Value:
        """`value` in one layer, if the inputs' shapes and small integers decide it."""
        exact = self._exact(value, True, _DEEPEST)
        if exact is None or any(each.late for each in symbols_of(*exact.numerators.flat)):
            return value
        return value.graph.size_tensor(exact.numerators, value.info.dtype)

    def count(self, value: Value, what: str = "count") -> int:
        """The size in a tensor of one integer, which the caller knows not to be negative."""
        if follows_from_constants(value):
            return int(self._evaluate(value).item())
        return read_count(value, what)

    def _exact(self, value: Value, may_read: bool, depth: int) -> _Exact | None:
        info = value.info
        if not info.is_static or info.size > LONGEST or info.quantization:
            return None
        if (value, may_read) not in self._known:
            found = self._follow(value.node, may_read, depth) if depth else None
            if found is None and may_read and not info.dtype.is_float:
                found = _Exact(np.array(self.read(value), object).reshape(info.shape))
            self._known[value, may_read] = found
        return self._known[value, may_read]

    def _follow(self, node: Node[Any], may_read: bool, depth: int) -> _Exact | None:
        layer = node.layer
        if isinstance(layer, layers.Constant):
            return _of_numbers(layer.data)
        if isinstance(layer, SizeTensor):
            return _Exact(np.array(layer.sizes, object).reshape(layer.shape))
        rule = _RULES.get(type(layer))
        if rule is None or node.output.info.dtype not in (*_WIDE_TYPES, DType.BOOL):
            return None
        inputs = []
        for x in node.inputs:
            if (exact := self._exact(x, may_read, depth - 1)) is None:
                return None
            # A float that has been divided by 3 is rounded, and only fit to be made whole.
            if exact.denominator.bit_count() > 1 and rule not in (_cast, _unary):
                return None
            inputs.append(exact)
        return rule(node, *inputs)

    def read(self, value: Value) -> Shape:
        """As `sizes`, but by one layer, without following the arithmetic."""
        if follows_from_constants(value):
            return tuple(map(int, self._evaluate(value).flat))
        graph, places = value.graph, range(value.info.size)
        signed = value.info.dtype.numpy.kind == "i"
        if (source := value.made_by(layers.Input)) and source.layer.initial is None:
            sizes = tuple(symbol(f"{source.layer.name}[{at}]", signed=signed) for at in places)
        else:
            sizes = tuple(graph.new_size(value.name, signed) for _ in places)
        graph.add_node(ReadSizes(new_sizes=sizes), value)
        return sizes


def _each(function: Callable[..., int], *arrays: Array) -> Array:
    each = np.broadcast(*arrays)
    return np.array([function(*numbers) for numbers in each], object).reshape(each.shape)


def _of_numbers(data: Array) -> _Exact | None:
    if data.dtype.kind in "iub":
        return _Exact(_each(int, data))
    if not np.isfinite(wide := data.astype(np.float64)).all():
        return None
    denominator = max((Fraction(number).denominator for number in wide.flat), default=1)
    if denominator > _LARGEST_DENOMINATOR:
        return None
    return _Exact(_each(lambda number: int(Fraction(number) * denominator), wide), denominator)


def _alike(*inputs: _Exact) -> tuple[int, list[Array]]:
    denominator = math.lcm(*(each.denominator for each in inputs))
    return denominator, [each.over(denominator) for each in inputs]


def _toward_zero(dividend: int, divisor: int) -> int:
    if assumed(dividend) and assumed(divisor):
        return dividend // divisor if divisor else 0
    top, bottom = (1 - 2 * is_positive(-each) for each in (dividend, divisor))
    return top * bottom * (top * dividend // (bottom * divisor))


def _reshape(node: Node[layers.Reshape], x: _Exact) -> _Exact:
    return _Exact(x.numerators.reshape(node.layer.shape), x.denominator)


def _moved(node: Node[Any], *inputs: _Exact) -> _Exact | None:
    """Has `ref` move the elements' numbers in their place."""
    has_indices = isinstance(node.layer, layers.Gather | layers.ScatterNd)
    if node.output.info.dtype is DType.BOOL or getattr(node.layer, "reduction", "none") != "none":
        return None
    denominator = math.lcm(*(each.denominator for each in inputs))
    elements: list[int] = []
    arrays = []
    for at, (exact, x) in enumerate(zip(inputs, node.inputs, strict=True)):
        if has_indices and at == 1:
            if is_open(*exact.numerators.flat):
                return None
            arrays.append(exact.numerators.astype(x.info.dtype))
        else:
            numbers = len(elements) + np.arange(x.info.size)
            arrays.append(numbers.astype(x.info.dtype).reshape(x.shape))
            elements += exact.over(denominator).flat
    (picks,) = run_on_ref(node, arrays)
    return _Exact(_each(lambda at: elements[int(at)], picks), denominator)


def _cast(node: Node[layers.Cast], x: _Exact) -> _Exact:
    if node.layer.dtype is DType.BOOL:
        return _Exact(_each(lambda n: 1 - is_zero(n), x.numerators))
    if node.layer.dtype.is_float or x.denominator == 1:
        return x
    return _Exact(_each(lambda n: _toward_zero(n, x.denominator), x.numerators))


def _unary(node: Node[layers.Unary], x: _Exact) -> _Exact | None:
    match node.layer.function:
        case "floor":
            return _Exact(_each(lambda n: n // x.denominator, x.numerators))
        case "ceil":
            return _Exact(_each(lambda n: ceil_div(n, x.denominator), x.numerators))
        case "neg" | "abs" as name:
            return _Exact(_each(getattr(operator, name), x.numerators), x.denominator)
        case "not" if node.output.info.dtype is DType.BOOL:
            return _Exact(_each(lambda n: 1 - n, x.numerators))
    return None


def _clip(node: Node[layers.Clip], x: _Exact) -> _Exact | None:
    numerators = x.numerators
    for bound, limit in (node.layer.low, larger), (node.layer.high, smaller):
        if math.isfinite(bound):
            if bound != int(bound):
                return None
            numerators = _each(limit, numerators, np.array(int(bound) * x.denominator, object))
    return _Exact(numerators, x.denominator)


_ON_ALIKE: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "maximum": larger,
    "minimum": smaller,
}
_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "div": _toward_zero,
    "floor_div": operator.floordiv,
    "floor_mod": operator.mod,
    "trunc_mod": lambda a, b: a - _toward_zero(a, b) * b,
}
_ON_BOOLS: dict[str, Callable[[int, int], int]] = {"and": smaller, "or": larger}


def _binary(node: Node[layers.Binary], x: _Exact, y: _Exact) -> _Exact | None:
    name, dtype = node.layer.function, node.output.info.dtype
    if name in _ON_ALIKE:
        denominator, both = _alike(x, y)
        return _Exact(_each(_ON_ALIKE[name], *both), denominator)
    if name == "mul":
        if (denominator := x.denominator * y.denominator) > _LARGEST_DENOMINATOR:
            return None
        return _Exact(_each(operator.mul, x.numerators, y.numerators), denominator)
    if name == "div" and dtype.is_float:
        divisors = list(y.numerators.flat)
        if is_open(*divisors) or min(divisors, default=1) < 1:
            return None
        common = math.lcm(*divisors)
        scaled = _each(lambda a, b: a * y.denominator * (common // b), x.numerators, y.numerators)
        return _Exact(scaled, x.denominator * common)
    function = (_ON_BOOLS if dtype is DType.BOOL else _ON_INTEGERS).get(name)
    if function is None or dtype.is_float or (name in _ON_INTEGERS and 0 in y.numerators.flat):
        return None
    return _Exact(_each(function, x.numerators, y.numerators))


def _equal(a: int, b: int) -> int:
    """Exporters ask whether a size is -1, 0 or 1. A call at which it is gets another program."""
    size, number = (a, b) if is_open(a) else (b, a)
    if not is_open(number) and number <= 1 < typical(size) and assumed(size - number - 1):
        return 0
    return is_zero(a - b)


_COMPARISONS: dict[str, Callable[[int, int], int]] = {
    "equal": _equal,
    "not_equal": lambda a, b: 1 - _equal(a, b),
    "less": lambda a, b: is_positive(b - a),
    "less_equal": lambda a, b: 1 - is_positive(a - b),
    "greater": lambda a, b: is_positive(a - b),
    "greater_equal": lambda a, b: 1 - is_positive(b - a),
}


def _compare(node: Node[layers.Compare], x: _Exact, y: _Exact) -> _Exact:
    return _Exact(_each(_COMPARISONS[node.layer.function], *_alike(x, y)[1]))


def _select(node: Node[layers.Select], condition: _Exact, x: _Exact, y: _Exact) -> _Exact:
    denominator, both = _alike(x, y)
    return _Exact(_each(lambda c, a, b: b + c * (a - b), condition.numerators, *both), denominator)


_REDUCTIONS: dict[str, Callable[[Sequence[int]], int]] = {
    "sum": sum,
    "prod": math.prod,
    "max": lambda sizes: larger(*sizes),
    "min": lambda sizes: smaller(*sizes),
}


def _reduce(node: Node[layers.Reduce], x: _Exact) -> _Exact | None:
    function, y = _REDUCTIONS.get(node.layer.function), node.output
    if function is None or y.info.size != 1 or x.denominator != 1 or not x.numerators.size:
        return None
    return _Exact(np.array([function(list(x.numerators.flat))], object).reshape(y.shape))


_RULES: dict[type[layers.Layer], Callable[..., _Exact | None]] = {
    layers.Reshape: _reshape,
    layers.Cast: _cast,
    layers.Unary: _unary,
    layers.Clip: _clip,
    layers.Binary: _binary,
    layers.Compare: _compare,
    layers.Select: _select,
    layers.Reduce: _reduce,
    layers.BroadcastTo: _moved,
    layers.Concat: _moved,
    layers.Gather: _moved,
    layers.ScatterNd: _moved,
    layers.Slice: _moved,
    layers.Tile: _moved,
    layers.Transpose: _moved,
}
