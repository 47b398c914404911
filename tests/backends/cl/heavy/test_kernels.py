import numpy as np
import pytest

from graphir.backends.cl import ClBackend
from graphir.backends.cl.heavy import winograd
from graphir.backends.cl.heavy.depthwise import Block, Depthwise
from graphir.backends.cl.heavy.product import MatrixProduct
from graphir.backends.cl.heavy.tiles import GroupTile
from tests.backends.cl.heavy import networks
from tests.backends.cl.heavy.networks import Net, made


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("network", networks.PRODUCTS + networks.OTHERS)
def test_default_tiles_match_ref(network, dtype):
    made(network, dtype=dtype).check("cl")


@pytest.mark.parametrize(
    "tile",
    [
        GroupTile(rows=128, columns=64, depth=16, down=16, across=8, slices=1, stages=2),
        GroupTile(rows=32, columns=32, depth=32, down=4, across=8, slices=4, stages=2),
        GroupTile(rows=1, columns=16, depth=128, down=1, across=4, slices=32, stages=2),
    ],
)
def test_work_item_tiles_match_ref(monkeypatch, tile):
    monkeypatch.setattr(MatrixProduct, "candidates", lambda _: [tile])
    made(networks.windows, networks.odd_channels).check("cl")


def test_float16_is_summed_in_float32():
    # A float16 sum of ones stops growing at 2048.
    net = Net("float16")
    net.output(net.b.fully_connected(net.feed(np.ones((2, 40_000))), np.ones((8, 40_000), "f2")))
    np.testing.assert_array_equal(net.run("cl")["y1"], np.full((2, 8), 40_000))


@pytest.mark.parametrize("block", [Block(1, 1, 1), Block(2, 4, 4), Block(4, 2, 2), Block(4, 7, 2)])
def test_depthwise_blocks_match_ref(monkeypatch, block):
    monkeypatch.setattr(Depthwise, "candidates", lambda _: [block])
    made(networks.depthwise).check("cl")


def test_an_infinity_reaches_only_the_windows_that_hold_it():
    image = np.ones((1, 7, 7, 5))
    image[0, 3, 3, 4] = np.inf
    net = Net()
    net.output(net.b.conv2d(net.feed(image), np.ones((3, 3, 3, 5), np.float32)))
    expected = np.full((1, 5, 5, 3), 45, np.float32)
    expected[0, 1:4, 1:4] = np.inf
    np.testing.assert_array_equal(net.run("cl")["y1"], expected)


@pytest.mark.parametrize(("exact", "count"), [(False, 3), (True, 1)])
def test_winograd_matches_ref_and_is_off_when_exact(monkeypatch, launches, exact, count):
    monkeypatch.setattr(winograd, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", 1)
    net = Net()
    x, w = net.input(2, 15, 14, 9), net.weights(7, 3, 3, 9)
    y = net.b.conv2d(x, w, net.weights(7), padding=((1, 1), (0, 2)))
    net.output(net.b.relu(y + net.input(2, 15, 14, 7)))
    net.check("cl", exact=exact)
    assert len(launches) == count


def test_attention_is_one_launch_with_its_epilogue(launches):
    net = Net()
    queries = 32 * 4 * ClBackend()._device.compute_units + 1
    y = net.b.attention(net.input(queries, 4), net.input(5, 4), net.input(5, 3))
    net.output(net.b.relu(y))
    net.check("cl")
    assert [launch.name for launch in launches] == ["attention"]
