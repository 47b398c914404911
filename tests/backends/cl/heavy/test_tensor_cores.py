"""NVIDIA's paths, which other devices emulate."""

import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.backends.cl.heavy import product, stems
from graphir.backends.cl.heavy.product import MatrixProduct
from graphir.backends.cl.heavy.tiles import GroupTile
from graphir.layers.products import CodeProduct
from graphir.testing import assert_close
from graphir.testing.case import Bias, Case, Data, Weights
from graphir.testing.layer_cases import window
from tests.backends.cl.heavy import networks
from tests.backends.cl.heavy.networks import Net, made
from tests.sampling import share

WARPS = GroupTile(rows=32, columns=32, depth=32, down=2, across=1, slices=1, stages=3)
SLICES = GroupTile(rows=16, columns=32, depth=32, down=1, across=2, slices=2, stages=4)
WARPGROUP = GroupTile(rows=64, columns=48, depth=32, down=4, across=1, slices=1, stages=3)
TWO_PANELS = GroupTile(rows=256, columns=32, depth=128, down=8, across=1, slices=1, stages=2)


@pytest.fixture
def use(monkeypatch):
    return lambda tile: monkeypatch.setattr(MatrixProduct, "candidates", lambda _: [tile])


@pytest.mark.parametrize(
    ("tile", "network"),
    share(
        [
            (WARPS, networks.windows),
            (WARPS, networks.groups),
            (SLICES, networks.deep_vector),
            (SLICES, networks.broadcast_batch),
            (WARPGROUP, networks.windows),
            (WARPGROUP, networks.odd_channels),
            (TWO_PANELS, networks.windows),
        ],
        4,
    ),
)
def test_tiles_match_ref(nvidia, use, tile, network):
    use(tile)
    made(network, dtype="float16").check(nvidia)


def test_a_group_that_fills_its_unit_stays_for_further_tiles(nvidia, use, launches, monkeypatch):
    use(WARPGROUP._replace(columns=16))
    monkeypatch.setattr(product, "ALONE_FROM_BYTES", 0)
    nvidia._device.compute_units = 4
    made(networks.windows, dtype="float16").check(nvidia)
    assert [launch.global_size for launch in launches] == [(4 * 128,)]


def test_float32_is_copied_ahead_but_stays_off_the_tensor_cores(nvidia, launches):
    made(networks.windows).check(nvidia)
    (launch,) = launches
    assert " on items " in launch.job.key


@pytest.mark.parametrize(
    ("stride", "fewest", "names"),
    [(2, 0, ["pad_channels", "conv"]), (2, 10**9, ["conv"]), (4, 0, ["map", "product"])],
)
def test_a_first_convolution_takes_the_cast_of_its_image_along(
    nvidia, use, launches, monkeypatch, stride, fewest, names
):
    use(WARPGROUP)
    monkeypatch.setattr(stems, "_FEWEST_REPACKED_ELEMENTS", fewest)
    net = Net()
    x, w = net.input(2, 3, 17, 12).transpose((0, 2, 3, 1)), net.weights(8, 4, 4, 3)
    net.output(net.b.conv2d(x, w, stride=stride, padding=int(stride == 2)))
    found, wanted = net.run(nvidia, precision="float16")["y1"], net.run("ref")["y1"]
    assert_close(found.astype(np.float16), wanted.astype(np.float16))
    assert [launch.name for launch in launches] == names


def check_codes(backend, launches, kind, layer, x, weights):
    inputs = Data(x, -1, 3), Weights(weights), Bias(weights[:1])
    graph, feeds = Case("case", layer, inputs, kind, (-6, 6))()
    found, wanted = (gi.compile(graph, [b], exact=True).run(feeds) for b in (backend, "ref"))
    np.testing.assert_equal(found, wanted)
    assert launches[-1].name in ("conv", "product")


CONVOLUTION = layers.Conv(**window(padding=1)), (2, 7, 6, 16), (20, 3, 3, 16)
FIRST = layers.Conv(**window(padding=1, stride=2)), (1, 9, 8, 3), (16, 3, 3, 3)
DENSE = layers.FullyConnected(), (5, 203), (9, 203)


@pytest.mark.parametrize("kind", share(["qint8", "quint8"], 2))
@pytest.mark.parametrize(("tile", "case"), [(WARPS, CONVOLUTION), (WARPGROUP, FIRST)])
def test_codes_give_the_bits_of_ref(nvidia, use, launches, monkeypatch, kind, tile, case):
    use(tile._replace(depth=64))
    monkeypatch.setattr(stems, "_FEWEST_REPACKED_ELEMENTS", 0)
    check_codes(nvidia, launches, kind, *case)


@pytest.mark.parametrize("kind", share(["qint8", "quint8"], 2))
@pytest.mark.parametrize("case", [CONVOLUTION, DENSE])
def test_codes_without_tensor_cores_give_the_bits_of_ref(gpu, use, launches, kind, case):
    gpu._device.has_ptx = False
    use(GroupTile(rows=16, columns=16, depth=64, down=8, across=4, slices=2, stages=2))
    check_codes(gpu, launches, kind, *case)


@pytest.mark.parametrize(
    ("layer", "shape", "weights", "is_zero_fed"),
    [(*CONVOLUTION, False), (layers.MatMul(), (2, 5, 40), (40, 9), True)],
)
def test_codes_that_give_floats_stay_integers(
    gpu, use, launches, layer, shape, weights, is_zero_fed
):
    use(GroupTile(rows=16, columns=16, depth=64, down=8, across=4, slices=2, stages=2))
    gpu._device.has_ptx = False
    b, rng = gi.GraphBuilder(), np.random.default_rng(0)
    feeds = {"x": rng.integers(0, 256, shape, np.uint8), "zero": np.array(201, np.uint8)}
    x, fed = (b.input(name, each.shape, "uint8") for name, each in feeds.items())
    w, w_zero = (
        b.constant(rng.integers(0, 256, weights, np.uint8)),
        b.constant(np.array(99, np.uint8)),
    )
    zero = fed if is_zero_fed else b.constant(feeds["zero"])
    b.output("y", b.layer(CodeProduct(product=layer), x, w, w_zero, zero) * 0.5)
    found, wanted = (gi.compile(b.build(), [each]).run(feeds) for each in (gpu, "ref"))
    np.testing.assert_equal(found, wanted)
    assert [" uint8 on " in launch.job.key for launch in launches] == [True]
