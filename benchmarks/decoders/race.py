"""Times a prompt and a step in every engine that has weights of one kind."""

import statistics
import timeit
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from benchmarks.decoders.engines import (
    Array,
    Engine,
    GenAi,
    LlamaCpp,
    OnnxRuntime,
    PlainRun,
    Stream,
)
from benchmarks.decoders.files import CACHE_BYTES_PER_TOKEN, PARAMETERS, Kind, gguf_file
from benchmarks.timing import interleave

PROMPT, LONG_CONTEXT = 256, 2048
_STEPS_BEFORE_REWINDING = 64
Rounds: TypeAlias = dict[str, list[float]]


class Result(NamedTuple):
    task: str
    file: str
    rounds: list[float]
    peer_rounds: Rounds
    bytes_read: float = 0

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)

    @property
    def peers(self) -> dict[str, float]:
        return {name: statistics.median(times) for name, times in self.peer_rounds.items()}

    @property
    def ratio(self) -> float:
        """The median over the rounds, against the peer for which that is least."""
        return min(float(np.median(np.divide(x, self.rounds))) for x in self.peer_rounds.values())


def bandwidth(threads: int) -> float:
    """Bytes a second, when each thread reads its part of more than any cache holds."""
    parts = np.ones((threads, (128 << 20) // threads), np.int32)
    with ThreadPoolExecutor(threads) as pool:
        times = timeit.repeat(lambda: list(pool.map(np.max, parts)), number=1, repeat=15)
    return parts.nbytes / min(times)


def race(
    folder: Path, kind: Kind, threads: int, ids: Array, rounds: int, long: bool
) -> Iterator[Result]:
    shared: dict[str, Engine] = {
        "llama.cpp": LlamaCpp(gguf_file(kind.gguf), threads),
        "llama.cpp, flash": LlamaCpp(gguf_file(kind.gguf), threads, flash_attention=True),
    }
    if file := next((each for each in kind.files if "genai" in each), None):
        shared["GenAI"] = GenAi(folder / file, threads)
    engines = dict(shared)
    for file in kind.files:
        engines[file] = Stream(folder / file, threads)
        engines[f"ONNX Runtime {file}"] = OnnxRuntime(folder / file, threads)
    _check_agreement(engines, ids[:PROMPT])

    def results(task: str, times: Rounds, bytes_read: float = 0) -> Iterator[Result]:
        for file in kind.files:
            peers = {name: times[name] for name in shared if name in times}
            peers["ONNX Runtime"] = times[f"ONNX Runtime {file}"]
            yield Result(task, file, times[file], peers, bytes_read)

    def steps(task: str, racers: Mapping[str, Engine], context: int) -> Iterator[Result]:
        for engine in racers.values():
            engine.truncate(min(engine.length, PROMPT))
            for start in range(engine.length, context, PROMPT):
                engine.feed(ids[start : start + PROMPT])
        times = _times(racers, partial(_step, ids, context), 2 * rounds, warm_up=True)
        read = PARAMETERS * kind.bytes_per_weight + context * CACHE_BYTES_PER_TOKEN
        return results(task, times, read)

    yield from results("prompt", _times(engines, partial(_prompt, ids), rounds, warm_up=False))
    yield from steps("step", engines, PROMPT)
    plain: dict[str, Engine] = {file: PlainRun(folder / file, threads) for file in kind.files}
    plain |= {name: each for name, each in engines.items() if isinstance(each, OnnxRuntime)}
    yield from steps("step by `run`", plain, PROMPT)
    if long:
        yield from steps(f"step after {LONG_CONTEXT:,}", engines, LONG_CONTEXT)


def _check_agreement(engines: Mapping[str, Engine], ids: Array) -> None:
    """Loosely, since each quantizes in its own way. It also warms them up."""
    first, *_ = logits = [each.feed(ids)[-1].copy() for each in engines.values()]
    for name, found in zip(engines, logits, strict=True):
        if not (likeness := np.corrcoef(first, found)[0, 1]) > 0.8:
            raise RuntimeError(f"{name} gives other logits: their correlation is {likeness:.2f}")


def _times(
    engines: Mapping[str, Engine], task: Callable[[Engine], None], rounds: int, warm_up: bool
) -> Rounds:
    calls = {name: partial(task, engine) for name, engine in engines.items()}
    return interleave(calls, 0, rounds, warm_up)


def _prompt(ids: Array, engine: Engine) -> None:
    engine.truncate(0)
    start = np.random.default_rng().integers(len(ids) - PROMPT)
    engine.feed(ids[start : start + PROMPT])


def _step(ids: Array, context: int, engine: Engine) -> None:
    if engine.length >= context + _STEPS_BEFORE_REWINDING:
        engine.truncate(context)
    engine.feed(ids[engine.length % len(ids)][None])
