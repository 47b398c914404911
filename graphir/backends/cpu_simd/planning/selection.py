"""Plans TopK as one kernel, which takes all its sizes as arguments."""

import math
from collections.abc import Sequence

import attrs

from graphir.backends.cpu_simd.kernels.selection import SelectionArguments, SelectionKernel
from graphir.backends.cpu_simd.native.calls import Call, Place, Task, when
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    Span,
    shared_out,
)
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.graph import Node
from graphir.kernel.casts import widen
from graphir.kernel.descriptions.sorting import ordered_keys
from graphir.kernel.formula import Formula, operand
from graphir.kernel.nest import Nest, copy
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import Layer, TopK
from graphir.tensor import DType

# The widest vector of any target.
_MOST_LANES = 16
_WINNER_CYCLES = 100


@attrs.frozen
class _Selection(Standalone):
    kernel: SelectionKernel
    views: Sequence[View]
    """The elements, the values and the indices: dense, with the axis last."""

    def tasks(self, threads: int) -> list[Task]:
        (*outer, length), k = self.views[0].shape, self.views[1].shape[-1]
        rows, capacity = math.prod(outer), 2 * k + _MOST_LANES
        shares = shared_out(Span(0, rows), rows * (length + k * _WINNER_CYCLES), threads)
        scratch = Place.of(View.new((2, capacity, 2), self.kernel.key.dtype, local=True))

        def call(share: Span) -> Call:
            places = (Place.of(view, share.start * view.shape[-1]) for view in self.views)
            words = *places, scratch, share.stop - share.start, length, k, capacity
            return Call(self.kernel, SelectionArguments._make(words))

        return [[when(k, [call(share)]) for share in shares]]


def lower_top_k(node: Node[Layer], storage: Storage) -> list[Nest | Standalone]:
    layer, (info,) = node.layer, (value.info for value in node.inputs)
    assert isinstance(layer, TopK)
    order = [*range(layer.axis), *range(layer.axis + 1, info.rank), layer.axis]
    given = [*map(storage.read, node.inputs), *map(storage.write, node.outputs)]
    if not given[1].size:
        return []
    views = [view.transpose(order) for view in given]
    dense = [view if view.is_dense else View.new(view.shape, view.dtype) for view in views]
    kernel = SelectionKernel(
        key=_key(info.dtype, layer.largest), dtype=info.dtype, index_type=layer.dtype
    )
    before = [] if dense[0] is views[0] else [copy(dense[0], views[0])]
    after = [copy(y, own) for y, own in zip(views[1:], dense[1:], strict=True) if y is not own]
    return [*before, _Selection(kernel, dense), *after]


def _key(dtype: DType, largest: bool) -> Formula:
    """A signed integer that is lowest for the best. Codes are in the order of their values."""
    key = ordered_keys(widen(operand(0, dtype)))
    if key.dtype in (DType.UINT32, DType.UINT64):
        signed = DType.INT32 if key.dtype is DType.UINT32 else DType.INT64
        key = (key ^ 1 << 8 * signed.itemsize - 1).bitcast(signed)
    key = key if key.dtype is DType.INT64 else key.cast(DType.INT32)
    return Formula.of(~key if largest else key)
