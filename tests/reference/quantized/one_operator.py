"""Seeded TFLite files of one quantized operator, with inputs for them."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tests.frontends.tflite.writer import Writer

BYTES = ("uint8", "int8")
SIGNED = ("int8", "int16")
ALL = ("uint8", "int8", "int16")


class Operand(NamedTuple):
    index: int
    scale: float
    zero_point: int


class Case:
    """One file in the making, whose activations are of `dtype`."""

    def __init__(self, dtype, seed):
        self.dtype, self.limits = dtype, np.iinfo(dtype)
        self.levels = 2**self.limits.bits
        self.rng = np.random.default_rng(seed)
        self.writer, self.inputs = Writer(), []
        # Powers of two make halves, on which rounding rules differ.
        self.powers_of_two = seed % 3 == 2
        # How much further than usual the scales may lie apart.
        self.spread = 32 if seed % 4 == 3 else 1

    def keep_litert_from_overflowing(self):
        self.spread = 1

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def factor(self, low, high):
        exponent = self.rng.uniform(math.log2(low), math.log2(high))
        return float(np.float32(2.0 ** (round(exponent) if self.powers_of_two else exponent)))

    def zero_point(self):
        low, high = self.limits.min, self.limits.max
        if self.dtype == "int16":
            return 0
        return self.pick(low, high, low + 128, *(self.number(low, high) for _ in range(4)))

    def codes(self, shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        beyond = 2**limits.bits // 50
        codes = self.rng.integers(limits.min - beyond, limits.max + beyond, shape)
        return np.clip(codes, limits.min, limits.max).astype(limits.dtype)

    def input(self, codes, scale=None, zero_point=None):
        scale = scale or self.factor(0.25 / self.spread, 64 * self.spread) / self.levels
        zero_point = self.zero_point() if zero_point is None else zero_point
        self.inputs.append(codes)
        index = self.writer.input(codes.shape, codes.dtype, scale=scale, zero_point=zero_point)
        return Operand(index, scale, zero_point)

    def output(self, scale, zero_point=None):
        zero_point = self.zero_point() if zero_point is None else zero_point
        return self.writer.tensor(self.dtype, scale=scale, zero_point=zero_point)

    def output_near(self, scale):
        return self.output(scale * self.factor(0.25 / self.spread, 4 * self.spread))

    def output_like(self, x):
        return self.output(x.scale, x.zero_point)

    def activation(self):
        return {"fused_activation_function": self.pick(0, 0, 0, 1, 2, 3)}

    def window_options(self):
        steps = {"stride_h": self.number(1, 3), "stride_w": self.number(1, 3)}
        return {"padding": self.number(0, 1), **steps, **self.activation()}

    def image(self, channels):
        return self.codes((self.number(1, 2), self.number(7, 12), self.number(7, 12), channels))

    def finish(self, kind, inputs, output, options=None, **fields):
        indices = [x.index if isinstance(x, Operand) else x for x in inputs]
        self.writer.operator(kind, indices, [output], options, **fields)
        return self.writer.finish(output), self.inputs


def product_operands(case, x, shape, axis, needs_bias=False, wide_biases=("int32", "int64")):
    """Weights, a bias or None, and an output that most of the sums fit in."""
    channels, unsigned = shape[axis], case.dtype == "uint8"
    count = 1 if unsigned else case.pick(1, channels)
    scales = np.array([case.factor(0.004, 0.02) for _ in range(count)])
    codes = case.codes(shape, "uint8" if unsigned else "int8").clip(-127)
    zero_point = case.number(100, 156) if unsigned else 0
    w = case.writer.constant(codes, scale=scales, zero_point=zero_point, axis=axis)
    bias = None
    if needs_bias or case.pick(True, True, False):
        dtype = case.pick(*wide_biases) if case.dtype == "int16" else "int32"
        values = case.rng.integers(-50 * case.levels, 50 * case.levels, channels).astype(dtype)
        bias = case.writer.constant(values, scale=x.scale * scales)
    return [w, bias], case.output_near(x.scale * math.sqrt(codes.size / channels))


def dilations(case):
    return {"dilation_h_factor": case.number(1, 2), "dilation_w_factor": case.number(1, 2)}


def conv(case):
    groups, depth = case.pick(1, 1, 2, 3), case.number(1, 9)
    x = case.input(case.image(groups * depth))
    shape = (groups * case.number(1, 9), case.number(1, 4), case.number(1, 4), depth)
    weights, y = product_operands(case, x, shape, 0, needs_bias=True)
    options = case.window_options() | dilations(case)
    return case.finish("CONV_2D", [x, *weights], y, "Conv2DOptions", **options)


def depthwise(case):
    channels, multiplier = case.number(1, 9), case.pick(1, 1, 2, 3)
    x = case.input(case.image(channels))
    shape = (1, case.number(1, 4), case.number(1, 4), channels * multiplier)
    (w, bias), y = product_operands(case, x, shape, 3, needs_bias=True, wide_biases=["int64"])
    options = case.window_options() | dilations(case) | {"depth_multiplier": multiplier}
    return case.finish("DEPTHWISE_CONV_2D", [x, w, bias], y, "DepthwiseConv2DOptions", **options)


def transpose_conv(case):
    codes = case.image(case.number(1, 9))
    x, options = case.input(codes), case.window_options()
    batch, height, width, depth = codes.shape
    shape = (case.number(1, 9), case.number(1, 4), case.number(1, 4), depth)
    (w, bias), y = product_operands(case, x, shape, 0)
    sizes = [
        (size - 1) * stride + (k if options["padding"] else stride)
        for size, stride, k in [
            (height, options["stride_h"], shape[1]),
            (width, options["stride_w"], shape[2]),
        ]
    ]
    inputs = [case.writer.constant([batch, *sizes, shape[0]]), w, x, *([bias] if bias else [])]
    return case.finish("TRANSPOSE_CONV", inputs, y, "TransposeConvOptions", **options)


def fully_connected(case):
    depth = case.number(1, 70)
    x = case.input(case.codes((case.number(1, 99), depth)))
    weights, y = product_operands(case, x, (case.number(1, 40), depth), 0)
    options = case.activation()
    return case.finish("FULLY_CONNECTED", [x, *weights], y, "FullyConnectedOptions", **options)


def fully_connected_to_int16(case):
    x = case.input(case.codes((90, 9)))
    weights, _ = product_operands(case, x, (30, 9), 0, needs_bias=True)
    y = case.writer.tensor("int16", scale=x.scale / 64)
    return case.finish("FULLY_CONNECTED", [x, *weights], y, "FullyConnectedOptions")


def batch_matmul(case):
    depth = case.number(1, 20)
    a = case.input(case.codes((case.pick(1, 3), case.number(1, 40), depth)))
    b = case.input(case.codes((case.pick(1, 3), depth, case.number(1, 40))))
    y = case.output_near(a.scale * b.scale * case.levels * math.sqrt(depth) / 2)
    return case.finish("BATCH_MATMUL", [a, b], y, "BatchMatMulOptions")


def pair(case):
    shapes = case.pick([(3, 40, 30)] * 2, [(2, 60, 1), (30,)], [(1,), (2, 3, 10, 20)])
    return [case.codes(shape) for shape in shapes]


def add(kind, options, case):
    a, b = map(case.input, pair(case))
    y = case.output_near(max(a.scale, b.scale))
    return case.finish(kind, [a, b], y, options, pot_scale_int16=False, **case.activation())


def mul(case):
    a, b = map(case.input, pair(case))
    y = case.output_near(a.scale * b.scale * case.levels / 2)
    return case.finish("MUL", [a, b], y, "MulOptions", **case.activation())


def div(case):
    case.keep_litert_from_overflowing()
    dividend, divisor = pair(case)
    a, b = case.input(dividend), case.input(divisor)
    divisor[divisor == b.zero_point] ^= 1
    # LiteRT shifts a tiny quotient by 32 bits or more, which C leaves undefined.
    dividend[abs(dividend.astype(int) - a.zero_point) < 32] ^= 64
    y = case.output_near(a.scale / b.scale * 8 / case.levels)
    return case.finish("DIV", [a, b], y, "DivOptions", **case.activation())


def squared_difference(case):
    a, b = map(case.input, pair(case))
    y = case.output_near(max(a.scale, b.scale) ** 2 * case.levels / 2)
    return case.finish("SQUARED_DIFFERENCE", [a, b], y)


def prelu(case):
    x = case.input(case.image(8))
    codes = case.codes((1, 1, 8), "int8" if case.dtype == "int16" else None)
    slope = case.input(codes, case.factor(0.5, 4) / 256)
    return case.finish("PRELU", [x, slope], case.output_near(x.scale))


def in_one_encoding(case, arrays):
    first = case.input(arrays[0])
    return [first, *(case.input(x, first.scale, first.zero_point) for x in arrays[1:])]


def extreme(kind, case):
    inputs = in_one_encoding(case, pair(case))
    return case.finish(kind, inputs, case.output_like(inputs[0]))


def select(case):
    a, b = in_one_encoding(case, pair(case))
    condition = case.writer.constant(case.rng.random(case.inputs[0].shape) < 0.5)
    return case.finish("SELECT_V2", [condition, a, b], case.output_like(a))


def compare(kind, case):
    case.keep_litert_from_overflowing()
    return case.finish(kind, list(map(case.input, pair(case))), case.writer.tensor("bool"))


def every_code(case):
    return np.arange(case.limits.min, case.limits.max + 1).astype(case.dtype)


def rescaling(kind, case):
    x = case.input(every_code(case))
    return case.finish(kind, [x], case.pick(case.output_like(x), case.output_near(x.scale)))


def leaky_relu(case):
    x = case.input(every_code(case))
    alpha = case.pick(case.factor(0.01, 2), -case.factor(0.01, 2))
    return case.finish(
        "LEAKY_RELU", [x], case.output_near(x.scale), "LeakyReluOptions", alpha=alpha
    )


def gelu(case):
    x = case.input(every_code(case))
    y = case.output_near(x.scale)
    return case.finish("GELU", [x], y, "GeluOptions", approximate=case.pick(False, True))


def bounded(kind, case):
    """An operator whose results are within a few units of 0."""
    case.keep_litert_from_overflowing()
    return case.finish(kind, [case.input(every_code(case))], case.output_near(8 / case.levels))


def root(kind, case):
    zero_point = case.zero_point()
    x = case.input(every_code(case).clip(zero_point), zero_point=zero_point)
    return case.finish(kind, [x], case.output_near(8 / case.levels))


def probabilities(case):
    if case.dtype == "int16":
        return case.output(2**-15, 0)
    return case.output(1 / 256, case.limits.min)


def unit_range(case):
    return case.output(2 / case.levels, case.limits.min + case.levels // 2)


def sigmoid(case):
    return case.finish("LOGISTIC", [case.input(every_code(case))], probabilities(case))


def tanh(case):
    return case.finish("TANH", [case.input(every_code(case))], unit_range(case))


def rows(case):
    return case.input(case.codes((60, case.pick(1, 2, 3, 10, 37, 400))))


def softmax(case):
    beta = case.pick(1.0, case.factor(0.1, 10))
    return case.finish("SOFTMAX", [rows(case)], probabilities(case), "SoftmaxOptions", beta=beta)


def softmax_of_every_pair(case):
    x = case.input(np.stack([every_code(case), np.zeros(case.levels, case.dtype)], 1))
    return case.finish("SOFTMAX", [x], probabilities(case), "SoftmaxOptions", beta=1.0)


def softmax_to_int16(case):
    y = case.writer.tensor("int16", scale=2**-16, zero_point=-32768)
    return case.finish("SOFTMAX", [rows(case)], y, "SoftmaxOptions", beta=1.0)


def log_softmax(case):
    return case.finish("LOG_SOFTMAX", [rows(case)], case.output(1 / 16, case.limits.max))


def l2_normalize(case):
    return case.finish("L2_NORMALIZATION", [rows(case)], unit_range(case), "L2NormOptions")


def pool(kind, case):
    x = case.input(case.image(case.number(1, 20)))
    window = {"filter_height": case.number(1, 6), "filter_width": case.number(1, 6)}
    options = case.window_options() | window
    return case.finish(kind, [x], case.output_like(x), "Pool2DOptions", **options)


def reduce(kind, case):
    codes = case.image(case.number(1, 20))
    x, axes = case.input(codes), case.pick([1, 2], [1, 2], [3], [0, 2], [0, 1, 2, 3])
    y = case.output_like(x)
    if kind in ("MEAN", "SUM") and case.pick(True, True, False):
        count = math.prod(codes.shape[axis] for axis in axes)
        y = case.output_near(x.scale * (count if kind == "SUM" else 1))
    inputs = [x, case.writer.constant(axes)]
    return case.finish(kind, inputs, y, "ReducerOptions", keep_dims=case.pick(False, True))


def many_means(case):
    x = case.input(case.codes((30000, 3)))
    inputs = [x, case.writer.constant([1])]
    return case.finish("MEAN", inputs, case.output_near(x.scale), "ReducerOptions")


def reduce_prod(case):
    shape, axes = case.pick(((500, 3), [1]), ((2, 500, 2), [2, 0]), ((1, 500), [0]))
    x = case.input(case.codes(shape))
    count = math.prod(shape[axis] for axis in axes)
    y = case.output_near((x.scale * case.levels / 2) ** count / case.levels)
    return case.finish("REDUCE_PROD", [x, case.writer.constant(axes)], y, "ReducerOptions")


def concat(case):
    arrays = [case.codes((20, case.number(1, 30))) for _ in range(3)]
    parts = (
        list(map(case.input, arrays)) if case.dtype == "uint8" else in_one_encoding(case, arrays)
    )
    return case.finish(
        "CONCATENATION", parts, case.output_like(parts[1]), "ConcatenationOptions", axis=1
    )


def resize(kind, options, case):
    x = case.input(case.image(case.number(1, 9)))
    size = case.writer.constant([case.number(1, 40), case.number(1, 40)])
    flags = case.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return case.finish(kind, [x, size], case.output_like(x), options, **flags)


def quantize(case):
    scale = case.factor(0.001, 4)
    steps = case.rng.integers(-2 * case.levels, 2 * case.levels, 2000) / 2
    case.inputs.append((steps * scale).astype(np.float32))
    return case.finish("QUANTIZE", [case.writer.input(steps.shape)], case.output(scale))


def requantize(case):
    sources = {"uint8": BYTES, "int8": ALL, "int16": SIGNED}[case.dtype]
    source = Case(case.pick(*sources), case.number(0, 99))
    x = case.input(every_code(source), case.factor(0.001, 1), source.zero_point())
    return case.finish("QUANTIZE", [x], case.output_near(x.scale * source.levels / case.levels))


def requantize_to_int32(case):
    x = case.input(every_code(case))
    y = case.writer.tensor("int32", scale=x.scale * case.factor(0.01, 4))
    return case.finish("QUANTIZE", [x], y)


def requantize_from_int32(case):
    x = case.input(case.rng.integers(-(10**6), 10**6, 5000, np.int32), zero_point=0)
    return case.finish("QUANTIZE", [x], case.output_near(x.scale * 10**6 / case.levels))


def dequantize(case):
    return case.finish("DEQUANTIZE", [case.input(every_code(case))], case.writer.tensor())


# For each name: what makes the file from a Case, and the types that LiteRT takes.
OPERATORS = {
    "conv": (conv, ALL),
    "depthwise": (depthwise, ALL),
    "transpose_conv": (transpose_conv, ALL),
    "fully_connected": (fully_connected, ALL),
    "fully_connected_to_int16": (fully_connected_to_int16, ("uint8",)),
    "batch_matmul": (batch_matmul, SIGNED),
    "add": (partial(add, "ADD", "AddOptions"), ALL),
    "sub": (partial(add, "SUB", "SubOptions"), ALL),
    "mul": (mul, ALL),
    "div": (div, ALL),
    "squared_difference": (squared_difference, ("int8",)),
    "prelu": (prelu, ALL),
    "maximum": (partial(extreme, "MAXIMUM"), ALL),
    "minimum": (partial(extreme, "MINIMUM"), ALL),
    "select": (select, ALL),
    "equal": (partial(compare, "EQUAL"), ALL),
    "less": (partial(compare, "LESS"), BYTES),
    "greater_equal": (partial(compare, "GREATER_EQUAL"), BYTES),
    "relu": (partial(rescaling, "RELU"), ALL),
    "relu6": (partial(rescaling, "RELU6"), ALL),
    "relu_n1_to_1": (partial(rescaling, "RELU_N1_TO_1"), BYTES),
    "relu_0_to_1": (partial(rescaling, "RELU_0_TO_1"), BYTES),
    "abs": (partial(rescaling, "ABS"), SIGNED),
    "hard_swish": (partial(rescaling, "HARD_SWISH"), BYTES),
    "elu": (partial(rescaling, "ELU"), ("int8",)),
    "leaky_relu": (leaky_relu, ALL),
    "gelu": (gelu, ALL),
    "exp": (partial(bounded, "EXP"), SIGNED),
    "log": (partial(bounded, "LOG"), SIGNED),
    "sqrt": (partial(root, "SQRT"), SIGNED),
    "rsqrt": (partial(root, "RSQRT"), SIGNED),
    "sigmoid": (sigmoid, ALL),
    "tanh": (tanh, ALL),
    "softmax": (softmax, ALL),
    "softmax_of_every_pair": (softmax_of_every_pair, ALL),
    "softmax_to_int16": (softmax_to_int16, BYTES),
    "log_softmax": (log_softmax, BYTES),
    "l2_normalize": (l2_normalize, BYTES),
    "average_pool": (partial(pool, "AVERAGE_POOL_2D"), ALL),
    "max_pool": (partial(pool, "MAX_POOL_2D"), ALL),
    "mean": (partial(reduce, "MEAN"), ALL),
    "many_means": (many_means, ALL),
    "sum": (partial(reduce, "SUM"), ALL),
    "reduce_max": (partial(reduce, "REDUCE_MAX"), ALL),
    "reduce_prod": (reduce_prod, SIGNED),
    "concat": (concat, ALL),
    "resize_bilinear": (partial(resize, "RESIZE_BILINEAR", "ResizeBilinearOptions"), ALL),
    "resize_nearest": (
        partial(resize, "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
        ALL,
    ),
    "quantize": (quantize, ALL),
    "requantize": (requantize, ALL),
    "requantize_to_int32": (requantize_to_int32, ("int16",)),
    "requantize_from_int32": (requantize_from_int32, SIGNED),
    "dequantize": (dequantize, ALL),
}
