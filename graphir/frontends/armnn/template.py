"""An Arm NN file's interface, and the graph that is built from it."""

from collections.abc import Mapping, Sequence

import attrs

from graphir.errors import FileError, UnsupportedError, error_context
from graphir.frontends.armnn.conversion import (
    CONVERTERS,
    Converter,
    Operator,
    in_declared_shape,
    in_declared_type,
)
from graphir.frontends.armnn.file import File, LayerRecord, Slot
from graphir.frontends.armnn.switching import Switches
from graphir.frontends.armnn.tensors import Declared
from graphir.frontends.operator_scope import operator_scope
from graphir.frontends.shapes import relabelled
from graphir.graph import Graph, Value
from graphir.graph.template import Template
from graphir.layers import Input, Output
from graphir.passes.evaluation import Evaluator
from graphir.tensor import Array, DType, Shape, TensorInfo


@attrs.define(kw_only=True, eq=False)
class ArmnnTemplate(Template):
    file: File
    takes_symbols: bool = True

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        graph, ports = Graph(), dict(zip(self.inputs, self.file.ports("Input"), strict=True))
        known: dict[Slot, Value] = {}
        for name, shape in shapes.items():
            info = self.inputs[name].with_shape(shape)
            x = graph.add(Input(name=name, info=info), name=name)
            x = graph.constant(values[name], info.quantization) if name in values else x
            x.label, known[ports[name].index, 0] = name, x
        evaluate, switches = Evaluator(), Switches()
        for record in self.file.layers.values():
            if record.kind not in ("Input", "Output"):
                with operator_scope(graph, record.name, record.kind):
                    op = Operator(self.file, graph, evaluate, record, _inputs(record, known))
                    for slot, y in enumerate(_converted(op, switches)):
                        known[record.index, slot] = y
        for name, record in zip(self.outputs, self.file.ports("Output"), strict=True):
            graph.add_node(Output(name=name), known[record.sources[0]], name=f"{name}/output")
        graph.prune()
        return graph


def _inputs(record: LayerRecord, known: Mapping[Slot, Value]) -> list[Value]:
    inputs = [known[source] for source in record.sources]
    for slot, view in record.views.items():
        x = relabelled(inputs[slot], view.quantization)
        inputs[slot] = x.reshape(view.info.shape) if view.is_static else x
    return inputs


def _converted(op: Operator, switches: Switches) -> list[Value]:
    switches.inherit(op)
    own: dict[str, Converter] = {"Switch": switches.switch, "Merge": switches.merge}
    results = (own.get(op.kind) or CONVERTERS[op.kind])(op)
    results = results if isinstance(results, Sequence) else [results]
    if len(results) != len(op.record.outputs):
        raise FileError(f"has {len(op.record.outputs)} outputs, not {len(results)}")
    pairs = zip(results, op.record.outputs, strict=True)
    return [in_declared_shape(in_declared_type(y, declared), declared) for y, declared in pairs]


def read_template(file: File) -> ArmnnTemplate:
    if names := [layer.name for layer in file.layers.values() if layer.kind == "StandIn"]:
        raise UnsupportedError(
            f"the StandIn layers {names[:8]} are placeholders for operators that Arm NN's parser "
            "lacked, and the file does not say what they do; give graphir the original model"
        )
    file = attrs.evolve(file, layers={n: _as_run(layer) for n, layer in file.layers.items()})
    if not (outputs := _interface(file, "Output")):
        raise FileError("the model has no outputs")
    return ArmnnTemplate(file=file, inputs=_interface(file, "Input"), outputs=outputs)


def _as_run(layer: LayerRecord) -> LayerRecord:
    """Arm NN's optimiser fixes the quantization of a uint8 softmax, whatever the file says."""
    if layer.kind != "Softmax" or [y.dtype for y in layer.outputs] != [DType.UINT8]:
        return layer
    (y,) = layer.outputs
    return attrs.evolve(layer, outputs=(attrs.evolve(y, scales=[1 / 256], zero_point=0),))


def _interface(file: File, kind: str) -> dict[str, TensorInfo]:
    infos: dict[str, TensorInfo] = {}
    for layer in file.ports(kind):
        name = layer.name
        while name in infos:
            name += f"_{len(infos)}"
        with error_context(f"{kind.lower()} {name!r}"):
            infos[name] = _port_tensor(file, layer).info
    return infos


def _port_tensor(file: File, layer: LayerRecord) -> Declared:
    slots = len(layer.sources), len(layer.outputs)
    if slots != ((0, 1) if layer.kind == "Input" else (1, 0)):
        raise FileError(f"is damaged: it has {slots[0]} inputs and {slots[1]} outputs")
    if layer.kind == "Output":
        index, slot = layer.sources[0]
        return file.layers[index].outputs[slot]
    if layer.outputs[0].shape is None:
        raise UnsupportedError("has no rank; set its TensorInfo before the network is saved")
    return layer.outputs[0]
