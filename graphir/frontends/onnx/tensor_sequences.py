"""ONNX's sequences of tensors, as ordinary tensors. A graph knows nothing of sequences."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.shapes import along, sliced
from graphir.frontends.size_arithmetic import SizeArithmetic
from graphir.graph import Graph, Value
from graphir.layers import BroadcastTo, Concat, Gather, Pad
from graphir.sizes import larger, needed, symbols_of
from graphir.sizes.dim import Symbol
from graphir.tensor import DType


class Tensors(ABC):
    @property
    def is_empty(self) -> bool:
        """True only if that is sure."""
        return False

    @abstractmethod
    def length(self) -> int: ...

    @abstractmethod
    def packed(self) -> Packed: ...

    def appended(self, x: Value) -> Tensors:
        return joined(self, Listed((x,), x.info.dtype))


Held: TypeAlias = Value | Tensors
"""What a name in a file can stand for."""


@attrs.frozen(eq=False)
class Listed(Tensors):
    """As long as its length is known, a sequence takes no layer at all."""

    items: tuple[Value, ...]
    dtype: DType

    def __attrs_post_init__(self) -> None:
        for x in self.items:
            if x.info.dtype is not self.dtype:
                raise ShapeError(f"a sequence of {self.dtype} cannot hold {x.info}")

    @property
    def is_empty(self) -> bool:
        return not self.items

    def length(self) -> int:
        return len(self.items)

    def packed(self) -> Packed:
        if not self.items:
            raise ShapeError("the sequence is empty")
        return _concatenated([Packed(x[None]) for x in self.items])

    def appended(self, x: Value) -> Tensors:
        return Listed((*self.items, x), self.dtype if self.items else x.info.dtype)


@attrs.frozen(eq=False)
class Packed(Tensors):
    """Tensors of one rank in `data` [count, ...], padded with anything along the `ragged` axes."""

    data: Value
    ragged: frozenset[int] = frozenset()
    own_shapes: Value | None = None
    """int64 [count, rank], if any axis is ragged."""

    @property
    def rank(self) -> int:
        return self.data.info.rank - 1

    def length(self) -> int:
        return self.data.shape[0]

    def packed(self) -> Packed:
        return self

    def shapes(self) -> Value:
        if self.own_shapes is not None:
            return self.own_shapes
        graph, (count, *sizes) = self.data.graph, self.data.shape
        return graph.add(BroadcastTo(shape=(count, self.rank)), graph.size_tensor(sizes))

    def with_ragged(self, axes: frozenset[int]) -> Packed:
        return Packed(self.data, axes, self.shapes()) if axes else self

    def part(self, start: int, count: int) -> Packed:
        def rows(x: Value) -> Value:
            return sliced(x, (start, *[0] * (x.info.rank - 1)), (count, *x.shape[1:]))

        return Packed(rows(self.data), self.ragged, self.own_shapes and rows(self.own_shapes))

    def at(self, position: Value, arithmetic: SizeArithmetic) -> Value:
        def row(x: Value) -> Value:
            if position.constant is not None:
                return along(x, 0, position.constant.item())
            return x.graph.add(Gather(axis=0), x, position)

        padded = row(self.data)
        if not self.ragged:
            return padded
        return self.cropped(padded, arithmetic.sizes(row(self.shapes())))

    def cropped(self, padded: Value, sizes: Sequence[int]) -> Value:
        """With `sizes` along those of its last axes that are ragged."""
        first, shape = padded.info.rank - self.rank, list(padded.shape)
        for axis in self.ragged:
            shape[first + axis] = larger(sizes[axis], 0)
        return sliced(padded, (0,) * len(shape), tuple(shape))


def joined(*parts: Tensors) -> Tensors:
    """One after another."""
    full = [each.packed() for each in parts if not each.is_empty]
    if len({each.rank for each in full}) > 1 and not any(each.ragged for each in full):
        items = (each.data[at] for each in full for at in range(each.length()))
        return Listed(tuple(items), full[0].data.info.dtype)
    return _concatenated(full) if full else parts[0]


def _concatenated(parts: Sequence[Packed]) -> Packed:
    first, graph = parts[0], parts[0].data.graph
    if len(ranks := {each.rank for each in parts}) > 1:
        message = f"tensors of ranks {sorted(ranks)} are in a sequence whose length is not known"
        if symbols_of(count := sum(each.length() for each in parts)):
            raise needed(count, message)
        raise ShapeError(message)
    if len(parts) == 1:
        return first
    sizes = list(zip(*(each.data.shape[1:] for each in parts), strict=True))
    ragged = frozenset(axis for axis, along_it in enumerate(sizes) if len(set(along_it)) > 1)
    ragged = ragged.union(*(each.ragged for each in parts))
    longest = [larger(*set(along_it)) for along_it in sizes]
    data = graph.add(Concat(axis=0), *(_padded(each.data, longest) for each in parts))
    if not ragged:
        return Packed(data)
    return Packed(data, ragged, graph.add(Concat(axis=0), *(each.shapes() for each in parts)))


def _padded(data: Value, sizes: Sequence[int]) -> Value:
    padding = tuple((0, size - own) for size, own in zip(sizes, data.shape[1:], strict=True))
    return data.graph.add(Pad(padding=((0, 0), *padding)), data) if any(map(any, padding)) else data


def tensors_in(held: Held) -> list[Value]:
    """What a branch or a loop hands on for it."""
    if isinstance(held, Value):
        return [held]
    if isinstance(held, Listed):
        return list(held.items)
    packed = held.packed()
    return [packed.data, *([packed.own_shapes] if packed.own_shapes else [])]


def rebuilt(like: Held, tensors: Iterator[Value]) -> Held:
    """Undoes `tensors_in`."""
    if isinstance(like, Value):
        return next(tensors)
    if isinstance(like, Listed):
        return Listed(tuple(next(tensors) for _ in like.items), like.dtype)
    ragged = like.packed().ragged
    return Packed(next(tensors), ragged, next(tensors) if ragged else None)


def conformed(held: Held, like: Held, known: Collection[Symbol]) -> Held | None:
    """`held` in the form of `like`, if that can hold it. Only the `known` sizes may be used."""
    if isinstance(held, Value) != isinstance(like, Value):
        raise ShapeError("a result is a tensor in one place, and a sequence in another")
    if isinstance(held, Value) or isinstance(like, Value):
        return held
    if isinstance(like, Listed):
        return held if isinstance(held, Listed) and held.length() == like.length() else None
    form = like.packed()
    packed = _empty(form, known) if held.is_empty else held.packed()
    return packed.with_ragged(form.ragged) if packed.ragged <= form.ragged else None


def widened(like: Held, held: Held) -> Packed:
    """A form that can hold both sequences."""
    both = [x.packed() for x in (like, held) if isinstance(x, Tensors) and not x.is_empty]
    return both[0].with_ragged(both[0].ragged | both[-1].ragged)


def _empty(like: Packed, known: Collection[Symbol]) -> Packed:
    sizes = (n if all(x in known for x in symbols_of(n)) else 0 for n in like.data.shape[1:])
    return Packed(_zeros(like.data.graph, (0, *sizes), like.data.info.dtype))


def _zeros(graph: Graph, shape: tuple[int, ...], dtype: DType) -> Value:
    return graph.add(BroadcastTo(shape=shape), graph.constant(np.zeros((), dtype)))


def from_ports(data: Value, shapes: Value, ragged: frozenset[int]) -> Tensors:
    """A model's input."""
    count, *sizes = data.shape
    if count == 0:
        return Listed((), data.info.dtype)
    return Packed(data, ragged, shapes.reshape((count, len(sizes))) if ragged else None)


def to_ports(graph: Graph, sequence: Tensors) -> tuple[Value, Value]:
    """A model's output. Among the shapes, -1 stands for a leading axis that a tensor lacks."""
    if not isinstance(sequence, Listed):
        return sequence.packed().data, sequence.packed().shapes()
    if sequence.is_empty:
        return _zeros(graph, (0,), sequence.dtype), _zeros(graph, (0, 0), DType.INT64)
    rank = max(x.info.rank for x in sequence.items)
    raised = tuple(x[(None,) * (rank - x.info.rank)] for x in sequence.items)
    shapes = [(*[-1] * (rank - x.info.rank), *x.shape) for x in sequence.items]
    return Listed(raised, sequence.dtype).packed().data, graph.size_tensor(shapes)
