"""Gathers and scatters."""

from graphir.kernel.elementwise import binary
from graphir.kernel.script import Move, Script, TypedView, held
from graphir.kernel.storage import move
from graphir.kernel.views import View
from graphir.layers import Gather, GatherElements, GatherNd, ScatterElements, ScatterNd
from graphir.tensor import DType, Shape

_JOINS = {"max": "maximum", "min": "minimum"}
_LOGICAL_JOINS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def gather(script: Script, layer: Gather, y: TypedView, x: TypedView, indices: TypedView) -> None:
    axis, batch, strides = layer.axis, layer.batch_dims, x.view.strides
    before, after = strides[:axis], strides[axis + 1 :]
    source = x.view.with_layout(y.info.shape, (*before, *[0] * (indices.info.rank - batch), *after))
    picks = indices.view.insert_axes(indices.info.rank, len(after)).insert_axes(batch, axis - batch)
    script.store(y.view, script.load(source, _checked(picks, x.view, axis)))


def gather_elements(
    script: Script, layer: GatherElements, y: TypedView, x: TypedView, indices: TypedView
) -> None:
    source, moves = _elements(x.view, indices.view, layer.axis)
    script.store(y.view, script.load(source, *moves))


def gather_nd(
    script: Script, layer: GatherNd, y: TypedView, x: TypedView, indices: TypedView
) -> None:
    source, moves = _slices(x.view, indices.view, layer.batch_dims, y.info.shape)
    script.store(y.view, script.load(source, *moves))


def scatter(
    script: Script,
    layer: ScatterElements | ScatterNd,
    y: TypedView,
    x: TypedView,
    indices: TypedView,
    updates: TypedView,
) -> None:
    start, new = script.real(x), script.real(updates)
    if layer.reduction == "none" and x.info == y.info == updates.info.with_shape(y.info.shape):
        start, new = script.load(x.view), script.load(updates.view)
    whole = y.view if start.dtype is y.info.dtype else View.new(y.info.shape, start.dtype)
    if whole is y.view:
        script.nests += move(whole, x.view)
    else:
        script.store(whole, start)
    if isinstance(layer, ScatterElements):
        (places, moves), ordered = _elements(whole, indices.view, layer.axis), [layer.axis]
    else:
        places, moves = _slices(whole, indices.view, 0, updates.info.shape)
        ordered = list(range(indices.info.rank - 1))
    if layer.reduction != "none":
        joins = _LOGICAL_JOINS if new.dtype is DType.BOOL else _JOINS
        new = binary(joins.get(layer.reduction, layer.reduction), script.load(places, *moves), new)
    script.store(places, new, *moves, ordered=ordered)
    if whole is not y.view:
        script.store_real(y, script.load(whole), layer.rounding)


def _checked(indices: View, x: View, axis: int) -> Move:
    return Move(indices, x.strides[axis], x.shape[axis], checked=True)


def _elements(x: View, indices: View, axis: int) -> tuple[View, list[Move]]:
    return held(x, [axis], indices.shape), [_checked(indices, x, axis)]


def _slices(x: View, indices: View, batch: int, shape: Shape) -> tuple[View, list[Move]]:
    """The slices that the rows of indices name, which together have `shape`."""
    *rows, named = indices.shape
    rest = x.strides[batch + named :]
    start = x.with_layout(shape, (*x.strides[:batch], *[0] * (len(rows) - batch), *rest))
    columns = (
        indices.with_layout(rows, indices.strides[:-1], at * indices.strides[-1])
        for at in range(named)
    )
    return start, [
        _checked(column.insert_axes(len(rows), len(rest)), x, axis)
        for axis, column in enumerate(columns, start=batch)
    ]
