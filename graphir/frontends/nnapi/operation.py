"""What a converter sees of one NNAPI operation, and how it is registered."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias, TypeVar

import attrs

from graphir.errors import GraphError, ShapeError
from graphir.frontends.nnapi.codes import OperandCode, OperationCode
from graphir.frontends.nnapi.operand import Operand
from graphir.frontends.size_arithmetic import SizeArithmetic
from graphir.graph import Graph, Value
from graphir.layers import Clip, Layer
from graphir.limits import check_list
from graphir.passes.evaluation import Evaluator
from graphir.tensor import Array, DType, Quantization, Shape

T = TypeVar("T")
Convert: TypeAlias = Callable[["Operation"], Value | Sequence[Value]]
ConvertT = TypeVar("ConvertT", bound=Convert)

RELU_BOUNDS = {"RELU": (0.0, math.inf), "RELU1": (-1.0, 1.0), "RELU6": (0.0, 6.0)}
_FUSED_ACTIVATIONS = dict(enumerate(["NONE", *RELU_BOUNDS]))


@attrs.frozen
class Converter:
    convert: Convert
    input_counts: Collection[int] | None
    optional: Collection[int]


CONVERTERS: dict[OperationCode, Converter] = {}


def converter(
    *names: str, inputs: int | Collection[int] | None, optional: Collection[int] = ()
) -> Callable[[ConvertT], ConvertT]:
    """Registers a function that adds an operation's layers and returns a value for each output.

    `inputs` says how many inputs its signatures have (None: any number), and `optional` at
    which positions an operand may be omitted.
    """

    def register(convert: ConvertT) -> ConvertT:
        counts = [inputs] if isinstance(inputs, int) else inputs
        for name in names:
            CONVERTERS[OperationCode[name]] = Converter(convert, counts, optional)
        return convert

    return register


def operator_names() -> list[str]:
    """The NNAPI operations that graphir runs."""
    return sorted(code.name for code in CONVERTERS)


@attrs.frozen
class Wiring:
    """An operation as the caller added it, with the indices of its operands."""

    name: str
    code: OperationCode
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def may_omit(self, position: int) -> bool:
        return self.code in CONVERTERS and position in CONVERTERS[self.code].optional


@attrs.define
class Workspace:
    """A graph under construction, with the value that each operand has in it so far."""

    operands: Sequence[Operand]
    graph: Graph = attrs.Factory(Graph)
    values: dict[int, Value] = attrs.Factory(dict)
    evaluate: Evaluator = attrs.Factory(Evaluator)
    arithmetic: SizeArithmetic = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.arithmetic = SizeArithmetic(self.evaluate)

    def value(self, index: int) -> Value | None:
        """None for an omitted operand. A constant joins the graph when first asked for."""
        operand = self.operands[index]
        if index not in self.values and operand.value is not None:
            self.bind(index, self.graph.constant(operand.value, operand.info.quantization))
        return self.values.get(index)

    def bind(self, index: int, value: Value) -> None:
        value.label = value.label or f"operand{index}"
        self.values[index] = value


class Operation:
    """One operation being converted. Its methods take the position of an input.

    Those that return numbers work on computed operands too. They raise ValuesNeeded when the
    numbers depend on the model's inputs, which a converter lets pass.
    """

    def __init__(self, wiring: Wiring, workspace: Workspace) -> None:
        self.name = wiring.code.name
        self.graph = workspace.graph
        self.inputs = [workspace.operands[index] for index in wiring.inputs]
        self.outputs = [workspace.operands[index] for index in wiring.outputs]
        self._indices = wiring.inputs
        self._workspace = workspace

    @property
    def quantization(self) -> Quantization | None:
        """That of the first output."""
        return self.outputs[0].info.quantization

    def tensor(self, position: int) -> Value:
        value = self._value(position)
        if value is None:
            raise GraphError(f"input {position} is omitted, but it is needed")
        return value

    def optional(self, position: int) -> Value | None:
        """None for a tensor that is omitted or empty, or that this signature lacks."""
        value = self._value(position)
        return value if value is not None and value.info.size else None

    def integer(self, position: int, default: int | None = None) -> int:
        """`default` is for signatures that end before `position`."""
        if default is not None and position >= len(self.inputs):
            return default
        return int(self._data(position, OperandCode.INT32))

    def integers(self, position: int, count: int | None = None) -> Shape:
        """The elements of an int32 tensor, of which there must be `count`."""
        data = self._data(position, OperandCode.TENSOR_INT32)
        if count not in (None, data.size):
            raise ShapeError(f"input {position} must hold {count} numbers, not {data.size}")
        return tuple(data.ravel().tolist())

    def sizes(self, position: int, count: int | None = None) -> Shape:
        """As `integers`, but those that are not constant are open."""
        self._check_code(position, OperandCode.TENSOR_INT32)
        if count not in (None, found := (x := self.tensor(position)).info.size):
            raise ShapeError(f"input {position} must hold {count} numbers, not {found}")
        check_list(x.name, x.info)
        return self._workspace.arithmetic.sizes(x)

    def size(self, position: int) -> int:
        self._check_code(position, OperandCode.INT32)
        return self._workspace.arithmetic.sizes(self.tensor(position))[0]

    def real(self, position: int) -> float:
        return float(self._data(position, OperandCode.FLOAT32, OperandCode.FLOAT16))

    def flag(self, position: int) -> bool:
        """False for signatures that end before `position`."""
        return position < len(self.inputs) and bool(self._data(position, OperandCode.BOOL))

    def choice(self, position: int, what: str, meanings: Mapping[int, T]) -> T:
        """The meaning of an integer code."""
        code = self.integer(position)
        if code not in meanings:
            raise GraphError(f"input {position}, the {what}, is one of {meanings}, not {code}")
        return meanings[code]

    def add(self, layer: Layer, *inputs: Value) -> Value:
        return self.graph.add(layer, *inputs)

    def activate(self, x: Value, position: int) -> Value:
        """x after the fused activation that an input names."""
        activation = self.choice(position, "fused activation", _FUSED_ACTIVATIONS)
        if activation == "NONE":
            return x
        if x.info.dtype is DType.INT32:
            raise GraphError(f"int32 tensors take no fused activation, but it is {activation}")
        low, high = RELU_BOUNDS[activation]
        return self.add(Clip(low=low, high=high), x)

    def _value(self, position: int) -> Value | None:
        if position >= len(self.inputs):
            return None
        return self._workspace.value(self._indices[position])

    def _check_code(self, position: int, *codes: OperandCode) -> None:
        if position >= len(self.inputs):
            raise GraphError(f"this signature has more than {len(self.inputs)} inputs")
        operand = self.inputs[position]
        if operand.code not in codes:
            wanted = " or ".join(code.name for code in codes)
            raise ShapeError(f"input {position} must be {wanted}, not {operand.code.name}")

    def _data(self, position: int, *codes: OperandCode) -> Array:
        self._check_code(position, *codes)
        if (data := self.inputs[position].value) is not None:
            return data
        return self._workspace.evaluate(self.tensor(position))
