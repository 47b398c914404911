"""The calls that build an NNAPI model, and the checks of its wiring."""

import enum
import graphlib
import numbers
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from graphir.backends import Backend, get_backend
from graphir.errors import GraphError, InputError, OpenSizeError, error_context
from graphir.frontends.nnapi.codes import OperandCode, OperationCode
from graphir.frontends.nnapi.operand import Operand
from graphir.frontends.nnapi.operation import CONVERTERS, Wiring
from graphir.frontends.nnapi.support import unsupported_operations
from graphir.frontends.nnapi.template import Definition, make_template
from graphir.graph import Graph
from graphir.graph.template import Template, ValuesNeeded
from graphir.tensor import TensorInfo

Code = TypeVar("Code", bound=enum.IntEnum)


class Model:
    """A model that is built as through NNAPI's `ANeuralNetworksModel_` calls.

    After `finish`, `graphir.compile` takes it. Its inputs are then called `input0`, `input1`
    and so on, its outputs `output0`, and its operations `operation0`.
    """

    def __init__(self) -> None:
        self._operands: list[Operand] = []
        self._operations: list[Wiring] = []
        self._inputs: tuple[int, ...] = ()
        self._outputs: tuple[int, ...] = ()
        self._definition: Definition | None = None

    def add_operand(
        self, type: int, dims: Sequence[int] = (), scale: float = 0.0, zero_point: int = 0
    ) -> int:
        """Declares a scalar or a tensor, and returns its index. A size of 0 is unknown."""
        self._check_unfinished()
        index = len(self._operands)
        with error_context(f"operand {index}"):
            if not isinstance(scale, numbers.Real):
                raise GraphError(f"the scale must be a number, not {scale!r}")
            code, shape = _code(OperandCode, type), TensorInfo(dims).shape
            zero_point = _whole(zero_point, "the zero point")
            self._operands.append(Operand.declare(code, shape, float(scale), zero_point))
        return index

    def set_operand_value(self, index: int, value: npt.ArrayLike | None) -> None:
        """Makes an operand constant, or with None omits it. A writable array is copied."""
        self._check_unfinished()
        index = self._index(index)
        with error_context(f"operand {index}"):
            self._operands[index] = self._operands[index].with_value(value)

    def set_operand_symm_per_channel_quant_params(
        self, index: int, channel_dim: int, scales: npt.ArrayLike
    ) -> None:
        """Gives a TENSOR_QUANT8_SYMM_PER_CHANNEL operand a scale for each index of an axis."""
        self._check_unfinished()
        index = self._index(index)
        with error_context(f"operand {index}"):
            axis = _whole(channel_dim, "channel_dim")
            self._operands[index] = self._operands[index].with_channel_scales(axis, scales)

    def add_operation(self, code: int, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Adds an operation on the operands of those indices. Any order will do."""
        self._check_unfinished()
        name = f"operation{len(self._operations)}"
        with error_context(name):
            code = _code(OperationCode, code)
            wiring = Wiring(name, code, self._indices(inputs), self._indices(outputs))
            counts = CONVERTERS[code].input_counts if code in CONVERTERS else None
            if counts is not None and len(wiring.inputs) not in counts:
                listed = " or ".join(map(str, counts))
                raise GraphError(f"{code.name} takes {listed} inputs, not {len(wiring.inputs)}")
            if not (wiring.inputs and wiring.outputs):
                raise GraphError(f"{code.name} needs both inputs and outputs")
        self._operations.append(wiring)

    def identify_inputs_and_outputs(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Names the operands that a call feeds and gets, in order."""
        self._check_unfinished()
        fed, returned = self._indices(inputs), self._indices(outputs)
        if len({*fed, *returned}) < len(fed) + len(returned):
            raise GraphError(f"inputs {fed} and outputs {returned} must all be different operands")
        self._inputs, self._outputs = fed, returned

    def relax_computation_float32_to_float16(self, allow: bool) -> None:
        """Permits float16's range and precision. graphir keeps float32's all the same."""
        self._check_unfinished()

    def finish(self) -> None:
        """Checks the wiring, after which the model cannot change."""
        self._check_unfinished()
        if not self._outputs:
            raise GraphError("the model has no output; call identify_inputs_and_outputs first")
        for index, operand in enumerate(self._operands):
            if operand.is_per_channel and operand.info.quantization is None and not operand.omitted:
                raise GraphError(
                    f"operand {index} has no scales; call set_operand_symm_per_channel_quant_params"
                )
        self._definition = Definition(
            operands=self._operands,
            operations=self._in_running_order(),
            inputs={f"input{position}": index for position, index in enumerate(self._inputs)},
            outputs={f"output{position}": index for position, index in enumerate(self._outputs)},
        )

    def supported_operations(self, backends: Sequence[str | Backend]) -> list[bool]:
        """For each operation, in the order they were added, whether these backends can run it."""
        given = [backends] if isinstance(backends, str | Backend) else backends
        unsupported = unsupported_operations(self._finished(), [get_backend(b) for b in given])
        return [wiring.name not in unsupported for wiring in self._operations]

    def template(self) -> Template:
        """What `graphir.compile` builds a graph from, for each signature that it is called with."""
        return make_template(self._finished())

    def to_graph(self) -> Graph:
        """The model as a Graph, in which unknown sizes are open.

        An optional input is taken as fed if its sizes are known.
        """
        template, declared = self.template(), self._finished().declared_shapes()
        advice = "give the model itself to compile(), which builds a graph for what is fed"
        known = (
            template.open_shapes({name: x.rank for name, x in template.inputs.items()}) | declared
        )
        shapes = {name: known[name] for name in template.input_order if name in known}
        try:
            return template.specialise(shapes, {})
        except OpenSizeError as error:
            raise InputError(f"{error}; {advice}") from None
        except ValuesNeeded as need:
            raise InputError(
                f"the values of {sorted(need.names)} decide the graph; {advice}"
            ) from None

    def _check_unfinished(self) -> None:
        if self._definition is not None:
            raise GraphError("the model is finished, so it cannot change; build another")

    def _finished(self) -> Definition:
        if self._definition is None:
            raise GraphError("the model is not finished; call finish() first")
        return self._definition

    def _index(self, given: int) -> int:
        index = _whole(given, "an operand's index")
        if not 0 <= index < len(self._operands):
            raise GraphError(f"there is no operand {index}; the model has {len(self._operands)}")
        return index

    def _indices(self, given: Iterable[int]) -> tuple[int, ...]:
        try:
            return tuple(map(self._index, given))
        except TypeError:
            raise GraphError(f"operands are named by a list of indices, not {given!r}") from None

    def _sources(self) -> dict[int, str | Wiring]:
        """Where each operand gets its value, checked to be one place."""
        sources: dict[int, str | Wiring] = {
            index: "set_operand_value"
            for index, operand in enumerate(self._operands)
            if operand.value is not None or (operand.omitted and index not in self._inputs)
        }
        claims: list[tuple[int, str | Wiring]] = [(i, "the model's inputs") for i in self._inputs]
        claims += [(index, wiring) for wiring in self._operations for index in wiring.outputs]
        for index, source in claims:
            if index in sources:
                first, second = (getattr(s, "name", s) for s in (sources[index], source))
                raise GraphError(f"operand {index} gets a value from both {first} and {second}")
            sources[index] = source
        return sources

    def _in_running_order(self) -> list[Wiring]:
        sources = self._sources()
        for index in self._outputs:
            if not isinstance(sources.get(index), Wiring):
                raise GraphError(f"operand {index} is an output, but no operation writes it")
        sorter: graphlib.TopologicalSorter[Wiring] = graphlib.TopologicalSorter()
        for wiring in self._operations:
            if missing := [index for index in wiring.inputs if index not in sources]:
                raise GraphError(
                    f"{wiring.name} ({wiring.code.name}) reads operand {missing[0]}, which has no "
                    "value; set one, or make it an input of the model"
                )
            read = (sources[index] for index in wiring.inputs)
            sorter.add(wiring, *(source for source in read if isinstance(source, Wiring)))
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(wiring.name for wiring in error.args[1])
            raise GraphError(f"the operations form a cycle: {cycle}") from None


def _whole(given: object, what: str) -> int:
    if not isinstance(given, int | np.integer) or not -(2**31) <= given < 2**31:
        raise GraphError(f"{what} must be a whole number of 32 bits, not {given!r}")
    return int(given)


def _code(codes: type[Code], given: int) -> Code:
    try:
        return codes(given)
    except ValueError:
        raise GraphError(
            f"{given!r} is not an {codes.__name__} of NNAPI; they run from 0 to {max(codes):d}"
        ) from None
