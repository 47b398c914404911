"""Networks of the layers that Arm NN 20.08 runs. `answers.npz` has what its CpuRef gave."""

from pathlib import Path

import numpy as np

from tests.frontends.armnn.writer import Network, info, s8, u8

ANSWERS = Path(__file__).with_name("answers.npz")
CASES = {}
LAYOUTS = ("NHWC", "NCHW")


def case(fill):
    def network():
        fill(n := Network())
        return n

    CASES[fill.__name__] = network


def image(layout, height, width, channels, batch=1):
    shape = [height, width, channels] if layout == "NHWC" else [channels, height, width]
    return [batch, *shape]


def ints(*shape, **fields):
    return info(*shape, type="Signed32", **fields)


def flags(*shape):
    return info(*shape, type="Boolean")


def vectors(*rows):
    return [{"data": row} for row in rows]


def views(*origins, axis=0):
    rank = len(origins[0])
    return {"axis": axis, "count": len(origins), "rank": rank, "origins": vectors(*origins)}


@case
def activations(n):
    functions = "sigmoid tanh linear relu bounded_relu leaky_relu abs square elu hard_swish"
    for x, y in ([2, 9], [2, 9]), (u8(2, 9), u8(2, 9, scale=0.017, zero=100)):
        for function in functions.split():
            n.apply("Activation", [x], y, function=function, a=0.75, b=-0.5)
    n.apply("Activation", [[5]], [5], function="tanh", a=1, b=1)
    n.apply("Activation", [n.input([5], low=0)], [5], function="sqrt")


@case
def of_one(n):
    positive = n.input([2, 5], low=0.1)
    n.apply("Abs", [[7]], [7])
    n.apply("Floor", [[7]], [7])
    n.apply("Rsqrt", [positive], [2, 5])


@case
def of_two(n):
    for kind in ("Addition", "Subtraction", "Multiplication", "Division", "Maximum", "Minimum"):
        n.apply(kind, [[2, 1, 3], [1, 4, 3]], [2, 4, 3])
        n.apply(kind, [s8(2, 6), s8(2, 1, scale=0.013, zero=5)], s8(2, 6, scale=0.037))
    n.apply("Prelu", [[1, 2, 2, 3], n.constant([1, 1, 1, 3])], [1, 2, 2, 3])
    x, y = n.input([6], [1, 2, 3, 4, 5, 6]), n.input([6], [3, 2, 1, 4, 6, 0])
    for function in ("equal", "greater", "greater_equal", "less", "less_equal", "not_equal"):
        n.apply("Comparison", [x, y], flags(6), function=function)
    n.apply("Equal", [x, y], flags(6))
    n.apply("Greater", [x, y], flags(6))


@case
def encodings(n):
    halves = n.input([6], [-1.25, -0.75, -0.25, 0.25, 0.75, 1.25])
    n.apply("Quantize", [halves], u8(6, scale=0.5))
    n.apply("Quantize", [u8(16, scale=0.25)], s8(16, scale=0.5))
    n.apply("Dequantize", [s8(9)], [9])
    n.apply("Dequantize", [info(9, type="QSymmS16", scale=0.01)], [9])


@case
def convolutions(n):
    steps = {"left": 1, "right": 2, "top": 0, "bottom": 1, "stride_x": 2, "stride_y": 1}
    for layout in LAYOUTS:
        x, options = n.input(image(layout, 5, 6, 3, batch=2)), {"layout": layout, **steps}
        held = {"weights": n.held(image(layout, 2, 3, 3, batch=4)), "bias": n.held([4])}
        n.apply("Convolution2d", [x], image(layout, 4, 4, 4, 2), dilation_y=2, **options, **held)
        spread = image(layout, 5, 10, 4)
        n.apply("TransposeConvolution2d", [image(layout, 5, 6, 3)], spread, **options, **held)
        held = {"weights": n.held([2, 3, 2, 3]), "bias": n.held([6])}
        y = image(layout, 5, 3, 6, 2)
        n.apply("DepthwiseConvolution2d", [x], y, dilation_x=2, **options, **held)


@case
def quantized_products(n):
    options = {"stride_x": 1, "stride_y": 1, "layout": "NHWC"}
    scales = np.array([0.002, 0.004, 0.003, 0.001], np.float32)
    x, bias = n.input(s8(1, 4, 4, 1)), n.held(ints(4, scales=scales * np.float32(0.02)))
    for kind, shape in ("Convolution2d", (4, 2, 2, 1)), ("DepthwiseConvolution2d", (4, 1, 2, 2)):
        weights = n.held(info(*shape, type="QSymmS8", scales=scales))
        n.apply(kind, [x], s8(1, 3, 3, 4, scale=0.011), weights=weights, bias=bias, **options)
    held = {"weights": n.held(u8(6, 5, scale=0.004)), "bias": n.held(ints(5, scale=0.00008))}
    n.apply("FullyConnected", [u8(2, 6)], u8(2, 5, scale=0.023), **held)


@case
def fully_connected(n):
    n.apply("FullyConnected", [[2, 1, 2, 3]], [2, 4], weights=n.held([6, 4]), bias=n.held([4]))
    n.apply("FullyConnected", [[3, 6]], [3, 4], weights=n.held([4, 6]), is_transposed=True)


@case
def pools(n):
    window = {"window_x": 3, "window_y": 2, "stride_x": 2, "stride_y": 2, "left": 1, "bottom": 1}
    for layout in LAYOUTS:
        x = n.input(image(layout, 6, 7, 2))
        for function in ("max", "average"):
            options = {"function": function, "layout": layout}
            n.apply("Pooling2d", [x], image(layout, 1, 1, 2), window_x=7, window_y=6, **options)
            for padding, rounding, width in ("counted", "ceil", 4), ("excluded", "floor", 3):
                edges = {"padding": padding, "rounding": rounding}
                n.apply("Pooling2d", [x], image(layout, 3, width, 2), **options, **window, **edges)
    n.apply("Pooling2d", [u8(1, 3, 3, 4)], u8(1, 1, 1, 4), function=1, window_x=3, window_y=3)


@case
def resizing(n):
    for layout in LAYOUTS:
        x, size = n.input(image(layout, 3, 5, 2)), {"height": 7, "width": 4, "layout": layout}
        n.apply("ResizeBilinear", [x], image(layout, 7, 4, 2), **size)
        for method in ("nearest", "linear"):
            for flag in ({}, {"align_corners": True}, {"half_pixel": True}):
                n.apply("Resize", [x], image(layout, 7, 4, 2), method=method, **size, **flag)


@case
def blocks(n):
    for layout in LAYOUTS:
        fine, deep = image(layout, 4, 6, 2), image(layout, 2, 3, 8)
        n.apply("SpaceToDepth", [fine], deep, block=2, layout=layout)
        n.apply("DepthToSpace", [deep], fine, block=2, layout=layout)
        many = image(layout, 3, 3, 2, batch=6)
        options = {"blocks": [2, 3], "margins": [2, 0, 1, 2], "layout": layout}
        n.apply("SpaceToBatchNd", [fine], many, **options)
        n.apply("BatchToSpaceNd", [many], fine, **options)


@case
def normalizations(n):
    for layout in LAYOUTS:
        shape, options = image(layout, 3, 4, 5, batch=2), {"layout": layout, "epsilon": 0.01}
        x, held = n.input(shape), {name: n.held([5]) for name in ("mean", "beta", "gamma")}
        n.apply("BatchNormalization", [x], shape, variance=n.held([5], low=0), **held, **options)
        n.apply("InstanceNormalization", [x], shape, gamma=1.5, beta=0.25, **options)
        n.apply("L2Normalization", [x], shape, **options)
        n.apply("L2Normalization", [[3, 2, 4]], [3, 2, 4], **options)
        response = {"alpha": 0.3, "beta": 0.75, "bias": 1.5, "layout": layout}
        for size in (2, 3, 5):
            n.apply("Normalization", [x], shape, size=size, **response)
    n.apply("Normalization", [x], shape, span="within", size=3, **response)


@case
def reductions(n):
    x = n.input([2, 3, 4])
    n.apply("Mean", [x], [2, 1, 4], axes=[1], keep_dims=True)
    n.apply("Mean", [x], [3], axes=[2, 0])
    n.apply("Mean", [x], [1], axes=[])
    n.apply("Mean", [u8(3, 7)], u8(3, scale=0.007), axes=[1])
    n.apply("ArgMinMax", [x], ints(2, 3), function="max", axis=-1)
    n.apply("ArgMinMax", [x], ints(3, 4), function="min", axis=0)
    n.apply("Softmax", [x], [2, 3, 4], beta=0.5)
    n.apply("Softmax", [u8(2, 5)], u8(2, 5, scale=0.1, zero=3), beta=1)
    n.apply("LogSoftmax", [x], [2, 3, 4], beta=2, axis=1)


@case
def movement(n):
    x = n.input([2, 3, 4])
    n.apply("Reshape", [x], [6, 4], shape=[6, 4])
    n.apply("Permute", [x], [4, 2, 3], axes=[1, 2, 0])
    n.apply("Transpose", [x], [3, 4, 2], axes=[1, 2, 0])
    n.apply("Slice", [x], [1, 2, 2], starts=[1, 0, 2], sizes=[1, 2, 2])
    cut = {"starts": [1, 0, -1], "ends": [2, 0, 0], "steps": [1, 2, -2]}
    n.apply("StridedSlice", [x], [2, 2], end=2, shrink_axis=1, **cut)
    n.apply("Pad", [x], [3, 3, 7], margins=[1, 0, 0, 0, 1, 2], value=1.5)
    n.apply("Pad", [u8(3)], u8(6), margins=[1, 2], value=7)
    n.apply("Stack", [x, [2, 3, 4]], [2, 2, 3, 4], axis=1, count=2, shape=[2, 3, 4])
    n.apply("Gather", [x, n.constant(ints(3), [1, 0, 1])], [3, 3, 4])
    parts = {"views": views([0, 0, 0], [0, 1, 0]), "sizes": vectors([2, 1, 4], [2, 2, 4])}
    n.apply("Splitter", [x], [2, 1, 4], [2, 2, 4], **parts)
    for kind in ("Concat", "Merger"):
        n.apply(kind, [x, [2, 3, 1]], [2, 3, 5], **views([0, 0, 1], [0, 0, 0], axis=2))
    n.apply("Concat", [u8(2, 3), u8(1, 3, scale=0.013)], u8(3, 3), **views([0, 0], [2, 0]))


@case
def detection(n):
    options = {"max_detections": 3, "classes_per_detection": 1, "detections_per_class": 2}
    options |= {"score_threshold": 0.1, "iou_threshold": 0.4, "classes": 2}
    options |= {"scale_x": 10, "scale_y": 8, "scale_w": 5, "scale_h": 4}
    inputs = [n.input([1, 12, 4]), n.input([1, 12, 3], low=0, high=1)]
    for is_per_class in (False, True):
        options |= {"anchors": n.held([12, 4], low=0.3, high=1), "is_per_class": is_per_class}
        n.apply("DetectionPostProcess", inputs, [1, 3, 4], [1, 3], [1, 3], [1], **options)


def lstm_weights(n, gates, features, units, outputs, declare=lambda name, *shape: info(*shape)):
    shapes = {"w": (units, features), "r": (units, outputs)}
    shapes |= dict.fromkeys(("bias", "peephole", "norm"), (units,))
    named = {f"{part}_{gate}": shape for part, shape in shapes.items() for gate in gates}
    named |= {"projection": (outputs, units), "projection_bias": (outputs,)}
    return {name: n.held(declare(name, *shape), low=-1, high=1) for name, shape in named.items()}


@case
def lstms(n):
    for cifg, extras, activation in (False, True, 4), (True, True, 1), (True, False, 3):
        size, held = 3 if extras else 4, lstm_weights(n, "ifgo", 5, 4, 3 if extras else 4)
        options = dict.fromkeys(("has_peephole", "has_projection", "has_norm"), extras)
        options |= {"cifg": cifg, "activation": activation, "cell_clip": 0.9 * extras}
        outputs = [2, 12 if cifg else 16], [2, size], [2, 4], [2, size]
        n.apply("Lstm", [[2, 5], [2, size], [2, 4]], *outputs, held=held, **options)


@case
def int8_lstm(n):
    def declare(name, *shape):
        if "bias" in name:
            return ints(*shape, scale=3.05182e-05 / 1024)
        if name.startswith(("norm", "peephole")):
            return info(*shape, type="QSymmS16", scale=3.05182e-05)
        return info(*shape, type="QSymmS8", scale=0.00784314)

    held = lstm_weights(n, "ifgo", 5, 4, 4, declare)
    for gate in "ifgo":
        held[f"norm_{gate}"] = n.held(declare("norm", 4), n.rng.randint(6000, 20000, 4))
    h, c = s8(2, 4, scale=0.007, zero=0), info(2, 4, type="QSymmS16", scale=2**-15)
    options = {f"scale_{gate}": 0.007 for gate in "ifgo"} | {"hidden_scale": 0.007}
    inputs = [s8(2, 5, scale=2**-7, zero=0), h, c]
    n.apply("QLstm", inputs, h, c, h, held=held, cifg=False, has_norm=True, **options)
