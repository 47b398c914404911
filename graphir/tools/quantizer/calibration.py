"""Watches the float model on samples, and chooses how each product's input is quantized."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from graphir.errors import error_context
from graphir.graph import Graph, Value
from graphir.tensor import Array, Quantization
from graphir.tools.quantizer.observer import Observer
from graphir.tools.quantizer.progress import Progress
from graphir.tools.quantizer.samples import Sample
from graphir.tools.quantizer.weighted import Weighted, weights_of

_STEPS, _WEIGHT_STEPS = 255, 127
_BINS = 2048
# Other data stirs a channel more than the samples did: by this factor, and up to this quantile.
_HEADROOM, _BUSY = 1.5, 0.97
# How far the ranges of channels may be evened out, where 1 would be wholly.
_STRENGTHS = (0.0, 0.25, 0.5, 0.75)
_NARROWEST_CHANNEL = 1 / 256
# Evening out is not always free, so it must leave less than this share of the noise.
_WORTHWHILE = 0.9
# The ranges that are tried, as shares of the one that the samples had.
_STRETCHES = np.geomspace(0.3, 2, 64)
# So many values are reckoned to lie beyond that, on average by this share of it. They only matter
# in small tensors, such as a classifier's input.
_SURPRISES, _EXCESS = 4, 0.25


@attrs.frozen(eq=False)
class Calibration:
    """For one tensor. Its channels are multiplied by `gains`, and then quantized."""

    gains: Array | None
    quantization: Quantization
    means: Array
    """Of each channel, with its gain."""
    rows: int
    """How many pixels or tokens the samples had."""


def calibrate(
    graph: Graph, products: Sequence[Weighted], samples: Sequence[Sample], progress: Progress
) -> dict[str, Calibration]:
    """By the products' names. One whose input was never finite and other than 0 gets none."""
    readers: dict[Value, list[Weighted]] = defaultdict(list)
    for node in products:
        readers[node.inputs[0]].append(node)
    with Observer(graph, list(readers)) as observer:

        def tensors(stage: str) -> Iterator[tuple[Value, Array]]:
            observer.restart()
            for number, sample in enumerate(progress.through(stage, samples)):
                with error_context(f"sample {number}"):
                    arrays = observer(sample)
                for value, x in zip(readers, arrays, strict=True):
                    if x.size:
                        yield value, np.asarray(x, np.float32).reshape(-1, x.shape[-1])

        channels = {value: _Channels() for value in readers}
        for value, rows in tensors("Measuring channels"):
            channels[value].add(rows)
        histograms = {
            value: _Histogram.of(seen, _gains(seen, readers[value]))
            for value, seen in channels.items()
            if seen.is_usable
        }
        for value, rows in tensors("Choosing ranges"):
            if value in histograms:
                histograms[value].add(rows)
    chosen = {value: each.calibration(channels[value]) for value, each in histograms.items()}
    return {node.name: chosen[value] for value in chosen for node in readers[value]}


@attrs.define
class _Channels:
    """Running statistics of each channel. The range always holds 0."""

    low: Array = attrs.Factory(lambda: np.zeros(1, np.float32))
    high: Array = attrs.Factory(lambda: np.zeros(1, np.float32))
    sums: Array = attrs.Factory(lambda: np.zeros(1))
    squares: Array = attrs.Factory(lambda: np.zeros(1))
    rows: int = 0

    def add(self, rows: Array) -> None:
        with np.errstate(all="ignore"):
            self.low = np.minimum(self.low, rows.min(0))
            self.high = np.maximum(self.high, rows.max(0))
            self.sums = self.sums + rows.sum(0)
            self.squares = self.squares + np.einsum("rc,rc->c", rows, rows)
        self.rows += len(rows)

    @property
    def is_usable(self) -> bool:
        return bool(np.isfinite(self.squares).all() and self.squares.max() > 1e-30)


def _gains(seen: _Channels, readers: Sequence[Weighted]) -> Array | None:
    """Factors that narrow the wide channels, and that the weights undo.

    That makes the input's steps finer and the weights' coarser. The balance with the least
    expected noise in the results wins.
    """
    weights = [weights_of(node) for node in readers]
    energies = sum(np.einsum("gotc,gotc->gc", w, w).ravel().astype(np.float64) for w in weights)
    reach = _likely_reach(seen, np.sqrt(energies))
    variances = np.maximum(seen.squares / seen.rows - np.square(seen.sums / seen.rows), 0)
    options = [reach**-strength for strength in _STRENGTHS]
    noises = np.zeros(len(options))
    for at, gains in enumerate(options):
        step = ((seen.high * gains).max() - (seen.low * gains).min()) / _STEPS
        noises[at] = step**2 * (energies / gains**2).sum()
    for w in weights:
        (groups, _, taps, _), peaks = w.shape, np.abs(w).max(2)
        for at, gains in enumerate(options):
            weight_steps = (peaks / gains.reshape(groups, 1, -1)).max(2) / _WEIGHT_STEPS
            spread = taps * (variances * gains**2).reshape(groups, -1).sum(1)
            noises[at] += np.square(weight_steps).sum(1) @ spread
    best = int(noises.argmin())
    return options[best].astype(np.float32) if noises[best] < _WORTHWHILE * noises[0] else None


def _likely_reach(seen: _Channels, norms: Array) -> Array:
    """How far each channel may go on other data, as a share of the widest.

    One that the samples hardly stirred may yet add as much to the results as the busy ones do.
    So it counts as narrow only if its weights, whose `norms` these are, are large.
    """
    reach = np.maximum(seen.high, -seen.low).astype(np.float64)
    busy = np.quantile(reach * norms, _BUSY)
    likely = _HEADROOM * np.maximum(reach, busy / np.maximum(norms, 1e-30))
    return np.asarray(np.clip(likely / reach.max(), _NARROWEST_CHANNEL, 1))


@attrs.frozen
class _Histogram:
    gains: Array | None
    low: float
    high: float
    counts: Array = attrs.Factory(lambda: np.zeros(_BINS + 1, np.int64))

    @staticmethod
    def of(seen: _Channels, gains: Array | None) -> _Histogram:
        factors = 1 if gains is None else gains
        return _Histogram(gains, (seen.low * factors).min(), (seen.high * factors).max())

    def add(self, rows: Array) -> None:
        per_bin = _BINS / (self.high - self.low)
        places = rows * (per_bin if self.gains is None else self.gains * per_bin)
        # Zeros have a code of their own, whatever the range.
        bins = (places[rows != 0] - (self.low * per_bin - 0.5)).astype(np.intp).clip(0, _BINS)
        self.counts[:] += np.bincount(bins, minlength=_BINS + 1)

    def calibration(self, seen: _Channels) -> Calibration:
        """The range whose rounding and clipping together give the least squared error."""
        centres = np.linspace(self.low, self.high, _BINS + 1, dtype=np.float64)
        lows, highs = self.low * _STRETCHES[:, None], self.high * _STRETCHES[:, None]
        below = np.square(np.maximum(lows - centres, 0)) @ self.counts
        above = np.square(np.maximum(centres - highs, 0)) @ self.counts
        rounding = np.square((highs.T - lows) / _STEPS) / 12 * self.counts.sum()
        beyond = 2 * _SURPRISES * _EXCESS**2 * np.exp(-np.maximum(_STRETCHES - 1, 0) / _EXCESS)
        errors = (below + beyond * self.low**2)[:, None] + above + beyond * self.high**2 + rounding
        first, last = np.unravel_index(errors.argmin(), errors.shape)
        low, high = lows[first, 0], highs[last, 0]
        scale = (high - low) / _STEPS
        means = seen.sums / seen.rows * (1 if self.gains is None else self.gains)
        return Calibration(self.gains, Quantization(scale, round(-low / scale)), means, seen.rows)
