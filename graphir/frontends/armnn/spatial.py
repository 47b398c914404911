"""Convolutions, pools, and layers that resample or regroup an image."""

import attrs

from graphir.errors import FileError
from graphir.frontends.armnn.conversion import Operator, converts, with_channels_last
from graphir.frontends.armnn.products import product, weights_of
from graphir.frontends.shapes import relabelled
from graphir.graph import Value
from graphir.layers import (
    BatchToSpace,
    Conv,
    DepthToSpace,
    Layer,
    Pool,
    Resize,
    SpaceToBatch,
    SpaceToDepth,
    TransposeConv,
)
from graphir.layers.resize import Coordinates
from graphir.layers.spatial import Padding
from graphir.tensor import Shape

_SIDES = {"z": ("front", "back"), "y": ("top", "bottom"), "x": ("left", "right")}


def _axes(op: Operator) -> str:
    return "zyx" if op.kind.endswith("3d") else "yx"


def _each_axis(op: Operator, name: str) -> Shape:
    return tuple(op.record.options.get(f"{name}_{axis}", 1) for axis in _axes(op))


def _padding(op: Operator) -> Padding:
    return tuple((op[before], op[after]) for before, after in map(_SIDES.__getitem__, _axes(op)))


def _conv(op: Operator, w: Value, is_depthwise: bool = False) -> Value:
    def convert(x: Value) -> Value:
        layer = Conv(
            strides=_each_axis(op, "stride"),
            dilations=_each_axis(op, "dilation"),
            padding=_padding(op),
            groups=x.info.dims("NHWC")[-1] if is_depthwise else 1,
        )
        return product(op, layer, x, w)

    return with_channels_last(op, convert)


def _filters(op: Operator) -> Value:
    w = weights_of(op)
    w.info.dims("OHWI")
    return w.transpose((0, 2, 3, 1)) if op["layout"] == "NCHW" else w


@converts("Convolution2d")
def conv_2d(op: Operator) -> Value:
    return _conv(op, _filters(op))


@converts("Convolution3d")
def conv_3d(op: Operator) -> Value:
    return _conv(op, op.input(1).transpose((4, 0, 1, 2, 3)))


@converts("DepthwiseConvolution2d")
def depthwise_conv_2d(op: Operator) -> Value:
    if not op.file.has_old_depthwise_weights:
        return _conv(op, weights_of(op).transpose((3, 1, 2, 0)), is_depthwise=True)
    held = op.held("weights")
    codes = op.graph.constant(held.data)
    multiplier, channels, height, width = codes.info.dims("MIHW")
    codes = codes.transpose((1, 0, 2, 3)).reshape((channels * multiplier, height, width, 1))
    # There is a scale for each output channel, although no one axis of the file's has them all.
    return _conv(op, relabelled(codes, held.declared.scaling(0)), is_depthwise=True)


@converts("TransposeConvolution2d")
def transpose_conv_2d(op: Operator) -> Value:
    def convert(x: Value) -> Value:
        w, strides, padding = _filters(op), _each_axis(op, "stride"), _padding(op)
        layer = TransposeConv(strides=strides, dilations=(1, 1), padding=padding)
        if op.output().is_static:
            # An explicit output shape is saved nowhere else, and decides the padding after.
            declared = op.output().info.dims("NCHW")
            wanted = declared[2:] if op["layout"] == "NCHW" else declared[1:3]
            usual = layer.output_sizes(x.info.dims("NHWC")[1:3], w.shape[1:3])
            axes = zip(padding, usual, wanted, strict=True)
            layer = attrs.evolve(layer, padding=tuple((a, b + n - m) for (a, b), n, m in axes))
        return product(op, layer, x, w)

    return with_channels_last(op, convert)


@converts("Pooling2d", "Pooling3d")
def pool(op: Operator) -> Value:
    def convert(x: Value) -> Value:
        strides, ones = _each_axis(op, "stride"), (1,) * len(_axes(op))
        is_global = not any(strides)
        layer = Pool(
            function=op["function"],
            window=x.shape[1:-1] if is_global else _each_axis(op, "window"),
            strides=ones if is_global else strides,
            dilations=ones,
            padding=((0, 0),) * len(ones) if is_global else _padding(op),
            ceil=op["rounding"] == "ceil",
            count_padding=op["padding"] == "counted",
        )
        return op.add(layer, x)

    return with_channels_last(op, convert)


@converts("Resize", "ResizeBilinear")
def resize(op: Operator) -> Value:
    if op["align_corners"] and op["half_pixel"]:
        raise FileError("align_corners and half_pixel_centers exclude each other")
    coordinates: Coordinates = "half_pixel" if op["half_pixel"] else "asymmetric"

    def convert(x: Value) -> Value:
        batch, _, _, channels = x.info.dims("NHWC")
        layer = Resize(
            shape=(batch, op["height"], op["width"], channels),
            method=op.record.options.get("method", "linear"),
            coordinates="align_corners" if op["align_corners"] else coordinates,
            nearest="half_up" if op["align_corners"] or op["half_pixel"] else "floor",
        )
        return op.add(layer, x)

    return with_channels_last(op, convert)


def _regrouped(op: Operator, layer: Layer) -> Value:
    return with_channels_last(op, lambda x: op.add(layer, x))


@converts("SpaceToDepth")
def space_to_depth(op: Operator) -> Value:
    return _regrouped(op, SpaceToDepth(block=op["block"]))


@converts("DepthToSpace")
def depth_to_space(op: Operator) -> Value:
    return op.copied(_regrouped(op, DepthToSpace(block=op["block"])))


@converts("SpaceToBatchNd")
def space_to_batch(op: Operator) -> Value:
    return _regrouped(op, SpaceToBatch(blocks=op.sizes("blocks"), padding=op.pairs("margins")))


@converts("BatchToSpaceNd")
def batch_to_space(op: Operator) -> Value:
    return _regrouped(op, BatchToSpace(blocks=op.sizes("blocks"), crops=op.pairs("margins")))
