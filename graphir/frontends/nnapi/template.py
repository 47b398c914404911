"""Turns a finished NNAPI model into graphs."""

from collections.abc import Mapping, Sequence

import attrs

from graphir.errors import GraphError, ShapeError
from graphir.frontends.nnapi.operand import Operand
from graphir.frontends.nnapi.operation import CONVERTERS, Operation, Wiring, Workspace
from graphir.frontends.operator_scope import operator_scope, refuse_operators
from graphir.graph import Graph, Value
from graphir.graph.template import Template
from graphir.layers import Input, Output
from graphir.tensor import Array, Shape, TensorInfo


@attrs.frozen(kw_only=True)
class Definition:
    """A model whose wiring has been checked."""

    operands: Sequence[Operand]
    operations: Sequence[Wiring]
    """Each comes after those whose outputs it reads."""
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]

    def infos(self, ports: Mapping[str, int]) -> dict[str, TensorInfo]:
        return {name: self.operands[index].info for name, index in ports.items()}

    def optional_inputs(self) -> dict[str, int]:
        """The inputs that are omitted, or that every reader can do without."""
        needed: dict[int, bool] = {}
        for wiring in self.operations:
            for position, index in enumerate(wiring.inputs):
                needed[index] = needed.get(index, False) or not wiring.may_omit(position)
        return {
            name: index
            for name, index in self.inputs.items()
            if self.operands[index].omitted or not needed.get(index, True)
        }

    def declared_shapes(self) -> dict[str, Shape]:
        """The shapes of the inputs, optional or not, whose sizes are all known."""
        return {
            name: operand.info.shape
            for name, index in self.inputs.items()
            if (operand := self.operands[index]).info.is_static and not operand.omitted
        }

    def start(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Workspace:
        """A workspace that holds the inputs that are fed."""
        workspace = Workspace(self.operands)
        graph = workspace.graph
        for name, shape in shapes.items():
            index = self.inputs[name]
            info = self.operands[index].info.with_shape(shape)
            value = graph.add(Input(name=name, info=info), name=name)
            if name in values:
                value = graph.constant(values[name], info.quantization)
            value.label = name
            workspace.bind(index, value)
        return workspace


def convert(wiring: Wiring, workspace: Workspace) -> None:
    """Adds one operation's layers, and checks its results against their operands."""
    with operator_scope(workspace.graph, wiring.name, wiring.code.name):
        made = CONVERTERS[wiring.code].convert(Operation(wiring, workspace))
        results = [made] if isinstance(made, Value) else made
        if len(results) != len(wiring.outputs):
            raise GraphError(f"has {len(results)} output(s), not {len(wiring.outputs)}")
        for index, value in zip(wiring.outputs, results, strict=True):
            operand = workspace.operands[index]
            if not (operand.admits(value.shape) and operand.holds_type_of(value.info)):
                raise ShapeError(f"gives {value.info}, but operand {index} is {operand.info}")
    for index, value in zip(wiring.outputs, results, strict=True):
        workspace.bind(index, value)


@attrs.define(kw_only=True, eq=False)
class NnapiTemplate(Template):
    takes_symbols: bool = True
    definition: Definition

    @property
    def input_order(self) -> list[str]:
        return list(self.definition.inputs)

    def usual_shapes(self) -> dict[str, Shape]:
        # An optional input has no default, so only a call tells which ones the model has.
        return {} if self.optional_inputs else super().usual_shapes()

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        workspace = self.definition.start(shapes, values)
        for wiring in self.definition.operations:
            convert(wiring, workspace)
        for name, index in self.definition.outputs.items():
            workspace.graph.add_node(Output(name=name), workspace.values[index], name=name)
        workspace.graph.prune()
        return workspace.graph


def make_template(definition: Definition) -> NnapiTemplate:
    refuse_operators(
        (wiring.code.name, wiring.name)
        for wiring in definition.operations
        if wiring.code not in CONVERTERS
    )
    optional = definition.optional_inputs()
    required = {name: index for name, index in definition.inputs.items() if name not in optional}
    return NnapiTemplate(
        inputs=definition.infos(required),
        optional_inputs=definition.infos(optional),
        outputs=definition.infos(definition.outputs),
        definition=definition,
    )
