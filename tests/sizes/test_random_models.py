"""Random models with open sizes, branches, loops and sizes from data, against ONNX Runtime.

On cpu_simd every buffer lies against a forbidden page, and on cl between sentinels.
"""

import contextlib
import itertools
import os
import re
from functools import partial

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir.backends import cpu_simd, get_backend
from graphir.backends.cl import device
from graphir.backends.cpu_simd.planning import lowering
from graphir.backends.cpu_simd.target import host_target
from graphir.kernel.winograd import TILE_SIZES
from graphir.testing import TOLERANCES, assert_close, random_open_graph
from graphir.testing.case import encode
from graphir.testing.comparing import computing_nodes
from graphir.testing.guards import guarded
from graphir.testing.open_graphs import random_model, random_windows
from graphir.testing.quantizing import quantized
from tests.backends.cpu_simd.fences import fences
from tests.kernel.running import TARGETS
from tests.open_sizes import fixed_because
from tests.sizes.judge import Judge
from tests.tools.models import cl_backend

TIMES = 20 if os.environ.get("GRAPHIR_WHOLE_SUITES") else 1
# As the test kit allows a graph of many layers.
TOLERANCE = 10 * TOLERANCES["float32"]
LARGE_CALLS = 3
# A driver takes up to a second for a kernel, so these have few layers, with a loop and a branch.
CL_SEEDS = [41, 46]


@pytest.fixture(scope="module")
def judge():
    with contextlib.closing(Judge()) as judge:
        yield judge


def assert_agrees(compiled, model, calls, judge):
    """Where ONNX Runtime has no answer, any will do, and so will an InputError."""
    answers = judge.answers(model, calls)
    # Among many seeds, a few have windows that fit none of their calls.
    assert any(answers) or TIMES > 1
    for inputs, expected in zip(calls, answers, strict=True):
        try:
            results = compiled.run(inputs)
        except gi.InputError as error:
            # ONNX Runtime rounds a pool's size towards 0, and so takes windows that overhang.
            assert expected is None or re.search("_pool: window .* does not fit", str(error))
        else:
            if expected is not None:
                assert_close(list(results.values()), expected, tolerance=TOLERANCE)


def winograd_if_possible(seed, target, window, *_):
    fits = window.vertical == window.horizontal == type(window.vertical)(3)
    return TILE_SIZES[seed // 3 % len(TILE_SIZES)] if fits else None


def on_cpu(seed):
    """Each instruction set in turn, with 1 to 3 threads."""
    backend = get_backend("cpu_simd", target=TARGETS[seed % len(TARGETS)])
    return {"backends": [backend], "threads": 1 + seed // 2 % 3}


@pytest.mark.parametrize("seed", range(24 * TIMES))
def test_ref(judge, seed):
    model, calls = random_model(seed)

    assert_agrees(gi.compile(model, ["ref"]), model, calls, judge)


@pytest.mark.parametrize("seed", range(6 * TIMES))
def test_cpu_simd(judge, seed):
    model, calls = random_model(seed)

    with fences():
        assert_agrees(gi.compile(model, **on_cpu(seed + seed // 4)), model, calls, judge)


@pytest.mark.parametrize("seed", CL_SEEDS if TIMES == 1 else range(TIMES))
def test_cl(judge, seed):
    model, calls = random_model(seed)

    assert_agrees(gi.compile(model, [guarded(cl_backend())]), model, calls, judge)


@pytest.mark.parametrize("seed", range(6 * TIMES))
def test_chains_of_windows_on_cpu_simd(judge, monkeypatch, seed):
    model, calls = random_windows(seed)
    if seed % 3 == 1:
        # Small pictures then go band by band, as large ones do.
        tiny = lambda name: attrs.evolve(host_target(name), cache_bytes=24 * 1024)  # noqa: E731
        monkeypatch.setattr(cpu_simd.backend, "host_target", tiny)
    if seed % 3 == 2:
        monkeypatch.setattr(lowering, "best_tile_size", partial(winograd_if_possible, seed))

    with fences():
        assert_agrees(gi.compile(model, **on_cpu(seed + seed // 4)), model, calls, judge)


@pytest.mark.parametrize("seed", range(100, 100 + 4 * TIMES))
def test_quantized_chains_of_windows_match_ref(seed):
    """To the bit with `exact`, and else within a step for each layer."""
    model, calls = random_windows(seed)
    graph = gi.load(model)
    for each in gi.passes.default_passes():
        each(graph)
    roomiest = max(calls, key=lambda inputs: min(inputs["x"].shape[2:]))
    try:
        graph, codes = quantized(graph, roomiest, ("qint8", "quint8")[seed % 2])
    except gi.GraphError as error:
        assert "does not fit" in str(error)
        pytest.skip("its windows fit none of its calls")
    info, reference = graph.inputs["x"].info, gi.compile(graph, ["ref"])
    exact = seed % 3 > 0

    with fences():
        compiled = gi.compile(graph, exact=exact, **on_cpu(seed + seed // 4))
        for inputs in calls:
            fed = codes | {"x": encode(inputs["x"], info.quantization, info.dtype)}
            try:
                expected = reference.run(fed)
            except gi.InputError:
                with pytest.raises(gi.InputError):
                    compiled.run(fed)
            else:
                assert_close(
                    compiled.run(fed), expected, steps=0 if exact else len(computing_nodes(graph))
                )


def test_a_new_size_builds_no_opencl_program(monkeypatch):
    model, calls = random_windows(1)
    compiled = gi.compile(model, [cl_backend()])
    compiled.run(calls[0])
    monkeypatch.setattr(device, "build", lambda *_: pytest.fail("it builds a program"))

    for inputs in calls[1:LARGE_CALLS]:
        compiled.run(inputs)

    assert not fixed_because(compiled)


def test_the_graphs_have_all_that_they_promise():
    graphs, calls = zip(*map(random_open_graph, range(24)), strict=True)
    shapes = [inputs["x"].shape for inputs in itertools.chain(*calls)]

    kinds = {type(node.layer).__name__ for graph in graphs for node in graph}
    assert kinds >= {"If", "While", "ReadSizes", "Conv", "TransposeConv", "Pool", "Softmax"}
    assert {0, 1} <= {shape[0] for shape in shapes} & {shape[-1] for shape in shapes}
    np.testing.assert_equal(random_open_graph(5)[1], calls[5])
