"""One model on every engine: checks the outputs, then times the calls."""

import math
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress

import attrs
import numpy as np

import graphir as gi
from benchmarks.cases import Case, group_of
from benchmarks.peers import PEERS, Call, Job, litert
from benchmarks.timing import interleave, keep_affinity
from graphir.backends.base import Precision
from graphir.layers import DetectionPostProcess
from graphir.tensor import Array
from graphir.tools import costs
from graphir.tools.subject import graph_and_inputs

US = "graphir"
FLOAT32_TOLERANCE = 1e-4
COARSE_TOLERANCE = 0.15
# ONNX Runtime's sigmoid moves in steps of 2**-24, which is much of a score that is near 0.
SMALLEST_ERROR = 2.0**-22


@attrs.define
class Result:
    model: str
    group: str
    threads: int
    operations: int
    rounds: dict[str, list[float]]
    """Each engine's seconds for a call, in each round."""
    needs_ref: bool
    faults: dict[str, str]
    """The engines whose answers do not count, and why."""

    def seconds(self, engine: str) -> float:
        return statistics.median(self.rounds[engine])

    @property
    def fastest_peer(self) -> str:
        return min(self.rounds.keys() - {US}, key=self.seconds)

    @property
    def ratio(self) -> float:
        """The fastest peer's time over ours."""
        pairs = zip(self.rounds[self.fastest_peer], self.rounds[US], strict=True)
        return statistics.median(theirs / ours for theirs, ours in pairs)

    @property
    def counts(self) -> bool:
        return not self.needs_ref and US not in self.faults


def race(case: Case, threads: int, seconds: float, precision: Precision = "float32") -> Result:
    path = case.path
    model = gi.compile(path, threads=threads, precision=precision)
    inputs = case.inputs(model.inputs)
    graph, _ = graph_and_inputs(path, inputs)
    job = Job(path, inputs, list(model.outputs), threads)

    (home, start_home), *others = PEERS[path.suffix].items()
    calls: dict[str, Call] = {US: lambda: list(model.run(inputs).values()), home: start_home(job)}
    answers = {name: _copies(call()) for name, call in calls.items()}
    faults = {}
    for name, start in others:
        try:
            with keep_affinity():
                call = start(job)
                answers[name], calls[name] = _copies(call()), call
        except Exception:
            faults[name] = "cannot run it"
    faults |= _wrong_answers(job, calls, answers, home, graph)

    needs_ref = "ref" in model.placement.values()
    peers = {name: call for name, call in calls.items() if name != US and name not in faults}
    contenders = {US: lambda: model.run(inputs), **peers}
    rounds = interleave(contenders, *((0, 1) if needs_ref else (seconds, 3)))
    return Result(case.name, group_of(graph), threads, operations(graph), rounds, needs_ref, faults)


def _copies(arrays: Sequence[Array]) -> list[Array]:
    return [np.array(y) for y in arrays]


def _sorted(detections: Sequence[Array]) -> list[Array]:
    return [np.sort(y, axis=min(y.ndim - 1, 1)) for y in detections]


def _wrong_answers(
    job: Job, calls: Mapping[str, Call], answers: dict[str, list[Array]], home: str, graph: gi.Graph
) -> dict[str, str]:
    coarse = is_coarse(graph)
    # Coarse scores tie often, and then detections come in any order.
    unordered = coarse and any(isinstance(node.layer, DetectionPostProcess) for node in graph)

    def error_of(found: Sequence[Array]) -> float:
        sides = (_sorted(side) if unordered else side for side in (found, answers[home]))
        return error(next(sides), next(sides), coarse)

    def errors() -> dict[str, float]:
        return {name: error_of(found) for name, found in answers.items()}

    tolerance = COARSE_TOLERANCE if coarse else FLOAT32_TOLERANCE
    if coarse and job.path.suffix == ".tflite":
        # Noise makes some models so unsure that LiteRT's two sets of kernels differ widely.
        with suppress(RuntimeError):
            reference = litert(job, reference_kernels=True)()
            tolerance = max(tolerance, 1.5 * error_of(reference))
    if not coarse and any(e > tolerance for name, e in errors().items() if name != US):
        # The peers disagree. A model made for pixels up to 255 may see only black in our inputs,
        # and give scores so near 0 that they are mostly rounding error.
        for x in job.inputs.values():
            if x.dtype.kind == "f":
                x *= 255
        with keep_affinity():
            answers = {name: _copies(call()) for name, call in calls.items()}
    return {name: f"is off by {e:.1e}" for name, e in errors().items() if e > tolerance}


def is_coarse(graph: gi.Graph) -> bool:
    """Whether it rounds to 8 or 16 bits on the way, which no two runtimes do alike."""
    return any(
        value.info.quantization or (value.info.dtype.is_float and value.info.dtype.itemsize < 4)
        for node in graph
        for value in node.outputs
    )


def error(found: Sequence[Array], expected: Sequence[Array], coarse: bool) -> float:
    """The largest error in any output, as a share of that output's range.

    In a coarse model one rounding can flip a class or a box, so there it is the root mean square
    error, as a share of the output's standard deviation.
    """
    if [y.shape for y in found] != [y.shape for y in expected]:
        return math.inf
    shares = [0.0]
    for ours, theirs in zip(found, expected, strict=True):
        if np.array_equal(ours, theirs):
            continue
        right = theirs.astype(np.float64)
        errors = np.abs(ours.astype(np.float64) - right)
        errors[errors <= SMALLEST_ERROR] = 0
        if coarse:
            size, spread = math.sqrt(np.mean(errors**2)), right.std()
        else:
            size, spread = errors.max(), np.ptp(right)
        shares.append(size / (spread or np.abs(right).max() or 1))
    return math.inf if np.isnan(shares).any() else max(shares)


def operations(graph: gi.Graph) -> int:
    """The multiplications and additions of its convolutions and products, by the direct method."""
    return sum(map(costs.operations, graph))
