"""Decides which layers stay in float."""

import math
from collections.abc import Mapping, Sequence

from graphir.graph import Graph
from graphir.layers import Conv
from graphir.tools.quantizer.calibration import Calibration
from graphir.tools.quantizer.sensitivity import NOTABLE_SHARE

# What layers in float may cost together, and how much more of the noise each must stand for.
_BUDGET, _LEAST_RETURN = 0.1, 2
# Errors of the outputs: one that is not worth lessening, and one that is worth any cost.
_SMALL_ERROR, _RUINOUS_ERROR = 0.01, 0.1


def layer_costs(
    graph: Graph, names: Sequence[str], calibrations: Mapping[str, Calibration]
) -> dict[str, float]:
    """Each layer's share of the weights or of the arithmetic, whichever is larger."""
    sizes, work = {}, {}
    for name in names:
        node = graph[name]
        sizes[name] = max(x.info.size for x in node.inputs if x.constant is not None)
        rows = calibrations[name].rows if name in calibrations else 0
        skipped = math.prod(node.layer.strides) if isinstance(node.layer, Conv) else 1
        work[name] = sizes[name] * rows / skipped
    all_sizes, all_work = sum(sizes.values()), sum(work.values()) or 1
    return {name: max(sizes[name] / all_sizes, work[name] / all_work) for name in names}


def spared_layers(
    noises: Mapping[str, float], costs: Mapping[str, float], max_error: float | None
) -> set[str]:
    """Those that save most noise for their cost come first. Noises add up, as squared errors."""
    total = left = sum(noises.values())
    spared: set[str] = set()
    for name in sorted(noises, key=lambda name: -noises[name] / costs[name]):
        noise, cost = noises[name], costs[name]
        if max_error is None:
            is_bargain = noise >= max(NOTABLE_SHARE, _LEAST_RETURN * cost) * total
            is_affordable = sum(map(costs.__getitem__, spared)) + cost <= _BUDGET
            is_ruinous = noise >= max(_RUINOUS_ERROR**2, left / 2) and len(spared) + 1 < len(noises)
            is_spared = left > _SMALL_ERROR**2 and ((is_bargain and is_affordable) or is_ruinous)
        else:
            is_spared = left > max_error**2 and noise > 0
        if is_spared:
            spared.add(name)
            left -= noise
    return spared
