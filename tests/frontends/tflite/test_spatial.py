import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.frontends.tflite.cases import assert_same, typed
from tests.frontends.tflite.writer import run_graphir
from tests.machines import skip_unless_x86

SAME, VALID = 0, 1


def sliding(c, axes="hw", dilated=True):
    """Random options, a window, and image sizes that it fits in."""
    options = {"padding": c.pick(SAME, VALID), "fused_activation_function": c.between(0, 3)}
    for axis in axes:
        options[f"stride_{axis}"] = c.between(1, 3)
        if dilated:
            options[f"dilation_{axis}_factor"] = c.between(1, 2)
    return options, [c.between(1, 3) for _ in axes], [c.between(5, 9) for _ in axes]


def test_conv_2d_with_groups(cases):
    for c in cases:
        options, window, sizes = sliding(c)
        groups, depth, filters = c.pick(1, 1, 2, 3), c.between(1, 4), c.between(1, 4)
        x = c.random([c.between(1, 2), *sizes, groups * depth])
        w, bias = c.weights(groups * filters, *window, depth), c.weights(groups * filters)
        c.check("CONV_2D", [x, w, bias], "Conv2DOptions", **options)


def test_depthwise_conv_2d(cases):
    for c in cases:
        options, window, sizes = sliding(c)
        channels, options["depth_multiplier"] = c.between(1, 5), c.between(1, 3)
        outputs = channels * options["depth_multiplier"]
        inputs = [c.random([2, *sizes, channels]), c.weights(1, *window, outputs)]
        c.check(
            "DEPTHWISE_CONV_2D", [*inputs, c.weights(outputs)], "DepthwiseConv2DOptions", **options
        )


def test_conv_3d(cases):
    for c in cases:
        options, window, sizes = sliding(c, "dhw")
        inputs = [c.random([2, *sizes, 3]), c.weights(*window, 3, 4), c.pick(None, c.weights(4))]
        c.check("CONV_3D", inputs, "Conv3DOptions", **options)


def forward_sizes(options, axes, window, sizes):
    """What the convolution makes of `sizes`, which its transpose then undoes."""
    for axis, k, size in zip(axes, window, sizes, strict=True):
        span = (k - 1) * options.get(f"dilation_{axis}_factor", 1) * options["padding"]
        yield -(-(size - span) // options[f"stride_{axis}"])


def test_transpose_conv(cases):
    for c in cases:
        options, window, sizes = sliding(c, dilated=False)
        x = c.random([2, *forward_sizes(options, "hw", window, sizes), 3])
        inputs = [c.integers([2, *sizes, 4]), c.weights(4, *window, 3), x, c.weights(4)]
        c.check("TRANSPOSE_CONV", inputs[: c.pick(3, 4)], "TransposeConvOptions", **options)


def test_conv_3d_transpose(cases):
    for c in cases:
        options, window, sizes = sliding(c, "dhw")
        x = c.random([2, *forward_sizes(options, "dhw", window, sizes), 3])
        inputs = [c.integers([2, *sizes, 4]), c.weights(*window, 4, 3), x, c.weights(4)]
        c.check("CONV_3D_TRANSPOSE", inputs[: c.pick(3, 4)], "Conv3DOptions", **options)


def test_mediapipe_transpose_conv(cases):
    for c in cases:
        strides, padding = (c.between(1, 2), c.between(1, 2)), c.pick(1, 2)
        window = [c.between(2, 4) for _ in strides]
        inputs = [c.random([1, 4, 5, 3]), c.weights(2, *window, 3), c.weights(2)]
        sizes = [
            n * stride if padding == 1 else (n - 1) * stride + k
            for n, stride, k in zip((4, 5), strides, window, strict=True)
        ]
        y, options = c.tensor(shape=[1, *sizes, 2]), struct.pack("<3i", padding, *strides[::-1])
        c.operator("Convolution2DTransposeBias", inputs, [y], custom=options)
        c.compare(y, reference=False)  # Only LiteRT's default kernels have it.


@pytest.mark.parametrize(("kind", "dtype"), typed({"MAX": "qint8", "MAX AVERAGE L2": "float32"}))
def test_pool_2d(cases, kind, dtype):
    for c in cases:
        options, (height, width), sizes = sliding(c, dilated=False)
        x, window = (
            c.random([2, *sizes, 3], dtype),
            {"filter_height": height, "filter_width": width},
        )
        c.check(f"{kind}_POOL_2D", [x], "Pool2DOptions", gives=dtype, **window, **options)


@pytest.mark.parametrize(("kind", "combine"), [("MaxPool3D", np.max), ("AveragePool3D", np.mean)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_pool_3d(cases, kind, combine, padding):
    c = cases[0]
    options = {"ksize": [1, 2, 1, 2, 1], "strides": [1, 2, 1, 2, 1], "data_format": "NDHWC"}
    custom = flexbuffers.Dumps({**options, "padding": padding})
    y = c.apply(kind, [c.random([1, 4, 3, 3, 2])], custom=custom)
    (x,) = c.feeds
    # The third column has a window of its own, and only with padding.
    columns = [x[:, :, :, :2], x[:, :, :, 2:]][: 2 if padding == "SAME" else 1]
    pooled = [combine(part.reshape(1, 2, 2, 3, -1, 2), axis=(2, 4)) for part in columns]
    assert_same(run_graphir(c.finish(y), [x], c.folder), [np.stack(pooled, axis=3)])


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("centres", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "qint8", "quint8"])
def test_resize_nearest(cases, corners, centres, dtype):
    for c in cases:
        inputs = [c.random(c.shape(4), dtype), c.integers([c.between(1, 12), c.between(1, 12)])]
        flags = {"align_corners": corners, "half_pixel_centers": centres}
        table = "ResizeNearestNeighborOptions"
        c.check("RESIZE_NEAREST_NEIGHBOR", inputs, table, gives=dtype, **flags)


@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
def test_resize_bilinear(cases, flags, dtype):
    skip_unless_x86(dtype == "uint8")
    for c in cases:
        inputs = [c.random(c.shape(4), dtype), c.integers([c.between(1, 12), c.between(1, 12)])]
        c.check("RESIZE_BILINEAR", inputs, "ResizeBilinearOptions", gives=dtype, **flags)


def test_fully_connected(cases):
    for c in cases:
        shape, keep = c.shape(), c.flag()
        depth = shape[-1] if keep else int(np.prod(shape[c.between(0, len(shape) - 1) :]))
        w = c.weights(6, depth) if c.flag() else c.random([6, depth])
        inputs = [c.random(shape), w, c.pick(None, c.weights(6))]
        options = {"keep_num_dims": keep, "fused_activation_function": c.between(0, 3)}
        c.check("FULLY_CONNECTED", inputs, "FullyConnectedOptions", **options)


def test_batch_matmul(cases):
    for c in cases:
        first, second = (shape[-3:] for shape in c.broadcast_pair())
        (m, k, n), adj_x, adj_y = c.shape(3, 3), c.flag(), c.flag()
        a = c.random(first + ([k, m] if adj_x else [m, k]))
        b = c.random(second + ([n, k] if adj_y else [k, n]))
        c.check("BATCH_MATMUL", [a, b], "BatchMatMulOptions", adj_x=adj_x, adj_y=adj_y)
