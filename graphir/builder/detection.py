"""Builder methods that turn a detector's raw predictions into a short list of boxes."""

from __future__ import annotations

from collections.abc import Sequence

from graphir.builder.arguments import items, real, whole
from graphir.builder.base import BuilderBase
from graphir.graph import Operand, Value
from graphir.layers import DetectionPostProcess, NonMaxSuppression


class DetectionMethods(BuilderBase):
    def detection_post_process(
        self,
        codes: Operand,
        scores: Operand,
        anchors: Operand,
        *,
        classes: int,
        max_detections: int,
        score_threshold: float = 0.0,
        iou_threshold: float = 0.5,
        scales: Sequence[float] = (10.0, 10.0, 5.0, 5.0),
        classes_per_detection: int = 1,
        detections_per_class: int | None = None,
        name: str | None = None,
    ) -> tuple[Value, Value, Value, Value]:
        """An SSD's boxes, their classes and scores, and how many there are, best first.

        `codes` [N, A, 4] and `anchors` [A, 4] are (y, x, height, width), and `scores` is
        [N, A, classes], perhaps after a column for the background. Boxes compete by their best
        class, or with `detections_per_class` within each class.
        """
        y, x, height, width = (real("scales", scale) for scale in items("scales", scales, 4))
        if detections_per_class is not None:
            detections_per_class = whole("detections_per_class", detections_per_class)
        layer = DetectionPostProcess(
            classes=whole("classes", classes),
            max_detections=whole("max_detections", max_detections),
            score_threshold=real("score_threshold", score_threshold),
            iou_threshold=real("iou_threshold", iou_threshold),
            scales=(y, x, height, width),
            classes_per_detection=whole("classes_per_detection", classes_per_detection),
            detections_per_class=detections_per_class,
        )
        boxes, labels, confidences, count = self.layer(layer, codes, scores, anchors, name=name)
        return boxes, labels, confidences, count

    def non_max_suppression(
        self,
        boxes: Operand,
        scores: Operand,
        *,
        max_detections: int,
        score_threshold: float = 0.0,
        iou_threshold: float = 0.5,
        sigma: float = 0.0,
        name: str | None = None,
    ) -> tuple[Value, Value, Value]:
        """The indices and scores of the boxes [A, 4] that no better one overlaps, and how many.

        With `sigma` above 0, smaller overlaps lower a box's score (soft suppression).
        """
        layer = NonMaxSuppression(
            max_detections=whole("max_detections", max_detections),
            score_threshold=real("score_threshold", score_threshold),
            iou_threshold=real("iou_threshold", iou_threshold),
            sigma=real("sigma", sigma),
        )
        indices, confidences, count = self.layer(layer, boxes, scores, name=name)
        return indices, confidences, count
