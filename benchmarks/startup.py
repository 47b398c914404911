"""Measures compile time, memory, and the cost of a call and of a new shape, in fresh processes."""

import multiprocessing
import os
import resource
import statistics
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
    return seconds, peak_bytes()


def peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def new_lengths() -> tuple[list[float], float]:
    """What MiniLM's first call takes at each of 100 lengths, and how its memory grows over them."""
    from benchmarks.files import MINILM, MINILM_FILES, fetch

    model = gi.compile(fetch(MINILM, MINILM_FILES["minilm"]))

    def first_call(tokens: int) -> float:
        feeds = dict.fromkeys(model.inputs, np.ones((1, tokens), np.int64))
        start = time.perf_counter()
        model.run(feeds)
        return time.perf_counter() - start

    first_call(16)
    before = resident_bytes()
    return [first_call(tokens) for tokens in range(17, 117)], resident_bytes() / before - 1


def resident_bytes() -> int:
    """Or the peak so far, where the system does not say."""
    statm = Path("/proc/self/statm")
    if not statm.exists():
        return peak_bytes()
    return int(statm.read_text().split()[1]) * resource.getpagesize()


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
        times, growth = in_fresh_process(new_lengths)
        print(
            f"MiniLM, 100 new lengths: {statistics.median(times):.3f} s for each, "
            f"{max(times):.3f} s at most; memory grows by {growth:.0%}"
        )


if __name__ == "__main__":
    main()
