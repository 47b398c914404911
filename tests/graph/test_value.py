"""A Value's operators and indexing mean what they do in numpy."""

import numpy as np
import pytest

import graphir as gi
from tests.layers.running import run

X = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
ROW = np.float32([1, 2, 4, 8])


def assert_like_numpy(expression):
    b = gi.GraphBuilder()
    b.output("y", expression(b.input("x", X.shape)))

    (y,) = run(b.build(), {"x": X})

    np.testing.assert_allclose(y, expression(X), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: (x + 1) * (2 + x),
        lambda x: (x - ROW) / (3 * x),
        lambda x: ROW - x,
        lambda x: 2 / -x,
        lambda x: x**2,
        lambda x: x @ ROW[:, None],
        lambda x: x.reshape((4, -1)),
        lambda x: x.transpose((-1, 0, 1)),
    ],
)
def test_operators(expression):
    assert_like_numpy(expression)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[1],
        np.s_[-1, 2, -3],
        np.s_[..., 1:3],
        np.s_[:, None, ..., None],
        np.s_[::-1, :, ::-3],
        np.s_[:, 5:],
        np.s_[-9:9, 2:0:-1],
        np.s_[:, np.int64(1)],
    ],
)
def test_indexing(key):
    assert_like_numpy(lambda x: x[key])


def test_what_changes_nothing_adds_no_layer():
    x = gi.GraphBuilder().input("x", X.shape)
    assert x[...] is x.reshape((2, -1, 4)) is x.transpose((0, 1, 2)) is x


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda x: x[2], "cannot index axis 0"),
        (lambda x: x[[0, 1]], "cannot index axis 0"),
        (lambda x: x[::0], "cannot index axis 0"),
        (lambda x: x[0, 0, 0, 0], "too many parts"),
        (lambda x: x.reshape((5, -1)), "cannot reshape"),
        (lambda x: x.transpose((0, 1)), "not an order"),
        (lambda x: x + 0.5, "does not fit in int32"),
        (lambda x: x + np.ones(3, int), "do not broadcast"),
    ],
)
def test_mistakes_are_named(mistake, reason):
    with pytest.raises(gi.GraphError, match=reason):
        mistake(gi.GraphBuilder().input("x", X.shape, "int32"))
