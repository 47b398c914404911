"""The layer cases with their inputs' sizes open: one program, fenced, at several sizes."""

import os

import numpy as np
import pytest

import graphir as gi
from graphir.graph.sizing import add_twin
from graphir.layers import Input
from graphir.sizes import symbol
from graphir.testing import assert_close
from graphir.testing.layer_cases import CASES
from tests.backends.cpu_simd.fences import fences
from tests.kernel.running import TARGETS
from tests.sampling import turn

STEP = 1 if os.environ.get("GRAPHIR_WHOLE_SUITES") else 9
NAMES = [name for name, case in CASES.items() if case.type in ("float32", "qint8", "int32")]


def opened(graph):
    """Equal sizes get one name. A size of 1 stays, since it broadcasts."""
    result, twins = gi.Graph(), {}
    for node in graph:
        if isinstance(node.layer, Input):
            info = node.layer.info
            fixed = info.quantization and info.quantization.axis
            shape = [
                n if n < 2 or a == fixed else symbol(f"n{n}") for a, n in enumerate(info.shape)
            ]
            twins[node.output] = result.add(
                Input(name=node.layer.name, info=info.with_shape(shape))
            )
        else:
            add_twin(result, node, twins, {})
    return result


def other_sizes(feeds, seed):
    """The feeds, and then with one size after another changed."""
    rng = np.random.default_rng(seed)
    yield feeds
    for old in sorted({n for x in feeds.values() for n in x.shape if n > 1}):
        for new in (0, 1, int(rng.integers(2, old + 1)), old + int(rng.integers(1, 40))):
            shapes = {k: [new if n == old else n for n in x.shape] for k, x in feeds.items()}
            yield {name: np.resize(x, shapes[name]) for name, x in feeds.items()}


@pytest.mark.parametrize(("at", "name"), list(enumerate(NAMES))[turn() % STEP :: STEP])
def test_case(at, name):
    static, feeds = CASES[name]()
    try:
        graph = opened(static)
    except gi.GraphError as error:
        pytest.skip(f"the layer needs its sizes: {error}")
    backend = gi.backends.get_backend("cpu_simd", target=TARGETS[at // STEP % len(TARGETS)])
    expected = gi.compile(graph, ["ref"], passes=[])

    with fences():
        model = gi.compile(graph, [backend], threads=1 + at % 3, passes=[], exact=True)
        for each in other_sizes(feeds, at):
            try:
                wanted = expected.run(each)
            except gi.InputError:
                with pytest.raises(gi.InputError):
                    model.run(each)
            else:
                assert_close(model.run(each), wanted)
