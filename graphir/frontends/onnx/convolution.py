"""Convolutions."""

import math
from typing import Unpack

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Ints, Operator, converts
from graphir.frontends.onnx.windows import (
    WindowAttributes,
    channels_first,
    channels_last,
    image_size,
    window_over,
)
from graphir.graph import Value
from graphir.layers import Conv, TransposeConv
from graphir.layers.spatial import reach
from graphir.sizes import larger
from graphir.tensor import Quantization


@converts("Conv")
def conv(
    op: Operator,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    return convolve(op, x, w, bias, group, attributes)


def convolve(
    op: Operator,
    x: Value,
    w: Value,
    bias: Value | None,
    groups: int,
    attributes: WindowAttributes,
    quantization: Quantization | None = None,
) -> Value:
    steps = window_over(image_size(x), attributes, image_size(w)).steps
    layer = Conv(**steps, groups=groups, quantization=quantization, rounding="half_even")
    return channels_first(op.add(layer, channels_last(op, x), channels_last(op, w), bias))


@converts("ConvTranspose")
def conv_transpose(
    op: Operator,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    **attributes: Unpack[WindowAttributes],
) -> Value:
    image = image_size(x)
    window = window_over(image, attributes, image_size(w))
    steps, auto_pad = window.steps, attributes.get("auto_pad", "")
    extras = output_padding or (0,) * len(image)
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = tuple(n * s for n, s in zip(image, steps["strides"], strict=True))
    if len(extras) != len(image) or 0 < len(output_shape) < len(image):
        raise ShapeError(f"output_padding and output_shape need an entry for each axis of {image}")
    padding = []
    for axis, (before, after) in enumerate(steps["padding"]):
        if output_shape:
            span = reach(window.size[axis], steps["dilations"][axis])
            full = (image[axis] - 1) * steps["strides"][axis] + span + extras[axis]
            excess = full - output_shape[axis - len(image)]
            before = larger(excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2, 0)
            after = excess - before
        padding.append((before, after - extras[axis]))
    steps["padding"] = tuple(padding)
    layer = TransposeConv(**steps, groups=group)
    return channels_first(op.add(layer, channels_last(op, x), _outputs_first(op, w, group), bias))


def _outputs_first(op: Operator, w: Value, groups: int) -> Value:
    """From [C, O / groups, ...] to [O, ..., C / groups]."""
    channels, outputs, *kernel = w.shape
    if groups == 1:
        return op.transpose(w, (*range(1, w.info.rank), 0))
    grouped = w.reshape((groups, channels // groups, outputs, math.prod(kernel)))
    return grouped.transpose((0, 2, 3, 1)).reshape((groups * outputs, *kernel, channels // groups))
