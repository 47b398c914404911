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


def compare(path: Path, batch: int, seconds: float) -> None:
    """The file has one input, whose batch is open, so that a single sample will calibrate it."""
    backend, graph = ClBackend("gpu"), gi.load(path)
    ((name, info),) = graph.inputs.items()
    shape = (batch, *info.shape[1:])
    feeds = {name: np.random.default_rng(0).standard_normal(shape, np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        # With no bound on the error, no layer is left in float.
        small = gi.quantize(graph, [{name: feeds[name][:1]}], max_error=math.inf)
        gi.save(small, saved := Path(folder) / "int8.gir")
        codes = gi.compile(gi.load(saved, shapes={name: shape}), [backend])
    floats = gi.load(path, shapes={name: shape})
    models = {
        "float32": gi.compile(floats, [backend]),
        "float16": gi.compile(floats, [backend], precision="float16"),
        "int8": codes,
    }
    runs = {name: on_cl(model, feeds, backend) for name, model in models.items()}
    times = interleave({name: call for name, (call, _) in runs.items()}, seconds, least_rounds=5)
    _, expected = runs["float32"]
    print(f"{path.stem} at batch {batch} on {backend.queue.device.name}")
    for name, (_, result) in runs.items():
        error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        print(f"{name:<8} {statistics.median(times[name]) * 1e3:6.3f} ms, {error:.0e} from float32")


def main(
    file: Annotated[Path | None, typer.Argument(help="By default, timm's ResNet-50.")] = None,
    batch: int = 32,
    seconds: Annotated[float, typer.Option(help="How long to race.")] = 1.5,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if file is None:
            from benchmarks import gpu_models

            file = Path(folder) / "ResNet-50.onnx"
            gpu_models.export(*gpu_models.network("ResNet-50", 2), file, has_open_batch=True)
        compare(file, batch, seconds)


if __name__ == "__main__":
    typer.run(main)
