"""Attention: one layer for the kind that encoders use, and the standard's definition otherwise."""

import math

from graphir.errors import ShapeError
from graphir.frontends.onnx.converting import Operator, Results, converts
from graphir.graph import Value
from graphir.layers import Attention
from graphir.layers.composing import widen
from graphir.layers.reduction import reduce_keeping_dims
from graphir.tensor import DType


@converts("Attention", since=23)
def attention(
    op: Operator,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_lengths: Value | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType = DType.FLOAT32,
) -> Results:
    inputs = [q, k, v, mask, past_key, past_value, key_lengths][: len(op.call.inputs)]
    is_packed = q.info.rank == 3
    q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    has_cache = (past_key, past_value, key_lengths) != (None,) * 3
    is_banded = is_causal or left_window_size != -1 or right_window_size != -1
    is_uniform = q.shape[1] == k.shape[1] and q.info.dtype is v.info.dtype
    has_short_mask = mask is not None and mask.shape[-1:] != k.shape[2:3]
    needs_more = softcap or softmax_precision is not DType.FLOAT32 or any(op.call.outputs[1:])
    if has_cache or is_banded or not is_uniform or has_short_mask or needs_more:
        # Half precision is rounded once, at the end, as in the layer.
        results = op.expand([None if x is None else widen(x) for x in inputs])
        pairs = zip(results, (q, k, v, q), strict=False)
        return [None if y is None else op.cast(y, like.info.dtype) for y, like in pairs]
    if mask is not None and mask.info.dtype is DType.BOOL:
        mask = op.select(mask, op.constant(0, q.info.dtype), -math.inf)
    mask = None if mask is None else op.cast(mask, q.info.dtype)
    y = op.add(Attention(scale=q.shape[3] ** -0.5 if scale is None else scale), q, k, v, mask)
    if mask is not None:
        # A query that may see no key gives zeros, where a softmax gives NaN.
        best = reduce_keeping_dims("max", mask, (mask.info.rank - 1,))
        y = op.select(op.compare("not_equal", best, -math.inf), y, 0)
    batch, heads, length, depth = y.shape
    return [y.transpose((0, 2, 1, 3)).reshape((batch, length, heads * depth)) if is_packed else y]


def _heads(x: Value, count: int) -> Value:
    """As [batch, heads, length, depth]."""
    if x.info.rank == 4:
        return x
    batch, length, width = x.info.dims("NLC")
    if count < 1 or width % count:
        raise ShapeError(f"cannot split shape {x.shape} into {count} heads")
    return x.reshape((batch, length, count, width // count)).transpose((0, 2, 1, 3))
