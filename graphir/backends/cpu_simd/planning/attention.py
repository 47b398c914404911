"""Plans attention: heads are read and written in place, and dealt to threads."""

import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.attention import (
    TILE_VECTORS,
    AttentionArguments,
    AttentionKernel,
    tile_rows,
)
from graphir.backends.cpu_simd.native.calls import Call, Place, Task
from graphir.backends.cpu_simd.planning.splitting import (
    chunks_per_thread,
    even_ranges,
    useful_threads,
)
from graphir.backends.cpu_simd.planning.standalone import Standalone
from graphir.backends.cpu_simd.target import Target
from graphir.graph import Node, Value
from graphir.kernel.nest import Nest, copy
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import Attention, Layer, Transpose
from graphir.multiples import ceil_div, round_up
from graphir.tensor import DType, Shape

_SOFTMAX_CYCLES = 8


@attrs.frozen
class Heads(Standalone):
    """The views are q, k, v, y and perhaps the mask. They have the same axes before the matrix,
    of which the last counts heads."""

    kernel: AttentionKernel
    views: Sequence[View]
    target: Target

    def tasks(self, threads: int) -> list[Task]:
        *batch, queries, depth = self.views[0].shape
        keys, width = self.views[2].shape[-2:]
        heads, lanes, height = math.prod(batch), self.target.lanes, tile_rows(self.target)
        cycles = heads * queries * keys / lanes * ((depth + width) / 2 + _SOFTMAX_CYCLES)
        threads = useful_threads(cycles, threads)
        shares = threads * chunks_per_thread(cycles, threads)
        padded = round_up(keys, TILE_VECTORS * lanes)
        sizes = padded * depth, keys * round_up(width, lanes), padded * height
        scratch = [Place.of(View.new((size,), local=True)) for size in sizes]
        # A head's queries are split only when heads are few, as each part packs the keys anew.
        tiles = even_ranges(range(ceil_div(queries, height)), ceil_div(threads, heads))
        parts = [range(queries)[part.start * height : part.stop * height] for part in tiles]
        return [
            [
                list(self._calls(share, part, scratch))
                for share in even_ranges(range(heads), shares)
                for part in parts
            ]
        ]

    def _calls(self, heads: range, queries: range, scratch: list[Place]) -> Iterator[Call]:
        *batch, keys, _ = self.views[1].shape
        while heads:
            index = [int(at) for at in np.unravel_index(heads.start, batch)]
            count = min(len(heads), batch[-1] - index[-1])
            words = [*AttentionArguments[int | Place](count, len(queries), keys, *scratch)]
            for position, view in enumerate(self.views):
                row = 0 if position in (1, 2) else queries.start
                start = sum(i * s for i, s in zip((*index, row), view.strides[:-1], strict=True))
                words += Place.of(view, start), *view.strides[-3:-1]
            yield Call(self.kernel, tuple(words))
            heads = heads[count:]


def is_fused_attention(node: Node[Layer]) -> bool:
    is_plain = isinstance(node.layer, Attention) and node.layer.is_plain(
        [x.info for x in node.inputs]
    )
    return is_plain and all(
        value.info.dtype is DType.FLOAT32 and value.info.size
        for value in (*node.inputs, node.output)
    )


def lower_attention(node: Node[Layer], storage: Storage, target: Target) -> list[Nest | Standalone]:
    assert isinstance(node.layer, Attention)
    q, k, v, *masks = map(storage.read, node.inputs)
    y, after = _result(node.output, storage)
    batch, work = y.shape[:-2] or (1,), []

    def with_dense_rows(view: View, length: int) -> View:
        if length > 1 and (view.shape[-1:] != (length,) or view.strides[-1] != 1):
            work.append(copy(dense := View.new((*view.shape[:-1], length)), view))
            return dense
        return view

    matrices = [*(with_dense_rows(each, each.shape[-1]) for each in (q, k, v)), y]
    views = [each.broadcast((*batch, *each.shape[-2:])) for each in matrices]
    scores = (*batch, q.shape[-2], k.shape[-2])
    views += [with_dense_rows(mask, scores[-1]).broadcast(scores) for mask in masks]
    kernel = AttentionKernel(
        depth=q.shape[-1],
        width=v.shape[-1],
        scale=node.layer.scale,
        mask=None if not masks else "per_query" if views[-1].strides[-2] else "shared",
    )
    return [*work, Heads(kernel, views, target), *after]


def _result(y: Value, storage: Storage) -> tuple[View, list[Nest]]:
    """Where to write y. If its heads are transposed next, they are written in that order."""
    user = y.sole_user
    if user and isinstance(user.layer, Transpose) and user.layer.perm[-1] == y.info.rank - 1:
        inverse: Shape = tuple(np.argsort(user.layer.perm).tolist())
        view = View.like(user.output.info).transpose(inverse)
        return view, storage.alias(y, view)
    return storage.write(y), []
