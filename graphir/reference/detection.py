"""Box decoding and non-maximum suppression."""

import numpy as np

from graphir.layers import DetectionPostProcess, NonMaxSuppression
from graphir.reference.dispatch import ref_kernel
from graphir.tensor import Array


@ref_kernel
def detection_post_process(
    layer: DetectionPostProcess, codes: Array, scores: Array, anchors: Array
) -> tuple[Array, Array, Array, Array]:
    rows = (len(codes), layer.max_detections * layer.classes_per_detection)
    boxes, classes, confidences = np.zeros((*rows, 4)), np.zeros(rows), np.zeros(rows)
    counts = np.zeros(len(codes))
    pick = _by_best_class if layer.detections_per_class is None else _within_classes
    for image, image_scores in enumerate(scores[..., -layer.classes :]):
        decoded = _decode(codes[image, :, :4], anchors, layer.scales)
        detections = pick(layer, decoded, image_scores)
        counts[image] = len(detections)
        pitch = layer.classes_per_detection if layer.detections_per_class is None else 1
        for number, (anchor, labels) in enumerate(detections):
            place = image, slice(number * pitch, number * pitch + len(labels))
            boxes[place], classes[place] = decoded[anchor], labels
            confidences[place] = image_scores[anchor, labels]
    return boxes, classes, confidences, counts


@ref_kernel
def non_max_suppression(
    layer: NonMaxSuppression, corners: Array, scores: Array
) -> tuple[Array, Array, int]:
    boxes = np.sort(corners.reshape(len(corners), 2, 2), axis=1).reshape(corners.shape)
    indices, confidences = np.zeros((2, layer.max_detections))
    scores, remaining, count = scores.copy(), scores > layer.score_threshold, 0
    while remaining.any() and count < layer.max_detections:
        best = np.flatnonzero(remaining)[scores[remaining].argmax()]
        indices[count], confidences[count] = best, scores[best]
        count += 1
        overlap = _intersection_over_union(boxes[best], boxes)
        if layer.sigma:
            scores *= np.exp(-0.5 / layer.sigma * overlap**2)
        remaining &= (overlap <= layer.iou_threshold) & (scores > layer.score_threshold)
        remaining[best] = False
    return indices, confidences, count


def _decode(codes: Array, anchors: Array, scales: tuple[float, ...]) -> Array:
    """Boxes as (top, left, bottom, right)."""
    steps = codes.astype(np.float64) / scales
    centres = (steps[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (np.exp(steps[:, 2:]) * anchors[:, 2:] / 2).astype(np.float32)
    return np.concatenate([centres - halves, centres + halves], axis=1)


def _by_best_class(
    layer: DetectionPostProcess, boxes: Array, scores: Array
) -> list[tuple[int, list[int]]]:
    """Each detection's anchor and classes."""
    winners = _suppress(layer, boxes, scores.max(axis=1), layer.max_detections)
    return [(a, _best_first(scores[a])[: layer.classes_per_detection].tolist()) for a in winners]


def _within_classes(
    layer: DetectionPostProcess, boxes: Array, scores: Array
) -> list[tuple[int, list[int]]]:
    limit = min(layer.detections_per_class or 0, layer.max_detections)
    winners = [
        (anchor, [label])
        for label in range(layer.classes)
        for anchor in _suppress(layer, boxes, scores[:, label], limit)
    ]
    winners.sort(key=lambda winner: -scores[winner[0], winner[1][0]])
    return winners[: layer.max_detections]


def _suppress(layer: DetectionPostProcess, boxes: Array, scores: Array, limit: int) -> list[int]:
    candidates = _best_first(scores)
    candidates = candidates[scores[candidates] >= layer.score_threshold]
    winners: list[int] = []
    while candidates.size and len(winners) < limit:
        best, others = candidates[0], candidates[1:]
        winners.append(best)
        overlap = _intersection_over_union(boxes[best], boxes[others])
        candidates = others[overlap <= layer.iou_threshold]
    return winners


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")


def _intersection_over_union(box: Array, others: Array) -> Array:
    """It is 0 where either box has no area."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.maximum(sides, 0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    return np.where(shared > 0, shared / union, 0)
