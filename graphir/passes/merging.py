"""Rules that make one layer of several in a row."""

import attrs

from graphir.graph import Node, Value
from graphir.layers import Cast, Clip, Concat, Reshape, Slice, Transpose
from graphir.passes.matching import is_per_channel, is_read_once
from graphir.passes.orders import moves_data, permute
from graphir.rewriting.pattern import Pattern
from graphir.rewriting.rules import Rewriter, rule


@rule(Pattern(Reshape, Pattern(Reshape, "x")), shared=True)
def merge_reshapes(node: Node[Reshape], x: Value) -> Value | None:
    return None if is_per_channel(node.output) else x.reshape(node.layer.shape)


@rule(Pattern(Transpose, Pattern(Transpose, "x").named("inner")).named("outer"), shared=True)
def merge_transposes(outer: Node[Transpose], inner: Node[Transpose], x: Value) -> Value | None:
    """Two transposes in a row are one, or none."""
    perm = permute(inner.layer.perm, outer.layer.perm)
    is_free = not moves_data(inner.output.shape, outer.layer.perm)
    if is_free and moves_data(x.shape, perm) and inner.output.sole_user is None:
        return None  # The data would move twice, where a reshape will do.
    return x.transpose(perm)


@rule(Pattern(Slice, Pattern(Slice).named("inner")).named("outer"), shared=True)
def merge_slices(outer: Node[Slice], inner: Node[Slice], edit: Rewriter) -> Value | None:
    if not outer.output.info.size:
        return None
    first, second = inner.layer, outer.layer
    starts = zip(first.starts, first.steps, second.starts, strict=True)
    steps = zip(first.steps, second.steps, second.sizes, strict=True)
    merged = Slice(
        starts=tuple(start + step * skipped for start, step, skipped in starts),
        sizes=second.sizes,
        steps=tuple(a * b if size != 1 else 1 for a, b, size in steps),
    )
    return edit.add(merged, *inner.inputs)


@rule(Pattern(Clip, Pattern(Clip, "x").named("inner")).named("outer"), shared=True)
def merge_clips(outer: Node[Clip], inner: Node[Clip], x: Value, edit: Rewriter) -> Value | None:
    """The outer range clamps the inner one. Requantizing in between would round twice."""
    if inner.layer.rounding != outer.layer.rounding:
        return None
    if not x.info == inner.output.info == outer.output.info:
        return None
    low, high = (
        min(max(bound, outer.layer.low), outer.layer.high)
        for bound in (inner.layer.low, inner.layer.high)
    )
    return edit.add(attrs.evolve(outer.layer, low=low, high=high), x)


@rule(Pattern(Cast, Pattern(Cast, "x").named("inner")), shared=True)
def merge_casts(node: Node[Cast], inner: Node[Cast], x: Value, edit: Rewriter) -> Value | None:
    """A cast ignores quantization, so an inner one that only changes that is idle."""
    return edit.add(node.layer, x) if x.info.dtype is inner.layer.dtype else None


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
