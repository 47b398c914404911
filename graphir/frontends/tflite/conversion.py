"""Walks a subgraph's operators, and gives each converter what it needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np

from graphir.errors import FileError, ShapeError, UnsupportedError
from graphir.frontends.operator_scope import operator_scope
from graphir.frontends.shapes import relabelled as relabelled
from graphir.frontends.size_arithmetic import SizeArithmetic
from graphir.frontends.tflite.block_weights import dequantized
from graphir.frontends.tflite.file import File, OperatorRecord, Subgraph
from graphir.frontends.tflite.tensors import FileTensor
from graphir.frontends.tflite.user import from_user
from graphir.frontends.user_operators import TFLITE_OPERATORS
from graphir.graph import Graph, Value
from graphir.layers import Cast, Clip, Concat, Dequantize, Input, Layer, Output, SizeTensor, Unary
from graphir.limits import check_list
from graphir.passes.evaluation import Evaluator
from graphir.tensor import Array, DType, Quantization, Shape, TensorInfo

T = TypeVar("T")


@attrs.frozen
class Resource:
    """A handle on a resource variable."""

    name: str


@attrs.frozen
class Complex:
    """A complex tensor, as two real ones."""

    real: Value
    imaginary: Value

    @staticmethod
    def of_pairs(x: Value) -> Complex:
        """Outside the graph, the parts lie side by side along a last axis, as they do in memory."""
        return Complex(x[..., 0], x[..., 1])

    def as_pairs(self) -> Value:
        parts = self.real[..., None], self.imaginary[..., None]
        return self.real.graph.add(Concat(axis=self.real.info.rank), *parts)


Content: TypeAlias = Value | Resource | Complex
"""What a tensor of the file stands for."""
Converter: TypeAlias = Callable[["Operator"], Content | Sequence[Content]]
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
COMPLEX_CONVERTERS: dict[str, Converter] = {}
"""These come first for an operator that takes or gives a complex tensor."""

# By the schema's ActivationFunctionType.
_CLAMPS = {1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
_FUSED_TANH = 4


def converts(*kinds: str, table: dict[str, Converter] = CONVERTERS) -> Callable[[C], C]:
    """Registers a function that adds an operator's layers and returns its outputs."""

    def register(converter: C) -> C:
        table.update(dict.fromkeys(kinds, converter))
        return converter

    return register


@attrs.define(eq=False)
class Conversion:
    """One graph in the making."""

    file: File
    graph: Graph = attrs.Factory(Graph)
    evaluate: Evaluator = attrs.Factory(Evaluator)
    state: dict[str, Value] = attrs.Factory(dict)
    """What each variable holds after the operators converted so far."""
    arithmetic: SizeArithmetic = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.arithmetic = SizeArithmetic(self.evaluate)

    def run(self, subgraph: Subgraph, inputs: Sequence[Content]) -> list[Content]:
        """Adds the layers of `subgraph`, and returns its outputs."""
        if len(inputs) != len(subgraph.inputs):
            raise FileError(f"a subgraph takes {len(subgraph.inputs)} inputs, not {len(inputs)}")
        known = dict(zip(subgraph.inputs, inputs, strict=True))
        for record in subgraph.operators:
            slots = [self._content(subgraph, i, known) if i >= 0 else None for i in record.inputs]
            with operator_scope(self.graph, subgraph.name_of(record), record.kind):
                results = _converter(subgraph, record)(Operator(self, subgraph, record, slots))
                results = results if isinstance(results, Sequence) else [results]
                if len(results) != len(record.outputs):
                    raise FileError(f"has {len(record.outputs)} outputs, not {len(results)}")
                is_of_sizes = any(isinstance(x, Value) and x.made_by(SizeTensor) for x in slots)
                for index, result in zip(record.outputs, results, strict=True):
                    if is_of_sizes and isinstance(result, Value):
                        result = self.arithmetic.folded(result)
                    known[index] = self._as_declared(result, subgraph.tensors[index])
        return [self._content(subgraph, index, known) for index in subgraph.outputs]

    def add_state(self, name: str, initial: Array, quantization: Quantization | None) -> None:
        if name in self.state:
            raise FileError(f"variable {name!r} is initialised after its first use")
        info = TensorInfo(initial.shape, initial.dtype, quantization)
        self.state[name] = self.graph.add(Input(name=name, info=info, initial=initial), name=name)

    def close_state(self) -> None:
        """Hands what each variable now holds to the next call."""
        for name, value in self.state.items():
            self.graph.add_node(Output(name=name, is_state=True), value, name=f"{name}/update")

    def _content(self, subgraph: Subgraph, index: int, known: dict[int, Content]) -> Content:
        tensor = subgraph.tensors[index]
        if index in known:
            return known[index]
        if tensor.is_variable:
            if tensor.name not in self.state:
                self.add_state(tensor.name, _at_rest(tensor), tensor.info.quantization)
            return self.state[tensor.name]
        if tensor.blocks:
            known[index] = dequantized(self.graph, tensor, subgraph.tensors)
            return known[index]
        info = tensor.info
        if tensor.data is None and info.size:
            raise FileError(f"tensor {tensor.name!r} has no data, and no earlier operator makes it")
        data = np.empty(info.shape, info.dtype) if tensor.data is None else tensor.data
        value = self.graph.constant(data, info.quantization, name=tensor.name)
        value.label = tensor.name
        known[index] = Complex.of_pairs(value) if tensor.is_complex else value
        return known[index]

    def _as_declared(self, result: Content, tensor: FileTensor) -> Content:
        if isinstance(result, Complex) != tensor.is_complex:
            raise ShapeError(f"cannot give {tensor.name!r}, which holds {tensor.type_name}")
        if not isinstance(result, Value):
            return result
        declared = tensor.info
        if result.info.dtype is not declared.dtype:
            raise ShapeError(f"gives {result.info}, but {tensor.name!r} holds {declared.dtype}")
        # Operators that only move elements copy the codes, even into another quantization.
        result = relabelled(result, declared.quantization)
        result.label = result.label or tensor.name
        return result


def _converter(subgraph: Subgraph, record: OperatorRecord) -> Converter:
    if record.kind in TFLITE_OPERATORS:
        return from_user
    tensors = (subgraph.tensors[index] for index in record.inputs + record.outputs if index >= 0)
    is_complex = record.kind in COMPLEX_CONVERTERS and any(x.is_complex for x in tensors)
    return (COMPLEX_CONVERTERS if is_complex else CONVERTERS)[record.kind]


def _at_rest(variable: FileTensor) -> Array:
    """What a variable tensor starts from: zeros, but for int8 its zero point, as in LiteRT."""
    info = variable.info
    code = info.quantization.zero_point if info.quantization and info.dtype is DType.INT8 else 0
    return np.broadcast_to(np.array(code, info.dtype), info.shape)


@attrs.frozen
class Operator:
    """One operator of the file, as its converter sees it. Inputs go by their position."""

    conversion: Conversion
    subgraph: Subgraph
    record: OperatorRecord
    contents: Sequence[Content | None]
    """The inputs, with None for each omitted one."""

    @property
    def kind(self) -> str:
        return self.record.kind

    @property
    def graph(self) -> Graph:
        return self.conversion.graph

    def add(self, layer: Layer, *inputs: Value | None) -> Value:
        """Adds a layer with one output. Absent inputs, which must come last, are left out."""
        return self.graph.add(layer, *(x for x in inputs if x is not None))

    def option(self, name: str, default: Any = 0) -> Any:
        """A builtin option, by its name in the schema. Vectors are tuples."""
        return self.record.options.get(name, default)

    def content(self, slot: int, kind: type[T]) -> T:
        """An input that must be there, and must be a `kind`."""
        if not self.has(slot):
            raise FileError(f"lacks its input number {slot}")
        if not isinstance(content := self.contents[slot], kind):
            tensor = self.subgraph.tensors[self.record.inputs[slot]]
            raise UnsupportedError(f"does not take the {tensor.type_name} tensor {tensor.name!r}")
        return content

    def has(self, slot: int) -> bool:
        return slot < len(self.contents) and self.contents[slot] is not None

    def input(self, slot: int = 0) -> Value:
        return self.content(slot, Value)

    def optional(self, slot: int) -> Value | None:
        return self.input(slot) if self.has(slot) else None

    def inputs(self) -> list[Value]:
        """All inputs, of an operator that takes one or more."""
        return [self.input(slot) for slot in range(max(len(self.contents), 1))]

    def shape_of(self, slot: int) -> Shape:
        """The shape of an input, real or complex."""
        z = self.contents[slot] if self.has(slot) else None
        return (z.real if isinstance(z, Complex) else self.input(slot)).shape

    def codes(self, slot: int) -> Value:
        """An input whose stored numbers TFLite takes to be in the output's quantization."""
        x = self.input(slot)
        return relabelled(x, self.quantization) if x.info.quantization else x

    def integers(self, slot: int, count: int | None = None) -> Shape:
        """The elements of an integer input that must be known before the run, such as axes."""
        return tuple(self.conversion.evaluate(self._listing(slot, count)).ravel().tolist())

    def sizes(self, slot: int, count: int | None = None) -> Shape:
        """The elements of an integer input, which may be open."""
        return self.conversion.arithmetic.sizes(self._listing(slot, count))

    def size(self, slot: int) -> int:
        return self.sizes(slot, 1)[0]

    def _listing(self, slot: int, count: int | None) -> Value:
        x = self.input(slot)
        if not x.info.dtype.is_integer or count not in (None, x.info.size):
            raise ShapeError(f"{x.name!r} must hold {count or 'only'} integer(s), but is {x.info}")
        check_list(x.name, x.info)
        return x

    def integer(self, slot: int) -> int:
        return self.integers(slot, 1)[0]

    def number(self, slot: int) -> float:
        """The stored number of a one-element input that decides a parameter."""
        if (x := self.input(slot)).info.size != 1:
            raise ShapeError(f"{x.name!r} must hold one number, but is {x.info}")
        number: float = self.conversion.evaluate(x).item()
        return number

    def callee(self, role: str) -> Subgraph:
        if (index := self.option(f"{role}_subgraph_index", None)) is None:
            raise FileError(f"does not name its {role} subgraph")
        return self.conversion.file.subgraph(index)

    def output(self, slot: int = 0) -> FileTensor:
        """An output as the file declares it. Its shape is not to be relied on."""
        if slot >= len(self.record.outputs):
            raise FileError(f"lacks its output number {slot}")
        return self.subgraph.tensors[self.record.outputs[slot]]

    @property
    def quantization(self) -> Quantization | None:
        """The first output's."""
        return self.output().info.quantization

    @property
    def intermediates(self) -> list[FileTensor]:
        """Tensors that only carry the quantization of results inside the operator."""
        return [self.subgraph.tensors[index] for index in self.record.intermediates]

    def update(self, slot: int, value: Value) -> None:
        """Stores `value` in the input `slot`, if that is a variable tensor."""
        self.input(slot)
        tensor = self.subgraph.tensors[self.record.inputs[slot]]
        if tensor.is_variable and tensor.name in self.conversion.state:
            held = self.conversion.state[tensor.name]
            self.conversion.state[tensor.name] = value.reshape(held.shape)

    def as_float(self, x: Value, dtype: DType = DType.FLOAT32) -> Value:
        """The real values of quantized or half-precision weights."""
        if x.info.quantization is not None:
            return self.add(Dequantize(dtype=dtype), x)
        widen = x.info.dtype.is_float and x.info.dtype is not dtype
        return self.add(Cast(dtype=dtype), x) if widen else x

    def widened(self, x: Value) -> Value:
        """8-bit codes as int16 ones, if the output is int16."""
        if x.info.quantization and x.info.dtype.itemsize == 1 and self.output().dtype == "int16":
            return self.add(Cast(dtype=DType.INT16, quantization=x.info.quantization), x)
        return x

    def activated(self, y: Value) -> Value:
        """`y` after the operator's fused activation."""
        code = self.option("fused_activation_function")
        if code in _CLAMPS:
            low, high = _CLAMPS[code]
            return self.add(Clip(low=low, high=high), y)
        if code == _FUSED_TANH:
            return self.add(Unary(function="tanh"), y)
        if code:
            raise UnsupportedError(f"fused activation number {code} is not supported")
        return y
