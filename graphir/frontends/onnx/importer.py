"""Builds one graph from a model's calls, with functions written out."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from itertools import zip_longest

import attrs
import numpy as np

from graphir.errors import FileError, GraphError, UnsupportedError, error_context
from graphir.frontends.onnx.conversion import HeldResults, Operator, Results, find_converter
from graphir.frontends.onnx.definitions import definition
from graphir.frontends.onnx.program import Body, Call, Reference
from graphir.frontends.onnx.tensor_sequences import Held, Tensors
from graphir.frontends.operator_scope import operator_scope
from graphir.frontends.size_arithmetic import LONGEST, SizeArithmetic
from graphir.frontends.user_operators import ONNX_OPERATORS
from graphir.graph import Graph, Value
from graphir.layers import Constant, Dequantize, SizeTensor
from graphir.limits import check_layer_count, check_nesting
from graphir.passes.evaluation import Evaluator, follows_from_constants
from graphir.tensor import Array


@attrs.frozen(kw_only=True)
class _Frame:
    """What the calls of one body can see. Weights join the graph when they are first read."""

    tensors: ChainMap[str, Held | Array | None]
    attributes: Mapping[str, object] = attrs.Factory(dict)
    prefix: str = ""
    depth: int = 0
    is_in_file: bool = True
    """False inside the standard's definition of an operator, whose names mean nothing to users."""


class Importer:
    """Adds the layers of a model to `graph`."""

    def __init__(self, graph: Graph, functions: Mapping[str, Body]) -> None:
        self._graph = graph
        self._functions = functions
        self._evaluate = Evaluator()
        self._arithmetic = SizeArithmetic(self._evaluate)
        self._calls = 0
        self._folds: dict[Hashable, HeldResults] = {}
        """The shape arithmetic so far, which a transformer repeats in each of its blocks."""

    def run(self, main: Body, inputs: Mapping[str, Held]) -> list[Held]:
        """The model's outputs. An input takes the place of a weight of the same name."""
        results = self._run(main, _Frame(tensors=ChainMap({**main.weights, **inputs})))
        if None in results:
            raise FileError("an output of the model has no name")
        return [value for value in results if value is not None]

    def _run(self, body: Body, frame: _Frame) -> HeldResults:
        check_nesting(frame.depth)
        # A function that is handed a branch may run it many times, which no count foresees.
        self._calls += 1 + len(body.calls)
        check_layer_count(self._calls)
        for call in body.calls:
            inputs = [self._find(name, frame) for name in call.inputs]
            call = _resolved(call, frame)
            if (results := self._folds.get(key := _folding_key(call, inputs))) is None:
                known = len(self._graph.conditions)
                results = self._run_call(call, inputs, frame)
                is_sure = len(self._graph.conditions) == known
                if (
                    key
                    and is_sure
                    and all(y is not None and _is_small_constant(y) for y in results)
                ):
                    self._folds[key] = results
            for name, value in zip(call.outputs, results, strict=False):
                frame.tensors[name] = value
                if frame.is_in_file and name and isinstance(value, Value) and value.label is None:
                    value.label = frame.prefix + name
        return [self._find(name, frame) for name in body.outputs]

    def _find(self, name: str, frame: _Frame) -> Held | None:
        if not name:
            return None
        owner = next((tensors for tensors in frame.tensors.maps if name in tensors), None)
        if owner is None:
            raise UnsupportedError(f"a graph given to a function reads {name!r} from outside it")
        found = owner[name]
        if found is None or isinstance(found, Held):
            return found
        value = owner[name] = self._graph.constant(found, name=name)
        value.label = name
        return value

    def _run_call(self, call: Call, inputs: HeldResults, frame: _Frame) -> HeldResults:
        name = frame.prefix + call.name
        with (
            operator_scope(self._graph, name, call.operator)
            if frame.is_in_file
            else error_context(f"{call.operator} in its definition")
        ):
            if frame.is_in_file and (own := ONNX_OPERATORS.get(call.operator)):
                results: HeldResults = own(self._graph, _tensors(inputs), call.attributes)
            elif frame.is_in_file and (function := self._functions.get(call.operator)):
                results = self._run_function(function, call, inputs, frame)
            else:
                results = self._convert(call, inputs, frame)
            for name, value in zip_longest(call.outputs, results):
                if name and value is None:
                    raise FileError(f"has no result for its output {name!r}")
            return results

    def _run_function(
        self, function: Body, call: Call, inputs: HeldResults, frame: _Frame
    ) -> HeldResults:
        if (omitted := len(function.inputs) - len(inputs)) < 0:
            raise FileError(f"takes at most {len(function.inputs)} inputs, but has {len(inputs)}")
        inner = attrs.evolve(
            frame,
            tensors=ChainMap(dict(zip(function.inputs, [*inputs, *[None] * omitted], strict=True))),
            attributes={**function.defaults, **call.attributes},
            prefix=f"{frame.prefix}{call.name}/",
            depth=frame.depth + 1,
        )
        return self._run(function, inner)

    def _convert(self, call: Call, inputs: HeldResults, frame: _Frame) -> HeldResults:
        def inline(branch: Body, *arguments: Held) -> HeldResults:
            names = [name for name in branch.inputs if name not in branch.weights]
            if len(names) != len(arguments):
                raise FileError(f"a body must take {len(arguments)} inputs, but has {names}")
            given = dict(zip(names, arguments, strict=True))
            tensors = frame.tensors.new_child({**branch.weights, **given})
            return self._run(branch, attrs.evolve(frame, tensors=tensors, depth=frame.depth + 1))

        def expand(inputs: Sequence[Value | None]) -> Results:
            body = definition(call, [None if x is None else x.info for x in inputs])
            return _tensors(
                self._run_function(body, call, inputs, attrs.evolve(frame, is_in_file=False))
            )

        op = Operator(
            graph=self._graph,
            call=call,
            arithmetic=self._arithmetic,
            evaluate=self._evaluate,
            inline=inline,
            expand=expand,
        )
        converter = find_converter(call.operator, call.opset)
        try:
            with np.errstate(all="raise", under="ignore"):
                results = converter(op, inputs) if converter else expand(_tensors(inputs))
        except (ArithmeticError, IndexError, ValueError) as error:
            # Python and numpy find the nonsense that no converter checks for by name.
            given = ", ".join(
                str(x.info) if isinstance(x, Value) else "a sequence" if x else "none"
                for x in inputs
            )
            raise GraphError(f"its attributes and inputs ({given}) do not fit: {error}") from error
        # A branch also reads tensors that are not among the operator's inputs.
        if any(isinstance(a, Body) for a in call.attributes.values()):
            return results
        is_known = all(
            x is None or (isinstance(x, Value) and x.constant is not None) for x in inputs
        )
        fold = self._folded if is_known else self._arithmetic.folded
        return [fold(each) if isinstance(each, Value) else each for each in results]

    def _folded(self, value: Value) -> Value:
        # Quantized weights and biases stay so, for the layers that will use their codes.
        if value.constant is not None or value.made_by(Dequantize):
            return value
        if not (
            value.info.is_static and value.info.size <= LONGEST and follows_from_constants(value)
        ):
            return value
        return self._graph.constant(self._evaluate(value))


def _tensors(inputs: HeldResults) -> list[Value | None]:
    if any(isinstance(x, Tensors) for x in inputs):
        raise FileError("takes tensors, but gets a sequence")
    return [x if isinstance(x, Value) else None for x in inputs]


def _folding_key(call: Call, inputs: HeldResults) -> Hashable:
    """Equal for two calls that are sure to give the same constants; None for most."""
    if call.operator == "Shape":
        operands: Hashable = tuple(x.shape if isinstance(x, Value) else x for x in inputs)
    elif all(x is None or _is_small_constant(x) for x in inputs):
        operands = tuple(inputs)
    else:
        return None
    settings: list[Hashable] = []
    for name, x in call.attributes.items():
        if isinstance(x, Body) or (isinstance(x, np.ndarray) and x.size > LONGEST):
            return None
        settings += name, (x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else repr(x)
    return call.operator, call.opset, operands, *map(bool, call.outputs), *settings


def _is_small_constant(x: Held) -> bool:
    """Sizes count, though they are open."""
    return (
        isinstance(x, Value)
        and isinstance(x.node.layer, Constant | SizeTensor)
        and x.info.size <= LONGEST
    )


def _resolved(call: Call, frame: _Frame) -> Call:
    """`call` with the attributes that its function was given. Those not given are omitted."""
    if not any(isinstance(setting, Reference) for setting in call.attributes.values()):
        return call
    settings = {
        name: frame.attributes.get(setting.name) if isinstance(setting, Reference) else setting
        for name, setting in call.attributes.items()
    }
    return attrs.evolve(call, attributes={k: v for k, v in settings.items() if v is not None})
