"""Layers that combine, normalize or rank elements."""

from collections.abc import Sequence

import numpy as np

from graphir.errors import UnsupportedError
from graphir.frontends.armnn.conversion import Operator, converts, real
from graphir.graph import Value
from graphir.layers import (
    ArgReduce,
    BatchNorm,
    DetectionPostProcess,
    L2Normalize,
    LocalResponseNorm,
    Normalize,
    Reduce,
    Softmax,
)
from graphir.tensor import DType, Shape


def _image_axes(op: Operator) -> tuple[int, Shape]:
    """The axis of the channels, and those of the rows and columns."""
    op.input().info.dims(op["layout"])
    return (1, (2, 3)) if op["layout"] == "NCHW" else (3, (1, 2))


def _parameter_type(x: Value) -> DType:
    return x.info.dtype if x.info.dtype.is_float else DType.FLOAT32


@converts("Reduce", "Mean")
def reduce(op: Operator) -> Value:
    x = op.input()
    layer = Reduce(
        function=op.record.options.get("function", "mean"),
        axes=tuple(sorted(set(op.sizes("axes") or range(x.info.rank)))),
        keep_dims=op["keep_dims"],
    )
    return op.add(layer, x)


@converts("ArgMinMax")
def arg_min_max(op: Operator) -> Value:
    x = op.input()
    axis = x.info.axis(op["axis"])
    return op.add(ArgReduce(function=op["function"], axis=axis, dtype=op.output().dtype), x)


@converts("Softmax", "LogSoftmax")
def softmax(op: Operator) -> Value:
    x, log = op.input(), op.kind == "LogSoftmax"
    return op.add(Softmax(axis=x.info.axis(op["axis"]), beta=op["beta"], log=log), x)


@converts("BatchNormalization")
def batch_norm(op: Operator) -> Value:
    x, names = op.input(), ("gamma", "beta", "mean", "variance")
    axis = x.info.axis(1 if op["layout"] == "NCHW" else -1)
    parameters = (op.real_constant(name, _parameter_type(x)) for name in names)
    return op.add(BatchNorm(axis=axis, epsilon=op["epsilon"]), x, *parameters)


@converts("InstanceNormalization")
def instance_norm(op: Operator) -> Value:
    x, (_, axes) = real(op.input()), _image_axes(op)
    parameters = op.graph.operands(np.float32(op["gamma"]), np.float32(op["beta"]), like=x)
    return op.add(Normalize(axes=axes, epsilon=op["epsilon"]), x, *parameters)


@converts("L2Normalization")
def l2_norm(op: Operator) -> Value:
    """A tensor of lower rank lacks the leading axes of its layout."""
    x = op.input()
    image = x.reshape((*[1] * (4 - x.info.rank), *x.shape))
    axis = 1 if op["layout"] == "NCHW" else image.info.rank - 1
    return op.add(L2Normalize(axes=(axis,), epsilon=op["epsilon"]), image).reshape(x.shape)


@converts("Normalization")
def local_response_norm(op: Operator) -> Value:
    if op["method"] == "contrast":
        raise UnsupportedError("uses local contrast, which no backend of Arm NN defines")
    channels, pixels = _image_axes(op)
    layer = LocalResponseNorm(
        axes=(channels,) if op["span"] == "across" else pixels,
        size=op["size"] | 1,  # The window reaches size // 2 to both sides.
        alpha=op["alpha"],
        beta=op["beta"],
        bias=op["bias"],
    )
    return op.add(layer, op.input())


@converts("DetectionPostProcess")
def detection_post_process(op: Operator) -> Sequence[Value]:
    layer = DetectionPostProcess(
        classes=op["classes"],
        max_detections=op["max_detections"],
        classes_per_detection=op["classes_per_detection"],
        detections_per_class=op["detections_per_class"] if op["is_per_class"] else None,
        score_threshold=op["score_threshold"],
        iou_threshold=op["iou_threshold"],
        scales=(op["scale_y"], op["scale_x"], op["scale_h"], op["scale_w"]),
    )
    return op.graph.add_node(layer, op.input(0), op.input(1), op.constant("anchors")).outputs
