"""Plans attention: heads are read and written in place, and dealt to threads."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.amx.attention import AmxAttentionKernel
from graphir.backends.cpu_simd.kernels.amx.planes import TERMS
from graphir.backends.cpu_simd.kernels.attention.few import FewRowsKernel, JoinKernel, partial_size
from graphir.backends.cpu_simd.kernels.attention.heads import Arguments, AttentionKernel
from graphir.backends.cpu_simd.kernels.attention.many import TILE_VECTORS, ManyRowsKernel
from graphir.backends.cpu_simd.kernels.formulas import element_type
from graphir.backends.cpu_simd.native.amx import has_amx
from graphir.backends.cpu_simd.native.calls import Call, Place, Task
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    chunks_per_thread,
    useful_threads,
)
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.backends.cpu_simd.target import Target
from graphir.graph import Node, Value
from graphir.kernel.casts import convert
from graphir.kernel.formula import operand
from graphir.kernel.nest import Nest, compute
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import Attention, Layer, Transpose
from graphir.layers.attention import mask_and_lengths
from graphir.sizes import is_open, is_positive, larger, smaller, typical
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType, Shape

_TYPES = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)
_SOFTMAX_CYCLES = 8
# With few rows, a head's keys are cut into pieces of at least so many, and into at most so many.
_PIECE_KEYS, _MOST_PIECES = 128, 16
_MOST_TOGETHER = 4


@attrs.frozen
class Heads(Standalone):
    """The views are q, k, v, y, and then any mask and lengths. They have the same leading axes,
    of which the last two count the heads of keys and the heads of a group."""

    settings: dict[str, Any]
    """The fields of an AttentionKernel."""
    views: Sequence[View]
    target: Target
    dynamic: bool
    """Whether other lengths will follow, which must need no new code."""
    in_bfloat16: bool
    """Whether the products may round their factors to that type."""

    def tasks(self, threads: int) -> list[Task]:
        *batch, group, queries, depth = self.views[0].shape
        keys, width = self.views[2].shape[-2:]
        heads, rows, lanes = math.prod(batch), group * queries, self.target.lanes
        scores = typical(heads * keys) * max(typical(rows), lanes // 2)
        cycles = scores / lanes * ((depth + width) / 2 + _SOFTMAX_CYCLES)
        threads = useful_threads(cycles, threads)
        shares = threads * chunks_per_thread(cycles, threads)
        # One of the two counts is 0, and which can change from call to call.
        has_many = is_positive(rows - lanes // 2)
        tiles = has_many * ceil_div(rows, TILE_VECTORS * lanes)
        stretches = (1 - has_many) * larger(1, smaller(keys // _PIECE_KEYS, _MOST_PIECES))
        suits_amx = self.in_bfloat16 and has_amx(self.target) and not depth % TERMS + width % TERMS
        many = (AmxAttentionKernel if suits_amx else ManyRowsKernel)(**self.settings)
        few = FewRowsKernel(together=self._heads_together(), **self.settings)
        tile = View.new((many.scratch_size(self.target),), local=True)
        partials = View.new((heads * stretches * rows * partial_size(width, lanes),))
        ways = [(many, tiles, tile), (few, stretches, partials)]
        ways = [way for way in ways if way[1] != 0 or self.dynamic]
        chunks: Task = [
            [self._call(*way, share, shares) for way in ways] for share in range(shares)
        ]
        if not any(kernel is few for kernel, _, _ in ways):
            return [chunks]
        return [chunks, [[self._call(JoinKernel(**self.settings), stretches, partials, 0, 1)]]]

    def _heads_together(self) -> int:
        if self.settings["has_lengths"] and self.views[-1].strides[-3] != 0:
            return 1
        group = self.views[0].shape[-3]
        return max(count for count in range(1, _MOST_TOGETHER + 1) if group % count == 0)

    def _call(
        self, kernel: AttentionKernel, pieces: int, scratch: View, share: int, shares: int
    ) -> Call:
        *batch, group, queries, _ = self.views[0].shape
        first, stop = (math.prod(batch) * pieces * (share + n) // shares for n in (0, 1))
        keys, place = self.views[1].shape[-2], Place.of(scratch)
        words = [*Arguments[int | Place](first, stop, pieces, group, queries, keys, place), *batch]
        for view in self.views:
            words += Place.of(view), *view.strides[:-1]
        return Call(kernel, tuple(words))


def is_fused_attention(node: Node[Layer]) -> bool:
    if not isinstance(node.layer, Attention) or node.output.info.dtype not in _TYPES:
        return False
    return all(x.shape[-1] != 0 and not is_open(x.shape[-1]) for x in node.inputs[:3])


def lower_attention(
    node: Node[Layer], storage: Storage, target: Target, dynamic: bool, in_bfloat16: bool
) -> list[Nest | Standalone]:
    layer, before = node.layer, []
    assert isinstance(layer, Attention)

    def readable(x: Value, dtype: DType, length: int) -> View:
        """x in that type, with dense rows of that length."""
        view = storage.read(x)
        is_dense = length == 1 or (view.shape[-1:] not in ((), (1,)) and view.strides[-1] == 1)
        if is_dense and view.dtype is dtype:
            return view
        before.append(_converted(dense := View.new((*view.shape[:-1], length), dtype), view))
        return dense

    q = readable(node.inputs[0], DType.FLOAT32, node.inputs[0].shape[-1])
    k, v = (readable(x, x.info.dtype, x.shape[-1]) for x in node.inputs[1:3])
    y, after = _result(node.output, storage)
    mask, lengths = mask_and_lengths(node.inputs[3:], lambda x: x.info)
    batch, (queries, keys) = y.shape[:-2] or (1,), (q.shape[-2], k.shape[-2])
    by_query = [each.broadcast((*batch, *each.shape[-2:])) for each in (q, y)]
    if mask is not None:
        dtype = DType.BOOL if mask.info.dtype is DType.BOOL else DType.FLOAT32
        by_query.append(readable(mask, dtype, keys).broadcast((*batch, queries, keys)))
    if lengths is not None:
        by_query.append(readable(lengths, DType.INT64, 1).broadcast((*batch, queries, 1)))
    has_one_head = all(each.shape[-3:-2] in ((), (1,)) for each in (k, v))
    heads = 1 if has_one_head else batch[-1] // layer.group_size
    group = batch[-1] if has_one_head else layer.group_size
    q, y, *limits = (_in_groups(each, heads, group) for each in by_query)
    k, v = (
        x.broadcast((*batch[:-1], heads, *x.shape[-2:])).insert_axes(len(batch)) for x in (k, v)
    )
    rows = zip(limits[0].shape[-3:-1], limits[0].strides[-3:-1], strict=True) if mask else None
    settings = {
        **{
            name: getattr(layer, name) for name in ("scale", "softcap", "causal", "window", "blind")
        },
        "axes": len(batch),
        "depth": q.shape[-1],
        "width": v.shape[-1],
        "stored": k.dtype,
        "mask": None if mask is None else element_type(limits[0].dtype),
        "shares_mask": rows is not None and all(size == 1 or step == 0 for size, step in rows),
        "has_lengths": lengths is not None,
    }
    may_round = in_bfloat16 and k.dtype is not DType.FLOAT16
    return [*before, Heads(settings, (q, k, v, y, *limits), target, dynamic, may_round), *after]


def _in_groups(x: View, heads: int, group: int) -> View:
    """[..., heads * group, M, N] as [..., heads, group, M, N]."""
    *outer, step, row_step, column_step = x.strides
    shape = (*x.shape[:-3], heads, group, *x.shape[-2:])
    return x.with_layout(shape, (*outer, step * group, step, row_step, column_step))


def _converted(to: View, source: View) -> Nest:
    return compute(to, convert(operand(0, source.dtype), to.dtype), source)


def _result(y: Value, storage: Storage) -> tuple[View, list[Nest]]:
    """Where to write y. If its heads are transposed next, they are written in that order."""
    if y.info.dtype is not DType.FLOAT32:
        return (wide := View.new(y.shape)), [_converted(storage.write(y), wide)]
    user = y.sole_user
    if user and isinstance(user.layer, Transpose) and user.layer.perm[-1] == y.info.rank - 1:
        inverse: Shape = tuple(np.argsort(user.layer.perm).tolist())
        view = View.like(user.output.info).transpose(inverse)
        return view, storage.alias(y, view)
    return storage.write(y), []
