"""Walks a graph, and gives each layer's writer what it needs.

graphir's images are channels-last and ONNX's channels-first. So a tensor is written in whatever
order of axes its layer gives, and is transposed only where a reader needs another.
"""

from __future__ import annotations

import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper

from graphir.errors import UnsupportedError, error_context
from graphir.frontends.onnx_writing.document import Document, element_type
from graphir.frontends.onnx_writing.lowering import lowered
from graphir.frontends.onnx_writing.sizes import SizeWriter
from graphir.graph import Graph, Node, Value
from graphir.graph.order import ancestors_first
from graphir.layers import Layer, Output
from graphir.passes.orders import Order, identity, inverse, permute
from graphir.tensor import Array, DType


class Laid(NamedTuple):
    """The ONNX tensor `name` holds a value with its axes in this order."""

    name: str
    order: Order


class OnDemand(NamedTuple):
    """A value that is written when it is read, in the order that the reader wants."""

    write: Callable[[Order], str]
    order: Order | None = None
    """The one that costs no transpose, if any is better than another."""


Written: TypeAlias = str | Laid | OnDemand | Value
"""A Value says that the result is that of other layers, which have been added to the graph."""
LayerWriter: TypeAlias = Callable[[Any, "Writer"], Written | Sequence[Written] | None]
W = TypeVar("W", bound=LayerWriter)

_WRITERS: dict[type[Layer], LayerWriter] = {}


def writes(function: W) -> W:
    """Registers `function(node: Node[SomeLayer], out)`. None stands for the layer's `decompose`."""
    (kinds,) = typing.get_args(typing.get_type_hints(function)["node"])
    origin = typing.get_origin(kinds)
    is_union = origin in (typing.Union, types.UnionType)
    _WRITERS.update(
        dict.fromkeys(typing.get_args(kinds) if is_union else [origin or kinds], function)
    )
    return function


class Writer:
    """The nodes of one ONNX graph. It adds layers to `graph`, which must be a copy."""

    def __init__(
        self, document: Document, graph: Graph, given: Mapping[Value, Written], outer: Writer | None
    ) -> None:
        self.document, self.graph = document, graph
        self.body_name = document.new_name("body") if outer else ""
        self.nodes: list[onnx.NodeProto] = []
        self.sizes: SizeWriter = SizeWriter(self, outer.sizes if outer else None)
        self._written: dict[Value, Written] = dict(given)
        self._done = {value.node for value in given}
        self._names: dict[tuple[Value, Order], str] = {}
        self._stem = "graph"

    def name(self, value: Value, order: Order | None = None) -> str:
        """The ONNX tensor that holds `value.transpose(order)`."""
        value, order = self.resolved(value), order or identity(value.info.rank)
        if (value, order) not in self._names:
            source = self._written[value]
            if isinstance(source, OnDemand):
                name = source.write(order)
            else:
                name, own = (
                    source if isinstance(source, Laid) else (str(source), identity(len(order)))
                )
                if own != order:
                    name = self.op("Transpose", name, perm=permute(inverse(own), order))
            self._names[value, order] = name
        return self._names[value, order]

    def order(self, value: Value) -> Order | None:
        """The order in which the value is at hand. A constant has none."""
        source = self._written[self.resolved(value)]
        return source.order if isinstance(source, Laid | OnDemand) else identity(value.info.rank)

    def laid(self, value: Value) -> Laid:
        """For a layer that takes any order."""
        order = self.order(value) or identity(value.info.rank)
        return Laid(self.name(value, order), order)

    def resolved(self, value: Value) -> Value:
        """The value that was written for this one."""
        self.write(value.node)
        while isinstance(other := self._written[value], Value):
            value = other
        return value

    def write(self, last: Node[Layer]) -> None:
        """Writes a node, after all that it needs."""
        if last not in self._done:
            for node in ancestors_first([last], lambda node: node not in self._done):
                if node not in self._done:
                    self._write(node)

    def write_all(self) -> None:
        """Each layer of the user's on its own, so that an error names the right one."""
        for node in self.graph:
            if not isinstance(node.layer, Output):
                with error_context(f"layer {node.name!r} ({node.layer.kind})"):
                    self.write(node)

    def _write(self, node: Node[Layer]) -> None:
        self._done.add(node)
        outer_stem, self._stem = self._stem, node.outputs[0].name if node.outputs else node.name
        with self.graph.scope(node.name):
            results: Any = lowered(node, [self.resolved(x) for x in node.inputs])
            if results is None and type(node.layer) in _WRITERS:
                results = _WRITERS[type(node.layer)](node, self)
            if results is None and (results := node.layer.decompose(*node.inputs)) is None:
                raise UnsupportedError("ONNX has no operators for it; give the layer a `decompose`")
        is_one = isinstance(results, str | Laid | OnDemand | Value)
        for y, result in zip(node.outputs, [results] if is_one else results, strict=True):
            self._written[y] = self.resolved(result) if isinstance(result, Value) else result
        self._stem = outer_stem

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.op_with(1, operator, *inputs, **attributes)[0]

    def op_with(self, count: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        """An operator with `count` outputs."""
        outputs = [self.document.new_name(f"{self._stem}/{operator}") for _ in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], **attributes))
        return outputs

    def export(self, name: str, source: str) -> None:
        """Gives a tensor the name of one of the graph's outputs."""
        self.nodes.append(helper.make_node("Identity", [source], [name]))

    def constant(self, numbers: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> str:
        with np.errstate(over="ignore"):
            data = np.asarray(numbers)
            data = data if dtype is None else data.astype(dtype, copy=False)
        return self.document.constant(data, f"{self._stem}/constant")

    def own_constant(self, data: Array) -> str:
        """Runtimes rewrite some constants of quantized layers, which must be unshared and near."""
        name = self.document.new_name(f"{self._stem}/constant")
        return self.document.add_constant(name, data, self.body_name)

    def ints(self, numbers: Sequence[int]) -> str:
        """A list of int64, of which any may be an open size."""
        return self.sizes.listed(numbers)

    def cast(self, name: str, source: DType, target: DType) -> str:
        return name if source is target else self.op("Cast", name, to=element_type(target))

    def floor_div(self, x: str, y: str, dtype: DType) -> str:
        """Of integers. ONNX's Div rounds toward zero, and its Mod has the divisor's sign."""
        return self.guarded(
            y, dtype, lambda y: self.op("Div", self.op("Sub", x, self.op("Mod", x, y)), y)
        )

    def guarded(self, divisor: str, dtype: DType, divide: Callable[[str], str]) -> str:
        """ONNX leaves an integer's division by 0 undefined, where graphir gives 0."""
        is_zero = self.op("Equal", divisor, zero := self.constant(0, dtype))
        safe = self.op("Where", is_zero, self.constant(1, dtype), divisor)
        return self.op("Where", is_zero, zero, divide(safe))
