"""Non-maximum suppression, and the detectors' last step that is built on it."""

from collections.abc import Sequence

import numpy as np

from graphir.errors import UnsupportedError
from graphir.frontends.onnx_writing.writer import Writer, Written, writes
from graphir.graph import Node, Value
from graphir.graph.bodies import Step, add_loop
from graphir.layers import (
    DetectionPostProcess,
    Gather,
    NonMaxSuppression,
)
from graphir.layers.composing import cast
from graphir.layers.detection_parts import decoded, detections
from graphir.tensor import DType


@writes
def non_max_suppression(node: Node[NonMaxSuppression], out: Writer) -> Sequence[Written]:
    layer, (boxes, scores) = node.layer, (cast(x, DType.FLOAT32) for x in node.inputs)
    if layer.sigma:
        raise UnsupportedError("ONNX's suppression is hard: it has no sigma")
    most = out.ints([layer.max_detections])
    thresholds = (
        out.constant([x], np.float32) for x in (layer.iou_threshold, layer.score_threshold)
    )
    rows = out.op(
        "NonMaxSuppression", out.name(boxes[None]), out.name(scores[None, None]), most, *thresholds
    )
    winners = out.op("Gather", rows, out.sizes.scalar(2), axis=1)
    count = out.op("Shape", winners)
    margins = out.op("Concat", out.ints([0]), out.op("Sub", most, count), axis=0)
    return [
        out.cast(out.op("Pad", winners, margins), DType.INT64, DType.INT32),
        out.op("Pad", out.op("Gather", out.name(scores), winners), margins),
        out.cast(out.op("Squeeze", count), DType.INT64, DType.INT32),
    ]


@writes
def detection_post_process(node: Node[DetectionPostProcess], out: Writer) -> Sequence[Written]:
    layer, graph = node.layer, node.graph
    images = decoded(layer, *node.inputs)
    if images[0].shape[0] == 1:
        return [y[None] for y in detections(layer, *(x[0] for x in images))]

    def step(number: Value, _: Sequence[Value]) -> Step:
        image = (graph.add(Gather(axis=0), x, number) for x in images)
        return Step(carried=(), collected=detections(layer, *image))

    return add_loop(graph, step, (), limit=images[0].shape[0])
