"""TopK, as a tournament: the best k of each group go on to the next round.

Within a group, an element's place is the number of those that beat it. That takes about
5 * n * k comparisons in all, which are vector code, and few nests. For a large k, Batcher's
bitonic network sorts the whole row instead, in about n * log(n) ** 2 / 2.
"""

import numpy as np

from graphir.kernel import functions as fn
from graphir.kernel.casts import limits
from graphir.kernel.descriptions.reduction import comparable
from graphir.kernel.formula import Expr, select
from graphir.kernel.script import Move, Script, TypedView, held
from graphir.kernel.views import View, row_major
from graphir.layers import TopK
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType

_SMALLEST_GROUP = 32
_MOST_BY_TOURNAMENT = 128


def top_k(script: Script, layer: TopK, y: TypedView, indices: TypedView, x: TypedView) -> None:
    axis, rank = layer.axis, x.info.rank
    to_last = [*range(axis), *range(axis + 1, rank), axis]
    rows = x.view.transpose(to_last)
    values = comparable(script, TypedView(rows, x.info.with_shape(rows.shape)))
    best = best_indices(script, values, rows.shape, layer.k, layer.largest)
    script.store(indices.view.transpose(to_last), script.load(best).cast(indices.info.dtype))
    script.store(y.view.transpose(to_last), pick_from_rows(script, rows, best))


def pick_from_rows(script: Script, rows: View, indices: View) -> Expr:
    """Elements along the last axis, by indices that are in range."""
    move = Move(indices, rows.strides[-1], rows.shape[-1])
    return script.load(held(rows, [len(rows.shape) - 1], indices.shape), move)


def best_indices(
    script: Script, values: Expr, shape: tuple[int, ...], k: int, largest: bool = True
) -> View:
    """The int32 indices of the best k values along the last axis of `shape`, the best first."""
    *outer, count = shape
    keys = ordered_keys(values) if largest else ~ordered_keys(values)
    indices = script.constant(np.arange(count), DType.INT32)
    if k > _MOST_BY_TOURNAMENT:
        return _sorted(script, keys, indices, outer, count).slice(-1, 0, k)
    while True:
        size = min(count, max(4 * k, _SMALLEST_GROUP))
        groups = ceil_div(count, size)
        # The filler has the lowest key and comes last, so it loses every tie.
        key_groups = _grouped(script, keys, outer, count, groups, size, limits(keys.dtype)[0])
        index_groups = _grouped(script, indices, outer, count, groups, size, 0)
        places = Move(_places(script, key_groups), 1, size)
        winners = _arranged(script, index_groups, places).slice(-1, 0, k)
        if groups == 1:
            return winners.with_layout((*outer, k), (*winners.strides[:-2], 1))
        count = groups * k
        keys = _in_one_row(script, _arranged(script, key_groups, places).slice(-1, 0, k))
        indices = _in_one_row(script, winners)


def ordered_keys(values: Expr) -> Expr:
    """Integers in the same order. The zeros are equal, and NaN is above all."""
    if not values.dtype.is_float:
        return values
    dtype = DType.INT32 if values.dtype is DType.FLOAT32 else DType.INT64
    size = abs(values).bitcast(dtype)
    return select(
        fn.is_nan(values), limits(dtype)[1], select(values.bitcast(dtype) < 0, -size, size)
    )


def _grouped(
    script: Script, expr: Expr, outer: list[int], count: int, groups: int, size: int, filler: float
) -> View:
    rows, shape = View.new((*outer, groups * size), expr.dtype), (*outer, groups, size)
    script.store(rows.slice(-1, 0, count), expr)
    script.store(rows.slice(-1, count, groups * size - count), script.constant(filler, expr.dtype))
    return rows.with_layout(shape, row_major(shape))


def _sorted(script: Script, keys: Expr, indices: Expr, outer: list[int], count: int) -> View:
    """The indices by falling key. The stages differ in data alone, so they share their code."""
    bits = (count - 1).bit_length()
    size, last = 1 << bits, len(outer)
    rows = [
        _grouped(script, expr, outer, count, 1, size, filler)
        for expr, filler in ((keys, limits(keys.dtype)[0]), (indices, count))
    ]
    rows = [row.with_layout((*outer, size), row_major((*outer, size))) for row in rows]
    positions = np.arange(size, dtype=np.int32)
    place = script.constant(positions, DType.INT32)
    partners = [Move(View.of(positions ^ 1 << bit), 1, size) for bit in range(bits)]
    for run in range(1, bits + 1):
        for bit in reversed(range(run)):
            ours = [script.load(row) for row in rows]
            theirs = [script.load(held(row, [last], row.shape), partners[bit]) for row in rows]
            leads = (ours[0] > theirs[0]) | (ours[0].equals(theirs[0]) & (ours[1] < theirs[1]))
            is_first, falls = (
                (place & script.constant(1 << each, DType.INT32)).equals(0) for each in (bit, run)
            )
            stays = leads ^ is_first ^ falls
            rows = [script.keep(select(stays, *pair)) for pair in zip(ours, theirs, strict=True)]
    return rows[1]


def _places(script: Script, keys: View) -> View:
    """For each key, how many of its group are higher, or equal and earlier."""
    rank, positions = len(keys.shape), np.arange(keys.shape[-1])
    ours, theirs = (script.load(keys.insert_axes(axis)) for axis in (rank, rank - 1))
    earlier = script.constant(positions, DType.INT32) < script.constant(
        positions[:, None], DType.INT32
    )
    beats = (theirs > ours) | (theirs.equals(ours) & earlier)
    places = View.new(keys.shape, DType.INT32)
    script.reduce("sum", [rank], beats.cast(DType.INT32), into=places.insert_axes(rank))
    return places


def _arranged(script: Script, groups: View, places: Move) -> View:
    arranged = View.new(groups.shape, groups.dtype)
    script.store(held(arranged, [len(groups.shape) - 1], groups.shape), script.load(groups), places)
    return arranged


def _in_one_row(script: Script, groups: View) -> Expr:
    *outer, count, size = groups.shape
    row = View.new((*outer, count * size), groups.dtype)
    script.store(row.with_layout(groups.shape, row_major(groups.shape)), script.load(groups))
    return script.load(row)
