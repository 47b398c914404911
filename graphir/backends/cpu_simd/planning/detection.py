"""The detection layers: nests that decode and sort, around one kernel that suppresses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.suppression import (
    BLOCK,
    SuppressionArguments,
    SuppressionKernel,
)
from graphir.backends.cpu_simd.native.calls import Call, Place, Task
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.graph import Node
from graphir.kernel import functions as fn
from graphir.kernel.descriptions.reduction import reduce
from graphir.kernel.descriptions.sorting import best_indices, pick_from_rows
from graphir.kernel.formula import Expr, Formula, operand, select
from graphir.kernel.nest import Nest
from graphir.kernel.script import Move, Script, TypedView, held
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import DetectionPostProcess, Layer, NonMaxSuppression, Reduce
from graphir.layers.detection import Suppression
from graphir.tensor import DType, Shape

# The widest vector of any target.
_ROW_MULTIPLE = 16


class _Winners(NamedTuple):
    """Each is [images, lists, ...]."""

    indices: View
    scores: View
    counts: View


@attrs.frozen
class _Suppress(Standalone):
    kernel: SuppressionKernel
    views: Sequence[View]
    """The boxes, the scores, and then the winners."""

    def tasks(self, threads: int) -> list[Task]:
        (images, lists, length), limit = self.views[1].shape, self.views[2].shape[2]
        tops = View.new((length // BLOCK + 1 + _ROW_MULTIPLE,), self.views[1].dtype, local=True)
        scratch = Place.of(tops), Place.of(View.new((4, limit), self.kernel.box_type, local=True))
        chunks: Task = []
        for image in range(images):
            places = (Place.of(x, image * x.strides[0]) for x in self.views)
            words = *places, *scratch, lists, length, limit
            chunks.append([Call(self.kernel, SuppressionArguments._make(words))])
        return [chunks]


def lower_detection(node: Node[Layer], storage: Storage) -> list[Nest | Standalone]:
    inputs = [TypedView(storage.read(value), value.info) for value in node.inputs]
    outputs = [storage.write(value) for value in node.outputs]
    assert isinstance(node.layer, Suppression)
    detection = _Detection(node.layer, Script(node.name, exact=False))
    for output in outputs:
        detection.script.store(output, detection.script.constant(0, output.dtype))
    if outputs[0].size:
        if isinstance(node.layer, NonMaxSuppression):
            detection.non_max_suppression(node.layer.sigma, outputs, *inputs)
        elif isinstance(node.layer, DetectionPostProcess):
            detection.post_process(node.layer, outputs, *inputs)
    return [*detection.earlier, *detection.script.nests]


@attrs.define
class _Detection:
    layer: Suppression
    script: Script
    earlier: list[Nest | Standalone] = attrs.Factory(list)
    """The work that comes before the script's nests."""

    def non_max_suppression(
        self, sigma: float, outputs: list[View], corners: TypedView, scores: TypedView
    ) -> None:
        script, values = self.script, self.script.real(scores)
        columns = script.keep(script.real(corners)).transpose((1, 0))
        first, second = (script.load(columns.slice(0, start, 2)) for start in (0, 2))
        shape = (1, 1, *scores.info.shape)
        boxes = self._boxes(fn.minimum(first, second), fn.maximum(first, second), shape)
        passed = select(values > self.layer.score_threshold, values, math.nan)
        winners = self._suppress(boxes, passed, shape, self.layer.max_detections, sigma)
        for output, result in zip(outputs, winners, strict=True):
            row = result.with_layout(output.shape, [1] * len(output.shape))
            script.store(output, script.load(row).cast(output.dtype))

    def post_process(
        self,
        layer: DetectionPostProcess,
        outputs: Sequence[View],
        codes: TypedView,
        scores: TypedView,
        anchors: TypedView,
    ) -> None:
        script, (_, count, columns) = self.script, scores.info.shape
        boxes = self._decode(layer, codes, anchors)
        if scores.info.quantization is None or scores.info.quantization.axis is not None:
            scores = TypedView.plain(script.keep(script.real(scores)))
        view = scores.view.slice(2, columns - layer.classes, layer.classes)
        scores = TypedView(view, scores.info.with_shape(view.shape))
        by_best = layer.detections_per_class is None
        pick = self._by_best_class if by_best else self._within_classes
        chosen, labels, confidences, total = pick(layer, boxes, scores)

        # Each result is [images, detections, classes of a detection].
        shape, pitch = labels.shape, layer.classes_per_detection if by_best else 1
        used = script.constant(np.arange(shape[1])[:, None], DType.INT32) < script.load(total)
        box_rows, class_rows, score_rows, counts = outputs
        for output, result in ((class_rows, script.load(labels)), (score_rows, confidences)):
            script.store(_rows(output, shape, pitch), select(used, result, 0).cast(output.dtype))
        for side in range(4):
            source = boxes.with_layout(shape, (boxes.strides[0], 0, 0), side * boxes.strides[1])
            edges = script.load(source, Move(chosen, 1, count))
            script.store(_rows(box_rows.slice(2, side, 1), shape, pitch), select(used, edges, 0))
        script.store(counts.insert_axes(1, 2), script.load(total).cast(counts.dtype))

    def _by_best_class(
        self, layer: DetectionPostProcess, boxes: View, scores: TypedView
    ) -> tuple[View, View, Expr, View]:
        """The detections' anchors, classes and scores, and each image's number of them."""
        script, (images, count, classes) = self.script, scores.info.shape
        best = TypedView(
            View.new((images, count), scores.info.dtype), scores.info.with_shape((images, count))
        )
        reduce(script, Reduce(function="max", axes=(2,)), best, scores)
        values = script.real(TypedView(best.view.insert_axes(1), best.info))
        winners = self._suppress(
            boxes, self._passed(values), (images, 1, count), layer.max_detections
        )
        chosen = winners.indices.transpose((0, 2, 1))
        shape = (images, layer.max_detections, classes)
        codes = script.load(
            held(scores.view, [1], shape), Move(chosen, scores.view.strides[1], count)
        )
        rows = script.keep(script.real(TypedView(script.keep(codes), scores.info)))
        labels = best_indices(
            script, script.load(rows), shape, min(layer.classes_per_detection, classes)
        )
        return chosen, labels, pick_from_rows(script, rows, labels), winners.counts

    def _within_classes(
        self, layer: DetectionPostProcess, boxes: View, scores: TypedView
    ) -> tuple[View, View, Expr, View]:
        script, (images, count, classes) = self.script, scores.info.shape
        limit = min(layer.detections_per_class or 0, layer.max_detections)
        values = script.real(TypedView(scores.view.transpose((0, 2, 1)), scores.info))
        winners = self._suppress(boxes, self._passed(values), (images, classes, count), limit)
        used = script.constant(np.arange(limit), DType.INT32) < script.load(winners.counts)
        # NaN is above every cost, so an unused place comes after even a score of -inf.
        costs = script.keep(select(used, -script.load(winners.scores), math.nan))
        shape = (images, classes * limit)
        anchors, found, costs = (
            x.with_layout(shape, (shape[1], 1)) for x in (winners.indices, winners.scores, costs)
        )
        wanted = min(layer.max_detections, shape[1])
        order = best_indices(script, script.load(costs), shape, wanted, largest=False)
        chosen, labels, confidences = (
            script.keep(each).insert_axes(2)
            for each in (
                pick_from_rows(script, anchors, order),
                script.load(order) / limit,
                pick_from_rows(script, found, order),
            )
        )
        total = script.total("sum", [1], script.load(winners.counts))
        total = fn.clip(total, high=layer.max_detections)
        return chosen, labels, script.load(confidences), script.keep(total)

    def _passed(self, scores: Expr) -> Expr:
        return select(scores >= self.layer.score_threshold, scores, math.nan)

    def _decode(self, layer: DetectionPostProcess, codes: TypedView, anchors: TypedView) -> View:
        script, wide = self.script, DType.FLOAT64
        steps = script.keep(script.real(codes)).transpose((0, 2, 1))
        priors = script.keep(script.real(anchors)).transpose((1, 0))
        (shift, centre), (growth, size) = (
            (
                script.load(steps.slice(1, start, 2)).cast(wide)
                / script.constant(np.array(layer.scales)[start : start + 2, None], wide),
                script.load(priors.slice(0, start, 2)).cast(wide),
            )
            for start in (0, 2)
        )
        centre = (shift * size + centre).cast(DType.FLOAT32)
        half = script.load(script.keep((fn.exp(growth) * size * 0.5).cast(DType.FLOAT32)))
        return self._boxes(centre - half, centre + half, steps.shape)

    def _boxes(self, starts: Expr, ends: Expr, shape: Shape) -> View:
        """Four rows for each image."""
        rows = self._padded((shape[0], 4, shape[2]), starts.dtype)
        self.script.store(rows.slice(2, 0, shape[2]).slice(1, 0, 2), starts)
        self.script.store(rows.slice(2, 0, shape[2]).slice(1, 2, 2), ends)
        return rows

    def _padded(self, shape: Shape, dtype: DType) -> View:
        """Rows of whole vectors, which end in NaN."""
        *outer, count = shape
        spare = _ROW_MULTIPLE - count % _ROW_MULTIPLE
        rows = View.new((*outer, count + spare), dtype)
        self.script.store(rows.slice(2, count, spare), self.script.constant(math.nan, dtype))
        return rows

    def _suppress(
        self, boxes: View, scores: Expr, shape: Shape, limit: int, sigma: float = 0
    ) -> _Winners:
        script, rows = self.script, self._padded(shape, scores.dtype)
        script.store(rows.slice(2, 0, shape[2]), scores)
        kinds = (limit, DType.INT32), (limit, scores.dtype), (1, DType.INT32)
        winners = _Winners(*(View.new((*shape[:2], size), dtype) for size, dtype in kinds))
        for view in winners:
            script.store(view, script.constant(0, view.dtype))
        rescore = _rescore(self.layer, sigma, scores.dtype, boxes.dtype)
        kernel = SuppressionKernel(rescore=rescore, box_type=boxes.dtype, is_soft=bool(sigma))
        self.earlier += [*script.nests, _Suppress(kernel, (boxes, rows, *winners))]
        script.nests.clear()
        return winners


def _rescore(layer: Suppression, sigma: float, score_type: DType, box_type: DType) -> Formula:
    score = operand(0, score_type)
    box, winner = ([operand(first + side, box_type) for side in range(4)] for first in (1, 5))
    height, width = (
        fn.clip(fn.minimum(box[at + 2], winner[at + 2]) - fn.maximum(box[at], winner[at]), 0)
        for at in (0, 1)
    )
    area, winner_area = ((x[2] - x[0]) * (x[3] - x[1]) for x in (box, winner))
    shared = height * width
    overlap = select(shared > 0, shared / (winner_area + area - shared), 0)
    if sigma:
        score *= fn.exp(overlap * overlap * (-0.5 / sigma)).cast(score_type)
        score = select(score > layer.score_threshold, score, math.nan)
    return Formula.of(select(overlap <= layer.iou_threshold, score, math.nan))


def _rows(output: View, shape: Shape, pitch: int) -> View:
    """An output's rows by image, detection and class, where each detection has `pitch` rows."""
    image, row = output.strides[:2]
    return output.with_layout(shape, (image, pitch * row, row))
