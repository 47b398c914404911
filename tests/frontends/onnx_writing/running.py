"""Writes a graph, checks the file, and runs it in ONNX Runtime."""

from functools import cache

import attrs
import numpy as np
import onnx
import onnxruntime

import graphir as gi
from graphir.passes import default_passes
from graphir.passes.interpreter import every_tensor
from graphir.testing import assert_close
from tests.frontends.onnx.files import parse

# The integer LSTMs round their gates to 16 bits, and a step of their cell is as fine.
CELL_STEPS = 64


def written(graph, folder):
    gi.save(graph, path := folder / "written.onnx")
    onnx.checker.check_model(path, full_check=True)
    return path


@cache
def runtime_saturates():
    """Without VNNI, its products of codes add pairs in 16 bits."""
    text = "(uint8[1, 2] x) => (y) { y = MatMulInteger(x, w) }"
    model = parse(text, w=np.full((2, 1), 127, np.int8))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": np.full((1, 2), 255, "u1")})[0].item() != 2 * 255 * 127


def in_runtime(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.disable_quant_qdq", str(int(runtime_saturates())))
    # By default it rounds the input of block-quantized weights to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "0")
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def on_ref(graph, feeds):
    return gi.compile(graph, ["ref"]).run(feeds)


def rounding_as_onnx(graph):
    """ONNX has one rule for rounding, and TFLite's is a step from it now and then."""
    graph = graph.copy()
    for node in graph:
        if hasattr(node.layer, "rounding"):
            node.layer = attrs.evolve(node.layer, rounding="half_even")
    return graph


def optimised(graph):
    graph = graph.copy()
    for each in default_passes():
        each(graph)
    return graph


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def assert_each_layer_agrees(graph, feeds, folder):
    """On the runtime's own inputs: deep models amplify a code that is a step off."""
    graph, names = rounding_as_onnx(graph), {}
    for value in [y for node in graph if node.inputs for y in node.outputs]:
        names[value] = f"tensor {len(names)}"
        graph.add_node(gi.layers.Output(name=names[value]), value)
    results = in_runtime(written(graph, folder), feeds)

    def checked(value, expected):
        found, is_cell = results[names[value]], isinstance(value.node.layer, gi.layers.Recurrent)
        steps = (
            CELL_STEPS
            if is_cell and found.dtype == np.int16
            else int(bool(value.info.quantization))
        )
        assert_close({value.name: found}, {value.name: expected}, steps=steps)
        return found

    every_tensor(graph, feeds, checked)
