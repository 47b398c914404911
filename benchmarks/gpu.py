"""Races the cl backend with PyTorch and cuDNN on an NVIDIA GPU: `python -m benchmarks.gpu`.

Both have their inputs and outputs on the device, and each call waits for its result.
"""

import itertools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import numpy as np
import onnx
import pyopencl.array
import typer

import graphir as gi
from benchmarks.architectures import Architecture, mobilenet_v2, resnet50
from benchmarks.files import build
from benchmarks.timing import interleave
from graphir.backends.cl import ClBackend
from graphir.tensor import Array

Precision: TypeAlias = Literal["float32", "float16"]

ARCHITECTURES = (resnet50, mobilenet_v2)
BATCHES = (1, 32)
# The largest error allowed against PyTorch's float32 result, as a share of that result's norm.
TOLERANCES: dict[Precision, float] = {"float32": 1e-4, "float16": 1e-2}


def network(architecture: Architecture, batch: int) -> onnx.ModelProto:
    model = build(architecture)
    del model.graph.value_info[:]
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = batch
    return model


def load(model: onnx.ModelProto) -> gi.Graph:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder) / "network.onnx")
        return gi.load(path)


def on_cl(
    graph: gi.Graph, images: Array, precision: Precision, backend: ClBackend
) -> tuple[Callable[[], None], Array]:
    """A call to time, and what it gives."""
    model, queue = gi.compile(graph, backends=[backend], precision=precision), backend.queue
    ((name, info),) = model.outputs.items()
    inputs = dict.fromkeys(model.inputs, pyopencl.array.to_device(queue, images))
    out = {name: pyopencl.array.empty(queue, info.shape, np.float32)}

    def call() -> None:
        model.run(inputs, out=out)
        queue.finish()

    call()
    return call, out[name].get()


def main(
    seconds: Annotated[float, typer.Option(help="How long to race each case.")] = 2.0,
    tuning_level: Annotated[int, typer.Option(min=0, max=3, help="0 keeps the default tiles.")] = 0,
) -> None:
    from benchmarks.gpu_torch import TorchRunner, description

    backend, ratios = ClBackend("gpu", tuning_level=tuning_level), []
    print(f"{description()}; graphir on {backend.queue.device.name}")
    print("model         batch  type     PyTorch ms  graphir ms  ratio  PyTorch's error  ours")
    for architecture, batch in itertools.product(ARCHITECTURES, BATCHES):
        model = network(architecture, batch)
        images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
        peers = {precision: TorchRunner(model, images, precision) for precision in TOLERANCES}
        graph, expected = load(model), peers["float32"].result()
        for precision, peer in peers.items():
            call, result = on_cl(graph, images, precision, backend)
            their_error, error = (
                np.linalg.norm(each - expected) / np.linalg.norm(expected)
                for each in (peer.result(), result)
            )
            if not error <= TOLERANCES[precision]:
                raise SystemExit(f"{architecture.__name__} in {precision} is off by {error:.1e}")
            times = interleave({"PyTorch": peer, "graphir": call}, seconds, least_rounds=5)
            theirs, ours = (statistics.median(each) * 1e3 for each in times.values())
            ratios.append(theirs / ours)
            print(
                f"{architecture.__name__:<13} {batch:>5}  {precision}  {theirs:10.3f}  "
                f"{ours:10.3f}  {ratios[-1]:5.2f}  {their_error:15.0e}  {error:.0e}"
            )
    mean = statistics.geometric_mean(ratios)
    print(
        f"PyTorch's time over graphir's: {mean:.2f} in geometric mean, {min(ratios):.2f} at worst"
    )


if __name__ == "__main__":
    typer.run(main)
