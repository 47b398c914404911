"""Works out open sizes in the ONNX graph, from the shapes of tensors that have them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphir.errors import UnsupportedError
from graphir.graph.sizing import symbols_made
from graphir.sizes import Dim, as_symbol, is_open, never_negative
from graphir.sizes.dim import Factor, Symbol
from graphir.tensor import DType, Shape

if TYPE_CHECKING:
    from graphir.frontends.onnx_writing.writer import Writer


class SizeWriter:
    """Each size is an int64 tensor of shape [1], and is worked out once in a graph."""

    def __init__(self, out: Writer, outer: SizeWriter | None) -> None:
        self._out, self._outer = out, outer
        self._makers = {symbol: node for node in out.graph for symbol in symbols_made(node)}
        self._sources: dict[Symbol, Callable[[], str]] = {}
        self._known: dict[object, str] = {}

    def read_from(self, name: str, shape: Shape) -> None:
        """Notes the symbols that are sizes of this tensor."""
        for axis, size in enumerate(shape):
            self.define(
                size, functools.partial(self._out.op, "Shape", name, start=axis, end=axis + 1)
            )

    def define(self, size: int, write: Callable[[], str]) -> None:
        if symbol := as_symbol(size):
            self._sources.setdefault(symbol, write)

    def listed(self, sizes: Sequence[int]) -> str:
        if not is_open(*sizes):
            return self._out.constant(np.array(sizes, np.int64))
        if len(sizes) == 1:
            return self._size(sizes[0])
        parts: list[str] = []
        for run in (list(group) for _, group in itertools.groupby(sizes, is_open)):
            parts += map(self._size, run) if is_open(*run) else [self.listed(run)]
        return self._once(tuple(sizes), lambda: self._out.op("Concat", *parts, axis=0))

    def scalar(self, size: int) -> str:
        if is_open(size):
            return self._out.op("Squeeze", self._size(size))
        return self._out.constant(size, np.int64)

    def _once(self, key: object, write: Callable[[], str]) -> str:
        if key not in self._known:
            self._known[key] = write()
        return self._known[key]

    def _size(self, size: int) -> str:
        if not isinstance(size, Dim):
            return self.listed([size])

        def term(product: Sequence[Factor], count: int) -> str:
            factors = [*map(self._factor, product)]
            factors += [self._size(count)] if count != 1 or not factors else []
            return functools.reduce(functools.partial(self._out.op, "Mul"), factors)

        terms = itertools.starmap(term, size.terms.items())
        return self._once(
            size, lambda: functools.reduce(functools.partial(self._out.op, "Add"), terms)
        )

    def _factor(self, factor: Factor) -> str:
        if factor.function == "symbol":
            return self._symbol(factor.operands[0])

        def write() -> str:
            (a, b), (x, y) = factor.operands, map(self._size, factor.operands)
            if factor.function != "//":
                return self._out.op(factor.function.capitalize(), x, y)
            if never_negative(a) and never_negative(b - 1):
                return self._out.op("Div", x, y)
            return self._out.floor_div(x, y, DType.INT64)

        return self._once(factor, write)

    def _symbol(self, symbol: Symbol) -> str:
        if symbol not in self._sources and symbol in self._makers:
            self._out.write(self._makers[symbol])
        if symbol in self._sources:
            return self._once(symbol, self._sources[symbol])
        if self._outer is None:
            raise UnsupportedError(
                f"the size {symbol.name!r} is not by itself an axis of any input"
            )
        return self._outer._symbol(symbol)
