"""DetectionPostProcess in simpler layers, around NonMaxSuppression."""

import math
from collections.abc import Sequence

import numpy as np

from graphir.layers.composing import cast, unary
from graphir.layers.detection import DetectionPostProcess, NonMaxSuppression
from graphir.layers.elementwise import Clip, Compare, Dequantize, Select
from graphir.layers.indexing import Gather
from graphir.layers.movement import BroadcastTo, Concat, Pad
from graphir.layers.reduction import Reduce, TopK
from graphir.layers.wiring import Wire
from graphir.tensor import DType


def decoded(layer: DetectionPostProcess, *inputs: Wire) -> tuple[Wire, Wire]:
    """Each image's boxes, and their scores without the background's."""
    codes, scores, anchors = (
        x.graph.add(Dequantize(), x) if x.info.quantization else cast(x, DType.FLOAT32)
        for x in inputs
    )
    steps = codes[..., :4] / np.array(layer.scales)
    centres = steps[..., :2] * anchors[:, 2:] + anchors[:, :2]
    halves = unary("exp", steps[..., 2:]) * anchors[:, 2:] / 2
    boxes = codes.graph.add(Concat(axis=2), centres - halves, centres + halves)
    return boxes, scores[..., -layer.classes :]


def detections(layer: DetectionPostProcess, boxes: Wire, scores: Wire) -> list[Wire]:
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


def _by_best_class(layer: DetectionPostProcess, boxes: Wire, scores: Wire) -> Sequence[Wire]:
    """The winners' anchors [D], their classes and scores [D, labels], and how many there are."""
    graph = boxes.graph
    best = graph.add(Reduce(function="max", axes=(1,)), scores)
    anchors, _, count = _suppressed(layer, boxes, best, layer.max_detections)
    top = TopK(k=min(layer.classes_per_detection, layer.classes), axis=1)
    confidences, classes = graph.add_node(top, graph.add(Gather(axis=0), scores, anchors)).outputs
    return anchors, classes, confidences, count


def _within_classes(layer: DetectionPostProcess, boxes: Wire, scores: Wire) -> Sequence[Wire]:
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
    layer: DetectionPostProcess, boxes: Wire, scores: Wire, most: int
) -> Sequence[Wire]:
    """A score that equals the threshold counts here, and not in NonMaxSuppression."""
    least = np.float32(layer.score_threshold)
    # A denormal would be 0 on most GPUs.
    threshold = float(min(np.nextafter(least, -np.inf), least - np.finfo(np.float32).tiny))
    suppression = NonMaxSuppression(
        max_detections=most, score_threshold=threshold, iou_threshold=layer.iou_threshold
    )
    return list(boxes.graph.add_node(suppression, boxes, scores).outputs)


def _is_below(count: Wire, size: int) -> Wire:
    places = count.graph.constant(np.arange(size, dtype=np.int32))
    return count.graph.add(Compare(function="less"), places, count)


def _grown(x: Wire, axis: int, size: int) -> Wire:
    padding = tuple((0, size - n if at == axis else 0) for at, n in enumerate(x.shape))
    return x.graph.add(Pad(padding=padding), x)
