"""Small seeded graphs of one layer each: every layer, in every type that it takes.

`CASES` maps an id, such as "conv/plain/float32", to a function that returns a Graph and a dict of
its inputs. Sizes lie on both sides of 8- and 16-wide vectors, and some tensors are empty.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from graphir import layers
from graphir.layers.elementwise import (
    BinaryFunction,
    BitFunction,
    Comparison,
    RealFunction,
    UnaryFunction,
)
from graphir.layers.indexing import ScatterReduction
from graphir.layers.movement import PadMode
from graphir.layers.reduction import ReduceFunction
from graphir.layers.resize import Coordinates, Nearest, ResizeMethod
from graphir.layers.spatial import PoolFunction
from graphir.tensor import Quantization, Shape
from graphir.testing.case import (
    ALL_TYPES,
    FLOATS,
    INTEGERS,
    NUMBERS,
    QUANTIZED,
    REALS,
    Bias,
    Case,
    Data,
    Given,
    Indices,
    Source,
    Weights,
)
from graphir.testing.recurrent_operands import operands_for

CASES: dict[str, Case] = {}
# Where a layer has much geometry to get wrong, its integer kernel is a different one.
HEAVY = ("float32", "qint8")
WIDTHS = (1, 7, 8, 9, 16, 17, 35)


def add(
    name: str,
    layer: layers.Layer,
    *inputs: Source | Shape,
    types: Sequence[str] = ("float32",),
    out: tuple[float, float] | None = None,
) -> None:
    """A shape stands for Data of that shape. `out` is the range of a quantized output."""
    sources = tuple(Data(each) if isinstance(each, tuple) else each for each in inputs)
    for each in types:
        key = f"{name}/{each}"
        assert key not in CASES, key
        CASES[key] = Case(key, layer, sources, each, out)


def window(axes: int = 2, stride: Any = 1, dilation: Any = 1, padding: Any = 0) -> dict[str, Any]:
    """The fields of a windowed layer. A lone number serves every axis."""

    def spread(setting: Any) -> tuple[Any, ...]:
        return setting if isinstance(setting, tuple) else (setting,) * axes

    pairs = tuple(p if isinstance(p, tuple) else (p, p) for p in spread(padding))
    return {"strides": spread(stride), "dilations": spread(dilation), "padding": pairs}


def unary_cases() -> None:
    function: UnaryFunction
    domains: dict[str, tuple[float, float]] = dict.fromkeys(
        ["log", "sqrt", "rsqrt", "reciprocal"], (0.25, 4)
    )
    domains |= dict.fromkeys(["asin", "acos", "atanh", "tan"], (-0.9, 0.9)) | {"acosh": (1.1, 4)}
    parameters = {"leaky_relu": (0.1, 0), "elu": (0.7, 0), "hard_sigmoid": (0.2, 0.5)}
    outputs = {"sigmoid": (0, 1), "tanh": (-1, 1)}
    for function in get_args(RealFunction):
        alpha, beta = parameters.get(function, (0, 0))
        layer = layers.Unary(function=function, alpha=alpha, beta=beta)
        x = Data((3, 37), *domains.get(function, (-4, 4)))
        add(f"unary/{function}", layer, x, types=REALS, out=outputs.get(function))
    for function in ("abs", "neg", "sign", "square"):
        add(f"unary/{function}", layers.Unary(function=function), (3, 37), types=NUMBERS)
    add("unary/not", layers.Unary(function="not"), (3, 37), types=(*INTEGERS, "bool"))
    for shape in [(), (0, 3), *((width,) for width in WIDTHS)]:
        add(f"unary/shape{list(shape)}", layers.Unary(function="tanh"), shape)
        add(f"clip/shape{list(shape)}", layers.Clip(), shape)
    add("clip/relu", layers.Clip(), (3, 37), types=NUMBERS)
    add("clip/both", layers.Clip(low=-1, high=1), (3, 37), types=NUMBERS)
    add("clip/above", layers.Clip(low=-math.inf, high=0.5), (17,))


def binary_cases() -> None:
    function: BinaryFunction
    for function in ("add", "sub", "mul", "maximum", "minimum", "squared_difference", "prelu"):
        layer = layers.Binary(function=function)
        add(f"binary/{function}", layer, (2, 3, 19), Data((19,), -1, 3), types=NUMBERS, out=(-5, 5))
    for function in ("div", "floor_div", "floor_mod", "trunc_mod"):
        layer = layers.Binary(function=function)
        add(f"binary/{function}", layer, (3, 19), Data((3, 19), 0.5, 2), types=NUMBERS)
        negative = Data((19,), -2, -0.5)
        add(f"binary/{function}_negative", layer, (3, 19), negative, types=("float32", "int32"))
    power = layers.Binary(function="pow")
    add("binary/pow", power, Data((3, 19), 0.5, 2), (19,), types=NUMBERS)
    add("binary/pow_constant", power, (3, 19), Data((), values=3, constant=True))
    add("binary/atan2", layers.Binary(function="atan2"), (3, 19), (19,), types=FLOATS)
    for function in get_args(BitFunction):
        types = INTEGERS if "shift" in function else (*INTEGERS, "bool")
        second = Data((19,), 0, 1.75)
        add(f"binary/{function}", layers.Binary(function=function), (3, 19), second, types=types)
    broadcasts = {
        "scalars": ((), ()),
        "scalar_first": ((), (3, 9)),
        "column": ((2, 5, 17), (5, 1)),
        "outer": ((7, 1), (1, 9)),
        "interleaved": ((2, 1, 3, 1, 8), (4, 1, 2, 1)),
        "channels": ((2, 3, 3, 35), (2, 1, 1, 35)),
        "empty": ((0, 1), (3,)),
    }
    for name, shapes in broadcasts.items():
        add(f"binary/{name}", layers.Binary(function="sub"), *shapes)
        add(f"binary/add_{name}", layers.Binary(function="add"), *shapes, types=HEAVY, out=(-4, 4))
    for comparison in get_args(Comparison):
        # Few distinct values, so that some are equal.
        x, y = Data((3, 19), values=np.arange(57) % 3), Data((19,), values=np.arange(19) % 2)
        add(f"compare/{comparison}", layers.Compare(function=comparison), x, y, types=ALL_TYPES)
    add("select/plain", layers.Select(), Data((3, 19), type="bool"), (3, 19), (), types=ALL_TYPES)
    add("select/rows", layers.Select(), Data((3, 1), type="bool"), (17,), (2, 3, 17))


def conversion_cases() -> None:
    for target in (*FLOATS, *INTEGERS, "bool"):
        add(f"cast/to_{target}", layers.Cast(dtype=target), Data((37,), -9, 9), types=ALL_TYPES)
    for dtype, zero in (("uint8", 120), ("int8", -5), ("int16", 0)):
        for rounding in ("fixed_point", "half_even"):
            quantization = Quantization(0.013, zero)
            layer = layers.Quantize(dtype=dtype, quantization=quantization, rounding=rounding)
            add(f"quantize/{dtype}_{rounding}", layer, (3, 37), types=REALS)
    add("dequantize/plain", layers.Dequantize(), (3, 37), types=QUANTIZED)
    add("dequantize/channels", layers.Dequantize(), Weights((9, 5)), types=("qint8",))
    add("fake_quantize/plain", layers.FakeQuantize(low=-1, high=1.3), (3, 37), types=FLOATS)
    add("fake_quantize/narrow", layers.FakeQuantize(bits=4, narrow_range=True), (17,))
    for name, x in {
        "plain": Data((3, 37)),
        "positive": Data((9,), 1, 2),
        "empty": Data((0,)),
    }.items():
        add(f"dynamic_quantize/{name}", layers.DynamicQuantize(), x)


def conv_cases() -> None:
    def conv(
        name: str,
        shape: Shape,
        weights: Shape,
        groups: int = 1,
        types: Sequence[str] = HEAVY,
        kind: type[layers.Conv | layers.TransposeConv] = layers.Conv,
        **settings: Any,
    ) -> None:
        layer = kind(groups=groups, **window(len(shape) - 2, **settings))
        inputs = shape, Weights(weights), Bias(weights[:1])
        add(name, layer, *inputs, types=types, out=(-4, 4))

    conv("conv/plain", (2, 6, 7, 5), (9, 3, 3, 5), padding=1, types=NUMBERS)
    conv("conv/depthwise", (1, 6, 7, 19), (19, 3, 3, 1), 19, padding=1, types=NUMBERS)
    for n in WIDTHS:
        conv(f"conv/outputs{n}", (1, 5, 9, 3), (n, 3, 3, 3), stride=2, padding=((0, 1), (1, 1)))
        conv(f"conv/pointwise{n}", (1, 3, n, n), (11, 1, 1, n))
        conv(f"conv/depthwise{n}", (2, 7, 5, n), (n, 3, 3, 1), n, stride=2, padding=1)
    conv("conv/multiplier", (1, 5, 5, 3), (12, 2, 3, 1), 3)
    conv("conv/groups", (1, 5, 5, 6), (10, 3, 3, 3), 2, padding=1)
    conv("conv/dilated", (1, 9, 9, 4), (8, 3, 2, 4), stride=(1, 2), dilation=(2, 3), padding=2)
    conv("conv/wide_3x3", (1, 13, 11, 33), (35, 3, 3, 33), padding=1)
    conv("conv/strided_pointwise", (1, 7, 6, 9), (17, 1, 1, 9), stride=(2, 3))
    conv("conv/mostly_padding", (1, 1, 2, 3), (4, 3, 3, 3), padding=4)
    conv("conv/whole_image", (3, 5, 4, 7), (9, 5, 4, 7))
    conv("conv/1d", (2, 19, 5), (9, 4, 5), stride=2, padding=((3, 0),))
    conv("conv/3d", (1, 4, 5, 6, 3), (9, 2, 3, 2, 3), stride=(1, 2, 1), padding=1)
    conv("conv/empty", (0, 5, 5, 3), (4, 3, 3, 3))
    add("conv/no_bias", layers.Conv(**window()), (1, 5, 5, 3), Weights((9, 2, 2, 3)))
    add("conv/fed_weights", layers.Conv(**window()), (1, 5, 5, 3), (9, 2, 2, 3), (9,))

    def spread(name: str, shape: Shape, weights: Shape, groups: int = 1, **settings: Any) -> None:
        conv(
            f"transpose_conv/{name}", shape, weights, groups, kind=layers.TransposeConv, **settings
        )

    spread("plain", (2, 3, 4, 5), (9, 3, 3, 5), stride=2, padding=1, types=NUMBERS)
    spread("no_overlap", (1, 3, 3, 16), (17, 2, 2, 16), stride=2)
    spread("gaps", (1, 3, 3, 2), (8, 2, 1, 2), stride=3)
    spread("grown", (1, 3, 3, 2), (3, 3, 3, 2), stride=2, padding=((1, -1), (-2, 0)))
    spread("groups", (1, 3, 4, 6), (4, 2, 3, 3), 2, dilation=2, stride=(1, 2))
    spread("depthwise", (1, 3, 4, 9), (9, 4, 4, 1), 9, stride=2, padding=1)
    spread("1d", (1, 7, 3), (5, 4, 3), stride=3, padding=((2, 1),))
    spread("3d", (1, 2, 3, 2, 3), (4, 2, 2, 3, 3), stride=2)
    spread("empty", (0, 3, 3, 2), (3, 3, 3, 2))


def pool_cases(function: PoolFunction) -> None:
    def pool(
        name: str, shape: Shape, size: Shape, types: Sequence[str] = HEAVY, **settings: Any
    ) -> None:
        flags = {key: settings.pop(key) for key in ("ceil", "count_padding") if key in settings}
        layer = layers.Pool(
            function=function, window=size, **flags, **window(len(size), **settings)
        )
        add(f"pool/{function}_{name}", layer, shape, types=types)

    types = NUMBERS if function == "max" else REALS
    pool("plain", (2, 7, 6, 19), (3, 3), types, stride=2, padding=1)
    pool("counted", (1, 7, 6, 8), (3, 2), padding=1, count_padding=True)
    pool("ceil", (1, 6, 7, 7), (3, 2), stride=2, ceil=True)
    pool("ceil_counted", (1, 6, 8, 1), (3, 3), stride=2, padding=1, ceil=True, count_padding=True)
    pool("dilated", (1, 8, 7, 16), (2, 3), dilation=2, padding=((1, 0), (0, 1)))
    pool("global", (2, 5, 5, 35), (5, 5))
    pool("1d", (2, 11, 9), (4,), stride=3, padding=1)
    pool("3d", (1, 4, 5, 4, 3), (2, 3, 2), stride=2, padding=1)
    pool("empty", (0, 4, 4, 3), (2, 2))


def product_cases() -> None:
    dense, product = layers.FullyConnected(), layers.MatMul()
    inputs: tuple[Shape, Weights, Bias] = (3, 19), Weights((17, 19)), Bias((17,))
    add("fully_connected/plain", dense, *inputs, types=NUMBERS, out=(-4, 4))
    for n in WIDTHS:
        inputs = (n,), Weights((n, n)), Bias((n,))
        add(f"fully_connected/vector{n}", dense, *inputs, types=HEAVY, out=(-4, 4))
        add(f"matmul/size{n}", product, (n, 5), (5, n))
    add("fully_connected/sequence", dense, (2, 13, 8), Weights((35, 8)))
    add("fully_connected/fed_weights", dense, (3, 7), (9, 7), (9,))
    add("fully_connected/no_features", dense, (3, 0), Weights((4, 0)), Bias((4,)))
    add("fully_connected/empty", dense, (0, 7), Weights((4, 7)))
    add("matmul/plain", product, (2, 7, 9), (2, 9, 17), types=NUMBERS, out=(-12, 12))
    add("matmul/broadcast", product, (2, 1, 3, 5), (4, 5, 9))
    add("matmul/constant", product, (2, 3, 5), Data((5, 17), constant=True))
    add("matmul/constant_first", product, Data((3, 5), constant=True), (2, 5, 17))
    add("matmul/no_depth", product, (3, 0), (0, 4))


def block_weight_cases() -> None:
    def stored(rows: Shape, size: int, bits: int, block: int, zeros: bool) -> list[Data]:
        blocks = (*rows, math.ceil(size / block))
        given = functools.partial(Data, constant=True)
        codes = given((*blocks, block * bits // 8), 0, 64, type="uint8")
        scales = given(blocks, -(2.0**-bits) / 2, 2.0**-bits / 2)
        return [codes, scales, *[given(blocks, 0, 2**bits / 4, type="uint8")] * zeros]

    for name, size, bits, block, zeros in [
        ("nibbles", 64, 4, 32, False),
        ("bytes", 75, 8, 16, True),
        ("crumbs", 70, 2, 64, True),
        ("short_blocks", 9, 4, 2, False),
    ]:
        types = FLOATS if name == "nibbles" else ("float32",)
        rows = layers.DequantizeBlocks(bits=bits, block=block, size=size)
        add(
            f"dequantize_blocks/{name}",
            rows,
            *stored((2, 3), size, bits, block, zeros),
            types=types,
        )
        # Inputs of -1, 0 and 1 lose nothing when a backend rounds them.
        x = Data((2, 7, size), values=np.arange(14 * size) ** 2 % 7 % 3 - 1)
        product = layers.BlockProduct(bits=bits, block=block)
        add(
            f"block_product/{name}",
            product,
            x,
            *stored((35,), size, bits, block, zeros),
            types=types,
        )


def attention_cases() -> None:
    attention = functools.partial(layers.Attention, scale=0.35)
    add("attention/plain", attention(), (2, 3, 5, 8), (2, 3, 9, 8), (2, 3, 9, 7), types=REALS)
    add("attention/shared_keys", attention(), (2, 3, 5, 17), (2, 1, 4, 17), (4, 16), (2, 1, 1, 4))
    causal = Data((5, 5), values=np.triu(np.full((5, 5), -np.inf), 1), constant=True)
    add("attention/causal", attention(), (5, 8), (5, 8), (5, 8), causal)
    grouped, halves = ((2, 6, 5, 16), (2, 2, 9, 16), (2, 2, 9, 8)), ("float32", "float16")
    add("attention/decoder", attention(group_size=3, causal=True), *grouped, types=halves)
    bias = Data((6, 5, 9), type="float32")
    add("attention/softcap", attention(group_size=3, softcap=0.8), *grouped, bias, types=halves)
    lengths = Data((2, 1, 1, 1), values=[7, 3], type="int32")
    windowed = attention(group_size=3, causal=True, window=3, blind="zeros")
    add("attention/window", windowed, *grouped, lengths)
    seen = Data((5, 9), values=np.tri(5, 9, -1), type="bool")
    add("attention/bool_mask", attention(group_size=3, blind="mean"), *grouped, seen, lengths)


def reduction_cases() -> None:
    layer: layers.Layer
    for function in get_args(ReduceFunction):
        types = ALL_TYPES if function in ("max", "min") else NUMBERS
        layer = layers.Reduce(function=function, axes=(1, 2))
        add(f"reduce/{function}", layer, (2, 2, 3, 19), types=types)
        for axes in [(), (0,), (2,), (0, 2), (0, 1, 2)]:
            layer = layers.Reduce(function=function, axes=axes, keep_dims=len(axes) == 1)
            add(f"reduce/{function}{list(axes)}", layer, Data((2, 3, 17), 0.5, 1.5))
        add(f"reduce/{function}_of_nothing", layers.Reduce(function=function, axes=(1,)), (3, 0))
    ties = Data((4, 9), values=np.arange(36) % 4)
    for end in get_args(Literal["max", "min"]):
        layer = layers.ArgReduce(function=end, axis=1)
        add(f"arg_reduce/{end}", layer, (3, 19), types=ALL_TYPES)
        layer = layers.ArgReduce(function=end, axis=1, last=True, dtype="int64")
        add(f"arg_reduce/{end}_last", layer, ties)
        layer = layers.ArgReduce(function=end, axis=0, keep_dims=True)
        add(f"arg_reduce/{end}_outer", layer, (5, 17))
    add("softmax/plain", layers.Softmax(axis=1), (3, 19), types=REALS, out=(0, 1))
    add("softmax/log", layers.Softmax(axis=1, log=True), (3, 19), types=REALS, out=(-255 / 16, 0))
    add("softmax/inner", layers.Softmax(axis=1, beta=0.5), (2, 5, 9))
    add("softmax/negative_beta", layers.Softmax(axis=0, beta=-3), Data((9,), -40, 40))
    add("softmax/large", layers.Softmax(axis=1), Data((3, 17), 900, 1000))
    for n in (0, *WIDTHS):
        add(f"softmax/size{n}", layers.Softmax(axis=1), (2, n))
    add("top_k/plain", layers.TopK(k=3, axis=1), (3, 19), types=NUMBERS)
    add("top_k/ties", layers.TopK(k=5, axis=1, dtype="int64"), ties)
    add("top_k/smallest", layers.TopK(k=2, axis=0, largest=False), ties)
    add("top_k/none", layers.TopK(k=0, axis=0), (3, 2))
    add("cumsum/plain", layers.CumSum(axis=1), (3, 19), types=NUMBERS, out=(-9, 9))
    add("cumsum/backward", layers.CumSum(axis=0, exclusive=True, reverse=True), (5, 9))
    add("cumsum/product", layers.CumSum(axis=1, exclusive=True, product=True), (2, 5, 3))


def normalization_cases() -> None:
    def stored(n: int) -> list[Data]:
        bounds = (0.5, 2), (-1, 1), (-1, 1), (0.5, 2)
        return [Data((n,), *pair, constant=True) for pair in bounds]

    add("batch_norm/plain", layers.BatchNorm(axis=2), (2, 3, 19), *stored(19), types=REALS)
    add("batch_norm/outer", layers.BatchNorm(axis=1, epsilon=0.1), (2, 3, 4, 5), *stored(3))
    add("normalize/layer", layers.Normalize(axes=(2,)), (2, 3, 19), *stored(19)[:2], types=REALS)
    add("normalize/instance", layers.Normalize(axes=(1, 2)), (2, 3, 4, 9), (9,), (9,))
    add("normalize/group", layers.Normalize(axes=(1, 3), epsilon=0.1), (2, 5, 3, 4), (3, 4))
    add("normalize/rms", layers.Normalize(axes=(1,), center=False), (3, 35), (35,))
    add("normalize/far_from_zero", layers.Normalize(axes=(1,)), Data((3, 16), 20, 24))
    add("normalize/large", layers.Normalize(axes=(1,)), Data((3, 8), -900, 900), types=FLOATS)
    add("normalize/empty", layers.Normalize(axes=(1,)), (0, 8))
    add("l2_normalize/plain", layers.L2Normalize(axes=(1,)), (3, 19), types=REALS, out=(-1, 1))
    add("l2_normalize/zeros", layers.L2Normalize(axes=(0, 2)), Data((2, 3, 2), 0, 0))
    for name, axes, size, types in [
        ("plain", (3,), 5, REALS),
        ("even", (3,), 4, ("float32",)),
        ("wide", (3,), 41, ("float32",)),
        ("within", (1, 2), 3, ("float32",)),
    ]:
        layer = layers.LocalResponseNorm(axes=axes, size=size, alpha=0.2, beta=0.75, bias=2)
        add(f"local_response_norm/{name}", layer, (2, 3, 4, 9), types=types)


def resize_cases() -> None:
    image = (1, 5, 6, 9)
    for method in get_args(ResizeMethod):
        layer = layers.Resize(shape=(1, 10, 9, 9), method=method)
        add(f"resize/{method}", layer, image, types=ALL_TYPES if method == "nearest" else REALS)
        for coordinates in get_args(Coordinates):
            layer = layers.Resize(shape=(1, 8, 4, 9), method=method, coordinates=coordinates)
            add(f"resize/{method}_{coordinates}", layer, image)
        settings: dict[str, dict[str, Any]] = {
            "scales": {"shape": (1, 8, 3, 9), "scales": (1, 1.7, 0.6, 1)},
            "antialias": {"shape": (1, 2, 4, 9), "antialias": True, "exclude_outside": True},
            "last_axes": {"shape": (1, 5, 1, 17), "cubic_coefficient": -0.5},
            "empty": {"shape": (1, 0, 6, 9)},
            "roi": {
                "shape": (1, 4, 7, 9),
                "coordinates": "tf_crop_and_resize",
                "roi": ((0, 1), (0.3, 1.4), (-0.15, 0.8), (0, 1)),
                "extrapolation": 7.0,
            },
        }
        for name, fields in settings.items():
            add(f"resize/{method}_{name}", layers.Resize(method=method, **fields), image)
    for nearest in get_args(Nearest):
        layer = layers.Resize(
            shape=(1, 10, 24, 9), method="nearest", coordinates="asymmetric", nearest=nearest
        )
        add(f"resize/nearest_{nearest}", layer, image)


def movement_cases() -> None:
    def move(name: str, layer: layers.Layer, *inputs: Source | Shape) -> None:
        add(name, layer, *inputs, types=ALL_TYPES)

    move("reshape/plain", layers.Reshape(shape=(19, 6)), (2, 3, 19))
    add("reshape/to_scalar", layers.Reshape(shape=()), (1, 1))
    add("reshape/empty", layers.Reshape(shape=(3, 0)), (0, 5))
    move("transpose/plain", layers.Transpose(perm=(0, 3, 1, 2)), (2, 3, 5, 19))
    add("transpose/keeps_last", layers.Transpose(perm=(0, 2, 1, 3)), (2, 3, 5, 8))
    add("transpose/rank6", layers.Transpose(perm=(5, 0, 3, 1, 4, 2)), (2, 3, 1, 2, 3, 4))
    for n in (0, *WIDTHS):
        add(f"transpose/size{n}", layers.Transpose(perm=(1, 0)), (n, 17))
        add(f"concat/size{n}", layers.Concat(axis=2), (2, 3, n), (2, 3, 7), (2, 3, n))
    move("slice/plain", layers.Slice(starts=(1, 2), sizes=(2, 17), steps=(1, 1)), (4, 21))
    add("slice/backward", layers.Slice(starts=(3, 20), sizes=(2, 21), steps=(-3, -1)), (4, 21))
    add("slice/strided", layers.Slice(starts=(0, 1), sizes=(4, 9), steps=(1, 2)), (4, 21))
    add("slice/empty", layers.Slice(starts=(0, 0), sizes=(4, 0), steps=(1, 1)), (4, 21))
    move("concat/plain", layers.Concat(axis=1), (3, 9), Data((3, 8), -1, 3))
    add("concat/outer", layers.Concat(axis=0), (1, 9), Data((2, 9), constant=True))
    add("concat/alone", layers.Concat(axis=0), (2, 9))
    for mode in get_args(PadMode):
        move(f"pad/{mode}", layers.Pad(padding=((1, 2), (0, 0), (3, 1)), mode=mode), (3, 2, 9))
        add(f"pad/{mode}_wide", layers.Pad(padding=((2, 1), (7, 9)), mode=mode), (1, 3))
    add("pad/value", layers.Pad(padding=((1, 0), (0, 8)), value=1), (2, 9), types=NUMBERS)
    add("pad/empty", layers.Pad(padding=((1, 1), (0, 0)), value=-math.inf), (0, 3))
    move("tile/plain", layers.Tile(repeats=(2, 1, 3)), (2, 3, 7))
    add("tile/empty", layers.Tile(repeats=(0, 2)), (2, 3))
    move("broadcast_to/plain", layers.BroadcastTo(shape=(2, 3, 4, 9)), (3, 1, 9))
    add("broadcast_to/scalar", layers.BroadcastTo(shape=(2, 17)), ())
    move("space_to_depth/plain", layers.SpaceToDepth(block=2), (2, 4, 6, 5))
    add("space_to_depth/empty", layers.SpaceToDepth(block=3), (0, 3, 6, 2))
    move("depth_to_space/plain", layers.DepthToSpace(block=2), (2, 2, 3, 20))
    add("depth_to_space/shuffle", layers.DepthToSpace(block=3, channels_first=True), (1, 2, 3, 18))
    margins = ((1, 0), (2, 2))
    move("space_to_batch/plain", layers.SpaceToBatch(blocks=(2, 3), padding=margins), (2, 5, 5, 9))
    add("space_to_batch/1d", layers.SpaceToBatch(blocks=(2,), padding=((0, 0),)), (3, 6))
    move("batch_to_space/plain", layers.BatchToSpace(blocks=(2, 3), crops=margins), (12, 3, 3, 9))
    add("batch_to_space/1d", layers.BatchToSpace(blocks=(3,), crops=((0, 1),)), (6, 2, 2, 4))


def indexing_cases() -> None:
    layer: layers.Layer
    add("gather/plain", layers.Gather(axis=0), (5, 19), Indices((2, 3), 5), types=ALL_TYPES)
    add("gather/table", layers.Gather(axis=0), Data((11, 16), constant=True), Indices((7,), 11))
    add("gather/last", layers.Gather(axis=1), (3, 9), Indices((17,), 9, type="int64"))
    add("gather/scalar", layers.Gather(axis=1), (2, 4, 9), Indices((), 4, constant=True))
    add("gather/batched", layers.Gather(axis=2, batch_dims=1), (2, 3, 4, 5), Indices((2, 6), 4))
    add("gather/empty", layers.Gather(axis=0), (5, 3), Indices((0,), 5))
    elements = layers.GatherElements(axis=1)
    add("gather_elements/plain", elements, (3, 5, 9), Indices((2, 7, 9), 5), types=ALL_TYPES)
    add("gather_nd/plain", layers.GatherNd(), (4, 4, 9), Indices((3, 2, 2), 4), types=ALL_TYPES)
    add("gather_nd/batched", layers.GatherNd(batch_dims=1), (2, 4, 3), Indices((2, 5, 1), 4))
    add("gather_nd/element", layers.GatherNd(), (4, 4), Indices((2,), 4))
    for reduction in get_args(ScatterReduction):
        types = ALL_TYPES if reduction == "none" else ("float32", "int32")
        layer = layers.ScatterElements(axis=1, reduction=reduction)
        add(f"scatter_elements/{reduction}", layer, (3, 9), Indices((2, 7), 9), (2, 7), types=types)
        layer = layers.ScatterNd(reduction=reduction)
        add(f"scatter_nd/{reduction}", layer, (3, 3, 9), Indices((7, 2), 3), (7, 9), types=types)
    add("scatter_nd/empty", layers.ScatterNd(), (3, 2), Indices((0, 1), 3), (0, 2))


def recurrent_cases() -> None:
    steps, batch, features, units = 3, 2, 7, 9

    def recurrent(
        name: str, layer: layers.Recurrent, types: Sequence[str], **special: Source
    ) -> None:
        rows, outputs = layer.gate_count * units, 5 if "projection" in layer.input_names else units
        inputs: dict[str, Source] = {
            "x": Data((steps, batch, features)),
            "h": Data((batch, outputs), -1, 1),
            "c": Data((batch, units)),
            "w": Weights((rows, features)),
            "r": Weights((rows, outputs)),
            "projection": Weights((outputs, units)),
            "projection_bias": Bias((outputs,)),
            "peephole": Bias((rows - units,)),
            "mask": Data((steps, batch), type="bool"),
        }
        chosen = (special.get(n) or inputs.get(n) or Bias((rows,)) for n in layer.input_names)
        add(name, layer, *chosen, types=types)

    recurrent("rnn/plain", layers.Rnn(), FLOATS)
    recurrent("gru/plain", layers.Gru(), FLOATS)
    recurrent("gru/reset_after", layers.Gru(reset_after=True, masked=True), ("float32",))
    recurrent("lstm/plain", layers.Lstm(), FLOATS)
    everything = layers.Lstm(
        coupled_gate="input", peephole=True, layer_norm=True, projection=True, cell_clip=1.5
    )
    recurrent("lstm/everything", everything, ("float32",))
    cell = Data((batch, units), type="qint16", quantization=Quantization(2**-11))
    recurrent("int8_lstm/plain", layers.Int8Lstm(), ("qint8",), c=cell)
    full = layers.Int8Lstm(
        peephole=True, layer_norm=True, projection=True, gate_scales=(2**-12,) * 4
    )
    operands = (Given(x, name not in ("x", "h", "c")) for name, x in operands_for(full).items())
    add("int8_lstm/everything", full, *operands, types=("qint8",))
    unit = Quantization(1 / 128, 128)
    codes = {
        "x": Data((steps, batch, features), -1, 1, quantization=unit),
        "h": Data((batch, units), -1, 1, quantization=unit),
        "w": Data((4 * units, features), -1, 1, quantization=unit, constant=True),
        "r": Data((4 * units, units), -1, 1, quantization=unit, constant=True),
    }
    recurrent("uint8_lstm/plain", layers.Uint8Lstm(), ("quint8",), c=cell, **codes)


def detection_cases() -> None:
    layer: layers.Layer
    layer = layers.DetectionPostProcess(max_detections=4, classes=3, score_threshold=0.3)
    inputs = (1, 17, 4), Data((1, 17, 4), 0, 1), Data((17, 4), 0.2, 0.8, constant=True)
    add("detection_post_process/plain", layer, *inputs, types=REALS)
    layer = layers.NonMaxSuppression(max_detections=5, iou_threshold=0.2)
    add("non_max_suppression/plain", layer, Data((17, 4), 0, 1), Data((17,), 0, 1), types=REALS)


unary_cases()
binary_cases()
conversion_cases()
conv_cases()
for each in get_args(PoolFunction):
    pool_cases(each)
product_cases()
block_weight_cases()
attention_cases()
reduction_cases()
normalization_cases()
resize_cases()
movement_cases()
indexing_cases()
recurrent_cases()
detection_cases()

for kind in ("int64", "int32", "float32"):
    add("range/plain", layers.Range(count=17, start=9, step=-2, dtype=kind), types=[kind])
    add("range/empty", layers.Range(count=0, dtype=kind), types=[kind])
    sizes = layers.SizeTensor(sizes=(3, -1, 0, 70000, 5, 1), shape=(2, 3), dtype=kind)
    add("size_tensor/plain", sizes, types=[kind])
