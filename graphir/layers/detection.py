"""Layers that turn a detector's raw predictions into a short list of boxes."""

import math

import attrs

from graphir.errors import GraphError, ShapeError
from graphir.layers.base import Layer, check_real, positive
from graphir.layers.movement import Concat
from graphir.layers.wiring import Wire
from graphir.sizes import at_least, same_shape
from graphir.tensor import DType, TensorInfo

# Each image, and each class that competes alone, is a suppression layer of its own.
_MOST_ROUNDS = 128


@attrs.frozen(kw_only=True)
class Suppression(Layer):
    """Keeps the best-scoring boxes that overlap no better one, up to `max_detections`.

    Two boxes overlap if their intersection over union exceeds `iou_threshold`. Among equal
    scores the earlier box wins. Outputs have a fixed size: unused rows hold zeros.
    """

    max_detections: int
    score_threshold: float = 0.0
    iou_threshold: float = 0.5

    def __attrs_post_init__(self) -> None:
        if not at_least(self.max_detections, 0):
            raise GraphError(f"max_detections must not be negative, but is {self.max_detections}")
        if not 0 <= self.iou_threshold <= 1:
            raise GraphError(f"iou_threshold must be from 0 to 1, not {self.iou_threshold}")


@attrs.frozen(kw_only=True)
class DetectionPostProcess(Suppression):
    """Decodes an SSD's boxes against its anchors, and suppresses the overlapping ones.

    It takes box codes [N, A, 4 or more], scores [N, A, classes] (one more, leading, column is
    the background's) and anchors [A, 4]; codes and anchors are (y, x, height, width). It gives
    float32 boxes [N, D, 4] as (top, left, bottom, right), classes [N, D], scores [N, D] and the
    number of detections [N], where D = max_detections * classes_per_detection. A score counts
    if it reaches `score_threshold`.
    """

    classes: int = attrs.field(validator=positive)
    scales: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0)
    """What the codes for (y, x, height, width) are divided by."""
    classes_per_detection: int = attrs.field(default=1, validator=positive)
    """Boxes compete by their best class, and each winner gets a row for this many classes."""
    detections_per_class: int | None = attrs.field(
        default=None, validator=attrs.validators.optional(positive)
    )
    """If given, boxes compete within each class instead, and each winner gets one row."""

    def infer(
        self, codes: TensorInfo, scores: TensorInfo, anchors: TensorInfo
    ) -> tuple[TensorInfo, ...]:
        check_real(codes, scores, anchors)
        if len(self.scales) != 4 or not all(0 < abs(scale) < math.inf for scale in self.scales):
            raise GraphError(f"scales must be four finite numbers other than 0, not {self.scales}")
        batch, count, numbers = codes.dims("NAC")
        if numbers < 4 or anchors.shape != (count, 4):
            raise ShapeError(f"box codes {codes.shape} do not fit anchors {anchors.shape}")
        if scores.shape not in [(batch, count, self.classes + extra) for extra in (0, 1)]:
            raise ShapeError(
                f"scores {scores.shape} do not fit {self.classes} classes, with or without a "
                f"background, for the box codes {codes.shape}"
            )
        rows = (batch, self.max_detections * self.classes_per_detection)
        return TensorInfo((*rows, 4)), TensorInfo(rows), TensorInfo(rows), TensorInfo((batch,))

    def decompose(self, codes: Wire, scores: Wire, anchors: Wire) -> list[Wire] | None:
        from graphir.layers.detection_parts import decoded, detections

        rounds = self.classes if self.detections_per_class else 1
        if not (codes.info.is_static and scores.info.is_static):
            return None
        images = range(codes.shape[0])
        if not (self.max_detections and scores.info.size) or len(images) * rounds > _MOST_ROUNDS:
            return None
        boxes, scores = decoded(self, codes, scores, anchors)
        found = zip(*(detections(self, boxes[n], scores[n]) for n in images), strict=True)
        return [codes.graph.add(Concat(axis=0), *(y[None] for y in each)) for each in found]


@attrs.frozen(kw_only=True)
class NonMaxSuppression(Suppression):
    """Picks among boxes [A, 4], each two opposite corners, by their scores [A].

    It gives the winners' indices (int32) and scores, both [max_detections], and their number
    (an int32 scalar). A score counts if it exceeds `score_threshold`. With `sigma` above 0,
    each winner also scales the scores of the boxes that remain by exp(-iou ** 2 / (2 * sigma)).
    """

    sigma: float = 0.0

    def infer(self, boxes: TensorInfo, scores: TensorInfo) -> tuple[TensorInfo, ...]:
        check_real(boxes, scores)
        if not same_shape(boxes.shape, (*scores.dims("A"), 4)):
            raise ShapeError(f"boxes {boxes.shape} do not fit scores {scores.shape}")
        if not self.sigma >= 0:
            raise GraphError(f"sigma must not be negative, but is {self.sigma}")
        rows = (self.max_detections,)
        return TensorInfo(rows, DType.INT32), TensorInfo(rows), TensorInfo((), DType.INT32)
