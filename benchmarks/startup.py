"""Measures start-up beside each model's home runtime, and the cost of a call and of a new shape.

Each figure comes from fresh processes at 2 threads, with the files in the system's page cache.
"""

import argparse
import compileall
import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

import graphir as gi
from graphir.tensor import Array

T = TypeVar("T")


def in_fresh_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


class Subject(NamedTuple):
    path: Path
    inputs: str
    """As JSON: the shape and the type of each."""

    @staticmethod
    def of(path: Path) -> "Subject":
        """One item of 16 tokens, and an empty cache."""
        from graphir.frontends.loading import read_template

        inputs = {}
        for name, info in read_template(path).inputs.items():
            length = 0 if name.startswith("past_key_values") else 16
            shape = [size or (length if axis else 1) for axis, size in enumerate(info.shape)]
            inputs[name] = shape, str(info.dtype)
        return Subject(path, json.dumps(inputs))

    def start(self, runtime: str, **environment: str) -> "subprocess.Popen[str]":
        script = Path(__file__).with_name("first_answer.py")
        return subprocess.Popen(
            [sys.executable, "-P", script, runtime, self.path, self.inputs],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | environment,
        )

    def first_answer(self, runtime: str = "graphir", **environment: str) -> tuple[float, int]:
        """The seconds until then, and the peak memory in bytes."""
        seconds, peak = json.loads(self.start(runtime, **environment).communicate()[0])
        return seconds, peak


def find_subjects(given: dict[str, Path]) -> dict[str, Subject]:
    from benchmarks.architectures import one_layer, resnet50
    from benchmarks.files import MINILM, MINILM_FILES, fetch, model_file

    paths = {
        "one layer": model_file(one_layer),
        "ResNet-50": model_file(resnet50),
        "MiniLM": fetch(MINILM, MINILM_FILES["minilm"]),
    }
    return {name: Subject.of(path) for name, path in (paths | given).items()}


def medians(trials: Mapping[str, Callable[[], tuple[float, int]]], rounds: int) -> dict[str, Array]:
    """The trials take turns."""
    results = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: np.median([each[name] for each in results], axis=0) for name in trials}


def report_warm(subjects: dict[str, Subject], rounds: int) -> None:
    ratios = []
    for name, subject in subjects.items():
        peer = "litert" if subject.path.suffix == ".tflite" else "onnxruntime"
        subject.first_answer()
        trials = {each: partial(subject.first_answer, each) for each in ("graphir", peer)}
        ours, theirs = medians(trials, rounds).values()
        ratios.append(ours / theirs)
        print(
            f"{name}, warm: {ours[0]:.3f} s, {ours[1] / 1e6:.0f} MB; "
            f"{peer}: {theirs[0]:.3f} s, {theirs[1] / 1e6:.0f} MB"
        )
    seconds, memory = np.exp(np.log(ratios).mean(axis=0))
    print(f"geometric mean of ours over theirs: time {seconds:.2f}, peak memory {memory:.2f}")


def report_cold(large: Subject, small: Subject, before: Path | None, rounds: int) -> None:
    def cold(subject: Subject, **environment: str) -> tuple[float, int]:
        with tempfile.TemporaryDirectory() as cache:
            return subject.first_answer(GRAPHIR_CACHE_DIR=cache, **environment)

    trials = {"now": partial(cold, large)}
    if before:
        compileall.compile_dir(before / "graphir", quiet=1)
        trials["before"] = partial(cold, large, PYTHONPATH=str(before))
    found = medians(trials, rounds)
    (seconds, peak), (_, baseline) = found["now"], cold(small)
    print(
        f"ResNet-50, cold: {seconds:.2f} s; peak memory {(peak - baseline) / 1e6:.0f} MB above a "
        f"one-layer model's, {(peak - baseline) / large.path.stat().st_size:.2f} times its file"
    )
    if before:
        print(f"  {seconds / found['before'][0]:.2f} of the {found['before'][0]:.2f} s of {before}")


def report_sharing(large: Subject, small: Subject) -> None:
    def proportional_bytes(subject: Subject) -> int:
        subject.first_answer()
        servers = [subject.start("graphir") for _ in range(4)]
        for server in servers:
            assert server.stdout and server.stdout.readline()
        texts = [Path(f"/proc/{server.pid}/smaps_rollup").read_text() for server in servers]
        for server in servers:
            server.communicate()
        return sum(1024 * int(text.split("Pss:")[1].split()[0]) for text in texts)

    extra = proportional_bytes(large) - proportional_bytes(small)
    print(
        f"ResNet-50, four processes: {extra / 1e6:.0f} MB of proportional set size above four "
        f"one-layer models', {extra / large.path.stat().st_size:.2f} times its file"
    )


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="more ONNX or TFLite files to start")
    parser.add_argument("--before", type=Path, help="another checkout, to race a cold start with")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    # As an installation does, whatever PYTHONDONTWRITEBYTECODE says.
    compileall.compile_dir(Path(gi.__file__).parent, quiet=1)
    subjects = in_fresh_process(find_subjects, {str(path): path for path in options.models})
    small = subjects.pop("one layer")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GRAPHIR_CACHE_DIR"] = cache
        report_warm(subjects, options.rounds)
        report_cold(subjects["ResNet-50"], small, options.before, options.rounds)
        if sys.platform == "linux":
            report_sharing(subjects["ResNet-50"], small)
        for form, seconds in in_fresh_process(call_costs, small.path).items():
            print(f"one-layer model, {form}: {seconds * 1e6:.2f} µs")
        times, growth = in_fresh_process(new_lengths)
        print(
            f"MiniLM, 100 new lengths: {statistics.median(times):.3f} s for each, "
            f"{max(times):.3f} s at most; memory grows by {growth:.0%}"
        )


if __name__ == "__main__":
    main()
