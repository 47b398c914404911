"""The custom operators that LiteRT's own tools emit. Each encodes its options in its own way."""

import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from graphir.errors import FileError, ShapeError, UnsupportedError
from graphir.frontends.operator_scope import damage_reported
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.frontends.tflite.products import bias_for, weights_for
from graphir.frontends.tflite.spatial import SAME, VALID, padding_for, transpose_conv_to
from graphir.graph import Value
from graphir.layers import DetectionPostProcess, FullyConnected, Pool
from graphir.layers.spatial import PoolFunction

_POOLS: dict[str, PoolFunction] = {"MaxPool3D": "max", "AveragePool3D": "average"}
_WIDEST_FACTOR = 64


def _option(op: Operator, name: str, reading: str, default: Any = None) -> Any:
    """An entry of the operator's flexbuffer map, read as an "Int", a "Float", and so on."""
    with damage_reported():
        options = flexbuffers.GetRoot(op.record.custom_options).AsMap
        try:
            entry = options[name]
        except KeyError:
            if default is None:
                raise FileError(f"lacks the option {name!r}") from None
            return default
        if reading == "Sizes":
            vector = entry.AsTypedVector if entry.IsTypedVector else entry.AsVector
            return tuple(vector[axis].AsInt for axis in (1, 2, 3))
        return getattr(entry, f"As{reading}")


@converts("TFLite_Detection_PostProcess")
def detection_post_process(op: Operator) -> tuple[Value, ...]:
    per_class = _option(op, "use_regular_nms", "Bool", False)
    y, x, height, width = (_option(op, f"{axis}_scale", "Float") for axis in "yxhw")
    layer = DetectionPostProcess(
        classes=_option(op, "num_classes", "Int"),
        max_detections=_option(op, "max_detections", "Int"),
        classes_per_detection=_option(op, "max_classes_per_detection", "Int"),
        detections_per_class=_option(op, "detections_per_class", "Int", 100) if per_class else None,
        score_threshold=_option(op, "nms_score_threshold", "Float"),
        iou_threshold=_option(op, "nms_iou_threshold", "Float"),
        scales=(y, x, height, width),
    )
    return op.graph.add_node(layer, op.input(0), op.input(1), op.input(2)).outputs


@converts(*_POOLS)
def pool_3d(op: Operator) -> Value:
    if (layout := _option(op, "data_format", "String", "NDHWC")) != "NDHWC":
        raise UnsupportedError(f"takes the layout NDHWC, not {layout}")
    x, dilations = op.input(), (1, 1, 1)
    window, strides = _option(op, "ksize", "Sizes"), _option(op, "strides", "Sizes")
    scheme = {"SAME": SAME, "VALID": VALID}.get(_option(op, "padding", "String"), -1)
    layer = Pool(
        function=_POOLS[op.kind],
        window=window,
        strides=strides,
        dilations=dilations,
        padding=padding_for(scheme, x.info.dims("NDHWC")[1:-1], window, strides, dilations),
    )
    return op.add(layer, x)


@converts("aeq.hadamard_rotation")
def hadamard_rotation(op: Operator) -> Value:
    """ai-edge-quantizer's. A large Hadamard matrix is a Kronecker product of small ones."""
    x, size = op.input(), _option(op, "hadamard_size", "Int")
    if size < 1 or size & size - 1 or not x.info.rank or x.shape[-1] % size:
        raise ShapeError(f"hadamard_size {size} is no power of 2 that divides rows of {x.shape}")
    y, done, blocks = x, 1, x.info.size // size
    while done < size:
        width = min(size // done, _WIDEST_FACTOR)
        signs = (-1.0) ** np.bitwise_count(np.arange(width)[:, None] & np.arange(width))
        matrix = op.graph.constant((signs / np.sqrt(width)).astype(x.info.dtype))
        # Each factor's axis moves to the front, so the last one leaves them in their order.
        y = op.add(FullyConnected(), y.reshape((blocks, size // width, width)), matrix)
        y, done = y.transpose((0, 2, 1)), done * width
    return y.reshape(x.shape)


@converts("Convolution2DTransposeBias")
def transpose_conv_with_bias(op: Operator) -> Value:
    """MediaPipe's. Its options are a C struct, in which the padding schemes count from 1."""
    with damage_reported():
        padding, stride_w, stride_h = struct.unpack_from("<3i", op.record.custom_options)
    x, w, strides, scheme = op.input(0), op.input(1), (stride_h, stride_w), padding - 1
    axes = zip(x.info.dims("NHWC")[1:3], w.info.dims("OHWI")[1:3], strides, strict=True)
    sizes = tuple(n * stride + (0 if scheme == SAME else k - stride) for n, k, stride in axes)
    layer = transpose_conv_to(op, x, w, sizes, (strides, (1, 1)), scheme)
    return op.add(layer, x, weights_for(op, x, w), bias_for(op, x, 2))
