"""Operators whose results have a size that comes from the data."""

import math
from collections.abc import Sequence

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Operator, Size, converts
from graphir.frontends.shapes import counted
from graphir.frontends.unique import distinct_rows
from graphir.graph import Value
from graphir.graph.bodies import Step, add_loop
from graphir.graph.selecting import coordinates, true_positions
from graphir.layers import Concat, Gather, NonMaxSuppression
from graphir.sizes import larger, same_shape, smaller
from graphir.tensor import DType


@converts("NonZero")
def non_zero(op: Operator, x: Value) -> Value:
    positions = true_positions(op.cast(x, DType.BOOL), op.arithmetic.count)
    return coordinates(positions, x.shape or (1,), axis=0)


@converts("Compress")
def compress(op: Operator, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    condition.info.dims("N")
    source = x.reshape((x.info.size,)) if axis is None else x
    layer = Gather(axis=source.info.axis(axis or 0))
    return op.add(layer, source, true_positions(condition, op.arithmetic.count))


@converts("Unique")
def unique(op: Operator, x: Value, *, axis: int | None = None, sorted: bool = True) -> list[Value]:
    source = x.reshape((x.info.size,)) if axis is None else x
    axis = source.info.axis(axis or 0)
    rows = source.transpose((axis, *(each for each in range(source.info.rank) if each != axis)))
    matrix = rows.reshape((rows.shape[0], math.prod(rows.shape[1:])))
    found = distinct_rows(matrix, sorted, op.arithmetic.count)
    return [op.add(Gather(axis=axis), source, found.firsts), *found]


@converts("NonMaxSuppression")
def suppress(
    op: Operator,
    boxes: Value,
    scores: Value,
    most_for_each_class: Size = 0,
    iou_threshold: float = 0.0,
    score_threshold: Value | None = None,
    *,
    center_point_box: bool = False,
) -> Value:
    batch, classes, count = scores.info.dims("NCA")
    if not same_shape(boxes.shape, (batch, count, 4)):
        raise ShapeError(f"boxes {boxes.shape} do not fit scores {scores.shape}")
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = op.add(Concat(axis=2), centres - halves, centres + halves)
    if score_threshold is not None:
        is_high = op.compare("greater", scores, score_threshold.reshape(()))
        scores = op.select(is_high, scores, -math.inf)
    most, rows = smaller(larger(most_for_each_class, 0), count), batch * classes
    layer = NonMaxSuppression(
        max_detections=most, score_threshold=-math.inf, iou_threshold=iou_threshold
    )
    by_class = scores.reshape((rows, count))

    def step(row: Value, _: Sequence[Value]) -> Step:
        inputs = (boxes, op.binary("div", row, classes)), (by_class, row)
        winners, _scores, found = op.graph.add_node(
            layer, *(op.add(Gather(axis=0), *x) for x in inputs)
        ).outputs
        return Step((), [winners, found])

    winners, found = (
        step(op.constant(0), ()).collected if rows == 1 else add_loop(op.graph, step, (), rows)
    )
    is_winner = op.compare("less", counted(op.graph, most, DType.INT32), found.reshape((rows, 1)))
    positions = true_positions(is_winner, op.arithmetic.count)
    indices = op.cast(
        op.add(Gather(axis=0), winners.reshape((rows * most,)), positions), DType.INT64
    )
    owners = coordinates(op.binary("div", positions, most), (batch, classes), axis=1)
    return op.add(Concat(axis=1), owners, indices[:, None])
