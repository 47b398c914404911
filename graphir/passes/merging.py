"""Rules that make one layer of several in a row."""

import attrs

from graphir.graph import Node, Value
from graphir.layers import Cast, Clip, Concat, Reshape, Slice, Transpose
from graphir.passes.matching import is_per_channel, is_read_once
from graphir.passes.orders import moves_data, permute
from graphir.rewrite import Rewriter, rule


@rule
def merge_reshapes(outer: Node[Reshape], edit: Rewriter) -> Value | None:
    inner = outer.inputs[0].made_by(Reshape)
    if inner is None or is_per_channel(outer.output):
        return None
    return inner.inputs[0].reshape(outer.layer.shape)


@rule
def merge_transposes(outer: Node[Transpose], edit: Rewriter) -> Value | None:
    """Two transposes in a row are one, or none."""
    inner = outer.inputs[0].made_by(Transpose)
    if inner is None:
        return None
    (x,), perm = inner.inputs, permute(inner.layer.perm, outer.layer.perm)
    is_free = not moves_data(inner.output.shape, outer.layer.perm)
    if is_free and moves_data(x.shape, perm) and inner.output.sole_user is None:
        return None  # The data would move twice, where a reshape will do.
    return x.transpose(perm)


@rule
def merge_slices(outer: Node[Slice], edit: Rewriter) -> Value | None:
    inner = outer.inputs[0].made_by(Slice)
    if inner is None or not outer.output.info.size:
        return None
    first, second = inner.layer, outer.layer
    starts = zip(first.starts, first.steps, second.starts, strict=True)
    steps = zip(first.steps, second.steps, second.sizes, strict=True)
    merged = Slice(
        starts=tuple(start + step * skipped for start, step, skipped in starts),
        sizes=second.sizes,
        steps=tuple(a * b if size > 1 else 1 for a, b, size in steps),
    )
    return edit.add(merged, *inner.inputs)


@rule
def merge_clips(outer: Node[Clip], edit: Rewriter) -> Value | None:
    """The outer range clamps the inner one. Requantizing in between would round twice."""
    inner = outer.inputs[0].made_by(Clip)
    if inner is None or inner.layer.rounding != outer.layer.rounding:
        return None
    (x,) = inner.inputs
    if not x.info == inner.output.info == outer.output.info:
        return None
    low, high = (
        min(max(bound, outer.layer.low), outer.layer.high)
        for bound in (inner.layer.low, inner.layer.high)
    )
    return edit.add(attrs.evolve(outer.layer, low=low, high=high), x)


@rule
def merge_casts(outer: Node[Cast], edit: Rewriter) -> Value | None:
    """A cast ignores quantization, so an inner one that only changes that is idle."""
    inner = outer.inputs[0].made_by(Cast)
    if inner is None or inner.inputs[0].info.dtype is not inner.layer.dtype:
        return None
    return edit.add(outer.layer, *inner.inputs)


@rule
def merge_concats(outer: Node[Concat], edit: Rewriter) -> Value | None:
    """Flattens a nest of concats along one axis, and leaves out empty parts."""
    if _is_nested(outer.output):
        # The outermost concat takes the whole nest at once, which keeps the time linear.
        return None
    parts, pending = [], list(reversed(outer.inputs))
    while pending:
        part = pending.pop()
        if _is_nested(part):
            pending += reversed(part.node.inputs)
        elif part.info.size:
            parts.append(part)
    if not parts or tuple(parts) == outer.inputs:
        return None
    return edit.add(attrs.evolve(outer.layer, quantization=outer.output.info.quantization), *parts)


def _is_nested(x: Value) -> bool:
    inner = x.made_by(Concat)
    if inner is None or not is_read_once(x):
        return False
    (outer,) = x.users
    return (
        isinstance(outer.layer, Concat)
        and (inner.layer.axis, inner.layer.rounding) == (outer.layer.axis, outer.layer.rounding)
        and x.info.quantization == outer.output.info.quantization
    )


RULES = (merge_reshapes, merge_transposes, merge_slices, merge_clips, merge_casts, merge_concats)
