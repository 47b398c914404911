"""Layers and options that Arm NN 20.08 cannot read or run, against their definitions."""

import math

import numpy as np
import pytest

import graphir as gi
from graphir.frontends import armnn
from graphir.frontends.armnn import schema
from graphir.testing import assert_close
from tests.frontends.armnn.cases import CASES, flags, ints, lstm_weights, views
from tests.frontends.armnn.writer import Network, base_of, info, s8, u8

NEW = {"weights_layout": 1, "constants_as_inputs": 1}
erf = np.vectorize(math.erf)


def run(n):
    return list(gi.compile(n.pack(), backends=["ref"]).run(n.feeds).values())


def check(n, *expected):
    found = run(n)
    assert_close(found, [np.asarray(x, y.dtype) for x, y in zip(expected, found, strict=True)])


def test_every_layer_type_is_read_or_refused_by_name():
    assert set(armnn.operator_names()) == schema.LAYERS.keys() - {"StandIn"}
    n = Network()
    n.apply("StandIn", [[2]], [2])
    with pytest.raises(gi.UnsupportedError, match=r"StandIn layers \['standin1'\].*original"):
        run(n)


@pytest.mark.parametrize(
    ("kind", "function", "formula"),
    [
        ("Activation", "softplus", lambda x: np.log1p(np.exp(x))),
        ("Activation", "gelu", lambda x: x * (1 + erf(x / 2**0.5)) / 2),
        ("ElementwiseUnary", "rsqrt", lambda x: x**-0.5),
        ("ElementwiseUnary", "neg", np.negative),
        *(("ElementwiseUnary", f, getattr(np, f)) for f in ("abs", "sqrt", "exp", "log", "sin")),
        ("ElementwiseUnary", "ceil", np.ceil),
        ("ElementwiseBinary", "add", np.add),
        ("ElementwiseBinary", "div", np.divide),
        ("ElementwiseBinary", "sub", np.subtract),
        ("ElementwiseBinary", "squared_difference", lambda x, y: (x - y) ** 2),
        ("ElementwiseBinary", "pow", np.power),
        ("ElementwiseBinary", "floor_div", np.floor_divide),
    ],
)
def test_functions(kind, function, formula):
    n, shapes = Network(), [[2, 3], [3]][: 1 + (kind == "ElementwiseBinary")]
    n.apply(kind, [n.input(shape, low=0.1) for shape in shapes], [2, 3], function=function)
    check(n, formula(*n.feeds.values()))


def test_logic_and_casts():
    n = Network()
    x, y = n.input(flags(4), [0, 0, 1, 1]), n.input(flags(4), [0, 1, 0, 1])
    for function in ("and", "or"):
        n.apply("LogicalBinary", [x, y], flags(4), function=function)
    n.apply("ElementwiseUnary", [x], flags(4), function="not")
    n.apply("Cast", [n.input(u8(2), [3, 250])], [2])
    n.apply("Cast", [n.input([2], [1.75, 300])], info(2, type="Signed64"))
    n.apply("Dequantize", [n.constant(info(2, type="Float16"), [0.5, 3])], [2])
    check(n, [0, 0, 0, 1], [0, 1, 1, 1], [1, 1, 0, 0], [3, 250], [1, 300], [0.5, 3])


def test_sizes_and_movement():
    n = Network()
    x, data = n.input([2, 6]), n.feeds["x0"]
    n.apply("Rank", [x], ints(dimensionality=2))
    n.apply("Fill", [n.layer("Shape", [x], ints(2))], info(dimensionality=0), value=2.5)
    n.apply("ChannelShuffle", [x], [2, 6], axis=1, groups=2)
    n.apply("ReverseV2", [x, n.constant(ints(1), [-1])], [2, 6])
    n.apply("Tile", [x], [4, 6], repeats=[2, 1])
    n.apply("Gather", [x, n.constant(ints(1), [4])], [2], axis=-1)
    n.apply("GatherNd", [x, n.constant(ints(2, 2), [[1, 5], [0, 2]])], [2])
    for mode in ("reflect", "symmetric"):
        n.apply("Pad", [x], [2, 9], margins=[0, 0, 1, 2], mode=mode)
    padded = [np.pad(data, [(0, 0), (1, 2)], mode) for mode in ("reflect", "symmetric")]
    moved = data[:, [0, 3, 1, 4, 2, 5]], data[:, ::-1], np.tile(data, (2, 1))
    check(n, 2, np.full((2, 6), 2.5), *moved, data[:, 4], data[[1, 0], [5, 2]], *padded)


def test_concat_follows_origins_along_several_axes():
    n = Network()
    origins = views([0, 2], [1, 0], [0, 0])
    n.apply("Concat", [[1, 1], [2, 3], [1, 2]], [3, 3], **origins)
    corner, bottom, start = n.feeds.values()
    check(n, np.block([[start, corner], [bottom]]))


def test_scatter():
    n = Network()
    rest = [n.constant(ints(3, 1), [2, 0, 2]), n.input([3], [1, 2, 4])]
    n.apply("ScatterNd", [n.input([4], [8, 8, 8, 8]), *rest], [4], function="sub")
    n.apply("ScatterNd", [n.constant(ints(1), [4]), *rest], [4], function="add", has_input=False)
    check(n, [6, 8, 3, 8], [2, 0, 5, 0])


@pytest.mark.parametrize("function", ["sum", "max", "mean", "min", "prod"])
def test_reduce(function):
    n = Network()
    n.apply("Reduce", [[2, 3, 4]], [2, 1, 4], function=function, axes=[1], keep_dims=True)
    check(n, getattr(np, function)(n.feeds["x0"], 1, keepdims=True))


def test_softmax_along_another_axis():
    n = Network()
    n.apply("Softmax", [[3, 2]], [3, 2], beta=1, axis=0)
    check(n, np.exp(n.feeds["x0"]) / np.exp(n.feeds["x0"]).sum(0))


@pytest.mark.parametrize("name", ["convolutions", "fully_connected"])
def test_weights_as_inputs_mean_what_held_ones_do(name):
    """The held ones are checked against Arm NN. New depthwise weights are [1, H, W, I * M]."""
    old, new = CASES[name](), CASES[name]()
    new.versions |= NEW
    for entry in list(new.layers):
        record = entry["layer"]
        for key in ("weights", "bias"):
            if key in record and entry["layer type"] != "TransposeConvolution2d":
                held = record.pop(key)
                data = held["payload"]["data"].view(np.float32).reshape(held["info"]["shape"])
                if data.ndim == 4 and entry["layer type"].startswith("Depthwise"):
                    data = data.transpose(2, 3, 1, 0).reshape(1, *data.shape[2:], -1)
                slots = record["base"]["inputs"]
                slots.append({"index": len(slots), "source": new.constant(list(data.shape), data)})
    assert_close(run(new), run(old))


def test_a_bias_is_read_at_its_own_scale():
    n = Network(**NEW)
    weights = n.constant(info(2, 1, type="QSymmS8", scales=[0.5, 0.25]), [2, 8])
    inputs = [
        n.input(s8(1, 1, scale=1, zero=0), [[3]]),
        weights,
        n.constant(ints(2, scale=2), [5, 7]),
    ]
    y = s8(1, 2, scale=1, zero=0)
    n.apply("FullyConnected", inputs, y, has_bias=True, is_transposed=True)
    check(n, [[13, 20]])


def test_a_transposed_convolution_takes_its_declared_size():
    n = Network()
    options = {"stride_x": 2, "stride_y": 1, "layout": "NHWC"}
    x, weights = n.input([1, 1, 2, 1], [[[[1], [2]]]]), n.held([1, 1, 2, 1], [1, 1])
    n.apply("TransposeConvolution2d", [x], [1, 1, 5, 1], weights=weights, **options)
    check(n, np.reshape([1, 1, 2, 2, 0], (1, 1, 5, 1)))


@pytest.mark.parametrize("layout", ["NDHWC", "NCDHW"])
def test_volumes(layout):
    n, order = Network(**NEW), (0, 1, 2, 3, 4) if layout == "NDHWC" else (0, 4, 1, 2, 3)
    data, weights = n.numbers([1, 3, 4, 5, 2]), n.numbers([2, 1, 3, 2, 4])
    padded = np.pad(data, [(0, 0), (1, 0), (0, 0), (0, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 1, 3), (1, 2, 3))[:, :, ::2]
    sums = np.einsum("ndhwizyx,zyxio->ndhwo", windows, weights).transpose(order)
    roots = np.sqrt(np.square(windows).mean((5, 6, 7))).transpose(order)
    x = n.input(list(data.transpose(order).shape), data.transpose(order))
    options = {"front": 1, "stride_x": 1, "stride_y": 2, "stride_z": 1, "layout": layout}
    n.apply("Convolution3d", [x, n.constant([2, 1, 3, 2, 4], weights)], list(sums.shape), **options)
    options |= {"window_z": 2, "window_y": 1, "window_x": 3}
    n.apply("Pooling3d", [x], list(roots.shape), function="l2", **options)
    check(n, sums, roots)


def test_batch_matmul():
    n = Network()
    n.apply("BatchMatMul", [[2, 3, 4], [5, 3]], [2, 4, 5], transpose_x=True, transpose_y=True)
    layouts = {"layout_x": "NHWC", "layout_y": "NHWC"}
    n.apply("BatchMatMul", [[1, 3, 4, 2], [1, 4, 5, 2]], [1, 3, 5, 2], **layouts)
    n.apply("BatchMatMul", [[2, 4, 4], [4, 3]], [2, 4, 3], adjoint_x=True)
    a, b, c, d, e, f = (x.astype(float) for x in n.feeds.values())
    adjugate = np.linalg.inv(e) * np.linalg.det(e)[:, None, None]
    check(n, a.mT @ b.T, np.einsum("nikc,nkjc->nijc", c, d), adjugate @ f)


@pytest.mark.parametrize("time_major", [False, True])
def test_a_sequence_is_its_steps(time_major):
    n = Network()
    options = {"held": lstm_weights(n, "ifgo", 5, 4, 3), "activation": 4, "cifg": False}
    options |= {"has_projection": True, "has_peephole": True}
    steps, states = n.numbers([2, 2, 5]), [n.input([2, 3]), n.input([2, 4])]
    h, c = states
    for step in steps:
        shapes = [2, 16], [2, 3], [2, 4], [2, 3]
        _, h, c, y = n.layer("Lstm", [n.input([2, 5], step), h, c], *shapes, **options)
        n.output(y)
    x = n.input([2, 2, 5], steps if time_major else steps.swapaxes(0, 1))
    n.output(c)
    shapes = [2, 3], [2, 4], [2, 2, 3]
    n.apply("UnidirectionalSequenceLstm", [x, *states], *shapes, time_major=time_major, **options)

    first, second, cell, *results = run(n)

    assert_close(results, [second, cell, np.stack([first, second], int(not time_major))])


def test_quantized_lstm_is_near_the_real_one():
    n = Network()
    h, c = u8(2, 4, scale=1 / 128, zero=128), info(2, 4, type="QSymmS16", scale=2**-11)

    def declare(name, *shape):
        return ints(*shape, scale=0.004 / 128) if "bias" in name else u8(*shape, scale=0.004)

    held = lstm_weights(n, "ifgo", 5, 4, 4, declare)
    x, cell, state = n.input(u8(2, 5, scale=1 / 128, zero=128)), n.input(c), n.input(h)
    n.apply("QuantizedLstm", [x, cell, state], c, h, held=held)
    n.apply("Lstm", [x, state, cell], [2, 16], h, c, h, held=held, cifg=False, activation=4)

    next_c, next_h, _, real_h, real_c, _ = run(n)

    assert_close(next_h, real_h, steps=1)
    assert_close(next_c, real_c, steps=2)


@pytest.mark.parametrize(("predicate", "expected"), [(0, [-1, 2]), (1, [1, 0])])
def test_merge_takes_the_side_that_switch_chose(predicate, expected):
    n = Network()
    no, yes = n.layer("Switch", [n.input([2], [1, -2]), n.input([1], [predicate])], [2], [2])
    sides = [n.layer("ElementwiseUnary", [no], [2], function="neg")]
    sides.append(n.layer("Activation", [yes], [2], function="relu"))
    n.apply("Merge", sides, [2])
    n.apply("Merge", sides[::-1], [2])
    check(n, expected, expected)


def test_an_input_slot_may_see_another_shape():
    n = Network()
    n.apply("Addition", [[2, 3], [2]], [2, 3])
    base_of(n.layers[2])["inputs"][1] |= {"is_overridden": True, "info": info(2, 1)}
    check(n, n.feeds["x0"] + n.feeds["x1"][:, None])


def test_open_sizes_stay_open_and_ports_get_names(tmp_path):
    n = Network()
    n.apply("Abs", [info(1, 3, is_size_known=[0, 1])], info(dimensionality=0))
    for entry in n.layers:
        base_of(entry)["name"] = ""
    gi.save(gi.load(n.pack()), tmp_path / "open.gir")

    model = gi.compile(tmp_path / "open.gir", backends=["ref"])

    assert model.inputs["input_0"].shape == (None, 3)
    gi.save(gi.load(n.pack()), tmp_path / "open.onnx")
    assert gi.compile(tmp_path / "open.onnx", ["ref"]).inputs["input_0"].shape == (None, 3)
    assert_close(model.run({"input_0": -np.ones((5, 3))}), {"output_0": np.ones((5, 3), "f4")})
