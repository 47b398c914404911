"""The other runtimes, each set up for latency and called in its fastest ordinary way."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphir.tensor import Array

# The peers must not phone home.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

Call: TypeAlias = Callable[[], Sequence[Array]]
"""Runs a model on the job's inputs, and returns its outputs in the job's order."""


@attrs.frozen
class Job:
    path: Path
    inputs: Mapping[str, Array]
    outputs: Sequence[str]
    threads: int


def onnx_runtime(job: Job) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(job.path, options, ["CPUExecutionProvider"])
    return lambda: session.run(job.outputs, job.inputs)


def openvino(job: Job, precision: str = "f32") -> Call:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(job.path)
    ports = _by_name(model.inputs, list(job.inputs))
    model.reshape({port: list(x.shape) for port, x in zip(ports, job.inputs.values(), strict=True)})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": job.threads,
        # Left alone, it computes in bfloat16 wherever the CPU can.
        "INFERENCE_PRECISION_HINT": precision,
    }
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    # Writing to the request's own tensors skips the slow dispatch of `infer(inputs)`.
    inputs, outputs = (
        [request.get_tensor(port) for port in _by_name(found, list(names))]
        for found, names in [(compiled.inputs, job.inputs), (compiled.outputs, job.outputs)]
    )
    feeds = [(tensor.data, x) for tensor, x in zip(inputs, job.inputs.values(), strict=True)]

    def call() -> list[Array]:
        for buffer, x in feeds:
            np.copyto(buffer, x)
        request.infer(share_outputs=True)
        return [tensor.data for tensor in outputs]

    return call


def _by_name(ports: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """OpenVINO's ports in the order of `names`, or in its own if it has renamed some."""
    known = {name: port for port in ports for name in port.get_names()}
    return [known[name] for name in names] if known.keys() >= set(names) else list(ports)


def litert(job: Job, reference_kernels: bool = False) -> Call:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference_kernels else OpResolverType.AUTO
    interpreter = Interpreter(
        model_path=str(job.path), num_threads=job.threads, experimental_op_resolver_type=kernels
    )
    feeds = []
    for detail, x in zip(interpreter.get_input_details(), job.inputs.values(), strict=True):
        if tuple(detail["shape"]) != x.shape:
            interpreter.resize_tensor_input(detail["index"], x.shape)
        feeds.append((detail["index"], x))
    interpreter.allocate_tensors()
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> list[Array]:
        for index, x in feeds:
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call


PEERS: dict[str, dict[str, Callable[[Job], Call]]] = {
    ".onnx": {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino},
    ".tflite": {"LiteRT": litert, "OpenVINO": openvino},
}
"""The runtimes that read each kind of file. The first is its home, which gives the right answer."""
