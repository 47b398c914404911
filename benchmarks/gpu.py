"""Races cl with PyTorch on an NVIDIA GPU, in float16: `python -m benchmarks.gpu`.

graphir reads the file that PyTorch's exporter writes. The peer is the faster of eager PyTorch and
`torch.compile`. All keep their inputs and outputs on the device, and each call waits for its
result. Every case compiles in a process of its own, and then they race one at a time.
"""

import itertools
import multiprocessing
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyopencl.array
import typer

import graphir as gi
from benchmarks.timing import interleave
from graphir.backends.cl import ClBackend
from graphir.tensor import Array

GROUPS = {
    "tuned on": ("ResNet-50", "MobileNetV2", "ConvNeXt-tiny", "ViT-base", "BERT-base"),
    "whose launches were studied": ("EfficientNet-B0", "Swin-tiny", "GPT-2"),
    "never looked at": ("Mixer-base", "Inception-v3", "DistilBERT"),
}
BATCHES = (1, 32)
TOLERANCE = 1e-2
"""The largest error against PyTorch's float32 result, as a share of that result's norm."""


class Outcome(NamedTuple):
    """Times are in ms."""

    eager: float
    compiled: float
    ours: float
    their_error: float
    error: float
    devices: str

    @property
    def ratio(self) -> float:
        return min(self.eager, self.compiled) / self.ours


def on_cl(
    model: gi.Model, feeds: Mapping[str, Array], backend: ClBackend
) -> tuple[Callable[[], object], Array]:
    """A call to time, which returns once its result is there, and that result."""
    ((name, info),) = model.outputs.items()
    inputs = {key: pyopencl.array.to_device(backend.queue, x) for key, x in feeds.items()}
    out = {name: pyopencl.array.empty(backend.queue, info.shape, info.dtype.numpy)}
    model.run(inputs, out=out)
    return lambda: model.run(inputs, out=out), out[name].get()


class Case:
    def __init__(self, name: str, batch: int, folder: Path, tuning_level: int) -> None:
        from benchmarks import gpu_models, gpu_torch

        module, inputs = gpu_models.network(name, batch)
        if not (path := folder / f"{name}-{batch}.onnx").exists():
            gpu_models.export(module, inputs, path)
        backend = ClBackend("gpu", tuning_level=tuning_level)
        model = gi.compile(path, backends=[backend], precision="float16")
        feeds = {key: x.numpy() for key, x in zip(model.inputs, inputs, strict=True)}
        self._call, self._result = on_cl(model, feeds, backend)
        self._expected = gpu_torch.float32_result(module, inputs)
        self._eager = gpu_torch.TorchRunner(module, inputs, compiled=False)
        self._compiled = gpu_torch.TorchRunner(module, inputs, compiled=True)
        self._devices = f"{gpu_torch.description()}; graphir on {backend.queue.device.name}"

    def race(self, seconds: float) -> Outcome:
        self._eager.capture()
        self._compiled.capture()
        calls: dict[str, Callable[[], object]]
        calls = {"eager": self._eager, "compiled": self._compiled, "graphir": self._call}
        times = interleave(calls, seconds, least_rounds=5)
        eager, compiled, ours = (statistics.median(each) * 1e3 for each in times.values())
        errors = self._error(self._compiled.result()), self._error(self._result)
        return Outcome(eager, compiled, ours, *errors, self._devices)

    def _error(self, result: Array) -> float:
        return float(np.linalg.norm(result - self._expected) / np.linalg.norm(self._expected))


_own_case: list[Case] = []


def _prepare(*arguments: Any) -> None:
    _own_case.append(Case(*arguments))


def _race(seconds: float) -> Outcome:
    return _own_case[0].race(seconds)


def race(
    models: Sequence[str], folder: Path, seconds: float, tuning_level: int
) -> dict[tuple[str, int], Outcome]:
    """Prints each outcome as it comes. A case that fails or is wrong is left out."""
    outcomes, spawn = {}, multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {
            case: stack.enter_context(ProcessPoolExecutor(1, spawn))
            for case in itertools.product(models, BATCHES)
        }
        jobs = [w.submit(_prepare, *case, folder, tuning_level) for case, w in workers.items()]
        failures = [job.exception() for job in jobs]
        print("model            batch  eager ms  compiled ms  graphir ms  ratio  its error   ours")
        for ((name, batch), worker), failure in zip(workers.items(), failures, strict=True):
            if failure or (failure := (job := worker.submit(_race, seconds)).exception()):
                print(f"{name:<16} {batch:>5}  failed: {failure!r}")
                continue
            each = job.result()
            print(
                f"{name:<16} {batch:>5}  {each.eager:8.3f}  {each.compiled:11.3f}  "
                f"{each.ours:10.3f}  {each.ratio:5.2f}  {each.their_error:9.0e}  {each.error:.0e}"
            )
            if each.error <= TOLERANCE:
                outcomes[name, batch] = each
    return outcomes


def main(
    models: Annotated[list[str] | None, typer.Argument(help="Also any name in timm.")] = None,
    seconds: Annotated[float, typer.Option(help="How long to race each case.")] = 1.5,
    tuning_level: Annotated[int, typer.Option(min=0, max=3, help="0 keeps the default tiles.")] = 0,
    folder: Annotated[Path | None, typer.Option(help="Keeps the exported files.")] = None,
) -> None:
    models = models or [*itertools.chain(*GROUPS.values())]
    with tempfile.TemporaryDirectory() as temporary:
        outcomes = race(models, folder or Path(temporary), seconds, tuning_level)
    print(*{each.devices for each in outcomes.values()})
    for title, group in GROUPS.items():
        ratios = [each.ratio for (name, _), each in outcomes.items() if name in group]
        if ratios:
            print(
                f"PyTorch's time over graphir's, in {len(ratios)} cases {title}: "
                f"{statistics.geometric_mean(ratios):.2f} in geometric mean, "
                f"{min(ratios):.2f} at worst"
            )
    if missing := len(models) * len(BATCHES) - len(outcomes):
        raise SystemExit(f"{missing} cases failed, or were off by more than {TOLERANCE}")


if __name__ == "__main__":
    typer.run(main)
