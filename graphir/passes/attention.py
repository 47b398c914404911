"""Recognises scaled dot-product attention, through the many ways in which exporters spell it."""

import itertools
import math

import attrs
import numpy as np

from graphir.graph import Node, Value
from graphir.layers import (
    Attention,
    BroadcastTo,
    Cast,
    Compare,
    MatMul,
    Reshape,
    Select,
    Softmax,
    Tile,
    Transpose,
)
from graphir.layers.attention import Blind
from graphir.layers.composing import unary
from graphir.passes.masks import ABSORBING
from graphir.passes.matching import applied, either_order, scalar, with_scalar
from graphir.rewriting.rules import Rewriter, rule
from graphir.tensor import DType, Shape

# Beside a score that is replaced by this, any other gets all the share.
_HIDING = -1e9
# Exporters put a few masks and biases on the scores. The search for more would be exponential.
_MOST_STEPS = 8


@attrs.frozen
class _Scores:
    """scale * q @ keys, perhaps capped, and then masked by each of `masks`."""

    q: Value
    keys: Value
    shape: Shape
    """What the masks broadcast to. Its leading axes may be the product's, split or joined."""
    scale: float = 1.0
    softcap: float | None = None
    masks: tuple["Value | _Fill", ...] = ()


@attrs.frozen
class _Fill:
    """Scores are replaced by a number where the condition is `when`."""

    condition: Value
    when: bool
    number: float

    @property
    def seen(self) -> Value:
        return unary("not", self.condition) if self.when else self.condition


@rule
def recognise_attention(node: Node[MatMul], edit: Rewriter) -> Value | None:
    """softmax(scale * q @ transposed k + mask) @ v, if nothing else reads the scores."""
    shares, v = node.inputs
    if shares is v or not shares.info.dtype.is_float or (found := _logits(shares)) is None:
        return None
    logits, zeroes_nan = found
    if (scores := _scores(logits, _MOST_STEPS)) is None or (masks := _one_mask(scores)) is None:
        return None
    limits, blind = masks
    (q, q_scale), (keys, k_scale) = _unscaled(scores.q), _unscaled(scores.keys)
    if q.info.dtype is not v.info.dtype:
        return None
    operands = [q, _transposed(keys), v]
    if any(shape != shares.shape for shape in (scores.shape, _product_shape(scores))):
        # Heads and batch were joined for the products, and split for the masks.
        if q.shape[:-2] != keys.shape[:-2] or v.shape[:-2] != shares.shape[:-2]:
            return None
        operands = [x.reshape((*scores.shape[:-2], *x.shape[-2:])) for x in operands]
    layer = Attention(
        scale=scores.scale * q_scale * k_scale,
        softcap=scores.softcap,
        blind="zeros" if zeroes_nan and limits and blind == "nan" else blind,
    )
    return edit.add(layer, *operands, *limits).reshape(node.output.shape)


@rule
def share_repeated_heads(node: Node[Attention], edit: Rewriter) -> Value | None:
    """Keys and values that are copied for each head of a group are read where they are."""
    q, k, v, *limits = node.inputs
    keys, values = _unrepeated(k), _unrepeated(v)
    if keys is None or values is None or q.info.rank < 3 or q.info.quantization:
        return None
    if keys.shape[-3] != values.shape[-3] or q.shape[-3] != k.shape[-3] * node.layer.group_size:
        return None
    layer = attrs.evolve(node.layer, group_size=q.shape[-3] // keys.shape[-3])
    return edit.add(layer, q, keys, values, *limits)


def _logits(shares: Value) -> tuple[Value, bool] | None:
    """What the shares are the softmax of, and whether its NaNs are replaced by zeros."""
    zeroes_nan = False
    while shares.sole_user and _only_relabels(shares):
        shares = shares.node.inputs[0]
    if shares.sole_user is None:
        return None
    if select := shares.made_by(Select):
        is_nan, zero, shares = select.inputs
        test = is_nan.made_by(Compare)
        if test is None or test.layer.function != "not_equal" or set(test.inputs) != {shares}:
            return None
        if scalar(zero) != 0 or set(shares.users) != {select, test} or not is_nan.sole_user:
            return None
        zeroes_nan = True
    softmax = shares.made_by(Softmax)
    if softmax is None or softmax.layer != Softmax(axis=shares.info.rank - 1):
        return None
    return softmax.inputs[0], zeroes_nan


def _only_relabels(x: Value) -> bool:
    """Whether x is the same matrices as its node's input, in another float type or batch shape."""
    if not isinstance(x.node.layer, Cast | Reshape):
        return False
    (source,) = x.node.inputs
    return source.info.dtype.is_float and source.shape[-2:] == x.shape[-2:]


def _scores(x: Value, steps: int) -> _Scores | None:
    """How x comes from a product, in at most so many steps."""
    if x.sole_user is None or not x.info.dtype.is_float or steps < 0:
        return None
    if product := x.made_by(MatMul):
        return _Scores(product.inputs[0], product.inputs[1], x.shape)
    if _only_relabels(x):
        inner = _scores(x.node.inputs[0], steps - 1)
        return inner if inner is None or inner.masks else attrs.evolve(inner, shape=x.shape)
    source, factor = _unscaled(x)
    if source is not x:
        if (inner := _scores(source, steps - 1)) is None or inner.masks:
            return None
        softcap = inner.softcap and inner.softcap * factor
        return attrs.evolve(inner, scale=inner.scale * factor, softcap=softcap)
    if applied(x, "tanh"):
        inner = _scores(x.node.inputs[0], steps - 1)
        is_bare = inner and not inner.masks and inner.softcap is None
        return attrs.evolve(inner, softcap=1.0) if inner and is_bare else None
    for source, mask in _maskings(x):
        inner = _scores(source, steps - 1) if source.shape == x.shape else None
        if inner is not None and all(_carries_over(m, inner.shape, x.shape) for m in inner.masks):
            return attrs.evolve(inner, shape=x.shape, masks=(*inner.masks, mask))
    return None


def _carries_over(mask: Value | _Fill, old: Shape, new: Shape) -> bool:
    """Whether a mask means the same after a reshape, as one for each head does in Swin's."""
    shape = (mask.condition if isinstance(mask, _Fill) else mask).shape
    varied = len(list(itertools.dropwhile(lambda size: size == 1, shape)))
    return len(shape) <= len(new) and old[::-1][:varied] == new[::-1][:varied]


def _maskings(x: Value) -> list[tuple[Value, Value | _Fill]]:
    """The ways to read x as scores and a mask."""
    if total := applied(x, "add"):
        return [(scores, mask) for scores, mask in either_order(total) if scores is not mask]
    if select := x.made_by(Select):
        condition, first, second = select.inputs
        lowest = float(np.finfo(np.float16).min) if x.info.dtype is DType.FLOAT16 else _HIDING
        for scores, filler, when in ((first, second, False), (second, first, True)):
            if (number := scalar(filler)) is not None and number <= lowest:
                return [(scores, _Fill(condition, when, number))]
    return []


def _one_mask(scores: _Scores) -> tuple[list[Value], Blind] | None:
    """The mask, if any, that does the work of all."""
    match scores.masks:
        case [_Fill() as fill]:
            return [fill.seen], "nan" if fill.number == -math.inf else "mean"
    total: Value | None = None
    for mask in scores.masks:
        if not isinstance(mask, _Fill):
            is_alike = total is None or total.info.dtype is mask.info.dtype
            if not is_alike:
                return None
            total = mask if total is None else total + mask
        elif mask.number <= ABSORBING:
            graph = mask.condition.graph
            kept = total or graph.constant(np.zeros((), scores.q.info.dtype))
            total = graph.add(Select(), mask.seen, *graph.operands(kept, mask.number, like=kept))
        else:
            return None
    return ([] if total is None else [total]), "nan"


def _product_shape(scores: _Scores) -> Shape:
    return MatMul().infer(scores.q.info, scores.keys.info)[0].shape


def _unscaled(x: Value) -> tuple[Value, float]:
    """(y, c), where x is y times a positive scalar c, which may be 1."""
    match = with_scalar(x, "mul")
    if (quotient := applied(x, "div")) and (divisor := scalar(quotient.inputs[1])):
        match = quotient.inputs[0], 1 / divisor
    if match is None or x.sole_user is None or match[0].shape != x.shape:
        return x, 1.0
    return match if 0 < match[1] < math.inf else (x, 1.0)


def _transposed(x: Value) -> Value:
    """x with its last two axes swapped. PyTorch joins the leading axes to swap them."""
    joined = x.node.inputs[0] if x.made_by(Reshape) and _only_relabels(x) else x
    if (swap := joined.made_by(Transpose)) and swap.layer.perm == _swapping(joined.info.rank):
        (source,) = swap.inputs
        if source.made_by(Reshape) and _only_relabels(source):
            (source,) = source.node.inputs
        return source.reshape((*x.shape[:-2], *source.shape[-2:]))
    return x.transpose(_swapping(x.info.rank))


def _swapping(rank: int) -> Shape:
    return (*range(rank - 2), rank - 1, rank - 2)


def _unrepeated(x: Value) -> Value | None:
    """y, if x [..., H * G, S, D] is each head of y [..., H, S, D], G times over."""
    if not x.made_by(Reshape) or x.info.rank < 3:
        return None
    (copies,) = x.node.inputs
    if not isinstance(copies.node.layer, BroadcastTo | Tile):
        return None
    (source,) = copies.node.inputs
    if not source.info.rank == copies.info.rank == x.info.rank + 1:
        return None
    batch, heads, matrix = x.shape[:-3], copies.shape[-4], x.shape[-2:]
    if source.shape != (*batch, heads, 1, *matrix) or heads == 0:
        return None
    if copies.shape != (*batch, heads, copies.shape[-3], *matrix) or copies.shape[-3] == 0:
        return None
    return source.reshape((*batch, heads, *matrix))


RULES = (recognise_attention, share_repeated_heads)
