"""A TFLite file's interface, and the graphs that are built from it."""

from collections.abc import Mapping

import attrs

from graphir.errors import FileError, UnsupportedError
from graphir.frontends.importing import check_calls, refuse_operators
from graphir.frontends.tflite.conversion import CONVERTERS, Conversion
from graphir.frontends.tflite.file import File, Subgraph
from graphir.frontends.tflite.tensors import Tensor
from graphir.frontends.user_operators import TFLITE_OPERATORS
from graphir.graph import Graph, Value
from graphir.layers import Input, Output
from graphir.template import Template
from graphir.tensor import Array, Shape, TensorInfo

_SUBGRAPH_OPTIONS = (
    "init_subgraph_index",
    "then_subgraph_index",
    "else_subgraph_index",
    "decomposition_subgraph_index",
)


@attrs.define(kw_only=True, eq=False)
class TfliteTemplate(Template):
    """The first subgraph of a file."""

    file: File

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        conversion = Conversion(self.file)
        graph, fed = conversion.graph, {}
        for name, shape in shapes.items():
            info = self.inputs[name].with_shape(shape)
            fed[name] = graph.add(Input(name=name, info=info), name=name)
            if name in values:
                fed[name] = graph.constant(values[name], info.quantization)
            fed[name].label = name
        results = conversion.run(self.file.subgraph(0), [fed[name] for name in self.inputs])
        for name, result in zip(self.outputs, results, strict=True):
            if not isinstance(result, Value):
                raise UnsupportedError(f"output {name!r} is not a tensor of real numbers")
            graph.add_node(Output(name=name), result, name=f"{name}/output")
        conversion.close_state()
        graph.prune()
        return graph


def read_template(file: File) -> TfliteTemplate:
    refuse_operators(
        (record.kind, subgraph.name_of(record))
        for subgraph in _subgraphs_in_use(file)
        for record in subgraph.operators
        if record.kind not in CONVERTERS and record.kind not in TFLITE_OPERATORS
    )
    main = file.subgraph(0)
    if not main.outputs:
        raise FileError("the model has no outputs")
    inputs = [main.tensors[index] for index in main.inputs]
    outputs: dict[str, TensorInfo] = {}
    for tensor in (main.tensors[index] for index in main.outputs):
        name = tensor.name
        while name in outputs:  # One tensor may be listed twice.
            name += f"_{len(outputs)}"
        outputs[name] = _open_info(tensor)
    return TfliteTemplate(
        file=file,
        inputs={tensor.name: _open_info(tensor) for tensor in inputs},
        outputs=outputs,
        stored_shapes={tensor.name: tensor.shape for tensor in inputs if None in tensor.signature},
    )


def _open_info(tensor: Tensor) -> TensorInfo:
    return tensor.info.with_shape(tensor.signature)


def _subgraphs_in_use(file: File) -> list[Subgraph]:
    """The first subgraph and all that it calls, checked not to call each other without end."""
    found: dict[int, Subgraph] = {}
    callees: dict[str, list[str]] = {}
    pending = [0]
    for index in pending:
        if index not in found:
            found[index] = file.subgraph(index)
            options = [record.options for record in found[index].operators]
            called = [each[name] for each in options for name in _SUBGRAPH_OPTIONS if name in each]
            callees[f"subgraph {index}"] = [""] * len(options) + [f"subgraph {n}" for n in called]
            pending += called
    check_calls("subgraph 0", callees)
    return list(found.values())
