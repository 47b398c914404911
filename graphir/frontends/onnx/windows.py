"""What convolution and pooling share: the layout, and the attributes of a sliding window."""

import math
from typing import Literal, TypedDict

import attrs
import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.onnx.converting import Ints, Operator
from graphir.graph import Value
from graphir.layers.spatial import Padding, same_padding
from graphir.limits import check_made
from graphir.tensor import Array, Shape


class WindowAttributes(TypedDict, total=False):
    auto_pad: Literal["", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
    dilations: Ints
    kernel_shape: Ints
    pads: Ints
    strides: Ints


class Steps(TypedDict):
    """The fields of a Windowed layer."""

    strides: Shape
    dilations: Shape
    padding: Padding


@attrs.frozen
class Window:
    """A window over an image, with its padding spelt out."""

    image: Shape
    size: Shape
    steps: Steps

    def positions(self, counts: Shape) -> Array:
        """[places, taps]: each tap's index in the flattened image, or -1 in the padding."""
        rank = len(self.image)
        check_made("a table of taps", *counts, *self.size)
        grid = np.indices((*counts, *self.size), sparse=True)
        flat, is_inside = np.zeros((), np.int64), np.ones((), bool)
        for axis, length in enumerate(self.image):
            start = grid[axis] * self.steps["strides"][axis] - self.steps["padding"][axis][0]
            at = start + grid[rank + axis] * self.steps["dilations"][axis]
            flat, is_inside = flat * length + at, is_inside & (at >= 0) & (at < length)
        return np.where(is_inside, flat, -1).reshape(math.prod(counts), math.prod(self.size))


def window_over(image: Shape, attributes: WindowAttributes, kernel: Shape | None = None) -> Window:
    """`kernel` is the size that the weights have, if there are any."""
    rank = len(image)
    size = attributes.get("kernel_shape") or kernel or ()
    strides = attributes.get("strides") or (1,) * rank
    dilations = attributes.get("dilations") or (1,) * rank
    for name, numbers in {"kernel": size, "strides": strides, "dilations": dilations}.items():
        if len(numbers) != rank or min(numbers, default=0) < 1:
            raise ShapeError(f"{name} {numbers} must be positive, one for each axis of {image}")
    if kernel is not None and size != kernel:
        raise ShapeError(f"kernel_shape is {size}, but the weights have a window of {kernel}")
    match attributes.get("auto_pad"):
        case "SAME_UPPER":
            padding = same_padding(image, size, strides, dilations)
        case "SAME_LOWER":
            padding = tuple((b, a) for a, b in same_padding(image, size, strides, dilations))
        case "VALID":
            padding = ((0, 0),) * rank
        case _:
            padding = pad_pairs(attributes.get("pads") or (0,) * 2 * rank, rank)
    return Window(image, size, Steps(strides=strides, dilations=dilations, padding=padding))


def pad_pairs(pads: Ints, rank: int) -> Padding:
    """ONNX lists all the befores, and then all the afters."""
    if len(pads) != 2 * rank:
        raise ShapeError(f"pads {pads} must have two entries for each of {rank} axes")
    return tuple(zip(pads[:rank], pads[rank:], strict=True))


def image_size(x: Value) -> Shape:
    if x.info.rank < 3:
        raise ShapeError(f"takes a tensor of batch, channels and image axes, not {x.shape}")
    return x.shape[2:]


def channels_last(op: Operator, x: Value) -> Value:
    return op.transpose(x, (0, *range(2, 2 + len(image_size(x))), 1))


def channels_first(x: Value) -> Value:
    return x.transpose((0, -1, *range(1, x.info.rank - 1)))
