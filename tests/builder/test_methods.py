"""Each builder method against numpy, and against arguments of the wrong kind."""

import contextlib
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphir as gi
from tests.layers.running import run

RNG = np.random.default_rng(0)
X = RNG.uniform(-4, 7, (2, 4, 6, 4)).astype(np.float32)
POSITIVE, FLAGS = np.abs(X) + 1, X > 0
ROW, MATRIX = np.float32([0.5, 1, 2, 3]), RNG.standard_normal((5, 4), np.float32)
FILTERS = RNG.standard_normal((5, 3, 3, 4), np.float32)
PATCHES = X.reshape(2, 2, 2, 3, 2, 4)
NIBBLES, SCALES = np.uint8([[[0x9F], [0x08]]]), np.float32([[2, 0.5]])
UNPACKED = np.float32([[14, 2, 0, -4]])
HALVES = gi.Quantization(0.5, 1)


def conv(x, w, padding=((0, 0), (0, 0))):
    windows = sliding_window_view(np.pad(x, ((0, 0), *padding, (0, 0))), w.shape[1:3], (1, 2))
    return np.einsum("nhwcij,oijc->nhwo", windows, w)


def spread(x, w):
    """The full transposed convolution of stride 2, as a convolution of x with gaps."""
    n, height, width, c = x.shape
    gapped = np.zeros((n, 2 * height - 1, 2 * width - 1, c), np.float32)
    gapped[:, ::2, ::2] = x
    return conv(gapped, w[:, ::-1, ::-1], ((2, 2), (2, 2)))


def standardize(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def call(method, *arguments, gives, **keywords):
    return pytest.param(method, arguments, keywords, gives, id=method)


CALLS = [
    call("unary", "cos", X, gives=np.cos(X)),
    call("unary", "hard_sigmoid", X, alpha=0.2, beta=0.1, gives=np.clip(0.2 * X + 0.1, 0, 1)),
    call("clip", X, -1, 2.5, gives=np.clip(X, -1, 2.5)),
    call("relu", X, gives=np.maximum(X, 0)),
    call("relu6", X, gives=np.clip(X, 0, 6)),
    call("leaky_relu", X, gives=np.maximum(X, X / 100)),
    call("elu", X, 2, gives=np.where(X > 0, X, 2 * np.expm1(X))),
    call("gelu", [-1.0, 1.0], gives=[-0.1586553, 0.8413447]),
    call("gelu", [-1.0, 1.0], True, gives=[-0.158808, 0.841192]),
    call("sigmoid", X, gives=1 / (1 + np.exp(-X))),
    call("hard_sigmoid", X, gives=np.clip(X + 3, 0, 6) / 6),
    call("hard_swish", X, gives=X * np.clip(X + 3, 0, 6) / 6),
    call("softplus", X, gives=np.log1p(np.exp(X))),
    call("rsqrt", POSITIVE, gives=POSITIVE**-0.5),
    call("neg", X, gives=-X),
    *(call(f, POSITIVE, gives=getattr(np, f)(POSITIVE)) for f in ("sqrt", "exp", "log")),
    *(
        call(f, X, gives=getattr(np, f)(X))
        for f in ("tanh", "abs", "square", "sin", "floor", "ceil")
    ),
    call("logical_not", FLAGS, gives=~FLAGS),
    call("logical_and", FLAGS, X < 2, gives=FLAGS & (X < 2)),
    call("logical_or", FLAGS, X < -2, gives=FLAGS | (X < -2)),
    call("binary", "floor_mod", X, 2, gives=X % 2),
    call("add", X, ROW, gives=X + ROW),
    call("sub", ROW, X, gives=ROW - X),
    call("mul", X, 3, gives=X * 3),
    call("div", X, ROW, gives=X / ROW),
    call("pow", POSITIVE, ROW, gives=POSITIVE**ROW),
    call("maximum", X, ROW, gives=np.maximum(X, ROW)),
    call("minimum", X, ROW, gives=np.minimum(X, ROW)),
    call("squared_difference", X, ROW, gives=(X - ROW) ** 2),
    call("prelu", X, ROW, gives=np.where(X < 0, X * ROW, X)),
    call("compare", "less", X, ROW, gives=X < ROW),
    call("select", FLAGS, X, 9, gives=np.where(FLAGS, X, 9)),
    call("cast", X, np.int8, gives=np.trunc(X)),
    call("quantize", X, "int8", HALVES, gives=np.rint(X * 2) + 1),
    call("dynamic_quantize", [-1.0, 50], gives=([0, 255], 0.2, 5)),
    call("fake_quantize", X, 0, 3, bits=2, gives=np.clip(np.rint(X), 0, 3)),
    call("conv2d", X, FILTERS, np.arange(5), gives=conv(X, FILTERS) + np.arange(5)),
    call(
        "conv2d",
        X,
        FILTERS,
        stride=2,
        padding="same",
        gives=conv(X, FILTERS, ((0, 1), (0, 1)))[:, ::2, ::2],
    ),
    call(
        "conv2d",
        X,
        FILTERS,
        padding=(1, (0, 2)),
        groups=1,
        gives=conv(X, FILTERS, ((1, 1), (0, 2))),
    ),
    call(
        "conv2d",
        X,
        FILTERS[:, ::2, ::2],
        dilation=2,
        gives=conv(X, FILTERS * np.outer([1, 0, 1], [1, 0, 1])[..., None]),
    ),
    call(
        "conv1d",
        X[0],
        FILTERS[:, 0],
        padding=1,
        gives=conv(X[:1], FILTERS[:, :1], ((0, 0), (1, 1)))[0],
    ),
    call("conv3d", X[None], FILTERS[:, None], gives=conv(X, FILTERS)[None]),
    call(
        "depthwise_conv2d",
        X,
        np.arange(8).reshape(1, 1, 1, 8),
        gives=X.repeat(2, -1) * np.arange(8),
    ),
    call("transpose_conv2d", X, FILTERS, stride=2, gives=spread(X, FILTERS)),
    call(
        "transpose_conv2d",
        X,
        FILTERS,
        stride=2,
        padding="same",
        gives=spread(X, FILTERS)[:, :8, :12],
    ),
    call(
        "transpose_conv2d",
        X,
        FILTERS,
        stride=2,
        padding=1,
        output_size=(8, 11),
        gives=spread(X, FILTERS)[:, 1:, 1:12],
    ),
    call("max_pool", X, 2, gives=PATCHES.max((2, 4))),
    call("max_pool", X, (1, 4), ceil=True, gives=np.maximum.reduceat(X, [0, 4], axis=2)),
    call("average_pool", X, 2, gives=PATCHES.mean((2, 4))),
    call(
        "average_pool",
        [[[4.0], [8]]],
        2,
        stride=1,
        padding="same",
        count_padding=True,
        gives=[[[6], [4]]],
    ),
    call("l2_pool", X, 2, gives=np.sqrt((PATCHES**2).mean((2, 4)))),
    call("global_average_pool", X, gives=X.mean((1, 2))),
    call("resize", X, (8, 6), "nearest", gives=X.repeat(2, 1)),
    call("resize", X, (2, 3), coordinates="half_pixel", gives=PATCHES.mean((2, 4))),
    call("fully_connected", X, MATRIX, np.ones(5), gives=X @ MATRIX.T + 1),
    call("block_product", X, NIBBLES, SCALES, bits=4, input_bits=8, gives=X @ UNPACKED.T),
    call("dequantize_blocks", NIBBLES, SCALES, bits=4, size=3, gives=UNPACKED[:, :3]),
    call("matmul", X, MATRIX, transpose_b=True, gives=X @ MATRIX.T),
    call("matmul", X, X, transpose_a=True, gives=X.mT @ X),
    call(
        "attention",
        X,
        MATRIX,
        MATRIX,
        np.arange(5),
        gives=softmax(X @ MATRIX.T / 2 + np.arange(5)) @ MATRIX,
    ),
    call(
        "batch_norm",
        X,
        ROW,
        ROW,
        -ROW,
        ROW,
        epsilon=1,
        axis=-1,
        gives=ROW * (X + ROW) / np.sqrt(ROW + 1) + ROW,
    ),
    call("layer_norm", X, ROW, 2, gives=standardize(X, -1) * ROW + 2),
    call("layer_norm", X, None, ROW, axes=(-1, 2), gives=standardize(X, (2, 3)) + ROW),
    call("instance_norm", X, 3, gives=standardize(X, (1, 2)) * 3),
    call(
        "rms_norm", X, ROW, epsilon=0, gives=2 * ROW * X / np.linalg.norm(X, axis=-1, keepdims=True)
    ),
    call("l2_normalize", X, 1, gives=X / np.linalg.norm(X, axis=1, keepdims=True)),
    call(
        "local_response_norm",
        X,
        7,
        alpha=2,
        gives=X / np.sqrt(1 + 2 * (X**2).sum(-1, keepdims=True)),
    ),
    call("reduce", "max", X, (-1, 0), keep_dims=True, gives=X.max((0, 3), keepdims=True)),
    call("mean", X, gives=X.mean()),
    call("arg_max", X, gives=X.argmax(-1)),
    call("arg_min", X, 1, "int64", gives=X.argmin(1)),
    call("top_k", ROW, 2, gives=([3, 2], [3, 2])),
    call("cumsum", X, -2, gives=X.cumsum(2)),
    call("softmax", X, 1, beta=2, gives=softmax(2 * X, 1)),
    call("log_softmax", X, gives=np.log(softmax(X))),
    call("gather", X, [5, -2], -2, gives=X[:, :, [5, 4]]),
    call("gather_elements", MATRIX, [[3], [0]], -1, gives=MATRIX[[[0], [1]], [[3], [0]]]),
    call("gather_nd", X, [[1, 2], [0, 3]], gives=X[[1, 0], [2, 3]]),
    call("scatter_elements", ROW, [3, 0], [7, 8], gives=[8, 1, 2, 7]),
    call("scatter_nd", ROW, [[1], [1]], [7, 8], "add", gives=[0.5, 16, 2, 3]),
    call("shape", X, gives=X.shape),
    call("rank", X, gives=4),
    call("fill", (2, 3), 7, "int8", gives=np.full((2, 3), 7)),
    call("broadcast_to", ROW, (2, 4), gives=[ROW, ROW]),
    call("tile", MATRIX, (2, 3), gives=np.tile(MATRIX, (2, 3))),
    call("reshape", X, (-1, 8), gives=X.reshape(-1, 8)),
    call("flatten", X, gives=X.reshape(2, -1)),
    call("expand_dims", X, -1, gives=X[..., None]),
    call("squeeze", X[:1, :1], gives=X[0, 0]),
    call("squeeze", X[:1, :1], 1, gives=X[:1, 0]),
    call("transpose", X, (0, -1, 1, 2), gives=X.transpose(0, 3, 1, 2)),
    call("move_axes", X, (0, -1, 1, 2), gives=np.moveaxis(X, range(4), (0, 3, 1, 2))),
    call("channel_shuffle", X, 2, 2, gives=X[:, :, [0, 3, 1, 4, 2, 5]]),
    call("slice", MATRIX, (1, 2), (3, -1), gives=MATRIX[1:4, 2:]),
    call("strided_slice", X, (None, -1), (1, 0), (1, -2), gives=X[:1, -1:0:-2]),
    call("reverse", X, (1, -1), gives=X[:, ::-1, :, ::-1]),
    call("split", X, 3, 2, gives=tuple(np.split(X, 3, 2))),
    call("split", X, [1, 0, 3], -1, gives=tuple(np.split(X, [1, 1], -1))),
    call("unstack", X, -1, gives=tuple(np.moveaxis(X, -1, 0))),
    call("concat", [X, POSITIVE], -1, gives=np.concatenate([X, POSITIVE], -1)),
    call("stack", [X, POSITIVE], -2, gives=np.stack([X, POSITIVE], -2)),
    call("pad", MATRIX, [(1, 0), 2], "reflect", gives=np.pad(MATRIX, [(1, 0), (2, 2)], "reflect")),
    call("pad", MATRIX, 1, value=-math.inf, gives=np.pad(MATRIX, 1, constant_values=-math.inf)),
    call("space_to_depth", X, 2, gives=PATCHES.swapaxes(2, 3).reshape(2, 2, 3, 16)),
    call("depth_to_space", PATCHES.swapaxes(2, 3).reshape(2, 2, 3, 16), 2, gives=X),
    call("space_to_batch", X, [2], gives=np.concatenate([X[:, ::2], X[:, 1::2]])),
    call("batch_to_space", np.concatenate([X[:, ::2], X[:, 1::2]]), [2], [(1, 0)], gives=X[:, 1:]),
]

WRONG = [None, "two", 2.5, math.nan, -3, 0, (), [1, [2]], [[1.5]], {"a": 1}, np.ones((2, 2))]


def build(method, arguments, keywords):
    b = gi.GraphBuilder()
    results = getattr(b, method)(*arguments, **keywords)
    for index, value in enumerate([results] if isinstance(results, gi.Value) else results):
        b.output(f"y{index}", value)
    return b.build()


@pytest.mark.parametrize(("method", "arguments", "keywords", "expected"), CALLS)
def test_result(method, arguments, keywords, expected):
    graph = build(method, arguments, keywords | {"name": "mine"})

    results = run(graph, {})

    assert graph["mine"].outputs
    wanted = expected if isinstance(expected, tuple) and method != "shape" else [expected]
    for result, each in zip(results, wanted, strict=True):
        assert result.shape == np.shape(each)
        np.testing.assert_allclose(result, each, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize(("method", "arguments", "keywords", "expected"), CALLS)
def test_a_wrong_argument_raises_nothing_but_a_graphir_error(method, arguments, keywords, expected):
    refused = 0
    for wrong in WRONG:
        calls = [
            ((*arguments[:i], wrong, *arguments[i + 1 :]), keywords) for i in range(len(arguments))
        ]
        calls += [(arguments, keywords | {key: wrong}) for key in (*keywords, "name")]
        for each in calls:
            try:
                graph = build(method, *each)
            except gi.GraphirError:
                refused += 1
                continue
            with contextlib.suppress(gi.InputError):
                run(graph, {})
    assert refused


def is_tensor(x):
    return isinstance(x, np.ndarray) and x.ndim > 1


# The sizes decide how many results these have, or of what rank; or they take only weights.
NEED_THEIR_SIZES = ("unstack", "squeeze", "dequantize_blocks")
OF_TENSORS = [c for c in CALLS if any(map(is_tensor, c.values[1])) and c.id not in NEED_THEIR_SIZES]


@pytest.mark.parametrize(("method", "arguments", "keywords", "expected"), OF_TENSORS)
def test_open_sizes_give_the_same(method, arguments, keywords, expected):
    """Its first tensor becomes an input, of which only the last size is known."""
    at = list(map(is_tensor, arguments)).index(True)
    b, x = gi.GraphBuilder(), np.asarray(arguments[at])
    x = x.astype(np.float32) if x.dtype == np.float64 else x
    fed = b.input("x", (*"klmn"[: x.ndim - 1], x.shape[-1]), x.dtype)
    results = getattr(b, method)(*arguments[:at], fed, *arguments[at + 1 :], **keywords)
    for index, value in enumerate([results] if isinstance(results, gi.Value) else results):
        b.output(f"y{index}", value)

    pairs = zip(run(b.build(), {"x": x}), run(build(method, arguments, keywords), {}), strict=True)

    for y, wanted in pairs:
        np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=2e-5)
