"""What holds for every case of every layer."""

import numpy as np
import pytest

from graphir import layers
from graphir.testing.case import FLOATS, QUANTIZED
from graphir.testing.layer_cases import CASES
from tests.layers.running import compute, run

# Half precision is computed in float32, so it is off by one rounding at most.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        tolerance = TOLERANCES.get(result.dtype.name, 0)
        result, wanted = result.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(result, wanted, tolerance, min(tolerance, 1e-5), strict=True)


def test_every_layer_has_a_case():
    exported = {getattr(layers, name) for name in layers.__all__}
    kinds = {kind for kind in exported if issubclass(kind, layers.Layer)}
    leaves = {kind for kind in kinds if not any(kind in other.__mro__[1:] for other in kinds)}
    computing = {kind for kind in leaves if not issubclass(kind, layers.Boundary | layers.Custom)}

    assert computing == {type(case.layer) for case in CASES.values()}


@pytest.mark.parametrize("name", CASES)
def test_ref_runs_the_case_and_leaves_its_inputs_alone(name):
    graph, feeds = CASES[name]()

    results = run(graph, feeds)

    wanted = [(value.shape, value.info.dtype.numpy) for value in graph.outputs.values()]
    assert [(result.shape, result.dtype) for result in results] == wanted
    np.testing.assert_equal(feeds, CASES[name]()[1])


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, case in CASES.items()
        if case.type in ("float16", "bfloat16") and not isinstance(case.layer, layers.Cast)
    ],
)
def test_half_precision_is_float32_rounded_once(name):
    case = CASES[name]
    tensors = [data for data, _ in case.tensors()]
    wide = [x.astype(np.float32) if x.dtype.name in FLOATS else x for x in tensors]

    expected = compute(case.layer, *wide)

    assert_same(run(*case()), expected if isinstance(expected, list) else [expected])


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, case in CASES.items()
        if type(case.layer).decompose is not layers.Layer.decompose and case.type not in QUANTIZED
    ],
)
def test_decomposition_agrees_with_the_kernel(name):
    graph, feeds = CASES[name]()
    expected = run(graph, feeds)
    node = graph["layer"]

    if (parts := node.layer.decompose(*node.inputs)) is None:
        pytest.skip("it has no simpler form with these settings")
    for old, new in zip(node.outputs, parts if isinstance(parts, list) else [parts], strict=True):
        graph.replace(old, new)
    graph.prune()

    assert not any(each.layer == node.layer for each in graph)
    assert_same(run(graph, feeds), expected)
