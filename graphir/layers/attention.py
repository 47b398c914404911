"""Attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, TypeVar

import attrs
import numpy as np

from graphir.errors import GraphError, ShapeError
from graphir.layers.base import (
    Arithmetic,
    broadcast_shapes,
    check_fits,
    check_real,
    check_same_type,
    one_of,
    positive,
)
from graphir.layers.composing import cast, unary, widen
from graphir.layers.elementwise import Compare, Comparison, Select
from graphir.layers.reduction import Softmax, reduce_keeping_dims
from graphir.layers.sizing import Range
from graphir.layers.wiring import Circuit, Wire
from graphir.sizes import is_open, same
from graphir.tensor import DType, Shape, TensorInfo

T = TypeVar("T")

Blind: TypeAlias = Literal["nan", "zeros", "mean"]


@attrs.frozen(kw_only=True)
class Attention(Arithmetic):
    """softmax(scale * q @ transposed k + mask) @ v.

    The inputs are q [..., L, D], k [..., S, D] and v [..., S, E], whose leading axes broadcast.
    Either or both of these may follow:

    - A mask that broadcasts to the scores [..., L, S]. Floats of any width are added to them,
      and bools are true for the keys that are seen.
    - Lengths: plain integers that broadcast to [..., L, 1]. A query sees only so many keys.

    Quantized tensors take a mask of their own type, and nothing else but `scale`.
    """

    scale: float
    group_size: int = attrs.field(default=1, validator=positive)
    """So many neighbouring heads of q, along axis -3, share one head of k and of v."""
    causal: bool = False
    """The last query sees all the keys (or its length), and each one before it sees one fewer."""
    window: int | None = attrs.field(default=None, validator=attrs.validators.optional(positive))
    """Of the keys that `causal` and the lengths leave to a query, it sees only the last so many."""
    softcap: float | None = None
    """Before the mask, a score s becomes softcap * tanh(s / softcap)."""
    blind: Blind = attrs.field(default="nan", validator=one_of(Blind))
    """What a query gives whose keys are all hidden, or masked with -inf: NaN as a softmax does,
    zeros, or the mean of the values, as if the mask were a huge finite number."""

    def __attrs_post_init__(self) -> None:
        if self.softcap is not None and not 0 < self.softcap < math.inf:
            raise GraphError(f"softcap must be positive and finite, not {self.softcap}")

    def infer(
        self,
        q: TensorInfo,
        k: TensorInfo,
        v: TensorInfo,
        mask: TensorInfo | None = None,
        lengths: TensorInfo | None = None,
    ) -> tuple[TensorInfo]:
        check_real(q)
        check_same_type(q, k, v)
        matrices = min(q.rank, k.rank, v.rank) >= 2
        if not matrices or not (same(q.shape[-1], k.shape[-1]) and same(k.shape[-2], v.shape[-2])):
            raise ShapeError(
                "takes q [..., L, D], k [..., S, D] and v [..., S, E], "
                f"not {q.shape}, {k.shape} and {v.shape}"
            )
        batch = broadcast_shapes(q.shape[:-2], self._repeated(q, k), self._repeated(q, v))
        limits = [x for x in (mask, lengths) if x is not None]
        mask, lengths = mask_and_lengths(limits, lambda info: info)
        if mask is not None:
            if mask.quantization or q.quantization:
                check_same_type(q, mask)
            check_fits(mask.shape, (*batch, q.shape[-2], k.shape[-2]))
        if lengths is not None:
            check_fits(lengths.shape, (*batch, q.shape[-2], 1))
        if q.quantization and not self.is_plain((q, k, v, *limits)):
            raise ShapeError(f"takes only a scale and a mask with quantized tensors such as {q}")
        return self.result(q, (*batch, q.shape[-2], v.shape[-1]))

    def _repeated(self, q: TensorInfo, x: TensorInfo) -> Shape:
        """The leading axes of k or v, with a head for each of q's."""
        if self.group_size == 1:
            return x.shape[:-2]
        if min(q.rank, x.rank) < 3 or not same(q.shape[-3], x.shape[-3] * self.group_size):
            raise ShapeError(
                f"q {q.shape} must have {self.group_size} heads, along axis -3, "
                f"for each of {x.shape}"
            )
        return (*x.shape[:-3], q.shape[-3])

    def is_plain(self, inputs: Sequence[TensorInfo]) -> bool:
        """Whether there is only a scale, and perhaps a mask of q's type. Attention that is not
        plain decomposes into attention that is, unless it has a softcap."""
        q, _, _, *limits = inputs
        bare = Attention(scale=self.scale, quantization=self.quantization, rounding=self.rounding)
        return self == bare and all(x.dtype is q.dtype and not _counts(x) for x in limits)

    def decompose(self, q: Wire, k: Wire, v: Wire, *limits: Wire) -> Wire:
        dtype = q.info.dtype
        is_plain = self.is_plain([x.info for x in (q, k, v, *limits)])
        q, k, v = map(widen, (q, k, v))
        bias = self._bias(q, k, *mask_and_lengths(limits, lambda x: x.info))
        if is_plain:
            return cast(self._spelt_out(q, k, v, bias), dtype)
        if self.group_size > 1:
            q, bias = _in_groups(q, self.group_size), bias and _in_groups(bias, self.group_size)
            k, v = _in_groups(k, 1), _in_groups(v, 1)
        y = self._attend(q, k, v, bias)
        if self.group_size > 1:
            y = y.reshape((*y.shape[:-4], y.shape[-4] * self.group_size, *y.shape[-2:]))
        return cast(y, dtype)

    def _bias(self, q: Wire, k: Wire, mask: Wire | None, lengths: Wire | None) -> Wire | None:
        """All that hides keys, as one term of the scores."""
        zero = q.graph.constant(np.zeros((), q.info.dtype))
        if mask is not None:
            is_bool = mask.info.dtype is DType.BOOL
            mask = _select(mask, zero, -math.inf) if is_bool else cast(mask, q.info.dtype)
        if lengths is None and not self.causal and self.window is None:
            return mask
        queries, keys = q.shape[-2], k.shape[-2]
        ends = q.graph.size_tensor(keys) if lengths is None else cast(lengths, DType.INT64)
        if self.causal:
            ends = ends + _counting(q.graph, 1 - queries, queries).reshape((queries, 1))
        places = _counting(q.graph, 0, keys)
        mask = _select(_compare("less", places, ends), mask or zero, -math.inf)
        if self.window is not None:
            mask = _select(_compare("greater_equal", places, ends - self.window), mask, -math.inf)
        return mask

    def _attend(self, q: Wire, k: Wire, v: Wire, bias: Wire | None) -> Wire:
        sees = None
        if bias is not None and self.blind != "nan":
            best = reduce_keeping_dims("max", bias, (bias.info.rank - 1,)) if bias.shape else bias
            sees = _compare("not_equal", best, -math.inf)
            if self.blind == "mean":
                q, bias = _select(sees, q, 0), _select(sees, bias, 0)
        if self.softcap is None:
            y = q.graph.add(Attention(scale=self.scale), q, k, v, *filter(None, [bias]))
        else:
            y = self._spelt_out(q, k, v, bias)
        return _select(sees, y, 0) if sees and self.blind == "zeros" else y

    def _spelt_out(self, q: Wire, k: Wire, v: Wire, bias: Wire | None) -> Wire:
        scores = (q @ k.transpose((*range(k.info.rank - 2), -1, -2))) * self.scale
        if self.softcap is not None:
            scores = unary("tanh", scores / self.softcap) * self.softcap
        if bias is not None:
            scores = scores + bias
        return q.graph.add(Softmax(axis=scores.info.rank - 1), scores) @ v


def mask_and_lengths(
    limits: Sequence[T], info_of: Callable[[T], TensorInfo]
) -> tuple[T | None, T | None]:
    """Tells apart the inputs of an Attention that follow q, k and v."""
    masks = list(limits)
    lengths = masks.pop() if masks and _counts(info_of(masks[-1])) else None
    if len(masks) > 1 or any(_counts(info_of(mask)) for mask in masks):
        found = " and ".join(str(info_of(x)) for x in limits)
        raise ShapeError(f"takes a mask and then integer lengths after q, k and v, not {found}")
    return (masks[0] if masks else None), lengths


def _counts(x: TensorInfo) -> bool:
    return x.dtype.is_integer and x.quantization is None


def _in_groups(x: Wire, size: int) -> Wire:
    """[..., H, M, N] as [..., H / size, size, M, N]. One head stays one, for all."""
    if x.info.rank < 3:
        return x
    *batch, heads, rows, columns = x.shape
    return x.reshape((*batch, *((1, 1) if heads == 1 else (heads // size, size)), rows, columns))


def _counting(graph: Circuit[Wire], start: int, count: int) -> Wire:
    layer = Range(start=start, count=count)
    return graph.add(layer) if is_open(start, count) else graph.constant(layer.numbers())


def _compare(function: Comparison, x: Wire, y: Wire | float) -> Wire:
    return x.graph.add(Compare(function=function), *x.graph.operands(x, y, like=x))


def _select(condition: Wire, x: Wire, otherwise: float) -> Wire:
    return x.graph.add(Select(), condition, *x.graph.operands(x, otherwise, like=x))
