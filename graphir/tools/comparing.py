"""`diff`: finds the first layer at which two ways to run a model part."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from graphir.errors import InputError
from graphir.graph import Graph, Node, Value
from graphir.layers import DynamicQuantize, Layer
from graphir.tensor import Array
from graphir.tools import distance
from graphir.tools.distance import converted, meaning, real_values
from graphir.tools.layers import is_glue, title
from graphir.tools.samples import made_up
from graphir.tools.sides import Pair, Side, pair_across_files, pair_by_name, principal
from graphir.tools.subject import Inputs, ModelSource, graph_and_inputs, input_infos, opened
from graphir.tools.text import Report, shortened, sizes, table, tally

_AS_WRITTEN = {"backends": ["ref"], "passes": []}

# Shares of a tensor's largest value.
_FLOAT32_TOLERANCE = 1e-4
_SHORT_FLOAT_TOLERANCE = 2e-2
_QUANTIZATION_TOLERANCE = 0.1
_FLOAT32_OUTPUT_TOLERANCE = 1e-2


@attrs.frozen(kw_only=True)
class LayerDifference:
    """Errors are the largest in the tensor, as a share of its largest expected value."""

    name: str
    title: str
    origins: tuple[str, ...]
    """The layers of the file since the last tensors that were compared."""
    backend: str
    tensor: str
    expected_tensor: str
    """Its name in the first model."""
    shape: tuple[int, ...]
    own_error: float
    """When the layer is fed the expected inputs."""
    tolerance: float
    departs: bool
    error: float
    """When it is fed what the layers before it gave."""
    signal_to_noise_db: float


@attrs.frozen(kw_only=True)
class OutputDifference:
    """Of a run with nothing read out of it."""

    name: str
    error: float
    signal_to_noise_db: float
    departs: bool


@attrs.frozen(kw_only=True, repr=False)
class Difference(Report):
    """How far each layer is from what is expected of it."""

    expected: dict[str, int]
    found: dict[str, int]
    """How many layers each backend ran, on each side."""
    first: LayerDifference | None
    """The first layer that departs."""
    layers: list[LayerDifference]
    outputs: list[OutputDifference]

    def lines(self) -> list[str]:
        headings = ["", ">own error", ">allowed", ">error", ">SNR dB", "backend", "layer", "shape"]
        rows = (
            [
                "!" * x.departs,
                *map(_share, (x.own_error, x.tolerance, x.error)),
                _decibels(x.signal_to_noise_db),
                *(x.backend, x.title, sizes(x.shape), shortened(x.name)),
            ]
            for x in self.layers
        )
        outputs = (
            ["!" * y.departs, _share(y.error), _decibels(y.signal_to_noise_db), y.name]
            for y in self.outputs
        )
        return [
            *table([*headings, "name"], rows),
            "",
            *table(["", ">error", ">SNR dB", "output"], outputs),
            "",
            f"Layers checked: {tally(self.found)}, against {tally(self.expected)}.",
            *self._verdict(),
        ]

    def _verdict(self) -> list[str]:
        if (x := self.first) is not None:
            others = ", ".join(repr(origin) for origin in x.origins if origin != x.name)
            return [
                f"The first layer that departs is {x.name!r} ({x.title} on {x.backend}).",
                *([f"It runs together with {others}."] if others else []),
                f"Given the expected inputs, its tensor {x.tensor!r} is off by "
                f"{_share(x.own_error)} of its largest value; {_share(x.tolerance)} is allowed.",
            ]
        if names := [repr(y.name) for y in self.outputs if y.departs]:
            return [
                f"No layer departs on its own, but output {', '.join(names)} does: small errors "
                "add up, or a fault shows only when layers run together."
            ]
        return ["No layer departs."]


def diff(
    model: ModelSource,
    other: ModelSource | None = None,
    inputs: Inputs = None,
    *,
    against: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    **options: Any,
) -> Difference:
    """Checks `other` (by default `model` again), compiled with `options`, against `model`.

    Args:
        inputs: For `model`. They are quantized or dequantized for `other`.
        against: The options for `model`. By default it runs on `ref`, with no passes.
        tolerance: The error allowed to a layer, as a share of its result's largest value. By
            default it follows from the types.
    """
    if isinstance(other, Mapping):
        raise InputError("the second argument is another model; pass arrays as inputs=")
    if not isinstance(against, Mapping | None):
        raise InputError(f"against holds options, as in {{'backends': ['cl']}}, not {against!r}")
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise InputError(f"tolerance must be a number from 0 up, not {tolerance!r}")
    ours, theirs = _graphs_and_inputs(model, other, inputs)
    against = _AS_WRITTEN if against is None else against
    first, second = Side(*ours, against), Side(*theirs, options)
    pairs = (pair_by_name if other is None else pair_across_files)(first, second)
    judge = _Judge(first, second, tolerance, [against, options])
    layers = judge.layers(pairs)
    return Difference(
        expected=Counter(layer.backend for layer in first.layers),
        found=Counter(layer.backend for layer in second.layers),
        first=next((layer for layer in layers if layer.departs), None),
        layers=layers,
        outputs=judge.outputs(layers),
    )


def _graphs_and_inputs(
    model: ModelSource, other: ModelSource | None, inputs: Inputs
) -> list[tuple[Graph, dict[str, Array]]]:
    graph, arrays = graph_and_inputs(model, inputs)
    if other is None:
        return [(graph, arrays), (graph, arrays)]
    infos = input_infos(source := opened(other))
    fed = {}
    for ours, theirs in _paired_ports("input", list(arrays), list(infos)):
        info, given = graph.inputs[ours].info, infos[theirs]
        if not given.admits(info.shape):
            raise InputError(f"input {ours!r} is {info} in one model, but {given} in the other")
        target = given.with_shape(info.shape)
        if target.quantization and not info.quantization and ours not in (inputs or {}):
            # The codes' range tells what real values the model was made for.
            arrays[ours] = converted(made_up({ours: target})[ours], target, info)
        fed[theirs] = converted(arrays[ours], info, target)
    return [(graph, arrays), graph_and_inputs(source, fed)]


def _paired_ports(kind: str, ours: list[str], theirs: list[str]) -> list[tuple[str, str]]:
    if len(ours) != len(theirs):
        raise InputError(f"one model has the {kind}s {ours}, but the other has {theirs}")
    return list(zip(theirs if set(ours) == set(theirs) else ours, theirs, strict=True))


class _Judge:
    def __init__(
        self, first: Side, second: Side, tolerance: float | None, options: list[Mapping[str, Any]]
    ) -> None:
        self._first, self._second, self._tolerance = first, second, tolerance
        self._is_exact = bool(options[-1].get("exact"))
        self._has_short_floats = any(
            each.get("precision") not in (None, "float32") for each in options
        )

    def layers(self, pairs: Sequence[Pair]) -> list[LayerDifference]:
        first, second = self._first, self._second
        ours, theirs = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        expected = first.read(ours)
        stand_ins = [
            converted(x, meaning(a), meaning(b)) for x, (a, b) in zip(expected, pairs, strict=True)
        ]
        alone, together = second.read(theirs, stand_ins), second.read(theirs)
        known = {*ours, *theirs}
        layers = []
        for (a, b), right, own, carried in zip(pairs, expected, alone, together, strict=True):
            right = real_values(right, meaning(a))
            own, carried = real_values(own, meaning(b)), real_values(carried, meaning(b))
            makers = second.makers(b, known)
            main, own_error = principal(makers), distance.error(own, right)
            allowed = self._allowed(a, b, first.makers(a, known), makers, right)
            layers.append(
                LayerDifference(
                    name=main.origins[0] if main.origins else main.name,
                    title=title(main),
                    origins=tuple(dict.fromkeys(name for n in makers for name in n.origins)),
                    backend=", ".join(second.backends(main)),
                    tensor=b.name,
                    expected_tensor=a.name,
                    shape=b.shape,
                    own_error=own_error,
                    tolerance=allowed,
                    departs=own_error > allowed,
                    error=distance.error(carried, right),
                    signal_to_noise_db=distance.signal_to_noise(carried, right),
                )
            )
        return layers

    def outputs(self, layers: Sequence[LayerDifference]) -> list[OutputDifference]:
        """Rounding to 8 or 16 bits can move an output far, so only float32's are judged."""
        first, second = self._first, self._second
        is_fine = all(layer.tolerance <= _FLOAT32_TOLERANCE for layer in layers)
        allowed = _FLOAT32_OUTPUT_TOLERANCE if is_fine else math.inf
        outputs = []
        for ours, theirs in _paired_ports("output", list(first.outputs), list(second.outputs)):
            right = real_values(first.outputs[ours], meaning(first.graph.outputs[ours]))
            found = real_values(second.outputs[theirs], meaning(second.graph.outputs[theirs]))
            if found.shape != right.shape:
                raise InputError(
                    f"output {ours!r} has shape {right.shape} in one model, "
                    f"but {found.shape} in the other"
                )
            error, ratio = distance.error(found, right), distance.signal_to_noise(found, right)
            outputs.append(
                OutputDifference(
                    name=theirs, error=error, signal_to_noise_db=ratio, departs=error > allowed
                )
            )
        return outputs

    def _allowed(
        self,
        a: Value,
        b: Value,
        our_makers: Sequence[Node[Layer]],
        their_makers: Sequence[Node[Layer]],
        expected: Array,
    ) -> float:
        if self._tolerance is not None:
            return self._tolerance
        ours, theirs = meaning(a), meaning(b)
        if _quantizations(our_makers) != _quantizations(their_makers):
            return _QUANTIZATION_TOLERANCE
        makers = [*our_makers, *their_makers]
        rounds = any(isinstance(node.layer, DynamicQuantize) for node in makers)
        if theirs.dtype.is_integer and (theirs.quantization or rounds):
            # A fast kernel may be a step off for each layer.
            steps = len({node.origins for node in their_makers if not is_glue(node)})
            steps = 0 if self._is_exact and steps < 2 and b.info.quantization else max(steps, 1)
            step = max(theirs.quantization.scales) if theirs.quantization else 1
            return (steps + 0.5) * step / distance.magnitude(expected)
        if not (ours.dtype.is_float or theirs.dtype.is_float):
            return 0.0
        infos = [value.info for node in makers for value in node.outputs]
        is_short = any(i.quantization or (i.dtype.is_float and i.dtype.itemsize < 4) for i in infos)
        coarse = rounds or is_short or self._has_short_floats
        return _SHORT_FLOAT_TOLERANCE if coarse else _FLOAT32_TOLERANCE


def _quantizations(nodes: Sequence[Node[Layer]]) -> set[object]:
    values = (value for node in nodes for value in (*node.inputs, *node.outputs))
    return {value.info.quantization for value in values} - {None}


def _share(error: float) -> str:
    return f"{error:.1e}" if error else "0"


def _decibels(ratio: float) -> str:
    return "" if ratio == math.inf else f"{ratio:.0f}"
