"""Random networks against `ref`, where layers fuse, share memory and cross between backends."""

import pytest

from graphir.backends import get_backend
from graphir.graph import Graph
from graphir.passes import default_passes
from graphir.testing.assertions import assert_close, assert_matches_ref
from graphir.testing.comparing import check_calls, compile_for
from graphir.testing.open_graphs import random_open_graph
from graphir.testing.quantizing import quantized
from graphir.testing.random_graphs import random_graph

_USUAL_COUNT = 30
_QUICK_COUNT = 2


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if (count := metafunc.config.getoption("graphs")) is None:
        count = _QUICK_COUNT if metafunc.config.getoption("quick") else _USUAL_COUNT
    metafunc.parametrize("seed", range(count))


def _optimised(graph: Graph) -> Graph:
    for each in default_passes():
        each(graph)
    return graph


def test_a_float_graph(backend: str, seed: int) -> None:
    graph, inputs = random_graph(seed)

    assert_matches_ref(backend, graph if seed % 3 == 2 else _optimised(graph), inputs)


def test_a_quantized_graph_has_the_bits_of_ref(backend: str, seed: int) -> None:
    graph, inputs = random_graph(seed)

    graph, codes = quantized(_optimised(graph), inputs, ("qint8", "quint8")[seed % 2])

    assert_matches_ref(backend, graph, codes, exact=True)


def test_a_graph_with_open_sizes(backend: str, seed: int) -> None:
    graph, calls = random_open_graph(seed)
    # A backend that takes no symbols compiles for each call.
    stride = 1 if get_backend(backend).takes_symbols else 3

    check_calls(backend, graph, calls[seed % stride :: stride])


def test_the_number_of_threads_changes_no_bit(backend: str, seed: int) -> None:
    graph, inputs = random_graph(seed)
    graph = _optimised(graph)

    one, three = (compile_for(backend, graph, threads=n).run(inputs) for n in (1, 3))

    assert_close(three, one, tolerance=0)
