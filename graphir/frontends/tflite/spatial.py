"""Convolutions and pools."""

from graphir.errors import FileError, ShapeError
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.frontends.tflite.products import bias_for, weights_for
from graphir.graph import Value
from graphir.layers import Conv, Pool, TransposeConv
from graphir.layers.spatial import Padding, PoolFunction, reach, same_padding
from graphir.sizes import same
from graphir.tensor import Shape

SAME, VALID = 0, 1
_POOLS: dict[str, PoolFunction] = {
    "MAX_POOL_2D": "max",
    "AVERAGE_POOL_2D": "average",
    "L2_POOL_2D": "l2",
}


def _steps(op: Operator, axes: str) -> tuple[Shape, Shape]:
    """The strides and dilations along `axes`, which are some of "dhw"."""
    strides = tuple(op.option(f"stride_{axis}") for axis in axes)
    return strides, tuple(op.option(f"dilation_{axis}_factor", 1) for axis in axes)


def padding_for(
    scheme: int, sizes: Shape, window: Shape, strides: Shape, dilations: Shape
) -> Padding:
    if scheme not in (SAME, VALID):
        raise FileError(f"padding number {scheme} is neither SAME nor VALID")
    if min(strides) < 1:
        raise FileError(f"strides must be positive, not {strides}")
    if scheme == VALID:
        return ((0, 0),) * len(sizes)
    return same_padding(sizes, window, strides, dilations)


def _conv(op: Operator, w: Value, axes: str) -> Value:
    """`w` is in graphir's layout."""
    x = op.input(0)
    layout = f"N{axes.upper()}C"
    sizes, window = x.info.dims(layout)[1:-1], w.info.dims(layout)[1:-1]
    strides, dilations = _steps(op, axes)
    layer = Conv(
        strides=strides,
        dilations=dilations,
        padding=padding_for(op.option("padding"), sizes, window, strides, dilations),
        groups=max(int(x.shape[-1]) // max(w.shape[-1], 1), 1),
        quantization=op.quantization,
    )
    return op.activated(op.add(layer, x, weights_for(op, x, w), bias_for(op, x, 2)))


@converts("CONV_2D")
def conv_2d(op: Operator) -> Value:
    return _conv(op, op.input(1), "hw")


@converts("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(op: Operator) -> Value:
    # The option depth_multiplier is often wrong, so the shapes decide.
    return _conv(op, op.input(1).transpose((3, 1, 2, 0)), "hw")


@converts("CONV_3D")
def conv_3d(op: Operator) -> Value:
    return _conv(op, op.input(1).transpose((4, 0, 1, 2, 3)), "dhw")


def transpose_conv_to(
    op: Operator, x: Value, w: Value, sizes: Shape, steps: tuple[Shape, Shape], scheme: int
) -> TransposeConv:
    """The gradient of the convolution that would take an image of `sizes` to `x`."""
    strides, dilations = steps
    layout = "N" + "DHW"[-len(strides) :] + "C"
    given, window = x.info.dims(layout)[1:-1], w.info.dims(layout)[1:-1]
    forward = padding_for(scheme, sizes, window, strides, dilations)
    padding = tuple(
        (before, (n - 1) * stride + reach(k, dilation) - before - size)
        for (before, _), n, k, stride, dilation, size in zip(
            forward, given, window, strides, dilations, sizes, strict=True
        )
    )
    return TransposeConv(
        strides=strides, dilations=dilations, padding=padding, quantization=op.quantization
    )


def _transpose_conv(op: Operator, w: Value, axes: str) -> Value:
    x, shape = op.input(2), op.sizes(0, len(axes) + 2)
    layer = transpose_conv_to(op, x, w, shape[1:-1], _steps(op, axes), op.option("padding"))
    y = op.add(layer, x, weights_for(op, x, w), bias_for(op, x, 3))
    if not same(y.shape[-1], shape[-1]):
        raise ShapeError(f"the output shape {shape} does not fit weights {w.shape}")
    return op.activated(y)


@converts("TRANSPOSE_CONV")
def transpose_conv(op: Operator) -> Value:
    return _transpose_conv(op, op.input(1), "hw")


@converts("CONV_3D_TRANSPOSE")
def conv_3d_transpose(op: Operator) -> Value:
    return _transpose_conv(op, op.input(1).transpose((3, 0, 1, 2, 4)), "dhw")


@converts(*_POOLS)
def pool_2d(op: Operator) -> Value:
    x = op.codes(0)
    window = (op.option("filter_height"), op.option("filter_width"))
    strides, dilations = _steps(op, "hw")
    sizes = x.info.dims("NHWC")[1:-1]
    layer = Pool(
        function=_POOLS[op.kind],
        window=window,
        strides=strides,
        dilations=dilations,
        padding=padding_for(op.option("padding"), sizes, window, strides, dilations),
    )
    return op.activated(op.add(layer, x))
