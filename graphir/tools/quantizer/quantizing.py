"""`quantize`: the order of its passes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from graphir.errors import InputError, memory_errors, warn_caller
from graphir.frontends.loading import Loadable
from graphir.graph import Graph
from graphir.passes import default_passes
from graphir.tools.quantizer.calibration import Calibration, calibrate
from graphir.tools.quantizer.equalizing import equalize
from graphir.tools.quantizer.graphs import editable_graph, input_infos, optimised_with_bodies
from graphir.tools.quantizer.progress import Progress
from graphir.tools.quantizer.rewriting import replace_layers
from graphir.tools.quantizer.samples import Sample, checked_samples
from graphir.tools.quantizer.schemes import Calibrated, Scheme, WeightsOnly, WeightType
from graphir.tools.quantizer.sensitivity import layer_noises
from graphir.tools.quantizer.sparing import layer_costs, spared_layers
from graphir.tools.quantizer.weighted import named_layers, products_in, tables_in


def quantize(
    graph: Graph | Loadable,
    samples: Iterable[Any] | None = None,
    *,
    weights: WeightType | None = None,
    keep_float: Iterable[str] = (),
    max_error: float | None = None,
    progress: bool | None = None,
) -> Graph:
    """A smaller and faster graph with the same inputs and outputs. The given one is not changed.

    Args:
        graph: A float model: a Graph, or whatever `load` takes.
        samples: Dicts of typical inputs; some dozens do. Without `weights` they are needed, and
            products then multiply 8-bit activations by int8 weights.
        weights: "int8" or "int4" quantizes only the weights.
        keep_float: Layers, by name, to leave as they are. The samples show which others cost too
            much accuracy, and those are left too.
        max_error: The outputs' error to aim for, as a share of their root mean square. It takes
            the place of the default rule for which layers stay in float.
        progress: Whether to show bars on stderr. By default, if that is a terminal.
    """
    if weights not in (None, *get_args(WeightType)):
        raise InputError(f'weights is "int8" or "int4", not {weights!r}')
    if max_error is not None and not (isinstance(max_error, int | float) and max_error >= 0):
        raise InputError(f"max_error is a share such as 0.02, not {max_error!r}")
    graph = editable_graph(graph)
    checked = []
    if samples is not None or weights is None or max_error is not None:
        checked = checked_samples(samples, input_infos(graph))
    with memory_errors("while quantizing"), Progress(progress) as bars:
        # keep_codes makes layers that no file holds. Without it, 8-bit weights are rounded anew.
        passes = [each for each in default_passes() if getattr(each, "name", "") != "keep_codes"]
        graphs = optimised_with_bodies(graph, passes, bars)
        kept = named_layers(graphs, keep_float)
        names = _quantize_outermost(graph, checked, weights, kept, max_error, bars)
        # No sample shows what passes through a branch or a loop.
        in_bodies = WeightsOnly(weights or "int8")
        for body in graphs[1:]:
            inner = {node.name for node in (*products_in(body), *tables_in(body))} - kept
            replace_layers(body, inner, in_bodies, bars)
            names |= inner
    if not names:
        warn_caller("no layer was quantized: none has float weights that can be", UserWarning)
    return graph


def _quantize_outermost(
    graph: Graph,
    samples: Sequence[Sample],
    weights: WeightType | None,
    kept: set[str],
    max_error: float | None,
    progress: Progress,
) -> set[str]:
    """Returns the names of the layers that it quantized."""
    products = [node for node in products_in(graph) if node.name not in kept]
    names = [node.name for node in tables_in(graph) if node.name not in kept]
    calibrations = calibrate(graph, products, samples, progress) if products and not weights else {}
    names += [node.name for node in products] if weights else calibrations
    spared: set[str] = set()
    if samples and names:
        trial = graph.copy()
        scheme = _prepared(trial, weights, calibrations)
        noises = layer_noises(trial, names, scheme, samples, progress)
        spared = spared_layers(noises, layer_costs(graph, names, calibrations), max_error)
    calibrations = {name: each for name, each in calibrations.items() if name not in spared}
    replace_layers(graph, set(names) - spared, _prepared(graph, weights, calibrations), progress)
    return set(names) - spared


def _prepared(
    graph: Graph, weights: WeightType | None, calibrations: Mapping[str, Calibration]
) -> Scheme:
    """The scheme, once the graph is ready for it."""
    if weights is not None:
        return WeightsOnly(weights)
    equalize(graph, calibrations)
    return Calibrated(calibrations)
