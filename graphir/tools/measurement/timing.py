"""Runs a compiled model with a clock on each step."""

import time
from collections import defaultdict
from collections.abc import Sequence

import attrs

from graphir.backends import Step
from graphir.backends.inspection import Span
from graphir.display.text import counted
from graphir.sizes import Sizes
from graphir.tools.compiled import Compiled, nodes_of
from graphir.tools.layers import LayerInfo
from graphir.tools.parts import Listener, Piece


class Stopwatch(Listener):
    """`layers` are the model's, but a step that cannot tell its own apart counts as one."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._origin = 0.0
        self._spans: list[Span] = []
        self._unread: dict[Piece, list[tuple[int, float, float]]] = {}
        layers = {layer.name: layer for layer in compiled.layers}
        self._whole: dict[tuple[Piece, int], str] = {}
        for piece in compiled.pieces:
            for number, step in enumerate(piece.program.steps):
                names = [] if step.inspection else [piece.names.get(x.name) for x in nodes_of(step)]
                if parts := [layers[name] for name in names if name in layers]:
                    for part in parts[1:]:
                        del layers[part.name]
                    self._whole[piece, number] = parts[0].name
                    layers[parts[0].name] = _as_one(parts, step, piece)
        self.layers = list(layers.values())

    def run(self) -> tuple[float, list[Span]]:
        """The seconds of one call, and its spans."""
        # Reading the last call's spans has cooled the caches, and let the workers fall asleep.
        self._compiled.run()
        self._spans = []
        with self._compiled.heard_by(self):
            self._origin = time.perf_counter()
            self._compiled.run()
            total = time.perf_counter() - self._origin
        for piece in list(self._unread):
            self._read(piece)
        return total, self._spans

    def starting(self, piece: Piece, sizes: Sizes) -> None:
        if piece in self._unread:
            # A loop is about to overwrite its last step's spans. The clock stops for them.
            start = time.perf_counter()
            self._read(piece)
            self._origin += time.perf_counter() - start
        self._unread[piece] = []

    def ran(self, piece: Piece, step: int, start: float, end: float) -> None:
        self._unread[piece].append((step, start - self._origin, end - self._origin))

    def _read(self, piece: Piece) -> None:
        # Other random numbers may lead where the first call did not go.
        for number, start, end in self._unread.pop(piece):
            if (inspection := piece.program.steps[number].inspection) and piece.names:
                self._spans += [
                    Span(piece.names[x.layer], start + x.start, start + x.end, x.thread)
                    for x in inspection.spans()
                ]
            elif (piece, number) in self._whole:
                self._spans.append(Span(self._whole[piece, number], start, end))


def _as_one(parts: Sequence[LayerInfo], step: Step, piece: Piece) -> LayerInfo:
    if len(parts) == 1:
        return parts[0]
    return attrs.evolve(
        parts[0],
        kind="Step",
        title=f"Step of {counted(len(parts), 'layer')}",
        origins=tuple(dict.fromkeys(origin for part in parts for origin in part.origins)),
        inputs=tuple(piece.at_sizes(value.shape) for value in step.inputs),
        outputs=tuple(piece.at_sizes(value.shape) for value in step.outputs),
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
