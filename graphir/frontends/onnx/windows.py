"""What convolution and pooling share: the layout, and the attributes of a sliding window."""

from collections.abc import Iterator
from typing import Literal, TypedDict

import attrs

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Ints, Operator
from graphir.frontends.shapes import counted, stood_along
from graphir.graph import Graph, Value
from graphir.layers import Compare, Select
from graphir.layers.composing import binary
from graphir.layers.spatial import Padding, same_padding
from graphir.limits import check_made
from graphir.sizes import is_open
from graphir.tensor import Shape


class WindowAttributes(TypedDict, total=False):
    auto_pad: Literal["", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
    dilations: Ints
    kernel_shape: Ints
    pads: Ints
    strides: Ints


class WindowFields(TypedDict):
    """The fields of a Windowed layer."""

    strides: Shape
    dilations: Shape
    padding: Padding


@attrs.frozen
class Window:
    """A window over an image, with its padding spelt out."""

    image: Shape
    size: Shape
    steps: WindowFields

    def taps(self, graph: Graph, counts: Shape) -> Iterator[Value]:
        """For each axis, the pixel of each tap at each place. They broadcast to [*counts, *size].

        A tap in the padding stands at its window's first pixel instead.
        """
        rank = len(self.image)
        if not is_open(*counts):
            check_made("a table of taps", *counts, *self.size)
        for axis, length in enumerate(self.image):
            dilation, (before, _) = self.steps["dilations"][axis], self.steps["padding"][axis]
            places = stood_along(counted(graph, counts[axis]), axis, 2 * rank)
            start = places * self.steps["strides"][axis] - before
            at = (
                start
                + stood_along(counted(graph, self.size[axis]), rank + axis, 2 * rank) * dilation
            )
            first = binary("maximum", start, binary("floor_mod", start, dilation))
            at = binary("maximum", at, first)
            is_inside = graph.add(Compare(function="less"), *graph.operands(at, length, like=at))
            yield graph.add(Select(), is_inside, at, binary("minimum", first, length - 1))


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
    return Window(image, size, WindowFields(strides=strides, dilations=dilations, padding=padding))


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
