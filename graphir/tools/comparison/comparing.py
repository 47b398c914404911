"""`diff`: finds the first layer at which two ways to run a model part."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphir.errors import InputError
from graphir.tools.comparison.difference import Difference, LayerDifference, OutputDifference
from graphir.tools.comparison.pairing import Pair, pair_across_files, pair_in_one_graph
from graphir.tools.comparison.sides import Call, Side, principal
from graphir.tools.comparison.tolerances import Tolerances
from graphir.tools.distance import converted, magnitude, meaning, real_values
from graphir.tools.layers import title
from graphir.tools.samples import made_up
from graphir.tools.subject import Inputs, ModelSource, Subject, opened

_AS_WRITTEN = {"backends": ["ref"], "passes": []}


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
        tolerance: The error allowed to a layer, as a share of its result. By default it
            follows from the types.
    """
    if isinstance(other, Mapping):
        raise InputError("the second argument is another model; pass arrays as inputs=")
    if not isinstance(against, Mapping | None):
        raise InputError(f"against holds options, as in {{'backends': ['cl']}}, not {against!r}")
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise InputError(f"tolerance must be a number from 0 up, not {tolerance!r}")
    ours, theirs = _subjects_and_calls(model, other, inputs)
    against = _AS_WRITTEN if against is None else against
    first, second = Side(*ours, against), Side(*theirs, options)
    tolerances = Tolerances([first.graph, second.graph], [against, options], tolerance)
    outputs = list(_compare_outputs(first, second, tolerances))
    pairs = (pair_in_one_graph if other is None else pair_across_files)(first, second)
    layers = list(_compare_layers(first, second, pairs, tolerances))
    return Difference(
        expected=dict(Counter(layer.backend for layer in first.layers)),
        found=dict(Counter(layer.backend for layer in second.layers)),
        measure=tolerances.measure,
        first=next((layer for layer in layers if layer.departs), None),
        layers=layers,
        outputs=outputs,
    )


def _subjects_and_calls(
    model: ModelSource, other: ModelSource | None, inputs: Inputs
) -> list[tuple[Subject, Call]]:
    subject = Subject.of(model, inputs)
    if other is None:
        return [(subject, Call.of(subject))] * 2
    arrays, infos, fed = subject.arrays, (source := opened(other)).inputs, {}
    declared = subject.template.inputs | subject.template.optional_inputs
    for ours, theirs in _paired_ports("input", list(arrays), list(infos)):
        info, given = declared[ours].with_shape(arrays[ours].shape), infos[theirs]
        if not given.admits(info.shape):
            raise InputError(f"input {ours!r} is {info} in one model, but {given} in the other")
        target = given.with_shape(info.shape)
        if target.quantization and not info.quantization and ours not in (inputs or {}):
            # The codes' range tells what real values the model was made for.
            arrays[ours] = converted(made_up({ours: target})[ours], target, info)
        fed[theirs] = converted(arrays[ours], info, target)
    return [(each, Call.of(each)) for each in (subject, Subject.of(source, fed))]


def _paired_ports(kind: str, ours: list[str], theirs: list[str]) -> list[tuple[str, str]]:
    if len(ours) != len(theirs):
        raise InputError(f"one model has the {kind}s {ours}, but the other has {theirs}")
    return list(zip(theirs if set(ours) == set(theirs) else ours, theirs, strict=True))


def _compare_layers(
    first: Side, second: Side, pairs: Sequence[Pair], tolerances: Tolerances
) -> Iterator[LayerDifference]:
    theirs = [b for _, b in pairs]
    expected = first.read([a for a, _ in pairs])
    stand_ins = [
        converted(x, meaning(a), meaning(b)) for x, (a, b) in zip(expected, pairs, strict=True)
    ]
    alone, together, known = second.read(theirs, stand_ins), second.read(theirs), set(theirs)
    magnitudes = {}
    for (a, b), right, own, carried in zip(pairs, expected, alone, together, strict=True):
        right, makers = real_values(right, meaning(a)), second.makers(b, known)
        magnitudes[b] = magnitude(right)
        main, allowed = principal(makers), tolerances.of_layer(b, makers, magnitudes)
        own_error = tolerances.error(real_values(own, meaning(b)), right)
        yield LayerDifference(
            name=main.origins[0] if main.origins else main.name,
            kind=main.layer.kind,
            title=title(main),
            origins=tuple(dict.fromkeys(name for node in makers for name in node.origins)),
            backend=", ".join(dict.fromkeys(str(node.backend) for node in second.runners(main))),
            tensor=b.name,
            expected_tensor=a.name,
            shape=second.shape(b),
            own_error=own_error,
            tolerance=allowed,
            departs=own_error > allowed,
            error=tolerances.error(real_values(carried, meaning(b)), right),
        )


def _compare_outputs(
    first: Side, second: Side, tolerances: Tolerances
) -> Iterator[OutputDifference]:
    for ours, theirs in _paired_ports("output", list(first.outputs), list(second.outputs)):
        a, b = first.graph.outputs[ours], second.graph.outputs[theirs]
        expected, found = first.outputs[ours], second.outputs[theirs]
        if found.shape != expected.shape and not (first.is_driven or second.is_driven):
            x, y = a.info.with_shape(expected.shape), b.info.with_shape(found.shape)
            raise InputError(f"output {ours!r} is {x} in one model, but {y} in the other")
        if found.shape != expected.shape:
            yield OutputDifference(name=theirs, error=math.inf, departs=True)
            continue
        error = tolerances.error(real_values(found, meaning(b)), real_values(expected, meaning(a)))
        yield OutputDifference(name=theirs, error=error, departs=error > tolerances.of_output(b))
