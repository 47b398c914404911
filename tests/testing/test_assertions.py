"""`assert_close`, and what `assert_matches_ref` reports."""

from unittest import SkipTest

import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.testing import assert_close, assert_matches_ref, random_graph
from graphir.testing.builder_code import builder_code
from graphir.testing.comparing import computing_nodes
from graphir.testing.layer_cases import CASES
from graphir.testing.quantizing import quantized
from graphir.testing.shrinking import Example
from tests.passes.graphs import graph_of, kinds, relu, run
from tests.testing import faulty

INT64 = np.iinfo(np.int64)


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        (np.float32([1e-5, 1.00003]), np.float32([0, 1]), {}),
        (np.float32([np.nan, -np.inf, 1e-40]), np.float32([np.nan, -np.inf, 0]), {}),
        (np.float16([1.001]), np.float16([1]), {}),
        (np.float32(1.1), np.float32(1), {"tolerance": 0.06}),
        (np.int8([-128, 0, -1]), np.int8([-127, -1, 0]), {"steps": 1}),
        ({"y": np.zeros((0, 2))}, {"y": np.zeros((0, 2))}, {}),
    ],
)
def test_what_counts_as_close(actual, expected, options):
    assert_close(actual, expected, **options)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (np.float32([0, 1.0001]), np.float32([0, 1]), r"1 of 2 .* at \[1\] got 1.0001, expected 1"),
        (np.float32([1e-20]), np.float32([2e-20]), "1 of 1"),
        (np.float64([1e200]), np.float64([2e200]), "1 of 1"),
        (np.float32([np.nan, 1]), np.float32([1, np.nan]), "2 of 2"),
        (np.float32([np.inf, 3e38]), np.float32([-np.inf, np.inf]), "2 of 2"),
        (np.int64([INT64.min, INT64.max]), np.int64([INT64.max, INT64.max - 1]), "2 of 2"),
        (np.bool(True), np.bool(False), "got True, expected False"),
        (np.zeros(2), np.zeros((1, 2)), r"got float64\[2\], expected float64\[1, 2\]"),
        (np.float32(1), np.float64(1), r"got float32\[\]"),
        ({"a": 1}, {"b": 1}, "'a'.*'b'"),
        ((np.ones(1), np.ones(2)), (np.ones(1), np.zeros(2)), "output 1: 2 of 2"),
    ],
)
def test_what_does_not(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)


def test_a_graph_that_is_declined_whole_is_skipped_with_the_reason():
    with pytest.raises(SkipTest, match="sound cannot do neg"):
        assert_matches_ref(faulty.Sound(), *graph_of(lambda x: -x, (3,)))


def smallest_failing(backend, graph, inputs):
    """The graph in the report, which is seen to fail when it is run as it is printed."""
    with pytest.raises(AssertionError) as failure:
        assert_matches_ref(backend, graph, inputs)
    names = {"backend": backend}
    code = failure.value.__notes__[-1].replace(f"ref({backend.name!r}", "ref(backend")
    with pytest.raises(AssertionError):
        exec(code, names)
    return names["graph"], code


@pytest.mark.parametrize(
    ("backend", "layers_left"),
    [(faulty.PaddingOffByOne(), ["Conv"]), (faulty.FusesWrongly(), ["Conv", "Clip"])],
)
def test_a_failing_graph_shrinks_to_the_layers_at_fault(backend, layers_left):
    graph, inputs = random_graph(3)
    assert len(computing_nodes(graph)) > 20

    smallest, code = smallest_failing(backend, graph, inputs)

    assert kinds(smallest) == layers_left
    assert smallest.inputs["x0"].shape[0] == 1
    assert len(code) < 1500


def test_numbers_are_spelt_out_when_the_failure_needs_them():
    class FearsSeven(faulty.Sound):
        def run(self, queue):
            super().run(queue)
            queue.outputs[0].array[queue.outputs[0].array == 7] = 0

    x = np.arange(-32, 8, dtype=np.float32)

    _, code = smallest_failing(FearsSeven(), *graph_of(relu, x))

    assert "6.0, 7.0]" in code


def test_every_case_can_be_written_as_builder_code():
    for name, case in CASES.items():
        if case.type in ("float32", "qint8") or name.startswith("concat/plain"):
            graph, inputs = case()
            names = {}

            exec(builder_code(Example(graph, inputs), lambda example: False), names)

            assert names["graph"]["layer"].layer == graph["layer"].layer, name
            assert str(names["graph"]) == str(graph), name
            np.testing.assert_equal(names["inputs"], inputs, name)


@pytest.mark.parametrize("kind", ["qint8", "quint8"])
def test_a_quantized_graph_follows_its_float_original(kind):
    b = gi.GraphBuilder()
    rng = np.random.default_rng(0)
    x = b.conv2d(b.input("x", (1, 6, 6, 3)), rng.normal(size=(4, 3, 3, 3)), rng.normal(size=4) * 4)
    b.output("y", b.layer(layers.Clip(), x) + 2)
    graph, inputs = b.build(), {"x": rng.standard_normal((1, 6, 6, 3), np.float32)}

    twin, codes = quantized(graph, inputs, kind)

    scale, zero = twin.outputs["y"].info.quantization.broadcast(4)
    real = (run(twin, codes)["y"] - zero) * scale
    np.testing.assert_allclose(real, run(graph, inputs)["y"], atol=4 * scale.item())
