"""What a backend promises the run time. `guards` checks the rest, in every other test."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest import SkipTest

import attrs
import numpy as np
import pytest

from graphir.backends import get_backend
from graphir.builder import GraphBuilder
from graphir.layers import Layer
from graphir.tensor import TensorInfo
from graphir.testing.assertions import assert_close
from graphir.testing.comparing import check_results, compile_for
from graphir.testing.layer_cases import CASES
from graphir.testing.shrinking import Example

_KINDS = list(dict.fromkeys(type(case.layer) for case in CASES.values()))


@cache
def _examples() -> dict[str, Example]:
    return {name: Example(*case()) for name, case in CASES.items()}


@pytest.fixture(params=_KINDS, ids=lambda kind: kind.__name__)
def example(backend: str, request: pytest.FixtureRequest) -> Example:
    """For each kind of layer, the first case that the backend takes."""
    why_not = get_backend(backend).why_not
    examples = (
        _examples()[case.name] for case in CASES.values() if type(case.layer) is request.param
    )
    found = next((each for each in examples if why_not(each.graph["layer"]) is None), None)
    return found or pytest.skip(f"{backend} declines this layer")


def test_it_takes_something(backend: str) -> None:
    why_not = get_backend(backend).why_not
    for example in _examples().values():
        if why_not(example.graph["layer"]) is None:
            with contextlib.suppress(SkipTest):  # It may yet hand the layer back.
                compile_for(backend, example.graph)
                return

    raise AssertionError(f"{backend} declines all {len(CASES)} cases, so nothing was tested")


def test_it_says_why_it_declines(backend: str) -> None:
    why_not = get_backend(backend).why_not
    for name, example in _examples().items():
        graph, size = example.graph, len(example.graph)
        reason = why_not(graph["layer"])
        assert reason is None or (isinstance(reason, str) and reason), (
            f"why_not returns None or a reason, but gave {reason!r} for {name}"
        )
        assert len(graph) == size, f"why_not edited the graph of {name}"


def test_it_declines_a_layer_that_it_cannot_know(backend: str) -> None:
    @attrs.frozen
    class Unheard(Layer):
        def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
            return (x,)

    b = GraphBuilder()
    node = b.layer(Unheard(), b.input("x", (2, 3))).node

    assert get_backend(backend).why_not(node), "list the layers that it takes, not the others"


def test_calls_leave_no_trace_in_one_another(backend: str, example: Example) -> None:
    graph, inputs = example.graph, example.inputs
    # Reversed inputs are other ones, and sure to be valid.
    feeds = [inputs, {name: np.flip(x) for name, x in inputs.items()}]
    model = compile_for(backend, graph)

    in_turn = [model.run(feed) for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        at_once = list(pool.map(model.run, feeds * 8))

    for feed, results in zip(feeds, in_turn, strict=True):
        check_results(graph, feed, results)
    for results, expected in zip(at_once, in_turn * 8, strict=True):
        assert_close(results, expected, tolerance=0)
