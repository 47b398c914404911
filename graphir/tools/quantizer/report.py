"""What quantizing a model gained, and what it cost."""

import statistics
import time
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from graphir.display.text import Report, counted, duration, figure, listed, memory, shortened, table
from graphir.errors import InputError
from graphir.graph import Graph
from graphir.layers import Constant
from graphir.layers.control import Control
from graphir.passes import default_passes
from graphir.runtime.compiler import compile
from graphir.runtime.model import Model
from graphir.tensor import Array
from graphir.tools.distance import real_values, rms_error
from graphir.tools.quantizer.graphs import editable_graph, input_infos, optimised_with_bodies
from graphir.tools.quantizer.progress import Progress
from graphir.tools.quantizer.samples import Sample, checked_samples
from graphir.tools.quantizer.weighted import products_in, tables_in
from graphir.tools.samples import made_up
from graphir.tools.subject import ModelSource

_SECONDS, _LEAST_ROUNDS = 1.0, 5


@attrs.frozen(kw_only=True, repr=False)
class QuantizationReport(Report):
    """Pairs are the float model's figure and the quantized one's."""

    weight_bytes: tuple[int, int]
    seconds: tuple[float, float]
    """For one call with the first sample."""
    errors: dict[str, float]
    """Of each output: the root mean square of the differences, over that of the float values."""
    float_layers: list[str]
    """The products and tables whose weights are still floats."""
    samples: int
    """How many the errors were measured on; 0 if an input was made up."""

    def lines(self) -> list[str]:
        (large, small), (slow, fast) = self.weight_bytes, self.seconds
        rows = [
            ["weights", memory(large), memory(small), f"{figure(large / (small or 1))}x"],
            ["time", duration(slow), duration(fast), f"{figure(slow / fast)}x"],
        ]
        data = counted(self.samples, "sample") if self.samples else "a made-up input"
        return [
            *table(["", ">float", ">quantized", ">gain"], rows),
            *(f"error of {shortened(y)}: {e:.2%} on {data}" for y, e in self.errors.items()),
            f"in float: {listed(self.float_layers) or 'no layer'}",
        ]


def quantization_report(
    model: ModelSource, quantized: ModelSource, samples: Iterable[Any] | None = None, **options: Any
) -> QuantizationReport:
    """Runs a float model and its quantized twin on samples. `options` go to `compile`."""
    graphs = editable_graph(model), editable_graph(quantized)
    ports = [(list(graph.inputs), list(graph.outputs)) for graph in graphs]
    if ports[0] != ports[1]:
        raise InputError(f"the models' inputs and outputs differ: {ports[0]} and {ports[1]}")
    inputs = input_infos(graphs[0])
    feeds = [made_up(inputs)] if samples is None else checked_samples(samples, inputs)
    with compile(graphs[0], **options) as before, compile(graphs[1], **options) as after:
        exact, found = (_outputs(each, feeds) for each in (before, after))
        seconds = _seconds([before, after], feeds[0])
    sizes = [_weight_bytes(graph) for graph in graphs]
    with Progress(False) as silence:
        parts = optimised_with_bodies(graphs[1], default_passes(), silence)
    return QuantizationReport(
        weight_bytes=(sizes[0], sizes[1]),
        seconds=(seconds[0], seconds[1]),
        errors={
            name: rms_error(found[name], y) if found[name].shape == y.shape else np.inf
            for name, y in exact.items()
        },
        float_layers=[
            node.name for part in parts for node in (*products_in(part), *tables_in(part))
        ],
        samples=0 if samples is None else len(feeds),
    )


def _outputs(model: Model, feeds: Sequence[Sample]) -> dict[str, Array]:
    """Each output's values for all the samples, end to end."""
    results = [model.run(feed) for feed in feeds]
    return {
        name: np.concatenate([real_values(each[name], info).ravel() for each in results])
        for name, info in model.outputs.items()
    }


def _seconds(models: Sequence[Model], feed: Sample) -> list[float]:
    """In turns, so that a machine's changes of pace hit all alike."""
    times: list[list[float]] = [[] for _ in models]
    deadline = time.perf_counter() + _SECONDS
    while len(times[0]) < _LEAST_ROUNDS or time.perf_counter() < deadline:
        for model, own in zip(models, times, strict=True):
            model.run(feed)  # The other model has taken the caches.
            start = time.perf_counter()
            model.run(feed)
            own.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def _weight_bytes(graph: Graph) -> int:
    """Memory that several constants share counts once."""
    sizes, graphs = {}, [graph]
    for layer in (node.layer for each in graphs for node in each):
        if isinstance(layer, Control):
            graphs += layer.bodies.values()
        elif isinstance(layer, Constant):
            scales = layer.quantization.scales if layer.quantization else ()
            sizes[layer.data.ctypes.data, layer.data.size] = layer.data.nbytes + 4 * len(scales)
    return sum(sizes.values())
