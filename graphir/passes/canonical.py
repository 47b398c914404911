"""Rules that say the same with a simpler layer, so that backends meet one form of each thing."""

import math

import numpy as np

from graphir.graph import Node, Value
from graphir.layers import (
    Binary,
    BroadcastTo,
    Clip,
    Compare,
    DepthToSpace,
    FullyConnected,
    Gather,
    MatMul,
    Pool,
    Reduce,
    Reshape,
    Select,
    Slice,
    Transpose,
)
from graphir.layers.base import broadcast_shapes
from graphir.passes.constants import without_repeats
from graphir.passes.matching import is_per_channel, with_scalar
from graphir.passes.orders import moves_data, simplest
from graphir.rewriting.pattern import Pattern
from graphir.rewriting.rules import Rewriter, rule
from graphir.sizes import is_open


@rule
def bound_as_clip(node: Node[Binary], edit: Rewriter) -> Value | None:
    """The maximum or minimum of a float and a scalar."""
    function = node.layer.function
    if function not in ("maximum", "minimum") or not node.output.info.dtype.is_float:
        return None
    match = with_scalar(node.output, function)
    if match is None or math.isnan(match[1]):
        return None
    x, bound = match
    low, high = (bound, math.inf) if function == "maximum" else (-math.inf, bound)
    return edit.add(Clip(low=low, high=high), x)


@rule
def global_pool_as_reduce(node: Node[Pool], edit: Rewriter) -> Value | None:
    """Quantized pools stay: they round in a way of their own."""
    layer, (x,) = node.layer, node.inputs
    covers = layer.window == x.shape[1:-1] and set(layer.dilations) == {1}
    if not covers or any(map(any, layer.padding)) or set(node.output.shape[1:-1]) != {1}:
        return None
    if layer.function == "l2" or x.info.quantization is not None:
        return None
    axes = tuple(range(1, x.info.rank - 1))
    if layer.function == "max":
        return edit.add(Reduce(function="max", axes=axes, keep_dims=True), x)
    return edit.add(Reduce(function="mean", axes=axes, keep_dims=True), x)


@rule
def matmul_as_fully_connected(node: Node[MatMul], edit: Rewriter) -> Value | None:
    """A product with a constant matrix. In fixed point the two layers round differently."""
    layer, (x, w) = node.layer, node.inputs
    if w.constant is None or any(size != 1 for size in w.shape[:-2]):
        return None
    if x.info.quantization is not None and layer.rounding == "fixed_point":
        return None
    if is_per_channel(x) or is_per_channel(node.output):
        return None
    if (scales := w.info.quantization) and scales.axis not in (None, w.info.rank - 1):
        return None
    dense = FullyConnected(quantization=layer.quantization, rounding=layer.rounding)
    return edit.add(dense, x, w.reshape(w.shape[-2:]).transpose((1, 0))).reshape(node.output.shape)


@rule
def gather_as_slice(node: Node[Gather], edit: Rewriter) -> Value | None:
    """Constant indices that are evenly spaced. Those out of range stay, to be reported."""
    axis, (x, indices) = node.layer.axis, node.inputs
    length = x.shape[axis]
    if indices.constant is None or node.layer.batch_dims or is_open(length):
        return None
    if not 0 < indices.info.size <= length:
        return None
    if int(indices.constant.min()) < -length or int(indices.constant.max()) >= length:
        return None
    picks = indices.constant.astype(np.int64).ravel() % length
    step = int(picks[1] - picks[0]) if picks.size > 1 else 1
    if not step or (np.diff(picks) != step).any():
        return None
    starts, sizes, steps = [0] * x.info.rank, list(x.shape), [1] * x.info.rank
    starts[axis], sizes[axis], steps[axis] = int(picks[0]), picks.size, step
    layer = Slice(starts=tuple(starts), sizes=tuple(sizes), steps=tuple(steps))
    return edit.add(layer, x).reshape(node.output.shape)


@rule
def broadcast_implicitly(node: Node[Binary | Compare | Select], edit: Rewriter) -> Value | None:
    """An operand need not be stretched first, if the others give the output its shape."""
    for slot, operand in enumerate(node.inputs):
        if operand.made_by(BroadcastTo):
            (small,) = operand.node.inputs
        elif (data := operand.constant) is not None and 0 in data.strides and data.size > 1:
            if is_per_channel(operand) or (compact := without_repeats(data)).size == data.size:
                continue
            small = edit.constant(compact, operand.info.quantization)
        else:
            continue
        inputs = (*node.inputs[:slot], small, *node.inputs[slot + 1 :])
        if broadcast_shapes(*(x.shape for x in inputs)) == node.output.shape:
            return edit.add(node.layer, *inputs)
    return None


@rule
def transpose_as_reshape(node: Node[Transpose], edit: Rewriter) -> Value | None:
    """Moving axes of size 1 moves no data. It runs after layout, which cancels most of these."""
    (x,) = node.inputs
    if moves_data(x.shape, node.layer.perm) or is_per_channel(x):
        return None
    return x.reshape(node.output.shape)


@rule(Pattern(Transpose, Pattern(Reshape, "x")), shared=True)
def transpose_as_pixel_shuffle(node: Node[Transpose], x: Value, edit: Rewriter) -> Value | None:
    """An NHWC image whose channels are split, and then moved between its rows and columns."""
    (split,) = node.inputs
    if x.info.rank != 4 or is_per_channel(split):
        return None
    n, h, w, depth = x.shape
    found = simplest(split.shape, node.layer.perm)
    for b in sorted(set(split.shape) - {0, 1}):
        c, spare = divmod(depth, b * b)
        if not spare and found == simplest((n, h, w, b, b, c), (0, 1, 3, 2, 4, 5)):
            return edit.add(DepthToSpace(block=b), x).reshape(node.output.shape)
        if not spare and found == simplest((n, h, w, c, b, b), (0, 1, 4, 2, 5, 3)):
            layer = DepthToSpace(block=b, channels_first=True)
            return edit.add(layer, x).reshape(node.output.shape)
    return None


RULES = (
    bound_as_clip,
    global_pool_as_reduce,
    matmul_as_fully_connected,
    gather_as_slice,
    broadcast_implicitly,
)
