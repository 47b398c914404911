"""`profile`: each layer's time and speed."""

import json
import re
import statistics
import time
from typing import Any

import attrs

from graphir.backends.inspection import Span
from graphir.display.text import Report, counted, duration, figure, shortened, table
from graphir.errors import InputError
from graphir.tools.compiled import Compiled
from graphir.tools.layers import LayerInfo
from graphir.tools.measurement.timing import Stopwatch, wall_clock_shares
from graphir.tools.subject import Inputs, ModelSource, Subject

FIGURE_HEADINGS = (">time", ">share", ">GFLOP/s", ">of peak", ">GB/s", ">of peak")
KIND_HEADINGS = (">time", ">share", ">GFLOP/s", ">layers", "kind")

_MOST_RUNS = 1000


@attrs.frozen(kw_only=True)
class LayerTime(LayerInfo):
    seconds: float
    """0 for a layer that needs no work, as when a reshape only renames memory."""
    gflops: float
    gbytes_per_second: float
    flops_of_peak: float | None
    """None where the layer does not run on this CPU."""
    bytes_of_peak: float | None


@attrs.frozen(kw_only=True, repr=False)
class Profile(Report):
    """The time of a call, and of each layer in it: means over the faster half of the runs."""

    seconds: float
    runs: int
    threads: int
    peak_gflops: float
    """In float32, for all the threads."""
    peak_gbytes_per_second: float
    """Of a copy from memory to memory, by all the threads."""
    layers: list[LayerTime]
    spans: list[Span] = attrs.field(repr=False)
    """Those of one typical call."""

    def trace(self) -> str:
        """A typical call as JSON that Perfetto and chrome://tracing open."""
        layers = {layer.name: layer for layer in self.layers}
        events: list[dict[str, Any]] = []
        tracks: dict[str, int] = {}
        for span in self.spans:
            layer = layers[span.layer]
            track = tracks.setdefault(f"{layer.backend} {span.thread}", len(tracks) + 1)
            # Whole nanoseconds, so that rounding cannot make neighbours overlap.
            start, end = round(span.start * 1e9), round(span.end * 1e9)
            details = {"layer": layer.title, "shapes": layer.shapes, "origins": layer.origins}
            events.append(
                {"ph": "X", "name": layer.name, "cat": layer.kind, "pid": 1, "tid": track}
                | {"ts": start / 1e3, "dur": (end - start) / 1e3, "args": details}
            )
        events += [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
            for name, track in tracks.items()
        ]
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})

    def lines(self, top: int | None = None) -> list[str]:
        working = [layer for layer in self.layers if layer.seconds]
        rows = (
            [*self.figures(layer), layer.backend, layer.title, layer.shapes, _name(layer)]
            for layer in (self.slowest(top) if top else working)
        )
        lines = table([*FIGURE_HEADINGS, "backend", "layer", "shapes", "name"], rows)
        if idle := len(self.layers) - len(working):
            lines.append(f"and {counted(idle, 'layer')} with no work to do")
        return [*lines, "", *table(KIND_HEADINGS, self.by_kind()), "", *self.summary()]

    def slowest(self, count: int | None = None) -> list[LayerTime]:
        working = (layer for layer in self.layers if layer.seconds)
        return sorted(working, key=lambda layer: -layer.seconds)[:count]

    def figures(self, layer: LayerTime) -> list[str]:
        """A layer's cells under FIGURE_HEADINGS."""
        cells = [duration(layer.seconds), f"{layer.seconds / self.seconds:.1%}"]
        for speed, share in [
            (layer.gflops, layer.flops_of_peak),
            (layer.gbytes_per_second, layer.bytes_of_peak),
        ]:
            cells += figure(speed) if speed else "", f"{share:.0%}" if share else ""
        return cells

    def summary(self) -> list[str]:
        gflops = sum(layer.operations for layer in self.layers) / self.seconds / 1e9
        inside = sum(layer.seconds for layer in self.layers)
        return [
            f"A call takes {duration(self.seconds)}, {duration(inside)} of it in layers, at "
            f"{figure(gflops)} GFLOP/s (the faster half of {counted(self.runs, 'run')}).",
            f"This CPU's peak on {counted(self.threads, 'thread')}: {figure(self.peak_gflops)} "
            f"GFLOP/s in float32, and {figure(self.peak_gbytes_per_second)} GB/s past the caches.",
        ]

    def by_kind(self) -> list[list[str]]:
        """Rows under KIND_HEADINGS. Windows of different sizes count as different kinds."""
        kinds: dict[str, list[LayerTime]] = {}
        for layer in self.slowest():
            kinds.setdefault(re.split(" [+/]", layer.title)[0], []).append(layer)
        totals = sorted((sum(x.seconds for x in some), kind) for kind, some in kinds.items())
        rows = []
        for seconds, kind in reversed(totals):
            gflops = sum(layer.operations for layer in kinds[kind]) / seconds / 1e9
            share, speed = f"{seconds / self.seconds:.1%}", figure(gflops) if gflops else ""
            rows.append([duration(seconds), share, speed, str(len(kinds[kind])), kind])
        return rows


def profile(
    model: ModelSource, inputs: Inputs = None, *, seconds: float = 1.0, **options: Any
) -> Profile:
    """Calls a model for about `seconds`, and times each layer. `options` go to `compile`."""
    return measure(Compiled(Subject.of(model, inputs), options), seconds)


def measure(compiled: Compiled, seconds: float) -> Profile:
    from graphir.tools.measurement.peak import copy_peak, fma_peak

    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise InputError(f"seconds must be a number from 0 up, not {seconds!r}")
    stopwatch = Stopwatch(compiled)
    runs = [stopwatch.run()]
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline and len(runs) < _MOST_RUNS:
        runs.append(stopwatch.run())
    shares = [wall_clock_shares(spans) for _, spans in runs]
    peak_flops, peak_bytes = fma_peak() * compiled.threads, copy_peak(compiled.threads)

    def timed(layer: LayerInfo) -> LayerTime:
        taken = _undisturbed([share.get(layer.name, 0.0) for share in shares])
        flops, traffic = (layer.operations / taken, layer.bytes / taken) if taken else (0, 0)
        on_cpu = layer.backend in compiled.host_backends
        return LayerTime(
            **attrs.asdict(layer, recurse=False),
            seconds=taken,
            gflops=flops / 1e9,
            gbytes_per_second=traffic / 1e9,
            flops_of_peak=flops / peak_flops if on_cpu else None,
            bytes_of_peak=traffic / peak_bytes if on_cpu else None,
        )

    return Profile(
        seconds=_undisturbed([total for total, _ in runs]),
        runs=len(runs),
        threads=compiled.threads,
        peak_gflops=peak_flops / 1e9,
        peak_gbytes_per_second=peak_bytes / 1e9,
        layers=[timed(layer) for layer in stopwatch.layers],
        spans=sorted(runs)[len(runs) // 4][1],
    )


def _name(layer: LayerTime) -> str:
    return shortened(layer.name) + f" ({counted(layer.runs, 'run')})" * (layer.runs > 1)


def _undisturbed(times: list[float]) -> float:
    """The mean of the faster half: other programs only ever add time, now here and now there."""
    return statistics.fmean(sorted(times)[: (len(times) + 1) // 2])
