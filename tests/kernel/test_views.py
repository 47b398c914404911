"""Views against numpy, and the copies that Storage saves."""

import itertools

import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.kernel.describe import describe
from graphir.kernel.storage import Storage, borders, interior
from graphir.kernel.views import View
from graphir.testing.comparing import computing_nodes

DATA = np.arange(2 * 6 * 4, dtype=np.int32).reshape(2, 6, 4)


def test_views_pick_what_numpy_picks():
    view = View.of(DATA)

    assert np.array_equal(view.transpose((2, 0, 1)).constant, DATA.transpose(2, 0, 1))
    assert np.array_equal(view.slice(1, 5, 3, -2).constant, DATA[:, 5::-2])
    assert np.array_equal(view.slice(0, 1, 1).insert_axes(2).constant, DATA[1:, :, None])
    assert np.array_equal(
        view.slice(2, 1, 1).broadcast((3, 2, 6, 5)).constant[2, ..., 4], DATA[..., 1]
    )
    assert np.array_equal(view.bitcast(gi.DType.FLOAT32).constant, DATA.view(np.float32))


@pytest.mark.parametrize("perm", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("shape", [(48,), (12, 4), (4, 12), (2, 2, 3, 1, 4), (4, 2, 3, 2), (6, 8)])
def test_a_reshape_is_a_view_whenever_numpy_needs_no_copy(perm, shape):
    expected = DATA.transpose(perm).reshape(shape)

    view = View.of(DATA).transpose(perm).reshape(shape)

    assert (view is not None) == np.shares_memory(expected, DATA)
    assert view is None or np.array_equal(view.constant, expected)


def test_the_borders_and_the_interior_cover_each_element_once():
    view, padding = View.of(DATA), ((1, 0), (2, 1), (0, 3))

    blocks = [interior(view, padding), *borders(view, padding)]

    assert sorted(n for block in blocks for n in block.constant.flat) == list(range(DATA.size))


def nests_of(b):
    graph = b.build()
    nodes = computing_nodes(graph)
    storage = Storage(nodes, graph.inputs.values(), graph.outputs.values())
    return [nest for node in nodes for nest in describe(node, storage)]


def test_data_movement_around_a_layer_costs_no_nest():
    b = gi.GraphBuilder()
    x = b.input("x", (4, 6), "float32").transpose((1, 0))
    b.output("y", b.concat([b.tanh(x[1:]), b.relu(x)], axis=0).reshape((44,)))

    assert len(nests_of(b)) == 2


@pytest.mark.parametrize(("scale", "count"), [(0.5, 2), (0.25, 3)])
def test_a_part_is_written_in_place_only_if_it_has_the_scale_of_the_whole(scale, count):
    b = gi.GraphBuilder()
    x = b.input("x", (4, 6), "int8", gi.Quantization(0.5))
    other = b.layer(layers.Clip(quantization=gi.Quantization(scale)), x)
    b.output("y", b.layer(layers.Concat(axis=0), b.relu(x), other))

    assert len(nests_of(b)) == count
