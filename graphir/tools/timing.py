"""Runs a compiled model with a clock on each step."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import attrs

from graphir.backends import Handles, Step, Workload
from graphir.backends.inspection import Span
from graphir.tools.compiled import Compiled, nodes_of
from graphir.tools.layers import LayerInfo
from graphir.tools.text import counted


class Stopwatch:
    """`layers` are the model's, but a step that cannot tell its own apart counts as one."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._clocks: dict[int, tuple[float, float]] = {}
        instructions = [
            attrs.evolve(each, create=self._clocked(number, each.create))
            for number, each in enumerate(compiled.program.instructions)
        ]
        self._program = attrs.evolve(compiled.program, instructions=instructions)
        layers = {layer.name: layer for layer in compiled.layers}
        self._whole: dict[int, str] = {}
        for number, step in enumerate(compiled.steps):
            names = [] if step.inspection else [node.name for node in nodes_of(step)]
            if parts := [layers[name] for name in names if name in layers]:
                for part in parts[1:]:
                    del layers[part.name]
                self._whole[number] = parts[0].name
                layers[parts[0].name] = _as_one(parts, step)
        self.layers = list(layers.values())

    def run(self) -> tuple[float, list[Span]]:
        """The seconds of one call, and its spans."""
        # Reading the last call's spans has cooled the caches, and let the workers fall asleep.
        self._compiled.run(self._program)
        origin = time.perf_counter()
        self._compiled.run(self._program)
        total = time.perf_counter() - origin
        spans = []
        for number, step in enumerate(self._compiled.steps):
            start, end = (reading - origin for reading in self._clocks[number])
            if step.inspection:
                spans += [
                    Span(span.layer, start + span.start, start + span.end, span.thread)
                    for span in step.inspection.spans()
                ]
            elif number in self._whole:
                spans.append(Span(self._whole[number], start, end))
        return total, spans

    def _clocked(
        self, number: int, create: Callable[[Handles], Workload]
    ) -> Callable[[Handles], Workload]:
        def bind(handles: Handles) -> Workload:
            workload = create(handles)

            def run() -> None:
                start = time.perf_counter()
                workload()
                self._clocks[number] = start, time.perf_counter()

            return run

        return bind


def _as_one(parts: Sequence[LayerInfo], step: Step) -> LayerInfo:
    if len(parts) == 1:
        return parts[0]
    return attrs.evolve(
        parts[0],
        kind="Step",
        title=f"Step of {counted(len(parts), 'layer')}",
        origins=tuple(dict.fromkeys(origin for part in parts for origin in part.origins)),
        inputs=tuple(value.shape for value in step.inputs),
        outputs=tuple(value.shape for value in step.outputs),
        operations=sum(part.operations for part in parts),
        bytes=sum(part.bytes for part in parts),
    )


def wall_clock_shares(spans: Sequence[Span]) -> dict[str, float]:
    """Each layer's seconds. Spans that run side by side share that time evenly."""
    edges = sorted((when, at) for at, span in enumerate(spans) for when in (span.start, span.end))
    seconds: dict[str, float] = defaultdict(float)
    running: set[int] = set()
    before = 0.0
    for now, at in edges:
        for each in running:
            seconds[spans[each].layer] += (now - before) / len(running)
        running ^= {at}
        before = now
    return seconds
