"""The converter interface: a function for each operator, whose signature declares it.

    @converts("Squeeze")
    def squeeze(op: Operator, x: Value, axes: Ints | None = None) -> Value: ...

Positional parameters are the operator's inputs, in order; those with a default, or annotated
`| None`, may be omitted.
One annotated `Value` gets the graph's tensor. One annotated `Array`, `Ints`, `Floats`, `int`,
`float` or `bool` gets its data, which must then be known before the run. `Sizes` and `Size` are
integers that may be open, whether they come from shapes or from data. `Tensors` is a sequence, and
`Held` a sequence or a tensor.

Attributes arrive by name, in snake case, checked against the annotation, which may also be
`str`, `Texts`, a Literal, `DType` or `Body`. So one parameter serves an attribute that later
opsets turned into an input. Several operators can share attributes through
`**name: Unpack[SomeTypedDict]`. An attribute that no parameter names is refused.

A converter returns its outputs in order: a Value, or a sequence of them, with None for an
optional one that the file does not ask for.
"""

import inspect
import re
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import attrs
import numpy as np
import numpy.typing as npt

from graphir.errors import FileError, UnsupportedError
from graphir.frontends.onnx.program import Call
from graphir.frontends.onnx.tensor_sequences import Held, Tensors
from graphir.frontends.onnx.tensors import element_type
from graphir.frontends.size_arithmetic import SizeArithmetic
from graphir.graph import Graph, Operand, Value
from graphir.layers import Binary, Cast, Compare, Dequantize, Layer, Select, Transpose, Unary
from graphir.layers.elementwise import BinaryFunction, Comparison, UnaryFunction
from graphir.limits import check_list
from graphir.passes.evaluation import Evaluator
from graphir.tensor import Array, DType

Ints: TypeAlias = tuple[int, ...]
Sizes: TypeAlias = Annotated[tuple[int, ...], "open"]
Size: TypeAlias = Annotated[int, "open"]
Floats: TypeAlias = tuple[float, ...]
Texts: TypeAlias = tuple[str, ...]
Results: TypeAlias = Sequence[Value | None]
HeldResults: TypeAlias = Sequence[Held | None]
Function = TypeVar("Function", bound=Callable[..., Any])


@attrs.frozen(kw_only=True)
class Operator:
    """One operator of the file, while it is converted: its place, and short ways to add layers."""

    graph: Graph
    call: Call
    arithmetic: SizeArithmetic
    evaluate: Evaluator
    """The data of a value that must be known before the run."""
    inline: Callable[..., HeldResults]
    """Converts a Body, on the values that follow it, and returns its outputs."""
    expand: Callable[[Sequence[Value | None]], Results]
    """Converts the standard's definition of this operator, on the given inputs."""

    def wants(self, output: int) -> bool:
        """Whether the file asks for this optional output."""
        return any(self.call.outputs[output : output + 1])

    def add(self, layer: Layer, *inputs: Value | None) -> Value:
        """Adds a layer with one output. Omitted inputs are dropped."""
        return self.graph.add(layer, *(x for x in inputs if x is not None))

    def constant(self, data: npt.ArrayLike, dtype: DType | None = None) -> Value:
        return self.graph.constant(np.asarray(data, dtype))

    def is_weight(self, x: Value) -> bool:
        """Whether `x` is a constant, or one that is dequantized."""
        dequantize = x.made_by(Dequantize)
        return (dequantize.inputs[0] if dequantize else x).constant is not None

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        """Like `x.transpose`, but a weight stays one: a view of the same data."""
        layer = Transpose(perm=tuple(map(x.info.axis, perm)))
        (info,) = layer.infer(x.info)
        if x.constant is not None:
            return self.graph.constant(x.constant.transpose(perm), info.quantization)
        if self.is_weight(x):
            return self.add(x.node.layer, self.transpose(x.node.inputs[0], perm))
        return x.transpose(perm)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.info.dtype is dtype else self.add(Cast(dtype=dtype), x)

    def unary(self, function: UnaryFunction, x: Value) -> Value:
        return self.add(Unary(function=function), x)

    def binary(self, function: BinaryFunction, x: Value, y: Operand) -> Value:
        return self.add(Binary(function=function), *self.graph.operands(x, y, like=x))

    def compare(self, function: Comparison, x: Value, y: Operand) -> Value:
        return self.add(Compare(function=function), *self.graph.operands(x, y, like=x))

    def select(self, condition: Value, x: Value, y: Operand) -> Value:
        return self.add(Select(), condition, *self.graph.operands(x, y, like=x))


@attrs.frozen(slots=False)
class Converter:
    """A registered function, and the first opset that it serves."""

    function: Callable[..., Held | HeldResults]
    since: int

    def __call__(self, op: Operator, inputs: HeldResults) -> HeldResults:
        given = {name: x for name, x in zip(self._inputs, inputs, strict=False) if x is not None}
        rest = inputs[len(self._inputs) :]
        if not self._is_variadic and any(x is not None for x in rest):
            raise FileError(f"takes at most {len(self._inputs)} inputs, but has {len(inputs)}")
        if self._is_variadic and None in rest:
            raise FileError(f"input {inputs.index(None)} is missing")
        names = (
            [*self._inputs, *[inspect.getfullargspec(self.function).varargs] * len(rest)]
            if rest
            else self._inputs
        )
        for name, x in zip(names, inputs, strict=False):
            if x is not None and isinstance(x, Tensors) not in self._takes_sequence.get(name, ()):
                raise FileError(
                    f"input {name!r} must {'not ' * isinstance(x, Tensors)}be a sequence"
                )
        arguments = {
            name: x
            if isinstance(x, Tensors)
            else _from_input(op, name, x, self._kinds[name], name in self._open_inputs)
            for name, x in given.items()
        }
        arguments |= self._attributes(op.call.attributes)
        for name, default in self._defaults.items():
            if arguments.setdefault(name, default) is inspect.Parameter.empty:
                role = "input" if name in self._inputs else "attribute"
                raise FileError(f"{role} {name!r} is missing")
        positional = [arguments.pop(name) for name in self._inputs]
        result = self.function(op, *positional, *(rest if self._is_variadic else ()), **arguments)
        return [result] if isinstance(result, Held) else result

    def _attributes(self, attributes: Mapping[str, object]) -> dict[str, Any]:
        arguments = {}
        for name, setting in attributes.items():
            parameter = re.sub("(?<=[a-z])([A-Z])", r"_\1", name).lower()
            if self._kinds.get(parameter, Value) is Value:
                raise UnsupportedError(f"attribute {name!r} is not one that graphir knows here")
            # For a type, 0 means that none is given.
            if not (self._kinds[parameter] is DType and isinstance(setting, int) and not setting):
                arguments[parameter] = _from_attribute(name, setting, self._kinds[parameter])
        return arguments

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return {
            name: None if types.NoneType in typing.get_args(each.annotation) else each.default
            for name, each in self._parameters.items()
        }

    @cached_property
    def _inputs(self) -> list[str]:
        return [p.name for p in self._parameters.values() if p.kind is not p.KEYWORD_ONLY]

    @cached_property
    def _open_inputs(self) -> set[str]:
        hints = typing.get_type_hints(self.function, include_extras=True).items()
        return {name for name, hint in hints if hint in (Sizes, Size, Sizes | None, Size | None)}

    @cached_property
    def _takes_sequence(self) -> dict[str | None, tuple[bool, ...]]:
        """For each parameter, the answers that it allows."""
        special = {Tensors: (True,), Held: (False, True), Held | None: (False, True)}
        hints = typing.get_type_hints(self.function).items()
        return {name: special.get(hint, (False,)) for name, hint in hints}

    @cached_property
    def _is_variadic(self) -> bool:
        return inspect.getfullargspec(self.function).varargs is not None

    @cached_property
    def _kinds(self) -> dict[str, Any]:
        """Each parameter's annotation, without its `| None`."""
        hints = typing.get_type_hints(self.function)
        kinds = {name: hints[name] for name in self._parameters}
        if shared := inspect.getfullargspec(self.function).varkw:
            kinds |= typing.get_type_hints(typing.get_args(hints[shared])[0])
        unions = (typing.Union, types.UnionType)
        return {
            name: typing.get_args(kind)[0] if typing.get_origin(kind) in unions else kind
            for name, kind in kinds.items()
        }


_CONVERTERS: dict[str, list[Converter]] = defaultdict(list)


def converts(*operators: str, since: int = 1) -> Callable[[Function], Function]:
    """Registers a converter, from opset `since` until a later one takes over.

    An operator outside the standard domain is named with its domain: `com.microsoft.Gelu`.
    """

    def register(function: Function) -> Function:
        for operator in operators:
            _CONVERTERS[operator].append(Converter(function, since))
        return function

    return register


def find_converter(operator: str, opset: int) -> Converter | None:
    usable = [converter for converter in _CONVERTERS.get(operator, []) if converter.since <= opset]
    return max(usable, key=lambda converter: converter.since, default=None)


def converted_operators() -> list[str]:
    return list(_CONVERTERS)


def _from_input(op: Operator, name: str, x: Value, kind: Any, may_be_open: bool) -> Any:
    if kind is Value:
        return x
    if kind == Array:
        return op.evaluate(x)
    if kind in (Ints, int) and not x.info.dtype.is_integer:
        raise FileError(f"input {name!r} must hold integers, but it is {x.info}")
    if kind in (Ints, Floats):
        check_list(name, x.info)
        if may_be_open:
            return op.arithmetic.sizes(x)
        return tuple(map(typing.get_args(kind)[0], op.evaluate(x).flat))
    if x.info.size != 1:
        raise FileError(f"input {name!r} must hold one number, but it is {x.info}")
    return op.arithmetic.sizes(x)[0] if may_be_open else kind(op.evaluate(x).item())


def _from_attribute(name: str, setting: object, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        if isinstance(setting, str | int) and setting in arguments:
            return setting
        raise UnsupportedError(f"attribute {name!r} is one of {arguments}, not {setting!r}")
    if kind in (bool, DType) and isinstance(setting, int):
        return bool(setting) if kind is bool else element_type(setting)
    if origin is tuple:
        if isinstance(setting, tuple) and all(isinstance(item, arguments[0]) for item in setting):
            return setting
        raise FileError(f"attribute {name!r} must be a list of {arguments[0].__name__}")
    expected = np.ndarray if kind == Array else kind
    if type(setting) is not expected:
        raise FileError(f"attribute {name!r} is {type(setting).__name__}, not {expected.__name__}")
    return setting
