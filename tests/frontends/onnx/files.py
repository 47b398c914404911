"""Writes small ONNX files, and runs them in graphir and in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import graphir as gi


def parse(text, opset=18, ir_version=10, **weights):
    """A model from ONNX's text syntax: `(float[2] x) => (float[2] y) { y = Relu(x) }`."""
    imports = f'"": {opset}, "local": 1, "com.microsoft": 1'
    header = f"<ir_version: {ir_version}, opset_import: [{imports}]>"
    model = onnx.parser.parse_model(f"{header} main {text}")
    stored = (numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    model.graph.initializer.extend(stored)
    return model


def one_operator(operator, x, *weights, opset=18, outputs=1, **attributes):
    """A model that feeds `x`, and then the constant `weights`, to one operator."""
    domain, _, name = operator.rpartition(".")
    names = ["" if w is None else f"w{at}" for at, w in enumerate(weights)]
    results = [f"y{at}" for at in range(outputs)]
    stored = {name: w for name, w in zip(names, weights, strict=True) if name}
    model = parse("() => () {}", opset, **stored)
    graph, code = model.graph, helper.np_dtype_to_tensor_dtype(x.dtype)
    graph.node.append(helper.make_node(name, ["x", *names], results, domain=domain, **attributes))
    graph.input.append(helper.make_tensor_value_info("x", code, x.shape))
    graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    return model


def save(folder, model):
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def on_ref(folder, model, **options):
    return gi.compile(save(folder, model), backends=["ref"], **options)


def runtime_session(source):
    """ONNX Runtime on the operators as written: its integer fusions saturate on some CPUs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(source, options)


def assert_agree(results, expected, share=1e-5, floor=0, steps=0):
    """Floats agree within a share of their range or `floor`, and integers within some steps."""
    for y, wanted in zip(results.values(), expected, strict=True):
        assert (y.shape, y.dtype) == (wanted.shape, wanted.dtype)
        is_float = wanted.dtype.kind == "f"
        limit = max(share * float(np.abs(wanted).max(initial=0)), floor) if is_float else steps
        np.testing.assert_allclose(y.astype(float), wanted.astype(float), rtol=0, atol=limit)


def assert_matches_runtime(folder, model, feeds, **tolerance):
    expected = runtime_session(model.SerializeToString()).run(None, feeds)
    assert_agree(on_ref(folder, model).run(feeds), expected, **tolerance)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def floats(*numbers):
    return np.array(numbers, np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)
