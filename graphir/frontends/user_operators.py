"""Operators of model files that users map to layers themselves."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from graphir.errors import GraphError, InputError, OpenSizeError, UnsupportedError
from graphir.graph import Graph, Value
from graphir.layers import Layer
from graphir.rewriting.rules import is_ready_for_symbols
from graphir.sizes import symbols_of

Target = TypeVar("Target", bound=Callable[..., Any])


@attrs.frozen
class UserOperator:
    """A Layer class whose fields are the operator's options, or a function that adds layers."""

    target: Callable[..., Any]

    def takes(self, option: str) -> bool:
        return option in inspect.signature(self.target).parameters

    def __call__(
        self, graph: Graph, inputs: Sequence[Value | None], options: Mapping[str, object]
    ) -> Sequence[Value]:
        sizes = symbols_of(*(size for x in filter(None, inputs) for size in x.shape))
        names = [each.name for each in sizes if not each.late]
        if names and not is_ready_for_symbols(self.target):
            raise OpenSizeError(f"{self.target.__name__} takes no open sizes", names)
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        if not isinstance(self.target, type):
            result = self._call(*given, **options)
            results = result if isinstance(result, Sequence) else [result]
            if not all(isinstance(each, Value) and each.graph is graph for each in results):
                raise GraphError(f"{self.target.__name__} must return values, not {result!r}")
            return results
        if None in given:
            raise UnsupportedError(f"omits input {given.index(None)}; map it with a function")
        return graph.add_node(self._call(**options), *filter(None, given)).outputs

    def _call(self, *inputs: Value | None, **options: object) -> Any:
        try:
            inspect.signature(self.target).bind(*inputs, **options)
        except TypeError as error:
            raise UnsupportedError(
                f"its inputs and options {list(options)} do not fit {self.target.__name__}: {error}"
            ) from None
        return self.target(*inputs, **options)


TFLITE_OPERATORS: dict[str, UserOperator] = {}
ONNX_OPERATORS: dict[str, UserOperator] = {}


def operator(*, tflite: str | None = None, onnx: str | None = None) -> Callable[[Target], Target]:
    """Says what an operator of model files means, for the files that are read from now on.

    On a Layer class, the operator's options become the fields. A function gets the inputs as
    Values and the options as keywords, adds layers, and returns the outputs.

    Args:
        tflite: The name of a custom operator, or of a builtin one as the schema spells it.
        onnx: The operator's type, after its domain if it has one: `com.example.Swish`.
    """
    if not (tflite or onnx) or not all(isinstance(name, str | None) for name in (tflite, onnx)):
        raise InputError('name the operator, as in operator(tflite="Swish", onnx="my.Swish")')

    def register(target: Target) -> Target:
        is_layer = isinstance(target, type) and issubclass(target, Layer)
        if not (is_layer or inspect.isfunction(target)):
            raise InputError(f"@operator stands on a Layer class or a function, not {target!r}")
        if is_layer and "__attrs_attrs__" not in vars(target):
            raise InputError(f"put @attrs.frozen on {target.__name__}, below @operator")
        for table, name in ((TFLITE_OPERATORS, tflite), (ONNX_OPERATORS, onnx)):
            if name:
                table[name] = UserOperator(target)
        return target

    return register
