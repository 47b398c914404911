"""Measures compile time, peak memory and the cost of a call, each in a fresh process."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

import graphir as gi

T = TypeVar("T")


def in_fresh_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_models() -> tuple[Path, Path]:
    # Imported here, or measured processes would find onnx already loaded.
    from benchmarks.architectures import one_layer, resnet50
    from benchmarks.files import model_file

    return model_file(one_layer), model_file(resnet50)


def compile_and_run(path: Path) -> tuple[float, int]:
    """The seconds that compiling takes, and the peak memory in bytes after one call."""
    start = time.perf_counter()
    model = gi.compile(path)
    seconds = time.perf_counter() - start
    model(*(np.ones(info.shape, info.dtype) for info in model.inputs.values()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak if sys.platform == "darwin" else peak * 1024


def call_costs(path: Path) -> dict[str, float]:
    model = gi.compile(path)
    ((name, info),) = model.inputs.items()
    x = np.ones(info.shape, info.dtype)
    calls = {"model(x)": lambda: model(x), "model.run({name: x})": lambda: model.run({name: x})}
    return {
        form: min(timeit.repeat(call, number=2000, repeat=20)) / 2000
        for form, call in calls.items()
    }


def main() -> None:
    # A child's peak memory starts from its parent's, so this process stays small.
    small, large = in_fresh_process(write_models)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GRAPHIR_CACHE_DIR"] = cache
        _, baseline = in_fresh_process(compile_and_run, small)
        for state in ("cold", "from the disk cache"):
            seconds, peak = in_fresh_process(compile_and_run, large)
            extra = peak - baseline
            print(
                f"ResNet-50, {state}: compiles in {seconds:.2f} s; peak memory {extra / 1e6:.0f} MB"
                f" above a one-layer model's, {extra / large.stat().st_size:.2f} times its file"
            )
        for form, seconds in in_fresh_process(call_costs, small).items():
            print(f"one-layer model, {form}: {seconds * 1e6:.2f} µs")


if __name__ == "__main__":
    main()
