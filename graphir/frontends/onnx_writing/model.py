"""The file as a whole: its inputs, outputs, state and notes."""

from pathlib import Path

import onnx
from onnx import helper

from graphir.errors import GraphError, UnsupportedError, error_context
from graphir.frontends.guessed_sizes import reopened
from graphir.frontends.onnx_writing.document import Document, described
from graphir.frontends.onnx_writing.products import keep_integers_narrow, scale_weights
from graphir.frontends.onnx_writing.writer import Writer
from graphir.graph import Graph
from graphir.graph.inference import check_reassigned
from graphir.graph.node import initial_value
from graphir.rewriting.rules import apply_rules
from graphir.tensor import DType


def write_onnx(graph: Graph, path: Path) -> None:
    """A state becomes an input with a default, and an output for what to feed it next."""
    with error_context(f"cannot save {path}"):
        document, model = _written(reopened(graph).copy())
    document.save(model, path)


def _written(graph: Graph) -> tuple[Document, onnx.ModelProto]:
    if not graph.outputs:
        raise GraphError("the graph has no output; give it one")
    check_reassigned(graph)
    apply_rules(graph, [keep_integers_narrow, scale_weights])
    inputs = graph.inputs | {name: start for name, (start, _) in graph.states.items()}
    outputs = graph.outputs
    for name in inputs.keys() & outputs.keys():
        if inputs[name] is not outputs[name]:
            raise UnsupportedError(
                f"in ONNX, an input and an output cannot both be called {name!r}"
            )
    computed = (y.info for node in graph if node.inputs for y in node.outputs)
    in_int8 = any(y.quantization and y.dtype is DType.INT8 for y in computed)
    document = Document([*inputs, *outputs], in_int8)
    for name, (start, end) in graph.states.items():
        document.add_constant(name, initial_value(start))
        outputs[document.new_name(f"{name}.next")] = end
    out = Writer(document, graph, {value: name for name, value in inputs.items()}, None)
    for name, value in inputs.items():
        out.sizes.read_from(name, value.shape)
    out.write_all()
    for name, value in outputs.items():
        if name not in inputs:
            out.export(name, out.name(value))
    taken, given = (
        [described(name, x.info) for name, x in side.items()] for side in (inputs, outputs)
    )
    opsets = [helper.make_opsetid("", document.opset)]
    model = helper.make_model(
        helper.make_graph(out.nodes, "graph", taken, given),
        producer_name="graphir",
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
    )
    helper.set_model_props(model, graph.metadata)
    return document, model
