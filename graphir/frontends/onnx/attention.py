"""The standard's Attention: one layer, unless the file wants its scores or wider sums."""

import math

from graphir.errors import FileError
from graphir.frontends.onnx.conversion import Operator, Results, converts
from graphir.frontends.onnx.heads import after_past, as_heads, group_size, joined_heads
from graphir.frontends.onnx.indexing import counting
from graphir.graph import Value
from graphir.layers import Attention, Pad
from graphir.layers.composing import widen
from graphir.sizes import same
from graphir.sizes.conditions import assumed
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
    if op.wants(3) or softmax_precision is DType.FLOAT64 or q.info.dtype is not v.info.dtype:
        inputs = [q, k, v, mask, past_key, past_value, key_lengths][: len(op.call.inputs)]
        # Half precision is rounded once, at the end, as in the layer.
        results = op.expand([None if x is None else widen(x) for x in inputs])
        pairs = zip(results, (q, k, v, q), strict=False)
        return [None if y is None else op.cast(y, like.info.dtype) for y, like in pairs]
    if min(left_window_size, right_window_size) < -1:
        raise FileError("a window's size is -1, for none, or more")
    if key_lengths is not None and past_key is not None:
        raise FileError("takes either past keys or the keys' lengths, not both")
    is_packed = q.info.rank == 3
    q, k, v = as_heads(q, q_num_heads), as_heads(k, kv_num_heads), as_heads(v, kv_num_heads)
    k, v = after_past(op, k, v, past_key, past_value)
    queries, keys = q.shape[2], k.shape[2]
    mask = mask and _padded(op, mask, keys, q.info.dtype)
    lengths = key_lengths and op.cast(key_lengths, DType.INT64).reshape((-1, 1, 1, 1))
    # One more than the position of the last query.
    end = lengths or queries + (0 if past_key is None else past_key.shape[2])
    ahead, window = 0 if is_causal else right_window_size, None
    is_banded = ahead == 0 or (ahead > 0 and lengths is None)
    if is_banded:
        window = None if left_window_size < 0 else left_window_size + ahead + 1
        if not isinstance(end, Value) and end + ahead != keys:
            lengths = op.graph.size_tensor(end + ahead)
    elif max(left_window_size, ahead) >= 0:
        distances = counting(op, keys, 3, 4) - (counting(op, queries, 2, 4) + end - queries)
        for sign, most in ((1, ahead), (-1, left_window_size)):
            if most >= 0:
                mask = _only(op, op.compare("less_equal", distances * sign, most), mask)
    layer = Attention(
        scale=q.shape[3] ** -0.5 if scale is None else scale,
        group_size=group_size(q, k),
        causal=is_banded,
        window=window,
        softcap=softcap if softcap > 0 else None,
        blind="zeros" if mask or lengths else "nan",
    )
    y = op.add(layer, q, k, v, mask, lengths)
    return [joined_heads(y) if is_packed else y, k, v]


def _padded(op: Operator, mask: Value, keys: int, dtype: DType) -> Value:
    """A mask that is too short hides the other keys."""
    is_bool = mask.info.dtype is DType.BOOL
    mask = mask if is_bool or mask.info.dtype.is_float else op.cast(mask, dtype)
    if not mask.shape or (assumed(mask.shape[-1] - keys) and same(mask.shape[-1], keys)):
        return mask
    padding = (*[(0, 0)] * (mask.info.rank - 1), (0, keys - mask.shape[-1]))
    return op.add(Pad(padding=padding, value=0 if is_bool else -math.inf), mask)


def _only(op: Operator, seen: Value, mask: Value | None) -> Value:
    if mask is None:
        return seen
    is_bool = mask.info.dtype is DType.BOOL
    return op.binary("and", seen, mask) if is_bool else op.select(seen, mask, -math.inf)
