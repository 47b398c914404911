"""The embeddings and the attention that ONNX Runtime's transformer optimiser writes."""

from typing import Literal

import numpy as np

from graphir.errors import FileError, ShapeError
from graphir.frontends.onnx.conversion import Ints, Operator, Results, converts
from graphir.frontends.onnx.indexing import counting
from graphir.frontends.onnx.microsoft import scaled_matmul
from graphir.frontends.onnx.products import matmul
from graphir.frontends.onnx.quantization import dequantize
from graphir.frontends.shapes import parts_of, with_new_axis
from graphir.graph import Value
from graphir.layers import Attention, BroadcastTo, Concat, Gather, Normalize, Reduce
from graphir.sizes import same
from graphir.tensor import DType

_MASKED = -10000.0


@converts("com.microsoft.EmbedLayerNormalization")
def embed(
    op: Operator,
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    offset: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Results:
    total = _look_up(op, word_table, ids) + _placed(op, position_table, ids, positions)
    if segments is not None:
        total += _look_up(op, segment_table, segments)
    y = op.add(Normalize(axes=(2,), epsilon=epsilon), total, scale, offset)
    return [y, _lengths(op, ids, mask), total]


@converts("com.microsoft.QEmbedLayerNormalization")
def quantized_embed(
    op: Operator,
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    offset: Value,
    mask: Value | None,
    word_step: Value,
    position_step: Value,
    segment_step: Value | None,
    scale_step: Value,
    offset_step: Value,
    word_zero: Value,
    position_zero: Value,
    segment_zero: Value | None,
    scale_zero: Value,
    offset_zero: Value,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = dequantize(op, _look_up(op, word_table, ids), word_step, word_zero)
    total += dequantize(op, _placed(op, position_table, ids, None), position_step, position_zero)
    if segments is not None:
        if segment_step is None:
            raise FileError("has segment ids, but no scale for their embeddings")
        total += dequantize(op, _look_up(op, segment_table, segments), segment_step, segment_zero)
    scale = dequantize(op, scale, scale_step, scale_zero)
    offset = dequantize(op, offset, offset_step, offset_zero)
    y = op.add(Normalize(axes=(2,), epsilon=epsilon), total, scale, offset)
    return [y, _lengths(op, ids, mask)]


def _look_up(op: Operator, table: Value | None, ids: Value) -> Value:
    if table is None:
        raise FileError("has segment ids, but no embeddings for them")
    return op.add(Gather(axis=0), table, ids)


def _placed(op: Operator, table: Value, ids: Value, positions: Value | None) -> Value:
    _, length = ids.info.dims("NL")
    return _look_up(op, table, counting(op, length, 1, 2) if positions is None else positions)


def _lengths(op: Operator, ids: Value, mask: Value | None) -> Value | None:
    if not op.wants(1):
        return None
    if mask is None:
        return op.add(BroadcastTo(shape=ids.shape[:1]), op.constant(0, DType.INT32))
    ones = op.cast(op.compare("equal", mask, 1), DType.INT32)
    return op.add(Reduce(function="sum", axes=(1,)), ones)


@converts("com.microsoft.Attention")
def attention(
    op: Operator,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> Results:
    projected = matmul(op, x, weights)
    heads = _heads(projected if bias is None else projected + bias, num_heads, qkv_hidden_sizes)
    return _attend(op, heads, past, mask, mask_filter_value, score_bias, scale, unidirectional)


@converts("com.microsoft.QAttention")
def quantized_attention(
    op: Operator,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> Results:
    projected = scaled_matmul(op, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    heads = _heads(projected, num_heads, ())
    return _attend(op, heads, past, mask, mask_filter_value, None, scale, unidirectional)


def _heads(projected: Value, count: int, widths: Ints) -> list[Value]:
    """Queries, keys and values, each as [batch, heads, length, depth]."""
    batch, length, total = projected.info.dims("NLC")
    widths = widths or (total // 3,) * 3
    if len(widths) != 3 or count < 1 or any(width < 1 or width % count for width in widths):
        raise ShapeError(f"cannot split widths {widths} into {count} heads")
    return [
        part.reshape((batch, length, count, width // count)).transpose((0, 2, 1, 3))
        for part, width in zip(parts_of(projected, 2, widths), widths, strict=True)
    ]


def _attend(
    op: Operator,
    heads: list[Value],
    past: Value | None,
    mask: Value | None,
    masked: float,
    score_bias: Value | None,
    scale: float,
    causal: bool,
) -> Results:
    q, k, v = heads
    if past is not None:
        k, v = op.add(Concat(axis=2), past[0], k), op.add(Concat(axis=2), past[1], v)
    if mask is not None:
        if q.info.dtype is DType.FLOAT16:  # It cannot hold the values that some files name.
            masked = max(masked, float(np.finfo(np.float16).min))
        added = op.select(_seen(op, mask, k), op.constant(0, q.info.dtype), masked)
        score_bias = added if score_bias is None else added + score_bias
    y = op.add(Attention(scale=scale or q.shape[3] ** -0.5, causal=causal), q, k, v, score_bias)
    batch, count, length, depth = y.shape
    y = y.transpose((0, 2, 1, 3)).reshape((batch, length, count * depth))
    if not op.wants(1):
        return [y]
    return [y, op.add(Concat(axis=0), with_new_axis(k, 0), with_new_axis(v, 0))]


def _seen(op: Operator, mask: Value, k: Value) -> Value:
    """Which keys count, as bools that broadcast to the scores."""
    if mask.info.rank in (2, 3):
        flags = op.compare("greater", mask, 0)
        return flags[:, None, None] if mask.info.rank == 2 else flags[:, None]
    batch, _, length, _ = k.shape
    if mask.info.rank != 1:
        raise ShapeError(f"a mask has 1, 2 or 3 axes, not the shape {mask.shape}")
    keys, limits = counting(op, length, 3, 4), op.cast(mask, DType.INT64)[:, None, None, None]
    if mask.shape[0] != 2 * batch and same(mask.shape[0], batch):
        return op.compare("less", keys, limits)
    if not same(mask.shape[0], 2 * batch):
        raise ShapeError(
            f"a mask for {batch} texts has their ends, and perhaps starts: {mask.info}"
        )
    ends, starts = limits[:batch], limits[batch:]
    return op.binary("and", op.compare("less", keys, ends), op.compare("less_equal", starts, keys))
