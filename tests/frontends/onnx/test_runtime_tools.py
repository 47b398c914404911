"""Trained models as ONNX Runtime's optimiser and quantizer write them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import graphir as gi
from tests.frontends.onnx.files import assert_agree, runtime_session


def optimise(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(target), 3
    onnxruntime.InferenceSession(source, options)


def quantize(source, target):
    quantization.quantize_dynamic(source, target, per_channel=True, reduce_range=True)


@pytest.mark.parametrize(
    ("name", "tools", "operators", "share"),
    [
        ("mnist_opset8", [optimise], {"FusedConv"}, 1e-5),
        ("ultraface_rfb320_opset9", [optimise], {"FusedConv"}, 1e-5),
        ("dtln_stage1_opset11", [quantize, optimise], {"DynamicQuantizeLSTM"}, 0.02),
    ],
)
def test_what_the_tools_write_runs(name, tools, operators, share, shared, tmp_path):
    path = shared / "models" / "onnx" / f"{name}.onnx"
    for tool in tools:
        tool(path, path := tmp_path / f"{tool.__name__}.onnx")
    model, rng = gi.compile(path, ["cpu_simd"]), np.random.default_rng(0)
    feeds = {name: rng.random(info.shape, np.float32) for name, info in model.inputs.items()}

    assert operators <= {node.op_type for node in onnx.load(path).graph.node}
    assert_agree(model.run(feeds), runtime_session(path).run(None, feeds), share)
