"""Rotary embedding, in the form that backends run as one element-wise formula."""

import itertools

from graphir.graph import Node, Value
from graphir.layers import Binary, Concat, Reshape, Slice
from graphir.passes.matching import applied, either_order
from graphir.rewriting.rules import Rewriter, rule
from graphir.sizes import is_open


def rotated(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turns pairs of features: neighbours, or else one from each half of the last axis.

    `cos` and `sin` have an element for each pair, or one for each feature.
    """
    half = x.shape[-1] // 2

    def in_pairs(y: Value) -> Value:
        sides = y.shape[-1] // half
        return y.reshape((*y.shape[:-1], *((half, sides) if interleaved else (sides, half))))

    pairs = in_pairs(x)
    partners = pairs[..., ::-1] if interleaved else pairs[..., ::-1, :]
    signs = [-1, 1] if interleaved else [[-1], [1]]
    return (pairs * in_pairs(cos) + partners * (in_pairs(sin) * signs)).reshape(x.shape)


@rule
def recognise_rotary(node: Node[Binary], edit: Rewriter) -> Value | None:
    """x * cos + turned(x) * sin, where exporters build turned(x) from slices."""
    if node.layer.function != "add" or not node.output.info.dtype.is_float:
        return None
    for kept, moved in either_order(node):
        if not applied(kept, "mul") or not applied(moved, "mul"):
            continue
        for (x, cos), (turned, sin) in itertools.product(
            *map(either_order, (kept.node, moved.node))
        ):
            fits = x.shape == turned.shape == node.output.shape and x.info.rank > 0
            if fits and cos.shape[-1:] == sin.shape[-1:] == x.shape[-1:] and _is_turned(turned, x):
                return rotated(x, cos, sin, interleaved=turned.made_by(Reshape) is not None)
    return None


def _is_turned(y: Value, x: Value) -> bool:
    """Whether y is x with each pair (a, b) as (-b, a). Neighbours are stacked, and reshaped."""
    interleaved = y.made_by(Reshape) is not None
    joint = (y.node.inputs[0] if interleaved else y).made_by(Concat)
    if joint is None or len(joint.inputs) != 2 or joint.layer.axis != joint.output.info.rank - 1:
        return False
    parts, half = list(joint.inputs), x.shape[-1] // 2
    if interleaved:
        if not all(part.made_by(Reshape) and part.shape[-1] == 1 for part in parts):
            return False
        parts = [part.node.inputs[0] for part in parts]
    if not applied(parts[0], "neg") or is_open(half) or half == 0:
        return False
    second, first, step = parts[0].node.inputs[0], parts[1], 2 if interleaved else 1
    return _is_side(first, x, 0, step) and _is_side(second, x, 1 if interleaved else half, step)


def _is_side(part: Value, x: Value, start: int, step: int) -> bool:
    """Whether `part` is half of x's features. Both may be slices of one tensor."""
    if (cut := part.made_by(Slice)) is None or part.shape != (*x.shape[:-1], x.shape[-1] // 2):
        return False
    starts = (0,) * x.info.rank
    if cut.inputs != (x,):
        outer = x.made_by(Slice)
        if outer is None or outer.inputs != cut.inputs or set(outer.layer.steps) != {1}:
            return False
        starts = outer.layer.starts
    wanted = (*starts[:-1], starts[-1] + start), (*[1] * (x.info.rank - 1), step)
    return (cut.layer.starts, cut.layer.steps) == wanted
