"""Convolutions and pools."""

import attrs

from graphir.errors import GraphError, ShapeError
from graphir.frontends.nnapi.codes import OperandCode
from graphir.frontends.nnapi.images import in_nhwc
from graphir.frontends.nnapi.operation import Operation, converter
from graphir.frontends.nnapi.products import check_scales
from graphir.graph import Value
from graphir.layers import Conv, Pool, TransposeConv
from graphir.layers.spatial import Padding, PoolFunction, same_padding
from graphir.sizes import at_least
from graphir.tensor import Shape

_POOLS: dict[str, PoolFunction] = {
    "AVERAGE_POOL_2D": "average",
    "L2_POOL_2D": "l2",
    "MAX_POOL_2D": "max",
}
_UNDILATED: Shape = (1, 1)


@attrs.frozen
class _Sliding:
    """The inputs from `start` on: four pads or a padding scheme, and then two strides."""

    op: Operation
    start: int
    explicit: bool

    @property
    def end(self) -> int:
        return self.start + (6 if self.explicit else 3)

    @property
    def strides(self) -> Shape:
        return _height_and_width(self.op, self.end - 2, "strides")

    def padding(self, sizes: Shape, window: Shape, dilations: Shape = _UNDILATED) -> Padding:
        if self.explicit:
            left, right, top, bottom = (self.op.integer(self.start + i) for i in range(4))
            return (top, bottom), (left, right)
        if self.op.choice(self.start, "padding scheme", {1: "SAME", 2: "VALID"}) == "SAME":
            return same_padding(sizes, window, self.strides, dilations)
        return (0, 0), (0, 0)


def _height_and_width(op: Operation, position: int, what: str) -> Shape:
    """NNAPI lists the width first."""
    width, height = op.integer(position), op.integer(position + 1)
    if min(width, height) < 1:
        raise GraphError(
            f"inputs {position} and {position + 1}, the {what}, must be positive, "
            f"not {width} and {height}"
        )
    return height, width


@converter(*_POOLS, inputs=(7, 8, 10, 11))
def pool(op: Operation) -> Value:
    sliding = _Sliding(op, 1, explicit=len(op.inputs) >= 10)
    window = _height_and_width(op, sliding.end, "window's sizes")

    def compute(x: Value) -> Value:
        layer = Pool(
            function=_POOLS[op.name],
            window=window,
            strides=sliding.strides,
            dilations=_UNDILATED,
            padding=sliding.padding(x.shape[1:3], window),
            quantization=op.quantization,
        )
        return op.activate(op.add(layer, x), sliding.end + 2)

    return in_nhwc(op, sliding.end + 3, compute)


@converter("CONV_2D", inputs=(7, 8, 10, 11, 13))
def conv(op: Operation) -> Value:
    sliding = _Sliding(op, 3, explicit=_has_integer(op, 7))
    return _convolve(op, sliding, op.tensor(1), groups=1, activation=sliding.end)


@converter("GROUPED_CONV_2D", inputs=(9, 12))
def grouped_conv(op: Operation) -> Value:
    sliding = _Sliding(op, 3, explicit=len(op.inputs) == 12)
    groups = op.integer(sliding.end)
    return _convolve(op, sliding, op.tensor(1), groups, activation=sliding.end + 1)


@converter("DEPTHWISE_CONV_2D", inputs=(8, 9, 11, 12, 14))
def depthwise_conv(op: Operation) -> Value:
    sliding = _Sliding(op, 3, explicit=_has_integer(op, 8))
    w, multiplier = op.tensor(1), op.integer(sliding.end)
    one, _, _, channels = w.info.dims("1HWO")
    if one != 1 or multiplier < 1 or channels % multiplier:
        raise ShapeError(
            f"the filter must be (1, height, width, input channels x {multiplier}), not {w.shape}"
        )
    groups = channels // multiplier
    return _convolve(op, sliding, w.transpose((3, 1, 2, 0)), groups, activation=sliding.end + 1)


def _has_integer(op: Operation, position: int) -> bool:
    """Tells the signatures apart: with a padding scheme, the layout flag would be here."""
    return position < len(op.inputs) and op.inputs[position].code is not OperandCode.BOOL


def _convolve(op: Operation, sliding: _Sliding, w: Value, groups: int, activation: int) -> Value:
    """The inputs end with the activation, then perhaps the layout, then perhaps dilations."""
    last_inputs = len(op.inputs) - activation
    if last_inputs not in (1, 2, 4):
        padding = "four pads" if sliding.explicit else "a padding scheme"
        raise GraphError(f"no signature with {padding} has {len(op.inputs)} inputs")
    dilations = _UNDILATED
    if last_inputs == 4:
        dilations = _height_and_width(op, activation + 2, "dilations")
    check_scales(op, w)

    def compute(x: Value) -> Value:
        layer = Conv(
            strides=sliding.strides,
            dilations=dilations,
            padding=sliding.padding(x.shape[1:3], w.info.dims("OHWI")[1:3], dilations),
            groups=groups,
            quantization=op.quantization,
        )
        return op.activate(op.add(layer, x, w, op.tensor(2)), activation)

    return in_nhwc(op, activation + 1, compute)


@converter("TRANSPOSE_CONV_2D", inputs=(9, 11))
def transpose_conv(op: Operation) -> Value:
    explicit = len(op.inputs) == 11
    sliding = _Sliding(op, 3 if explicit else 4, explicit)
    w, layout_flag = op.tensor(1), sliding.end + 1
    window = w.info.dims("OHWI")[1:3]
    check_scales(op, w)

    def compute(x: Value) -> Value:
        if explicit:
            padding = sliding.padding(x.shape[1:3], window)
        else:
            shape = op.sizes(3, count=4)
            wanted = shape[2:] if op.flag(layout_flag) else shape[1:3]
            padding = _padding_to_reach(wanted, x.shape[1:3], window, sliding)
        layer = TransposeConv(
            strides=sliding.strides,
            dilations=_UNDILATED,
            padding=padding,
            quantization=op.quantization,
        )
        return op.activate(op.add(layer, x, w, op.tensor(2)), sliding.end)

    return in_nhwc(op, layout_flag, compute)


def _padding_to_reach(wanted: Shape, sizes: Shape, window: Shape, sliding: _Sliding) -> Padding:
    """That of the convolution from `wanted` to `sizes`, less the pixels that it never reads."""
    padding = []
    axes = wanted, sizes, window, sliding.strides, sliding.padding(wanted, window)
    for target, size, k, stride, (before, after) in zip(*axes, strict=True):
        unread = before + target + after - ((size - 1) * stride + k)
        if not (at_least(unread, 0) and at_least(stride - 1, unread)):
            raise ShapeError(
                f"an image of {sizes} cannot grow to {wanted} with a window of {window}, "
                f"strides {sliding.strides} and this padding scheme"
            )
        padding.append((before, after - unread))
    return tuple(padding)
