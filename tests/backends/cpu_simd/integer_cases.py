"""Seeded graphs of products and pools of codes, for every path through the integer kernels."""

import zlib
from functools import partial

import numpy as np

import graphir as gi
from graphir import layers
from graphir.testing.layer_cases import window


def codes(rng, shape, dtype, spread):
    """`spread` is "any", "ends" for only the extreme codes, or "low" or "high" for one of them.

    "bell" is how trained weights lie: most are small, and a few are extreme.
    """
    limits = np.iinfo(dtype)
    if spread == "any":
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    if spread == "bell":
        middle = 149 * (limits.min == 0)
        return np.clip(middle + 12 * rng.standard_t(2, shape), limits.min, limits.max).astype(dtype)
    ends = {"ends": [limits.min, limits.max], "low": [limits.min], "high": [limits.max]}[spread]
    return rng.choice(ends, shape).astype(dtype)


def product(
    rng, layer, x_shape, w_shape, kind, *, x_zero=None, w_zero=None, spread=("any", "any"), **how
):
    """`kind` is the input's type. `how` has the layer's fields, `computed` and `w_type`."""
    computed = how.pop("computed", False)
    w_type = how.pop("w_type", "uint8" if kind == "uint8" else "int8")
    axis = len(w_shape) - 1 if layer is layers.MatMul else 0
    columns, depth = w_shape[axis], np.prod(w_shape[-2:]) if axis else np.prod(w_shape)
    x_zero = {"uint8": 131, "int8": -7, "int16": 0}[kind] if x_zero is None else x_zero
    if w_type == "uint8" and np.ndim(w_zero) == 0:
        w_quantization = gi.Quantization(0.01, 149 if w_zero is None else w_zero)
    else:
        zeros = 0 if w_zero is None else w_zero
        w_quantization = gi.Quantization(rng.uniform(0.005, 0.01, columns), zeros, axis)
    x, w = codes(rng, x_shape, kind, spread[0]), codes(rng, w_shape, w_type, spread[1])
    # Wide enough that few outputs saturate, which would hide a wrong sum.
    growth = (depth / columns) ** (0.5 if spread[0] in ("any", "ends") else 1)
    scale = 0.02 * 0.01 * growth * (200 if spread == ("any", "any") or "bell" in spread else 600)
    scale *= 256 if w_type == "int16" else 1
    y_quantization = gi.Quantization(scale, {"uint8": 120, "int8": 5, "int16": 0}[kind])

    b, feeds = gi.GraphBuilder(), {"x": x}
    inputs = [b.input("x", x_shape, kind, gi.Quantization(0.02, x_zero))]
    bias = rng.integers(-9000, 9000, columns, "int64" if kind == "int16" else "int32")
    for name, data, quantization in [("w", w, w_quantization), ("bias", bias, None)][
        : 2 - bool(axis)
    ]:
        if computed:
            inputs.append(b.input(name, data.shape, data.dtype, quantization))
            feeds[name] = data
        else:
            inputs.append(b.constant(data, data.dtype, quantization))
    b.output("y", b.layer(layer(quantization=y_quantization, **how), *inputs))
    return b.build(), feeds


def pool(rng, function, shape, kind, size, *, y=None, stride=1, padding=0, **fields):
    quantization = gi.Quantization(0.02, {"uint8": 131, "int8": -7, "int16": 0}[kind])
    placing = window(len(size), stride=stride, padding=padding)
    layer = layers.Pool(function=function, window=size, quantization=y, **placing, **fields)
    b = gi.GraphBuilder()
    b.output("y", b.layer(layer, b.input("x", shape, kind, quantization)))
    return b.build(), {"x": codes(rng, shape, kind, "any")}


def conv(x, w, kind, stride=1, dilation=1, padding=0, layer=layers.Conv, **options):
    placing = window(len(x) - 2, stride, dilation, padding)
    return partial(product, layer=layer, x_shape=x, w_shape=w, kind=kind, **placing, **options)


def depthwise(x, size, kind, multiplier=1, **options):
    return conv(x, (x[-1] * multiplier, *size, 1), kind, groups=x[-1], **options)


def dense(x, w, kind, layer=layers.FullyConnected, **options):
    return partial(product, layer=layer, x_shape=x, w_shape=w, kind=kind, **options)


def pooling(function, shape, kind, size, **options):
    return partial(pool, function=function, shape=shape, kind=kind, size=size, **options)


ENDS = {"spread": ("ends", "ends")}
BELL = {"spread": ("ends", "bell")}
MAKERS = {
    "pointwise/bell": conv((1, 3, 5, 72), (59, 1, 1, 72), "uint8", **BELL),
    "conv/bell": conv((1, 4, 9, 16), (8, 3, 3, 16), "int8", padding=1, **BELL),
    "conv/bell_groups": conv((1, 5, 6, 24), (20, 2, 3, 12), "uint8", dilation=2, groups=2, **BELL),
    "matmul/int16_few_columns": partial(
        product, layer=layers.MatMul, x_shape=(2, 14, 100), w_shape=(100, 4), kind="int16"
    ),
    "dense/bell": dense((1, 104), (70, 104), "int8", **BELL),
    "pointwise/uint8": conv((2, 3, 5, 16), (35, 1, 1, 16), "uint8"),
    "pointwise/odd_depth": conv((1, 2, 5, 7), (9, 1, 1, 7), "int8", **ENDS),
    "pointwise/strided": conv((1, 5, 5, 8), (16, 1, 1, 8), "int8", stride=2, rounding="half_even"),
    "stem/uint8": conv((1, 9, 9, 3), (8, 3, 3, 3), "uint8", stride=2, padding=1, **ENDS),
    "stem/int16": conv((1, 9, 6, 1), (17, 5, 4, 1), "int16", stride=2, padding=2),
    "conv/narrow": conv((1, 3, 19, 4), (4, 3, 3, 4), "int8", padding=1),
    "conv/dilated": conv((1, 6, 6, 5), (7, 3, 2, 5), "int8", dilation=2, padding=(3, (0, 2))),
    "conv/groups": conv((1, 4, 4, 6), (10, 2, 2, 3), "uint8", padding=1, groups=2),
    "conv/one_axis": conv((2, 9, 4), (5, 3, 4), "uint8", w_zero=0, x_zero=255, **ENDS),
    "conv/zero_for_each": conv((1, 3, 3, 4), (3, 2, 2, 4), "uint8", w_zero=[0, 255, 100], **ENDS),
    "conv/computed": conv((1, 4, 4, 3), (5, 3, 3, 3), "uint8", padding=1, computed=True),
    "conv/long_sum": conv((1, 3, 4, 160), (5, 3, 3, 160), "int16", spread=("low", "low")),
    "transposed/uint8": conv(
        (1, 3, 3, 4), (5, 3, 2, 4), "uint8", (2, 3), padding=1, layer=layers.TransposeConv
    ),
    "depthwise/uint8": depthwise((1, 5, 6, 19), (3, 3), "uint8", padding=1, **ENDS),
    "depthwise/few": depthwise((1, 6, 11, 3), (3, 3), "int8", stride=2, padding=1, **ENDS),
    "depthwise/tall": depthwise((1, 9, 4, 16), (9, 2), "int8", dilation=(1, 2), padding=2),
    "depthwise/widest": depthwise((1, 3, 3, 8), (2, 2), "uint8", w_zero=0, padding=1, **ENDS),
    "depthwise/int16": depthwise((1, 4, 4, 4), (3, 3), "int16", multiplier=2, padding=1, **ENDS),
    "depthwise/computed": depthwise((1, 3, 3, 2), (2, 2), "int8", padding=1, computed=True),
    "dense/int8": dense((1, 64), (40, 64), "int8"),
    "dense/saturating": dense((3, 64), (4, 64), "uint8", w_type="int8", spread=("high", "low")),
    "dense/long_sum": dense(
        (1, 40000), (2, 40000), "uint8", x_zero=0, w_zero=0, spread=("high",) * 2
    ),
    "dense/int16": dense((2, 33), (9, 33), "int16", **ENDS),
    "matmul/computed": dense((2, 3, 5), (2, 5, 9), "int8", layers.MatMul, computed=True),
    "matmul/broadcast": dense((2, 3, 2, 4), (3, 4, 5), "uint8", layers.MatMul),
    "matmul/int16": dense((3, 6), (6, 4), "int16", layers.MatMul, w_type="int16", **ENDS),
    "max/uint8": pooling("max", (1, 7, 7, 17), "uint8", (3, 3), stride=2, padding=1),
    "max/requantized": pooling(
        "max", (1, 9, 3), "int8", (2,), padding=2, y=gi.Quantization(0.03, 9)
    ),
    "average/int8": pooling("average", (1, 6, 7, 8), "int8", (2, 3), stride=2, padding=1),
    "average/global": pooling("average", (2, 7, 5, 20), "uint8", (7, 5)),
    "average/half_even": pooling(
        "average",
        (1, 4, 4, 5),
        "int16",
        (2, 2),
        padding=1,
        count_padding=True,
        rounding="half_even",
    ),
}


def case(name):
    """The graph, and what to feed it."""
    return MAKERS[name](np.random.default_rng(zlib.crc32(name.encode())))
