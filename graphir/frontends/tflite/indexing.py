"""Operators that pick or place elements by indices."""

import math

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.shapes import relabelled, stood_along, with_new_axis
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.frontends.tflite.generating import filled, positions
from graphir.frontends.tflite.products import symmetric
from graphir.frontends.unique import distinct_rows
from graphir.graph import Value
from graphir.graph.selecting import coordinates, true_positions
from graphir.layers import (
    Binary,
    BroadcastTo,
    Cast,
    Clip,
    Compare,
    Gather,
    GatherElements,
    GatherNd,
    Pad,
    Reduce,
    ScatterNd,
    Select,
)
from graphir.layers.composing import cast
from graphir.layers.indexing import ScatterReduction, check_indices
from graphir.sizes import at_least, same_shape, smaller
from graphir.tensor import DType, Shape

_SEGMENT_REDUCTIONS: dict[str, ScatterReduction] = {
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
}


def _indices(op: Operator, slot: int) -> Value:
    check_indices(op.input(slot).info)
    return op.input(slot)


@converts("GATHER")
def gather(op: Operator) -> Value:
    x, indices, batch = op.input(0), op.input(1), op.option("batch_dims")
    batch += indices.info.rank if batch < 0 else 0
    return op.add(Gather(axis=x.info.axis(op.option("axis")), batch_dims=batch), x, indices)


@converts("GATHER_ND")
def gather_nd(op: Operator) -> Value:
    return op.add(GatherNd(), op.input(0), op.input(1))


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(op: Operator) -> Value:
    indices, table, dtype = op.input(0), op.input(1), op.output().dtype
    quantization = table.info.quantization
    if quantization is None or not dtype.is_float:
        return op.add(Gather(axis=0), table, indices)
    # Only the rows that are picked become floats, so the table stays small.
    table = symmetric(op, table)
    codes = op.add(Gather(axis=0), relabelled(table, None), indices)
    scales = op.graph.constant(quantization.broadcast(table.info.rank)[0].astype(dtype))
    if quantization.axis == 0:
        scales = op.add(Gather(axis=0), scales, indices)
    return op.add(Cast(dtype=dtype), codes) * scales


@converts("SCATTER_ND")
def scatter_nd(op: Operator) -> Value:
    # LiteRT sums the stored numbers, quantized or not.
    updates = relabelled(op.input(1), None)
    layer = ScatterNd(reduction="max" if updates.info.dtype is DType.BOOL else "add")
    return op.add(layer, filled(op, updates.info, op.sizes(2)), op.input(0), updates)


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(op: Operator) -> Value:
    indices = op.input(0)
    if indices.info.rank < 2:
        indices = indices.reshape((indices.info.size, 1))
    background = op.add(BroadcastTo(shape=op.sizes(1)), op.input(3).reshape(()))
    values = op.add(BroadcastTo(shape=indices.shape[:1]), op.input(2))
    return op.add(ScatterNd(), background, indices, values)


@converts("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(op: Operator) -> Value:
    x, update, start = op.input(0), op.input(1), _indices(op, 2)
    room = [n - size for n, size in zip(x.shape, update.shape, strict=False)]
    if not x.info.rank == update.info.rank == start.info.size or not all(
        at_least(n, 0) for n in room
    ):
        raise ShapeError(f"cannot place {update.shape} in {x.shape} at a start of {start.shape}")
    # Trailing axes that the update fills need no indices.
    named = max((axis + 1 for axis, spare in enumerate(room) if spare), default=0)
    if not named:
        return update
    start = op.add(Clip(), op.add(Cast(dtype=DType.INT64), start.reshape((-1,))[:named]))
    start = op.add(Binary(function="minimum"), *op.graph.operands(start, room[:named], like=start))
    places = update.shape[:named]
    grid = coordinates(positions(op, math.prod(places), DType.INT64), places, axis=1).reshape(
        (*places, named)
    )
    return op.add(ScatterNd(), x, start + grid, update)


def _segments(op: Operator, count: int, reduction: ScatterReduction) -> Value:
    x, ids = op.input(0), _indices(op, 1)
    if not at_least(count, 0) or x.info.dtype is DType.BOOL:
        raise ShapeError(f"cannot reduce {x.info} to {count} segments")
    limits = np.finfo(np.float32) if x.info.dtype.is_float else np.iinfo(x.info.dtype.numpy)
    neutral = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    # Elements with a negative id fall into an extra first row, which is dropped.
    rows = (op.add(Clip(low=-1), ids) + 1).reshape((*ids.shape, 1))
    start = filled(op, x.info, (count + 1, *x.shape[ids.info.rank :]), float(neutral))
    return op.add(ScatterNd(reduction=reduction), start, rows, x)[1:]


@converts(*_SEGMENT_REDUCTIONS)
def unsorted_segments(op: Operator) -> Value:
    return _segments(op, op.size(2), _SEGMENT_REDUCTIONS[op.kind])


@converts("SEGMENT_SUM")
def segment_sum(op: Operator) -> Value:
    ids = _indices(op, 1)
    last = op.add(Reduce(function="max", axes=tuple(range(ids.info.rank))), ids)
    return _segments(op, op.conversion.arithmetic.count(op.add(Clip(low=-1), last) + 1), "add")


@converts("ONE_HOT")
def one_hot(op: Operator) -> Value:
    indices = _indices(op, 0)
    rank = indices.info.rank + 1
    axis = indices.info.with_shape((1,) * rank).axis(op.option("axis"))
    classes = stood_along(positions(op, op.size(1), indices.info.dtype), axis, rank)
    spread = with_new_axis(indices, axis)
    hot = op.add(Compare(function="equal"), spread, classes)
    return op.add(Select(), hot, op.input(2).reshape(()), op.input(3).reshape(()))


@converts("REVERSE_SEQUENCE")
def reverse_sequence(op: Operator) -> Value:
    x, lengths = op.input(0), _indices(op, 1)
    time, batch = x.info.axis(op.option("seq_dim")), x.info.axis(op.option("batch_dim"))
    if time == batch or not same_shape(lengths.shape, (x.shape[batch],)):
        raise ShapeError(f"lengths {lengths.shape} do not fit axes {batch}, {time} of {x.shape}")
    steps = stood_along(positions(op, x.shape[time], lengths.info.dtype), time, x.info.rank)
    lengths = stood_along(lengths, batch, x.info.rank)
    inside = op.add(Compare(function="less"), steps, lengths)
    sources = op.add(Select(), inside, lengths - 1 - steps, steps)
    return op.add(GatherElements(axis=time), x, op.add(BroadcastTo(shape=x.shape), sources))


def _with_diagonal(op: Operator, matrices: Value, diagonals: Value) -> Value:
    batch: Shape = matrices.shape[:-2]
    length = smaller(*matrices.shape[-2:] or (0,))
    if matrices.info.rank < 2 or not same_shape(diagonals.shape, (*batch, length)):
        raise ShapeError(f"diagonals {diagonals.shape} do not fit matrices {matrices.shape}")
    rows, columns = (positions(op, n, DType.INT32) for n in matrices.shape[-2:])
    on_diagonal = op.add(Compare(function="equal"), stood_along(rows, 0, 2), columns)
    padding = (*[(0, 0)] * len(batch), (0, rows.info.size - length))
    return op.add(
        Select(), on_diagonal, op.add(Pad(padding=padding), diagonals)[..., None], matrices
    )


@converts("MATRIX_SET_DIAG")
def matrix_set_diag(op: Operator) -> Value:
    return _with_diagonal(op, op.input(0), op.input(1))


@converts("MATRIX_DIAG")
def matrix_diag(op: Operator) -> Value:
    x = op.input()
    return _with_diagonal(op, filled(op, x.info, (*x.shape, *x.shape[-1:])), x)


@converts("WHERE")
def where(op: Operator) -> Value:
    mask = cast(relabelled(op.input(), None), DType.BOOL)
    found = true_positions(mask, op.conversion.arithmetic.count)
    indices = coordinates(found, mask.shape, axis=1) if mask.shape else found[:, None][:, :0]
    return cast(indices, op.output().dtype)


@converts("UNIQUE")
def unique(op: Operator) -> tuple[Value, Value]:
    x = op.input()
    x.info.dims("N")
    found = distinct_rows(relabelled(x, None)[:, None], False, op.conversion.arithmetic.count)
    return op.add(Gather(axis=0), x, found.firsts), cast(found.inverse, op.output(1).dtype)


@converts("BUCKETIZE")
def bucketize(op: Operator) -> Value:
    x = op.input()
    x = op.add(Cast(dtype=DType.FLOAT64 if x.info.dtype is DType.FLOAT64 else DType.FLOAT32), x)
    boundaries = op.graph.constant(np.array(op.option("boundaries", ()), x.info.dtype))
    reached = op.add(Compare(function="greater_equal"), x[..., None], boundaries)
    count = Reduce(function="sum", axes=(x.info.rank,))
    return op.add(count, op.add(Cast(dtype=DType.INT32), reached))
