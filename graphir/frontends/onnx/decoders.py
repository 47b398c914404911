"""ONNX Runtime's operators for decoders, which its optimiser and its GenAI exporter write."""

from graphir.errors import FileError, UnsupportedError
from graphir.frontends.onnx.caches import SlidingCache, first_rows, grown
from graphir.frontends.onnx.conversion import Operator, Results, Size, converts
from graphir.frontends.onnx.heads import after_past, as_heads, group_size, joined_heads, refuse
from graphir.frontends.onnx.indexing import counting
from graphir.frontends.onnx.normalization import rms_norm, skipped
from graphir.frontends.onnx.rotary import turn_heads
from graphir.graph import Value
from graphir.layers import Attention, Gather
from graphir.layers.composing import widen
from graphir.sizes import same
from graphir.tensor import DType


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    op: Operator,
    q: Value,
    k: Value | None,
    v: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_keys: Value,
    total: Size,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: bool = True,
    do_rotary: bool = False,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    sliding_window_cache: bool = False,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> Results:
    """`last_keys` is the position of each sequence's last key, and `total` the longest's length."""
    refuse("input", head_sink=head_sink, k_scale=k_scale, v_scale=v_scale)
    refuse("input", q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    refuse("input", query_seqlens=query_seqlens)
    refuse("attribute", k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse("attribute", qk_output=qk_output, smooth_softmax=smooth_softmax == 1)
    if (k is None) != (v is None) or (past_key is None) != (past_value is None):
        raise FileError("keys and values must come together, and so must past ones")
    if k is None or v is None:
        packed = as_heads(q, num_heads + 2 * kv_num_heads)
        q, rest = packed[:, :num_heads], packed[:, num_heads:]
        k, v = rest[:, :kv_num_heads], rest[:, kv_num_heads:]
    else:
        q, k, v = as_heads(q, num_heads), as_heads(k, kv_num_heads), as_heads(v, kv_num_heads)
    queries = q.shape[2]
    lengths = op.cast(last_keys, DType.INT64).reshape((q.shape[0], 1)) + 1
    # A first prompt starts at 0, even where padding leaves it shorter than its queries.
    ends = op.binary("maximum", lengths, queries)
    places = ends - queries + counting(op, queries, 1, 2)
    if do_rotary:
        if cos is None or sin is None:
            raise FileError("do_rotary needs the tables of cosines and sines")
        turns = places if positions is None else _positions(op, positions, total)
        cos, sin = (op.add(Gather(axis=0), table, turns) for table in (cos, sin))
        q, k = (turn_heads(op, x, cos, sin, rotary_interleaved) for x in (q, k))
    layer = Attention(
        scale=scale or q.shape[3] ** -0.5,
        group_size=group_size(q, k),
        causal=causal,
        window=local_window_size if local_window_size > 0 else None,
        softcap=softcap if softcap > 0 else None,
    )
    if not sliding_window_cache:
        keys, values = (
            grown(op, past_key, k, places, total),
            grown(op, past_value, v, places, total),
        )
        k, v = first_rows(keys, total, k), first_rows(values, total, v)
        limit = (ends if causal else lengths)[:, :, None, None]
        return [joined_heads(op.add(layer, q, k, v, bias, limit)), keys, values]
    refuse("input", attention_bias=bias)
    if past_key is None or past_value is None or layer.window is None:
        raise FileError("sliding_window_cache needs past keys and values, and a local_window_size")
    sliding = SlidingCache.of(op, past_key, layer.window, ends - queries, lengths)
    k, v = sliding.staged(past_key, k), sliding.staged(past_value, v)
    y = op.add(layer, q, k, v, (sliding.held + queries)[:, :, None, None])
    return [joined_heads(y), sliding.kept(k), sliding.kept(v)]


def _positions(op: Operator, given: Value, total: int) -> Value:
    """A first prompt counts on from the very first of the given positions."""
    given, queries = op.cast(given, DType.INT64), given.info.dims("NL")[1]
    is_first = op.compare("equal", *op.graph.operands(total, queries, like=given))
    return op.select(is_first, given[:1, :1] + counting(op, queries, 1, 2), given)


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    op: Operator,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    offsets: Value | None = None,
    padding: Value | None = None,
    bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> Results:
    refuse("input", past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    refuse("output", qk=op.wants(3))
    if k is None or v is None:
        raise UnsupportedError("packed queries, keys and values are not handled; export them apart")
    if offsets is not None:
        width = q.info.dims("NLC")[2]
        q = q + offsets[:width]
        # Keys and values that come as heads are a cache, which has had its offsets.
        if k.info.rank == 3:
            k, v = k + offsets[width : 2 * width], v + offsets[2 * width :]
    q, k, v = (as_heads(x, num_heads) for x in (q, k, v))
    k, v = after_past(op, k, v, past_key, past_value)
    if padding is not None:
        seen = _unpadded(op, padding, q.shape[0], k.shape[2])
        penalty = op.select(seen, op.constant(0, DType.FLOAT32), mask_filter_value)
        bias = penalty if bias is None else op.cast(bias, DType.FLOAT32) + penalty
    queries, keys, lengths = q.shape[2], k.shape[2], None
    past = 0 if past_key is None else past_key.shape[2]
    if unidirectional and past + queries != keys:
        # However many keys there are, the last query sees them all.
        ends = counting(op, queries, 2, 4) + 1
        lengths = op.select(op.compare("less", ends, queries), ends + past, keys)
    layer = Attention(scale=scale or q.shape[3] ** -0.5, causal=unidirectional and not lengths)
    return [joined_heads(op.add(layer, q, k, v, bias, lengths)), k, v]


def _unpadded(op: Operator, padding: Value, batch: int, keys: int) -> Value:
    """Which keys a padding mask leaves, in the shape of scores."""
    if padding.info.rank == 1 and same(padding.shape[0], batch):
        lengths = op.cast(padding, DType.INT64)[:, None, None, None]
        return op.compare("less", counting(op, keys, 3, 4), lengths)
    if padding.info.rank not in (2, 3):
        raise UnsupportedError(f"a key_padding_mask of shape {padding.shape} is not handled")
    seen = op.compare("greater", padding, 0)
    return seen[:, None, None] if padding.info.rank == 2 else seen[:, None]


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    op: Operator,
    x: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    refuse("output", mean=op.wants(1), inv_std_var=op.wants(2))
    total = skipped(x, skip, bias)
    y = rms_norm(op, total, widen(scale), epsilon=epsilon)
    return [op.cast(y, x.info.dtype), None, None, op.cast(total, x.info.dtype)]
