"""Non-maximum suppression. One work-group picks a winner, strikes out its rivals, and goes on."""

import math
from collections.abc import Sequence

from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Term
from graphir.backends.cl.formulas import compute
from graphir.backends.cl.launch import MOST_ELEMENTS, Launch
from graphir.backends.cl.teams import team_totals
from graphir.kernel import functions as fn
from graphir.kernel.formula import Expr, operand, select
from graphir.kernel.views import View
from graphir.layers import Layer, NonMaxSuppression
from graphir.tensor import DType, TensorInfo

_GROUP = 256
_OUT = -math.inf
"""The score of a box that is no longer in the running."""


def takes_suppression(layer: Layer, inputs: Sequence[TensorInfo]) -> bool:
    are_floats = all(x.dtype in (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16) for x in inputs)
    return isinstance(layer, NonMaxSuppression) and are_floats


def suppression_launch(
    layer: NonMaxSuppression, inputs: Sequence[View], outputs: Sequence[View], device: Device
) -> Launch:
    code = Code(1 << min(_GROUP, device.largest_group).bit_length() - 1, device.has_ptx)
    (boxes, scores), (size,) = (code.read(view, "x") for view in inputs), inputs[1].shape
    indices, confidences, count = (code.write(view, "y") for view in outputs)
    # Each work-item keeps to its own boxes in this, so it needs no barrier.
    running = code.write(View.new((size,)), "running")
    best, number = code.variable("float", _OUT, "best"), code.variable("int", 0, "number")
    found = code.variable("int", 0, "found")

    def keep(box: Term, score: Term) -> None:
        kept = code.let(code.select(score > layer.score_threshold, score, _OUT))
        running.store([box], [kept])
        with code.when(kept > best):
            best.set(kept)
            number.set(box)

    for box in code.loop(code.item, size, code.items):
        keep(box, *scores.run([box]))
    for row in code.loop(0, layer.max_detections):
        highest = code.let(team_totals(code, "max", DType.FLOAT32, [best], code.items)[0])
        own = code.select(best.equals(highest), number, MOST_ELEMENTS)
        winner = code.let(team_totals(code, "min", DType.INT32, [own], code.items)[0])
        code.line(f"if ({highest.equals(_OUT)}) break;")
        with code.when(code.item.equals(0)):
            indices.store([row], [winner])
            confidences.store([row], [highest])
        found.set(row + 1)
        best.set(_OUT)
        corners = boxes.run([winner, 0], 4)
        for box in code.loop(code.item, size, code.items):
            score = compute(
                code, _after(layer), *running.run([box]), *corners, *boxes.run([box, 0], 4)
            )
            keep(box, code.select(box.equals(winner), _OUT, score))
    for row in code.loop(found + code.item, layer.max_detections, code.items):
        indices.store([row], [code.term(0)])
        confidences.store([row], [code.term(0, "float")])
    with code.when(code.item.equals(0)):
        count.store([], [found])
    return code.launch("suppression", 1)


def _after(layer: NonMaxSuppression) -> Expr:
    """A box's new score, from its old one, the winner's corners and its own."""
    score, *corners = map(operand, range(9))
    first, second = (
        [(fn.minimum(a, b), fn.maximum(a, b)) for a, b in zip(x[:2], x[2:], strict=True)]
        for x in (corners[:4], corners[4:])
    )
    height, width = (
        fn.clip(fn.minimum(a[1], b[1]) - fn.maximum(a[0], b[0]), 0)
        for a, b in zip(first, second, strict=True)
    )
    one, other = ((y[1] - y[0]) * (x[1] - x[0]) for y, x in (first, second))
    shared = height * width
    overlap = select(shared > 0, shared / (one + other - shared), 0)
    if layer.sigma:
        score = score * fn.exp(overlap * overlap * (-0.5 / layer.sigma))
    return select(overlap <= layer.iou_threshold, score, _OUT)
