"""python -m benchmarks.sweep [PATTERN] [--all-types] [--verbose]

Each case runs on one thread in every type that ONNX Runtime takes, and then with each of its
dimensions ten times larger. It lists the runs that are wrong, slow, or slow to compile.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np

import graphir as gi
from benchmarks.peers import Job, onnx_runtime
from benchmarks.sweep.cases import CASES
from benchmarks.sweep.operators import Case
from graphir.tensor import Array

MOST_SLOWDOWN = 3
MOST_COMPILE_SECONDS = 1.0
RACE_SECONDS, LEAST_ROUNDS = 0.02, 3
# Of the largest result. The peer's own sums and transforms are no closer than this.
TOLERANCES = {"float16": 2e-2, "float32": 2e-3, "float64": 2e-3}


@attrs.frozen
class Result:
    title: str
    ours: float
    theirs: float
    compile_seconds: float
    is_right: bool

    @property
    def slowdown(self) -> float:
        return self.ours / self.theirs

    @property
    def faults(self) -> list[str]:
        tests = {
            "differs": not self.is_right,
            "slow": self.slowdown > MOST_SLOWDOWN,
            "slow to compile": self.compile_seconds > MOST_COMPILE_SECONDS,
        }
        return [name for name, holds in tests.items() if holds]

    def __str__(self) -> str:
        times = f"{self.ours * 1e3:9.3f} {self.theirs * 1e3:9.3f} {self.slowdown:7.2f}"
        return f"{self.title:58} {times} {self.compile_seconds:9.2f}  {', '.join(self.faults)}"


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the cases' names")
    parser.add_argument("--all-types", action="store_true", help="grow every type, not the first")
    parser.add_argument("--verbose", action="store_true", help="list every run")
    arguments = parser.parse_args()
    print(f"{'':58} {'ours, ms':>9} {'peer, ms':>9} {'ratio':>7} {'compile, s':>9}")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        # A cache from an earlier sweep would hide the time that compiling takes.
        os.environ["GRAPHIR_CACHE_DIR"] = folder
        for case in CASES:
            if re.search(arguments.pattern, case.name):
                for result in sweep(case, Path(folder), arguments.all_types):
                    results.append(result)
                    if arguments.verbose or result.faults:
                        print(result, flush=True)
    faulty = sum(bool(each.faults) for each in results)
    mean = statistics.geometric_mean(each.slowdown for each in results)
    print(f"{len(results)} runs, {faulty} with a fault; geometric mean of the ratios {mean:.2f}")
    return int(faulty > 0)


def sweep(case: Case, folder: Path, all_types: bool) -> Iterator[Result]:
    for dtype in case.types:
        for sizes in case.sizes() if all_types or dtype == case.types[0] else [{}]:
            if (result := race(case, dtype, sizes, folder / "model.onnx")) is not None:
                yield result


def race(case: Case, dtype: str, sizes: Mapping[str, int], path: Path) -> Result | None:
    """None if the peer lacks the operator in this type."""
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    content, feeds = case.model(dtype, sizes)
    path.write_bytes(content)
    try:
        peer = onnx_runtime(Job(path, feeds, [], threads=1))
        expected = peer()
    except (errors.NotImplemented, errors.InvalidGraph, errors.Fail, errors.RuntimeException):
        if dtype == case.types[0]:
            raise
        return None
    began = time.process_time()
    model = gi.compile(content, ["cpu_simd"], threads=1)
    found = list(model.run(feeds).values())
    compile_seconds = time.process_time() - began
    ours, theirs = _least_times([lambda: model.run(feeds), peer])
    title = " ".join([case.name, dtype, *(f"{name}={size}" for name, size in sizes.items())])
    return Result(
        title, ours, theirs, max(compile_seconds - ours, 0), all(map(_agree, found, expected))
    )


def _least_times(calls: Sequence[Callable[[], object]]) -> list[float]:
    """In turns. Of a few short runs on one thread, the quickest is the least disturbed."""
    least, rounds = [float("inf")] * len(calls), 0
    deadline = time.thread_time() + RACE_SECONDS
    while rounds < LEAST_ROUNDS or time.thread_time() < deadline:
        for at, call in enumerate(calls):
            began = time.perf_counter()
            call()
            least[at] = min(least[at], time.perf_counter() - began)
        rounds += 1
    return least


def _agree(ours: Array, theirs: Array) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    sizes = np.abs(theirs.astype(float))
    largest = sizes.max(initial=0, where=np.isfinite(sizes))
    step = theirs.dtype.name in ("int8", "uint8")
    limit = TOLERANCES.get(theirs.dtype.name, 0) * largest + step
    return np.allclose(ours.astype(float), theirs.astype(float), 0, limit, equal_nan=True)


if __name__ == "__main__":
    raise SystemExit(main())
