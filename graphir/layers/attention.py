"""Attention."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import (
    Arithmetic,
    broadcast_shapes,
    check_fits,
    check_real,
    check_same_type,
)
from graphir.layers.composing import cast, widen
from graphir.layers.reduction import Softmax
from graphir.tensor import TensorInfo

if TYPE_CHECKING:
    from graphir.graph import Value


@attrs.frozen(kw_only=True)
class Attention(Arithmetic):
    """softmax(scale * q @ transposed k + mask) @ v.

    The inputs are q [..., L, D], k [..., S, D] and v [..., S, E], whose leading axes broadcast.
    The optional mask is of the same type, and broadcasts to the scores [..., L, S]. A row that
    is masked whole with -inf gives NaN, as a softmax does.
    """

    scale: float

    def infer(
        self, q: TensorInfo, k: TensorInfo, v: TensorInfo, mask: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        check_real(q)
        check_same_type(q, k, v)
        matrices = min(q.rank, k.rank, v.rank) >= 2
        if not matrices or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
            raise ShapeError(
                "takes q [..., L, D], k [..., S, D] and v [..., S, E], "
                f"not {q.shape}, {k.shape} and {v.shape}"
            )
        batch = broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
        if mask is not None:
            check_same_type(q, mask)
            check_fits(mask.shape, (*batch, q.shape[-2], k.shape[-2]))
        return self.result(q, (*batch, q.shape[-2], v.shape[-1]))

    def decompose(self, q: Value, k: Value, v: Value, mask: Value | None = None) -> Value:
        keys = widen(k).transpose((*range(k.info.rank - 2), -1, -2))
        scores = (widen(q) @ keys) * self.scale
        if mask is not None:
            scores = scores + widen(mask)
        shares = q.graph.add(Softmax(axis=scores.info.rank - 1), scores)
        return cast(shares @ widen(v), q.info.dtype)
