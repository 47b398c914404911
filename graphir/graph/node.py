"""A layer's place in a graph, and the tensors that flow between such places."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, cast

import attrs
import numpy as np
import numpy.typing as npt

from graphir.errors import ShapeError
from graphir.graph.equality import Equality
from graphir.graph.indexing import basic_index
from graphir.layers import Binary, Constant, Input, Layer, MatMul, Reshape, Transpose, Unary
from graphir.layers.elementwise import BinaryFunction
from graphir.sizes import Dim, is_open, same
from graphir.tensor import Array, Shape, TensorInfo

if TYPE_CHECKING:
    from graphir.graph.dag import Graph

L = TypeVar("L", bound=Layer)
L_co = TypeVar("L_co", bound=Layer, covariant=True)
T = TypeVar("T")


def _note_assignment(owner: Node[Layer] | Value, field: attrs.Attribute[T], new: T) -> T:
    """A new layer or type is an edit, whose fit is checked once the graph is used."""
    node = owner.node if isinstance(owner, Value) else owner
    if new is not getattr(owner, field.name) and node in node.graph:
        for each in [node, *owner.users] if isinstance(owner, Value) else [node]:
            each._is_reassigned = True
        node.graph._note_edit()
    return new


@attrs.define(eq=False, repr=False)
class Node(Generic[L_co]):
    """A layer with its inputs and outputs. Change its wiring only through its Graph."""

    graph: Graph
    name: str
    layer: L_co = attrs.field(on_setattr=_note_assignment)
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...] = ()
    origins: tuple[str, ...] = ()
    """The layers of the user's file or builder that this node stands for."""
    hint: str | None = None
    """A backend to try before the others."""
    backend: str | None = None
    refusals: dict[str, str] = attrs.Factory(dict)
    """Why each backend that was asked before `backend` declined."""
    _is_reassigned: bool = False
    """Whether its layer or a tensor's type was set by hand, so that they may disagree."""

    @property
    def output(self) -> Value:
        """The output of a layer that has exactly one."""
        (value,) = self.outputs
        return value

    def __repr__(self) -> str:
        return f"<{self.layer.kind} {self.name!r}>"


@attrs.define(eq=False, repr=False)
class Value:
    """One output of a node. Arithmetic and slicing on it add layers to its graph."""

    node: Node[Layer]
    slot: int
    info: TensorInfo = attrs.field(on_setattr=_note_assignment)
    label: str | None = None
    """The tensor's name in the user's file, if it has one."""

    # Makes `array + value` call __radd__ once, not once for each element.
    __array_ufunc__ = None

    @property
    def name(self) -> str:
        return self.label or (f"{self.node.name}:{self.slot}" if self.slot else self.node.name)

    @property
    def graph(self) -> Graph:
        return self.node.graph

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def constant(self) -> Array | None:
        """The data, if a Constant layer makes this value."""
        layer = self.node.layer
        return layer.data if isinstance(layer, Constant) else None

    def made_by(self, kind: type[L]) -> Node[L] | None:
        """The node that makes this value, if its layer is a `kind`."""
        return cast(Node[L], self.node) if isinstance(self.node.layer, kind) else None

    @property
    def users(self) -> list[Node[Layer]]:
        """The nodes that read this value, each once. A graph output counts."""
        return list(self._users())

    @property
    def sole_user(self) -> Node[Layer] | None:
        """The node that reads this value, if no other does."""
        users = self._users()
        first = next(users, None)
        return first if next(users, None) is None else None

    def _users(self) -> Iterator[Node[Layer]]:
        successors = self.graph.dag.successors(self.node)
        if len(self.node.outputs) == 1:
            return successors
        return (user for user in successors if any(x is self for x in user.inputs))

    def reshape(self, shape: Sequence[int]) -> Value:
        """This value in another shape, of which one size may be -1."""
        sizes = [size if is_open(size) else int(size) for size in shape]
        if sizes.count(-1) == 1 and (is_open(known := -math.prod(sizes)) or known > 0):
            if not same(self.info.size % known, 0):
                raise ShapeError(f"cannot reshape {self.shape} to {tuple(sizes)}")
            sizes[sizes.index(-1)] = self.info.size // known
        if tuple(sizes) == self.shape:
            return self
        return self.graph.add(Reshape(shape=tuple(sizes)), self)

    def transpose(self, perm: Sequence[int]) -> Value:
        """This value with its axes in the order `perm`."""
        axes = tuple(self.info.axis(int(axis)) for axis in perm)
        if axes == tuple(range(self.info.rank)):
            return self
        return self.graph.add(Transpose(perm=axes), self)

    def __getitem__(self, key: Any) -> Value:
        """numpy's basic indexing: integers, slices, None and an ellipsis."""
        layer, shape = basic_index(self.shape, key if isinstance(key, tuple) else (key,))
        whole = layer.sizes == self.shape and not any(layer.starts)
        return (self if whole else self.graph.add(layer, self)).reshape(shape)

    def _binary(self, function: BinaryFunction, x: Operand, y: Operand) -> Value:
        x, y = (each.as_value() if isinstance(each, Equality) else each for each in (x, y))
        return self.graph.add(Binary(function=function), *self.graph.operands(x, y, like=self))

    def __eq__(self, other: Any) -> Any:
        return Equality("equal", self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return Equality("not_equal", self, other) if _is_operand(other) else NotImplemented

    __hash__ = object.__hash__

    def __add__(self, other: Operand) -> Value:
        return self._binary("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self._binary("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return self._binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._binary("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self._binary("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self._binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._binary("div", other, self)

    def __pow__(self, other: Operand) -> Value:
        return self._binary("pow", self, other)

    def __matmul__(self, other: Operand) -> Value:
        return self.graph.add(MatMul(), *self.graph.operands(self, other, like=self))

    def __neg__(self) -> Value:
        return self.graph.add(Unary(function="neg"), self)

    def __repr__(self) -> str:
        return f"<{self.name!r}: {self.info}>"


Operand: TypeAlias = Value | npt.ArrayLike
"""A tensor of the graph, or numbers that become a constant."""


def _is_operand(x: object) -> bool:
    return isinstance(x, Value | int | Dim | float | list | tuple | np.ndarray | np.generic)


def initial_value(state: Value) -> Array:
    """A copy of what a state holds before the first call."""
    source = state.made_by(Input)
    assert source is not None
    return np.array(source.layer.initial, state.info.dtype, order="C")
