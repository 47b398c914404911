"""Normalisations and the softmax family."""

import math
from collections.abc import Sequence
from typing import Literal

from graphir.errors import ShapeError, UnsupportedError
from graphir.frontends.onnx.conversion import Ints, Operator, converts
from graphir.frontends.onnx.indexing import counting
from graphir.frontends.onnx.movement import distinct_axes, flatten
from graphir.frontends.onnx.windows import channels_first, channels_last, image_size
from graphir.graph import Value
from graphir.layers import (
    ArgReduce,
    BatchNorm,
    BroadcastTo,
    LocalResponseNorm,
    Normalize,
    Reshape,
    Softmax,
)
from graphir.layers.composing import widen
from graphir.layers.normalization import standardized
from graphir.layers.reduction import reduce_keeping_dims
from graphir.sizes import same, typical
from graphir.tensor import DType

# With fewer, each channel's means are hardly smaller than the image.
_FEWEST_PIXELS = 16


@converts("BatchNormalization", since=7)
def batch_norm(
    op: Operator,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
) -> Value:
    if training_mode or any(op.call.outputs[1:]):
        raise UnsupportedError("is in training mode; export the model for inference")
    parameters = [scale, offset, mean, variance]
    dtype = widen(x).info.dtype if any(p.info.dtype != x.info.dtype for p in parameters) else None
    y = op.cast(x, dtype or x.info.dtype)
    if not spatial or x.info.rank == 1:
        y = flatten(op, y)
        parameters = [p.reshape((p.info.size,)) for p in parameters]
    y = op.add(
        BatchNorm(axis=1, epsilon=epsilon), y, *(op.cast(p, y.info.dtype) for p in parameters)
    )
    return op.cast(y.reshape(x.shape), x.info.dtype)


@converts("InstanceNormalization")
def instance_norm(
    op: Operator, x: Value, scale: Value, offset: Value, *, epsilon: float = 1e-5
) -> Value:
    # PyTorch writes a group norm as an instance norm of its image reshaped to [N, groups, rest].
    if (reshape := x.made_by(Reshape)) and x.info.rank == 3:
        (image,), (batch, groups, _) = reshape.inputs, x.shape
        fits = image.shape[:1] == (batch,) and scale.shape == offset.shape == (groups,)
        if fits and _has_large_groups(image, groups):
            return _normalize_groups(op, image, groups, epsilon, scale, offset).reshape(x.shape)
    layer = Normalize(axes=tuple(range(1, x.info.rank - 1)), epsilon=epsilon)
    return channels_first(op.add(layer, channels_last(op, x), scale, offset))


@converts("GroupNormalization")
def group_norm(
    op: Operator,
    x: Value,
    scale: Value,
    offset: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: DType = DType.FLOAT32,
) -> Value:
    batch, channels = x.shape[:2]
    if num_groups < 1 or not same(channels % num_groups, 0):
        raise ShapeError(f"{num_groups} groups do not divide {channels} channels")
    fits = {scale.shape, offset.shape} <= {(channels,), (num_groups,)}
    if fits and _has_large_groups(x, num_groups):
        return _normalize_groups(op, x, num_groups, epsilon, scale, offset)
    groups = x.reshape((batch, num_groups, channels // num_groups, math.prod(x.shape[2:])))
    # Opset 18 has a scale for each group, and opset 21 one for each channel.
    parameters = (p.reshape((num_groups, -1, 1)) for p in (scale, offset))
    return op.add(Normalize(axes=(2, 3), epsilon=epsilon), groups, *parameters).reshape(x.shape)


def _has_large_groups(x: Value, groups: int) -> bool:
    if x.info.dtype is not DType.FLOAT32 or x.info.rank < 3 or not x.info.size:
        return False
    return x.shape[1] % groups == 0 and typical(math.prod(x.shape[2:])) >= _FEWEST_PIXELS


def _normalize_groups(
    op: Operator, x: Value, groups: int, epsilon: float, scale: Value, offset: Value
) -> Value:
    """By way of each channel's means, since a reshape would keep the image channels-first."""
    (batch, channels), pixel_axes = x.shape[:2], tuple(range(2, x.info.rank))

    def by_channel(numbers: Value, rows: int) -> Value:
        """From one number for each group, or for each channel."""
        count = numbers.info.size // rows
        shape = rows, count, channels // count
        spread = op.add(BroadcastTo(shape=shape), numbers.reshape((rows, count, 1)))
        return spread.reshape((rows, channels, *[1] * len(pixel_axes)))

    def mean(terms: Value) -> Value:
        means = reduce_keeping_dims("mean", terms, pixel_axes).reshape((batch, groups, -1))
        return by_channel(reduce_keeping_dims("mean", means, (2,)), batch)

    corners = x[(slice(None), slice(None, None, channels // groups), *[slice(1)] * len(pixel_axes))]
    y = standardized(x, mean, by_channel(corners, batch), epsilon)
    # PyTorch's are idle, and would keep its real ones from fusing.
    if scale.constant is None or (scale.constant != 1).any():
        y *= by_channel(scale, 1)
    if offset.constant is None or offset.constant.any():
        y += by_channel(offset, 1)
    return y


@converts("LayerNormalization")
def layer_norm(
    op: Operator,
    x: Value,
    scale: Value,
    offset: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = DType.FLOAT32,
) -> Sequence[Value]:
    axes = tuple(range(x.info.axis(axis), x.info.rank))
    y = op.add(Normalize(axes=axes, epsilon=epsilon), x, scale, offset)
    if not any(op.call.outputs[1:]):
        return [y]
    stashed = op.cast(x, stash_type)
    mean = reduce_keeping_dims("mean", stashed, axes)
    variance = reduce_keeping_dims("mean", op.binary("squared_difference", stashed, mean), axes)
    return [y, mean, op.unary("rsqrt", variance + epsilon)]


def skipped(x: Value, skip: Value, bias: Value | None) -> Value:
    """What ONNX Runtime's Skip operators normalise. In half precision it could overflow."""
    total = widen(x) + widen(skip)
    return total if bias is None else total + widen(bias)


# ONNX Runtime's optimiser writes the second name, in the standard domain.
@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    op: Operator,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = DType.FLOAT32,
) -> Value:
    axes = tuple(range(x.info.axis(axis), x.info.rank))
    layer = Normalize(axes=axes, epsilon=epsilon, center=False)
    if scale.info.dtype is x.info.dtype:
        return op.add(layer, x, scale)
    return op.cast(op.add(layer, x), scale.info.dtype) * scale


@converts("MeanVarianceNormalization", since=9)
def mean_variance_norm(op: Operator, x: Value, *, axes: Ints = (0, 2, 3)) -> Value:
    # The standard adds 1e-9 to the deviation. Its mean(x * x) - mean(x) ** 2 would cancel.
    axes = tuple(sorted(distinct_axes(x.info, axes or tuple(range(x.info.rank)))))
    return op.add(Normalize(axes=axes, epsilon=1e-18), x)


@converts("LpNormalization")
def lp_norm(op: Operator, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    wide = widen(x)
    powers = op.unary("abs" if p == 1 else "square", wide)
    total = reduce_keeping_dims("sum", powers, (x.info.axis(axis),))
    norm = total if p == 1 else op.unary("sqrt", total)
    return op.cast(op.select(op.compare("not_equal", norm, 0), wide / norm, 0), x.info.dtype)


@converts("LRN")
def local_response_norm(
    op: Operator, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    layer = LocalResponseNorm(
        axes=(1 + len(image_size(x)),), size=size, alpha=alpha / max(size, 1), beta=beta, bias=bias
    )
    return channels_first(op.add(layer, channels_last(op, x)))


@converts("Softmax", "LogSoftmax", "Hardmax", since=13)
def softmax(op: Operator, x: Value, *, axis: int = -1) -> Value:
    axis = x.info.axis(axis)
    if op.call.operator != "Hardmax":
        return op.add(Softmax(axis=axis, log=op.call.operator == "LogSoftmax"), x)
    winner = op.add(ArgReduce(function="max", axis=axis, keep_dims=True, dtype=DType.INT64), x)
    is_winner = op.compare("equal", winner, counting(op, x.shape[axis], axis, x.info.rank))
    return op.cast(is_winner, x.info.dtype)


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax_of_rows(op: Operator, x: Value, *, axis: int = 1) -> Value:
    """Before opset 13, `axis` and all the axes after it count as one."""
    axis = x.info.axis(axis)
    if math.prod(x.shape[axis + 1 :]) == 1:
        return softmax(op, x, axis=axis)
    return softmax(op, flatten(op, x, axis=axis)).reshape(x.shape)
