"""Measures what quantizing each layer does to the outputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphir.graph import Graph, Value
from graphir.layers import Input, Select
from graphir.layers.detection import Suppression
from graphir.tensor import Array, DType, TensorInfo
from graphir.tools.quantizer.observer import Observer
from graphir.tools.quantizer.progress import Progress
from graphir.tools.quantizer.samples import Sample
from graphir.tools.quantizer.schemes import Scheme

NOTABLE_SHARE = 0.05
"""A layer with less of all the noise than this is not singled out."""

_PROBE_SAMPLES = 4
# A deep model is first probed in so many runs of layers, so that the trials do not grow with it.
_MOST_RUNS = 24


def layer_noises(
    graph: Graph,
    names: Sequence[str],
    scheme: Scheme,
    samples: Sequence[Sample],
    progress: Progress,
) -> dict[str, float]:
    """For each layer quantized alone, the outputs' squared error as a share of their energy.

    It edits the graph into one in which an input says which layers are quantized.
    """
    switch = "_" * (1 + max(map(len, [*graph.inputs, *graph.states]), default=0))
    flags = graph.add(Input(name=switch, info=TensorInfo((len(names),), DType.BOOL)))
    for number, name in enumerate(progress.through("Preparing trials", names)):
        for y, twin in zip(graph[name].outputs, scheme(graph[name]), strict=True):
            users = y.users
            graph.replace(y, graph.add(Select(), flags[number], twin, y), users)
    picked = samples[:: -(-len(samples) // _PROBE_SAMPLES)]
    with Observer(graph, _smooth_outputs(graph)) as observer:

        def results(run: Sequence[int]) -> list[list[Array]]:
            observer.restart()
            chosen = np.isin(np.arange(len(names)), run)
            return [observer(sample | {switch: chosen}) for sample in picked]

        exact, noises = results([]), np.zeros(len(names))
        runs = np.array_split(np.arange(len(names)), min(len(names), _MOST_RUNS))
        for run in progress.through("Trying layers", runs):
            noises[run] = _noise(results(run.tolist()), exact) / len(run)
        notable = [run for run in runs if noises[run].sum() >= NOTABLE_SHARE * noises.sum()]
        suspects = [number for run in notable if len(run) > 1 for number in run.tolist()]
        for number in progress.through("Trying the worst", suspects):
            noises[number] = _noise(results([number]), exact)
    return dict(zip(names, noises.tolist(), strict=True))


def _smooth_outputs(graph: Graph) -> list[Value]:
    """The last float tensors. Indices and lists of boxes jump, and so say little about noise."""
    pending, found = list(graph.outputs.values()), []
    seen = set(pending)
    for value in pending:
        if value.info.dtype.is_float and not isinstance(value.node.layer, Suppression):
            found.append(value)
        else:
            pending += (fresh := [x for x in value.node.inputs if x not in seen])
            seen.update(fresh)
    return found


def _noise(found: list[list[Array]], exact: list[list[Array]]) -> float:
    """The mean over the outputs, each of which counts as wholly wrong at worst."""
    shares = []
    for ys, wanted in zip(zip(*found, strict=True), zip(*exact, strict=True), strict=True):
        if any(y.shape != x.shape for y, x in zip(ys, wanted, strict=True)):
            shares.append(1.0)
            continue
        y, x = (np.concatenate([a.ravel() for a in each]).astype(float) for each in (ys, wanted))
        y, x = y[np.isfinite(x)], x[np.isfinite(x)]
        with np.errstate(all="ignore"):
            shares.append(np.fmin(np.square(y - x).sum() / (np.square(x).sum() + 1e-300), 1))
    return float(np.mean(shares)) if shares else 0.0
