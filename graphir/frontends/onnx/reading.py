"""From the bytes of a file to its Template."""

from collections.abc import Mapping
from pathlib import Path

import attrs
import onnx

from graphir.errors import FileError, UnsupportedError, error_context
from graphir.frontends.importing import check_calls, refuse_operators
from graphir.frontends.onnx.converting import converted_operators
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
from graphir.frontends.onnx.tensors import TensorReader, element_type
from graphir.frontends.onnx.wire import parse_model
from graphir.frontends.user_operators import ONNX_OPERATORS
from graphir.graph import Graph
from graphir.layers import Input, Output
from graphir.limits import check_layer_count
from graphir.template import Template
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
        inputs = {}
        for name, shape in shapes.items():
            value = graph.add(Input(name=name, info=declared[name].with_shape(shape)), name=name)
            inputs[name] = graph.constant(values[name], name=name) if name in values else value
            inputs[name].label = name
        results = Importer(graph, self.functions).run(self.main, inputs)
        for name, value in dict(zip(self.main.outputs, results, strict=True)).items():
            graph.add_node(Output(name=name), value)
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
    return OnnxTemplate(
        inputs={name: _info("input", x) for name, x in inputs.items() if name not in main.weights},
        optional_inputs={
            name: _optional_info(x, defaults[name])
            for name, x in inputs.items()
            if name in defaults
        },
        outputs={text(y.name): _info("output", y) for y in model.graph.output},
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


def _info(role: str, port: onnx.ValueInfoProto) -> TensorInfo:
    with error_context(f"{role} {port.name!r}"):
        if (kind := port.type.WhichOneof("value")) not in ("tensor_type", None):
            raise UnsupportedError(f"is of {kind.replace('_', ' ')}; graphir takes only tensors")
        tensor = port.type.tensor_type
        is_untyped_output = role == "output" and not tensor.elem_type
        dtype = DType.FLOAT32 if is_untyped_output else element_type(tensor.elem_type)
        if not tensor.HasField("shape"):
            return _AnyShape([None], dtype)
        # Some exporters write an open size as -1.
        sizes = [d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim]
        return TensorInfo([None if size < 0 else size for size in sizes], dtype)


def _names(port: onnx.ValueInfoProto) -> tuple[str | None, ...]:
    return tuple(text(size.dim_param) or None for size in port.type.tensor_type.shape.dim)


def _optional_info(port: onnx.ValueInfoProto, default: Array) -> TensorInfo:
    is_declared = port.type.tensor_type.HasField("shape")
    return TensorInfo(_info("input", port).shape if is_declared else default.shape, default.dtype)
