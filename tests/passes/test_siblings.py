"""Dense layers that read one input become one."""

import numpy as np
import pytest

import graphir as gi
from graphir.layers import FullyConnected
from graphir.passes.siblings import merge_sibling_products
from graphir.testing import assert_close
from tests.passes.graphs import noise


@pytest.mark.parametrize("rows", [5, "rows"])
def test_siblings_are_merged_unless_an_activation_would_be_parted_from_one(rows):
    b, data = gi.GraphBuilder(), noise(5, 6)
    x, weights, bias = b.input("x", (rows, 6)), [noise(n, 6) for n in (8, 16, 24)], noise(16)
    b.output("q", b.fully_connected(x, weights[0]).transpose((1, 0)))
    b.output("k", b.fully_connected(x, weights[1], bias).transpose((1, 0)))
    b.output("gate", b.relu(b.fully_connected(x, weights[2])))
    q, k, gate = gi.compile(graph := b.build(), ["ref"], passes=[merge_sibling_products])(data)

    assert_close(q, weights[0] @ data.T)
    assert_close(k, weights[1] @ data.T + bias[:, None])
    assert_close(gate, np.maximum(data @ weights[2].T, 0))
    merge_sibling_products(graph)
    assert [n.output.shape[1] for n in graph if isinstance(n.layer, FullyConnected)] == [24, 24]
