"""Recognises scaled dot-product attention."""

import math

from graphir.graph import Node, Value
from graphir.layers import Attention, MatMul, Softmax
from graphir.passes.matching import applied, either_order, is_wide_float, scalar, with_scalar
from graphir.rewrite import Rewriter, rule


@rule
def recognise_attention(node: Node[MatMul], edit: Rewriter) -> Value | None:
    """softmax(scale * q @ transposed k + mask) @ v, if nothing else reads the scores."""
    shares, v = node.inputs
    softmax = shares.made_by(Softmax)
    if softmax is None or shares.sole_user is None or shares is v or not is_wide_float(shares):
        return None
    if softmax.layer != Softmax(axis=shares.info.rank - 1):
        return None
    (logits,) = softmax.inputs
    if logits.sole_user is None:
        return None
    readings = either_order(logits.node) if applied(logits, "add") else [(logits,)]
    for scaled, *mask in readings:
        scores, scale = _unscaled(scaled)
        product = scores.made_by(MatMul)
        if product is None or scores.sole_user is None or scores.shape != logits.shape:
            continue
        (q, q_scale), (keys, k_scale) = map(_unscaled, product.inputs)
        k = keys.transpose((*range(keys.info.rank - 2), -1, -2))
        return edit.add(Attention(scale=scale * q_scale * k_scale), q, k, v, *mask)
    return None


def _unscaled(x: Value) -> tuple[Value, float]:
    """(y, c), where x is y times a positive scalar c, which may be 1."""
    match = with_scalar(x, "mul")
    if (quotient := applied(x, "div")) and (divisor := scalar(quotient.inputs[1])):
        match = quotient.inputs[0], 1 / divisor
    if match is None or x.sole_user is None or match[0].shape != x.shape:
        return x, 1.0
    return match if 0 < match[1] < math.inf else (x, 1.0)
