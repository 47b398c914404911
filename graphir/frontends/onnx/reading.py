"""From the bytes of a file to its Template."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
import onnx

from graphir.errors import FileError, UnsupportedError, error_context
from graphir.frontends.onnx.conversion import converted_operators
from graphir.frontends.onnx.definitions import COMPOSITES
from graphir.frontends.onnx.importer import Importer
from graphir.frontends.onnx.program import (
    Body,
    Decoder,
    check_closed,
    layer_name,
    nested_nodes,
    operator_name,
    opset_versions,
    text,
)
from graphir.frontends.onnx.tensor_sequences import Tensors, from_ports, to_ports
from graphir.frontends.onnx.tensors import TensorReader, element_type
from graphir.frontends.onnx.wire import parse_model
from graphir.frontends.operator_scope import check_calls, refuse_operators
from graphir.frontends.sequence_ports import sequences_among, shapes_port
from graphir.frontends.user_operators import ONNX_OPERATORS
from graphir.graph import Graph
from graphir.graph.template import Template
from graphir.layers import Input, Output
from graphir.limits import check_layer_count
from graphir.tensor import Array, DType, Shape, TensorInfo

# Before this, every weight had to be listed as an input too, without being meant as one.
_FIRST_IR_WITH_DEFAULTS = 4


class _AnyShape(TensorInfo):
    """A tensor of which the file does not even give the rank."""

    def admits(self, shape: Shape) -> bool:
        return True

    def __str__(self) -> str:
        return f"{self.dtype}[...]"


@attrs.define(kw_only=True, eq=False)
class OnnxTemplate(Template):
    takes_symbols: bool = True
    main: Body
    functions: Mapping[str, Body]

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        graph = Graph()
        declared = self.inputs | self.optional_inputs
        # An input of optional type that is not fed holds nothing.
        inputs: dict[str, Any] = dict.fromkeys(
            self.optional_inputs.keys() - self.main.weights.keys()
        )
        for name, shape in shapes.items():
            value = graph.add(Input(name=name, info=declared[name].with_shape(shape)), name=name)
            inputs[name] = graph.constant(values[name], name=name) if name in values else value
            inputs[name].label = name
        for name in sequences_among(inputs):
            data, sizes = inputs[name], declared[name].shape[1:]
            is_given = type(declared[name]) is TensorInfo
            axes = range(data.info.rank - 1)
            ragged = frozenset(axis for axis in axes if not is_given or sizes[axis] is None)
            inputs[name] = from_ports(data, inputs.pop(shapes_port(name)), ragged)
        results = Importer(graph, self.functions).run(self.main, inputs)
        for name, held in dict(zip(self.main.outputs, results, strict=True)).items():
            if isinstance(held, Tensors) != (shapes_port(name) in self.outputs):
                raise FileError(
                    f"output {name!r} is a sequence or a tensor, but declared as the other"
                )
            tensors = to_ports(graph, held) if isinstance(held, Tensors) else (held,)
            for port, y in zip((name, shapes_port(name)), tensors, strict=False):
                graph.add_node(Output(name=port), y)
        graph.prune()
        return graph


def operator_names() -> list[str]:
    """The operators that `read` takes."""
    return sorted({*converted_operators(), *COMPOSITES})


def read(data: memoryview, path: Path | None, external_data: dict[str, Array]) -> Template:
    """The model in `data`. External data that is not given is read from beside `path`."""
    model = parse_model(data)
    if not model.graph.output:
        raise FileError("the ONNX file holds no graph with outputs; download or export it again")
    opsets = opset_versions(model.opset_import)
    functions = _called_functions(model)
    decoder = Decoder(TensorReader(data, path, external_data), opsets)
    main = decoder.graph(model.graph)
    check_closed(main)
    inputs = {text(x.name): x for x in model.graph.input}
    defaults = main.weights if model.ir_version >= _FIRST_IR_WITH_DEFAULTS else {}
    optional = {
        n: x for n, x in inputs.items() if x.type.optional_type.elem_type.HasField("tensor_type")
    }
    if not any(node.op_type == "OptionalHasElement" for node in nested_nodes(model.graph.node)):
        optional = {}  # A model that never asks cannot do without them.
    inputs = {name: x for name, x in inputs.items() if name not in optional}
    return OnnxTemplate(
        inputs=_ports("input", [x for name, x in inputs.items() if name not in main.weights]),
        optional_inputs={
            name: _optional_info(x, defaults[name])
            for name, x in inputs.items()
            if name in defaults
        }
        | _ports("input", optional.values()),
        outputs=_ports("output", model.graph.output),
        metadata={text(entry.key): text(entry.value) for entry in model.metadata_props},
        size_names={text(x.name): _names(x) for x in (*model.graph.output, *model.graph.input)},
        main=main,
        functions={name: decoder.function(function) for name, function in functions.items()},
    )


def _called_functions(model: onnx.ModelProto) -> dict[str, onnx.FunctionProto]:
    """The model's own functions that it uses. Refuses all calls of anything unknown."""
    check_layer_count(len(model.graph.node))
    known = set(operator_names())
    local = {operator_name(function): function for function in model.functions}
    callees: dict[str, list[str]] = {}
    unknown, pending = [], [""]
    while pending:
        if (caller := pending.pop()) in callees:
            continue
        nodes = list(nested_nodes(local[caller].node if caller else model.graph.node))
        names = callees[caller] = [operator_name(node) for node in nodes]
        pending += [name for name in names if name in local]
        unknown += [
            (name, layer_name(node))
            for name, node in zip(names, nodes, strict=True)
            if not (name in known or name in ONNX_OPERATORS or (name and name in local))
        ]
    refuse_operators(unknown)
    check_calls("", callees)
    return {name: local[name] for name in callees if name}


def _ports(role: str, ports: Iterable[onnx.ValueInfoProto]) -> dict[str, TensorInfo]:
    infos = {}
    for port in ports:
        name = text(port.name)
        infos[name] = _info(role, port)
        if _present(port.type).HasField("sequence_type"):
            infos[shapes_port(name)] = TensorInfo([None, None], DType.INT64)
    return infos


def _present(kind: onnx.TypeProto) -> onnx.TypeProto:
    """What an optional input or output holds, if anything."""
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


def _info(role: str, port: onnx.ValueInfoProto) -> TensorInfo:
    with error_context(f"{role} {port.name!r}"):
        is_sequence = (declared := _present(port.type)).HasField("sequence_type")
        declared = declared.sequence_type.elem_type if is_sequence else declared
        if (kind := declared.WhichOneof("value")) not in ("tensor_type", None):
            raise UnsupportedError(
                f"is of {kind.replace('_', ' ')}; graphir takes tensors and sequences of them"
            )
        tensor = declared.tensor_type
        is_untyped_output = role == "output" and not tensor.elem_type
        dtype = DType.FLOAT32 if is_untyped_output else element_type(tensor.elem_type)
        if not tensor.HasField("shape"):
            return _AnyShape([None], dtype)
        # Some exporters write an open size as -1.
        sizes = [d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim]
        return TensorInfo(
            [None if size < 0 else size for size in [-1] * is_sequence + sizes], dtype
        )


def _names(port: onnx.ValueInfoProto) -> tuple[str | None, ...]:
    return tuple(text(size.dim_param) or None for size in port.type.tensor_type.shape.dim)


def _optional_info(port: onnx.ValueInfoProto, default: Array) -> TensorInfo:
    is_declared = port.type.tensor_type.HasField("shape")
    return TensorInfo(_info("input", port).shape if is_declared else default.shape, default.dtype)
