"""Non-maximum suppression, and the detectors' last step that is built on it."""

import math
from collections.abc import Sequence

import numpy as np

from graphir.errors import UnsupportedError
from graphir.frontends.onnx_writing.writer import Writer, Written, writes
from graphir.graph import Node, Value
from graphir.graph.bodies import Step, add_loop
from graphir.layers import (
    BroadcastTo,
    Clip,
    Compare,
    Concat,
    DetectionPostProcess,
    Gather,
    NonMaxSuppression,
    Pad,
    Reduce,
    Select,
    TopK,
)
from graphir.layers.composing import cast, unary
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
    codes, scores, anchors = (cast(x, DType.FLOAT32) for x in node.inputs)
    steps = codes[..., :4] / np.array(layer.scales)
    centres = steps[..., :2] * anchors[:, 2:] + anchors[:, :2]
    halves = unary("exp", steps[..., 2:]) * anchors[:, 2:] / 2
    boxes = graph.add(Concat(axis=2), centres - halves, centres + halves)
    images = boxes, scores[..., -layer.classes :]
    if codes.shape[0] == 1:
        return [y[None] for y in _detections(layer, *(x[0] for x in images))]

    def step(number: Value, _: Sequence[Value]) -> Step:
        image = (graph.add(Gather(axis=0), x, number) for x in images)
        return Step(carried=(), collected=_detections(layer, *image))

    return add_loop(graph, step, (), limit=codes.shape[0])


def _detections(layer: DetectionPostProcess, boxes: Value, scores: Value) -> list[Value]:
    """One image's boxes, classes, scores and count."""
    pick = _by_best_class if layer.detections_per_class is None else _within_classes
    anchors, classes, confidences, count = pick(layer, boxes, scores)
    graph, (most, labels) = boxes.graph, classes.shape
    is_used = _is_below(count, most)[:, None]
    picked = graph.add(Gather(axis=0), boxes, anchors)[:, None]
    columns = (
        graph.add(BroadcastTo(shape=(most, labels, 4)), picked),
        cast(classes, DType.FLOAT32),
        confidences,
    )
    pitch = layer.classes_per_detection if layer.detections_per_class is None else 1
    rows = layer.max_detections * layer.classes_per_detection
    results = []
    for y in columns:
        rest = y.shape[2:]
        used = graph.add(Select(), is_used[..., *[None] * len(rest)], *graph.operands(y, 0, like=y))
        flat = _grown(used, 1, pitch).reshape((most * pitch, *rest))
        results.append(_grown(flat, 0, rows))
    return [*results, cast(count, DType.FLOAT32)]


def _by_best_class(layer: DetectionPostProcess, boxes: Value, scores: Value) -> Sequence[Value]:
    """The winners' anchors [D], their classes and scores [D, labels], and how many there are."""
    graph = boxes.graph
    best = graph.add(Reduce(function="max", axes=(1,)), scores)
    anchors, _, count = _suppressed(layer, boxes, best, layer.max_detections)
    top = TopK(k=min(layer.classes_per_detection, layer.classes), axis=1)
    confidences, classes = graph.add_node(top, graph.add(Gather(axis=0), scores, anchors)).outputs
    return anchors, classes, confidences, count


def _within_classes(layer: DetectionPostProcess, boxes: Value, scores: Value) -> Sequence[Value]:
    graph, each = boxes.graph, min(layer.detections_per_class or 0, layer.max_detections)
    found = [_suppressed(layer, boxes, scores[:, label], each) for label in range(layer.classes)]
    anchors, confidences, counts = (
        graph.add(Concat(axis=0), *(part[None] for part in parts))
        for parts in zip(*found, strict=True)
    )
    losing = graph.operands(confidences, -math.inf, like=confidences)
    ranked = graph.add(Select(), _is_below(counts[:, None], each), *losing).reshape((-1,))
    most = min(layer.max_detections, ranked.info.size)
    best, places = graph.add_node(TopK(k=most, axis=0), ranked).outputs
    total = graph.add(Reduce(function="sum", axes=(0,)), counts)
    winners = graph.add(Gather(axis=0), anchors.reshape((-1,)), places)
    return (
        winners,
        (places / max(each, 1))[:, None],
        best[:, None],
        graph.add(Clip(high=most), total),
    )


def _suppressed(
    layer: DetectionPostProcess, boxes: Value, scores: Value, most: int
) -> Sequence[Value]:
    """A score that equals the threshold counts here, and not in NonMaxSuppression."""
    threshold = float(np.nextafter(np.float32(layer.score_threshold), np.float32(-math.inf)))
    suppression = NonMaxSuppression(
        max_detections=most, score_threshold=threshold, iou_threshold=layer.iou_threshold
    )
    return boxes.graph.add_node(suppression, boxes, scores).outputs


def _is_below(count: Value, size: int) -> Value:
    places = count.graph.constant(np.arange(size, dtype=np.int32))
    return count.graph.add(Compare(function="less"), places, count)


def _grown(x: Value, axis: int, size: int) -> Value:
    padding = tuple((0, size - n if at == axis else 0) for at, n in enumerate(x.shape))
    return x.graph.add(Pad(padding=padding), x)
