"""Times each layer of a model, as it really runs."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from graphir.backends import Handles, Workload
from graphir.backends.inspection import Span
from graphir.tensor import Array
from graphir.tools.compiled import Compiled, compile_for_inspection
from graphir.tools.costs import operations, traffic
from graphir.tools.peak import copy_peak, fma_peak
from graphir.tools.subject import Inputs, ModelSource, graph_and_inputs

_MOST_RUNS = 200


@attrs.frozen(kw_only=True)
class LayerTime:
    name: str
    kind: str
    origins: tuple[str, ...]
    backend: str
    shapes: str
    seconds: float
    operations: int
    bytes: int


@attrs.frozen(kw_only=True)
class Profile:
    layers: list[LayerTime]
    seconds: float
    runs: int
    threads: int
    peak_flops: float
    peak_bytes: float
    spans: list[Span]


def profile(
    model: ModelSource, inputs: Inputs = None, *, seconds: float = 1.0, **options: Any
) -> Profile:
    graph, arrays = graph_and_inputs(model, inputs)
    compiled = compile_for_inspection(graph, **options)
    run = _timed(compiled, [arrays[name] for name in compiled.program.input_names])
    runs = [run()]
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline and len(runs) < _MOST_RUNS:
        run()
        runs.append(run())
    runs = runs[1:] or runs
    shares = [_shares(spans) for _, spans in runs]
    total, spans = sorted(runs)[len(runs) // 2]
    layers = [
        LayerTime(
            name=node.name,
            kind=node.layer.kind,
            origins=node.origins,
            backend=node.backend,
            shapes=" ".join("x".join(map(str, v.shape)) for v in (*node.inputs[:2], *node.outputs)),
            seconds=statistics.median(share.get(node.name, 0.0) for share in shares),
            operations=operations(node),
            bytes=traffic(node),
        )
        for node in compiled.graph
        if node.backend
    ]
    return Profile(
        layers=layers,
        seconds=total,
        runs=len(runs),
        threads=compiled.threads,
        peak_flops=fma_peak() * compiled.threads,
        peak_bytes=copy_peak(),
        spans=spans,
    )


def _timed(compiled: Compiled, arrays: Sequence[Array]) -> Callable[[], tuple[float, list[Span]]]:
    clocks = [(0.0, 0.0)] * len(compiled.steps)

    def clocked(
        number: int, create: Callable[[Handles], Workload]
    ) -> Callable[[Handles], Workload]:
        def bind(handles: Handles) -> Workload:
            workload = create(handles)

            def run() -> None:
                start = time.perf_counter()
                workload()
                clocks[number] = start, time.perf_counter()

            return run

        return bind

    instructions = [
        attrs.evolve(each, create=clocked(number, each.create))
        for number, each in enumerate(compiled.program.instructions)
    ]
    program = attrs.evolve(compiled.program, instructions=instructions)

    def run() -> tuple[float, list[Span]]:
        origin = time.perf_counter()
        program.run([*arrays, *program.initial_state.values()])
        total = time.perf_counter() - origin
        spans = []
        for step, (start, end) in zip(compiled.steps, clocks, strict=True):
            start, end = start - origin, end - origin
            if step and step.inspection:
                spans += [
                    Span(s.layer, start + s.start, start + s.end, s.thread)
                    for s in step.inspection.spans()
                ]
            elif step:
                spans.append(Span(step.outputs[-1].node.name, start, end))
        return total, spans

    return run


def _shares(spans: Sequence[Span]) -> dict[str, float]:
    """Each layer's part of the wall-clock time. Layers that run side by side share it evenly."""
    edges = sorted(
        (t, ending, at) for at, s in enumerate(spans) for ending, t in enumerate((s.start, s.end))
    )
    seconds: dict[str, float] = defaultdict(float)
    running: set[int] = set()
    before = 0.0
    for now, _, at in edges:
        for each in running:
            seconds[spans[each].layer] += (now - before) / len(running)
        running ^= {at}
        before = now
    return seconds
