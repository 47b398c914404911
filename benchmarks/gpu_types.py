"""Times one network on cl in float32, float16 and int8: `python -m benchmarks.gpu_types`."""

import math
import statistics
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import graphir as gi
from benchmarks.gpu import on_cl
from benchmarks.timing import interleave
from graphir.backends.cl import ClBackend


def compare(path: Path, seconds: float) -> None:
    backend, graph, rng = ClBackend("gpu"), gi.load(path), np.random.default_rng(0)
    feeds = {name: rng.standard_normal(x.shape, np.float32) for name, x in graph.inputs.items()}
    models = {
        "float32": gi.compile(graph, [backend]),
        "float16": gi.compile(graph, [backend], precision="float16"),
        # With no bound on the error, no layer is left in float.
        "int8": gi.compile(gi.quantize(graph, [feeds], max_error=math.inf), [backend]),
    }
    runs = {name: on_cl(model, feeds, backend) for name, model in models.items()}
    times = interleave({name: call for name, (call, _) in runs.items()}, seconds, least_rounds=5)
    _, expected = runs["float32"]
    print(f"{path.stem} on {backend.queue.device.name}")
    for name, (_, result) in runs.items():
        error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        print(f"{name:<8} {statistics.median(times[name]) * 1e3:6.3f} ms, {error:.0e} from float32")


def main(
    file: Annotated[Path | None, typer.Argument(help="By default, ResNet-50 at batch 32.")] = None,
    seconds: Annotated[float, typer.Option(help="How long to race.")] = 1.5,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if file is None:
            from benchmarks import gpu_models

            file = Path(folder) / "ResNet-50-32.onnx"
            gpu_models.export(*gpu_models.network("ResNet-50", 32), file)
        compare(file, seconds)


if __name__ == "__main__":
    typer.run(main)
