"""Rotary embedding: the standard's, and ONNX Runtime's."""

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Operator, converts
from graphir.frontends.onnx.heads import as_heads, joined_heads, refuse
from graphir.frontends.onnx.indexing import counting
from graphir.graph import Value
from graphir.layers import Concat, Gather
from graphir.layers.composing import widen
from graphir.passes.rotary import rotated
from graphir.tensor import DType


@converts("RotaryEmbedding", since=23)
def rotary_embedding(
    op: Operator,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = as_heads(x, num_heads)
    features = rotary_embedding_dim or heads.shape[3]
    if features != 2 * cos.shape[-1]:
        raise ShapeError(f"turns {features} features, but the table of cosines is {cos.shape}")
    if positions is not None:
        cos, sin = (op.add(Gather(axis=0), table, positions) for table in (cos, sin))
    y = turn_heads(op, heads, cos, sin, interleaved)
    return y if x.info.rank == 4 else joined_heads(y)


@converts("com.microsoft.RotaryEmbedding")
def microsoft_rotary_embedding(
    op: Operator,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: bool = False,
    is_packed_batching: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    refuse("attribute", is_packed_batching=is_packed_batching, scale=scale != 1)
    _, pairs = cos.info.dims("NC")
    if not rotary_embedding_dim and x.info.rank == 3 and pairs:
        num_heads = x.shape[2] // (2 * pairs)
    if positions.info.rank < 2:
        steps = counting(op, x.shape[-2], 1, 2)
        positions = op.cast(positions, DType.INT64).reshape((1, 1)) + steps
    if rotary_embedding_dim:
        cos, sin = (table[:, : rotary_embedding_dim // 2] for table in (cos, sin))
    return rotary_embedding(
        op,
        x,
        cos,
        sin,
        positions,
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )


def turn_heads(op: Operator, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turns the first features of x [N, H, L, D], by angles [N, L, pairs]."""
    features = 2 * cos.info.dims("NLC")[2]
    if not 0 < features <= x.shape[3] or sin.shape != cos.shape:
        raise ShapeError(f"cosines {cos.shape} and sines {sin.shape} do not fit heads {x.shape}")
    y = rotated(widen(x[..., :features]), widen(cos[:, None]), widen(sin[:, None]), interleaved)
    y = op.cast(y, x.info.dtype)
    return y if features == x.shape[3] else op.add(Concat(axis=3), y, x[..., features:])
