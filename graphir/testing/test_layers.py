"""Every layer, in every type, against `ref`."""

import numpy as np
import pytest

from graphir.backends import get_backend
from graphir.errors import GraphirError
from graphir.testing.assertions import assert_matches_ref
from graphir.testing.comparing import compile_for
from graphir.testing.coverage_table import PROPERTY
from graphir.testing.layer_cases import CASES

# A quick run has the first case of each layer, and its first in each 8-bit quantized type.
_FIRSTS = {
    (type(case.layer), case.type in ("quint8", "qint8") and case.type): name
    for name, case in reversed(CASES.items())
}
_NOT_FINITE = [
    "unary/tanh", "unary/exp", "unary/sigmoid", "unary/abs", "clip/relu", "clip/both",
    "binary/maximum", "binary/minimum", "binary/mul", "compare/less", "compare/not_equal",
    "cast/to_int32", "pool/max_plain", "pool/average_plain", "reduce/max", "reduce/sum",
    "conv/depthwise", "fully_connected/plain",
]  # fmt: skip


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.function is test_case:
        is_quick, firsts = metafunc.config.getoption("quick"), set(_FIRSTS.values())
        metafunc.parametrize("name", [name for name in CASES if name in firsts or not is_quick])


def test_case(backend: str, name: str, request: pytest.FixtureRequest) -> None:
    case = CASES[name]
    entry = get_backend(backend).name, type(case.layer).__name__, case.type
    request.node.user_properties.append((PROPERTY, entry))
    graph, inputs = case()

    assert_matches_ref(backend, graph, inputs)
    if any(value.info.quantization for value in graph.outputs.values()):
        assert_matches_ref(backend, graph, inputs, exact=True)


@pytest.mark.parametrize("name", [f"{name}/float32" for name in _NOT_FINITE])
def test_nan_and_infinity_pass_through(backend: str, name: str) -> None:
    graph, inputs = CASES[name]()
    x = inputs["x0"]
    x.flat[[1, x.size // 2, -1]] = np.nan, np.inf, -np.inf

    assert_matches_ref(backend, graph, inputs)


@pytest.mark.parametrize("index", [1000, -1000])
@pytest.mark.parametrize(
    "name",
    ["gather/plain", "gather_elements/plain", "gather_nd/plain", "scatter_nd/none"],
)
def test_an_index_out_of_range_is_an_error(backend: str, name: str, index: int) -> None:
    graph, inputs = CASES[f"{name}/float32"]()
    model = compile_for(backend, graph)
    inputs["x1"].flat[-1] = index

    with pytest.raises(GraphirError):
        model.run(inputs)
