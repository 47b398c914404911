"""Element-wise, reduction and data-movement layers, described once as nests."""

from collections.abc import Sequence

import attrs
import numpy as np

from graphir.graph import Node
from graphir.kernel import functions as fn
from graphir.kernel.elementwise import elementwise_expression
from graphir.kernel.formula import identity, operand, select
from graphir.kernel.fusion import as_fused
from graphir.kernel.nest import Lookup, Nest, compute, copy, reduce
from graphir.kernel.storage import Storage, interior, move, split
from graphir.kernel.views import View
from graphir.layers import (
    ArgReduce,
    BroadcastTo,
    Concat,
    Elementwise,
    Gather,
    Layer,
    Pad,
    Reduce,
    Reshape,
    Resize,
    Slice,
    Softmax,
    Tile,
    Transpose,
)
from graphir.tensor import Array, DType

_MOST_TAPS = 8


def why_not_described(node: Node[Layer]) -> str | None:
    """None if `describe` can express the node; else the reason."""
    layer, x = node.layer, node.inputs[0].info
    infos = [value.info for value in (*node.inputs, *node.outputs)]
    quantized = any(info.quantization for info in infos)
    match layer:
        case Reshape() | Transpose() | Slice() | BroadcastTo() | Tile():
            return None
        case Gather(axis=axis):
            return None if x.shape[axis] else "cannot gather from an empty axis"
        case Concat() if len({info.quantization for info in infos}) == 1:
            return None
        case Resize(roi=roi) if roi is not None:
            return "does not resize a region of interest"
        case Resize(method="nearest") if infos[-1].quantization == x.quantization:
            return None
        case Pad() if not quantized:
            return None
        case Elementwise() if elementwise_expression(node) is not None:
            return None
        case Elementwise() if all(info.dtype is DType.FLOAT32 for info in infos):
            return f"has no formula for {layer.kind}"
        case Elementwise() | Concat() | Pad() | Resize() | Reduce() | ArgReduce() | Softmax():
            if isinstance(layer, Elementwise) or x.dtype is not DType.FLOAT32:
                found = next(info for info in infos if info.dtype is not DType.FLOAT32)
                return f"computes in float32, not {found.dtype}"
        case _:
            return f"has no kernel for {layer.kind}"
    if isinstance(layer, ArgReduce) and x.shape[layer.axis] > 2**24:
        return f"counts indices in float32, which cannot hold {x.shape[layer.axis]:,}"
    if isinstance(layer, Resize) and layer.antialias and infos[-1].size:
        widths = [layer.taps(a, x.shape[a])[0].shape[1] for a in layer.resampled_axes(x.shape)]
        if max(widths, default=0) > _MOST_TAPS:
            return f"resizes with up to {_MOST_TAPS} taps, not {max(widths)}"
    return None


def describe(node: Node[Layer], storage: Storage) -> list[Nest]:
    """The nests that compute a node, in order. There are none where a view will do."""
    xs = [storage.read(value) for value in node.inputs]
    x, result = xs[0], node.output
    match node.layer:
        case Reshape(shape=shape):
            nests, view = reshaped(x, shape)
            return nests + storage.alias(result, view)
        case Transpose(perm=perm):
            return storage.alias(result, x.transpose(perm))
        case BroadcastTo(shape=shape):
            return storage.alias(result, x.broadcast(shape))
        case Slice(starts=starts, sizes=sizes, steps=steps):
            for axis, part in enumerate(zip(starts, sizes, steps, strict=True)):
                x = x.slice(axis, *part)
            return storage.alias(result, x)
    y = storage.write(result)
    match node.layer:
        case Concat(axis=axis):
            parts = zip(split(y, axis, [each.shape[axis] for each in xs]), xs, strict=True)
            return [nest for part, source in parts for nest in move(part, source)]
        case Pad(mode="constant", padding=padding, value=value):
            return surround(y, x, padding, value)
        case Pad(padding=padding, mode=mode):
            axes = [axis for axis, pair in enumerate(padding) if any(pair)]
            return [_pick(y, x, {a: np.pad(np.arange(x.shape[a]), padding[a], mode) for a in axes})]
        case Tile(repeats=repeats):
            return [_tile(y, x, repeats)]
        case Gather() as layer:
            return [_gather(layer, y, x, xs[1])]
        case Resize() as layer:
            return _resize(layer, y, x)
        case Reduce(function=function, axes=axes, keep_dims=keep_dims):
            return [reduce(y if keep_dims else _restore_axes(y, axes), function, axes, x)]
        case ArgReduce() as layer:
            return _arg_reduce(layer, y, x)
        case Softmax() as layer:
            return _softmax(layer, y, x)
    return [compute(y, as_fused(node).formula, *xs)]


def reshaped(x: View, shape: tuple[int, ...]) -> tuple[list[Nest], View]:
    """x in another shape, with the copy that it takes, if any."""
    if (view := x.reshape(shape)) is not None:
        return [], view
    dense = View.new(x.shape, x.dtype)
    return [copy(dense, x)], reshaped(dense, shape)[1]


def surround(y: View, x: View, padding: Sequence[tuple[int, int]], value: float) -> list[Nest]:
    """Puts x amid `value`."""
    with np.errstate(all="ignore"):
        filler = View.of(np.asarray(value).astype(x.dtype))
    nests, rest = move(interior(y, padding), x), y
    for axis, (before, after) in enumerate(padding):
        head, rest, tail = split(rest, axis, [before, x.shape[axis], after])
        nests += [copy(border, filler) for border in (head, tail) if border.size]
    return nests


def _tile(y: View, x: View, repeats: Sequence[int]) -> Nest:
    shape = [size for pair in zip(repeats, x.shape, strict=True) for size in pair]
    source = x.with_layout(shape, [step for stride in x.strides for step in (0, stride)])
    pairs = zip(x.shape, y.strides, strict=True)
    return copy(
        y.with_layout(shape, [s for n, stride in pairs for s in (n * stride, stride)]), source
    )


def _gather(layer: Gather, y: View, x: View, indices: View) -> Nest:
    axis, batch = layer.axis, layer.batch_dims
    before, after = x.strides[:axis], x.strides[axis + 1 :]
    source = x.with_layout(y.shape, (*before, *[0] * (len(indices.shape) - batch), *after))
    indices = indices.insert_axes(len(indices.shape), len(after)).insert_axes(batch, axis - batch)
    lookup = Lookup(0, 1, x.strides[axis], x.shape[axis])
    return Nest(y, identity(x.dtype), (source, indices.broadcast(y.shape)), (lookup,))


def _along(table: Array, axis: int, y: View) -> View:
    """A constant that varies along one axis of y."""
    return View.of(table).insert_axes(1, len(y.shape) - 1 - axis).broadcast(y.shape)


def _without_axes(x: View, axes: Sequence[int], y: View) -> View:
    """x in the shape of y, held at index 0 on the axes that lookups move it along."""
    return x.with_layout(y.shape, [0 if a in axes else s for a, s in enumerate(x.strides)])


def _pick(y: View, x: View, indices: dict[int, Array]) -> Nest:
    """Copies x, through a table of indices on some axes."""
    tables = [_along(table.astype(np.int32), axis, y) for axis, table in indices.items()]
    lookups = [Lookup(0, at, x.strides[a], x.shape[a]) for at, a in enumerate(indices, start=1)]
    return Nest(y, identity(x.dtype), (_without_axes(x, [*indices], y), *tables), (*lookups,))


def _resize(layer: Resize, y: View, x: View) -> list[Nest]:
    taps = {axis: layer.taps(axis, x.shape[axis]) for axis in layer.resampled_axes(x.shape)}
    if layer.method == "nearest" or not taps:
        return [_pick(y, x, {axis: indices[:, 0] for axis, (indices, _) in taps.items()})]
    nests = []
    # Inner axes first: the last pass, the largest when enlarging, then runs along whole rows.
    for axis, (indices, weights) in reversed(taps.items()):
        shape = (*x.shape[:axis], y.shape[axis], *x.shape[axis + 1 :])
        out, count = y if axis == min(taps) else View.new(shape), indices.shape[1]
        total = operand(0) * operand(count)
        for tap in range(1, count):
            total = fn.multiply_add(operand(tap), operand(count + tap), total)
        nest = compute(
            out,
            total,
            *[_without_axes(x, [axis], out)] * count,
            *(_along(column.astype(np.float32), axis, out) for column in weights.T),
            *(_along(column.astype(np.int32), axis, out) for column in indices.T),
        )
        lookups = (Lookup(t, 2 * count + t, x.strides[axis], x.shape[axis]) for t in range(count))
        nests.append(attrs.evolve(nest, lookups=tuple(lookups)))
        x = out
    return nests


def _restore_axes(y: View, axes: Sequence[int]) -> View:
    for axis in sorted(axes):
        y = y.insert_axes(axis)
    return y


def _statistic(x: View, axis: int) -> View:
    """Room for one number from each line of x along `axis`."""
    return View.new((*x.shape[:axis], 1, *x.shape[axis + 1 :]))


def _arg_reduce(layer: ArgReduce, y: View, x: View) -> list[Nest]:
    axes, size = [layer.axis], x.shape[layer.axis]
    extreme, index = _statistic(x, layer.axis), _statistic(x, layer.axis)
    positions = _along(np.arange(size, dtype=np.float32), layer.axis, x)
    is_extreme = operand(0).equals(operand(1)) | fn.is_nan(operand(0))
    candidate = select(is_extreme, operand(2), -1 if layer.last else size)
    return [
        reduce(extreme, layer.function, axes, x),
        reduce(index, "max" if layer.last else "min", axes, x, extreme, positions, expr=candidate),
        compute(y if layer.keep_dims else _restore_axes(y, axes), operand(0).cast(y.dtype), index),
    ]


def _softmax(layer: Softmax, y: View, x: View) -> list[Nest]:
    axes, top, total = [layer.axis], _statistic(x, layer.axis), _statistic(x, layer.axis)
    shifted = operand(0) - operand(1)
    shifted = shifted if layer.beta == 1 else shifted * layer.beta
    find_top = reduce(top, "min" if layer.beta < 0 else "max", axes, x)
    if layer.log:
        return [
            find_top,
            reduce(total, "sum", axes, x, top, expr=fn.exp(shifted)),
            compute(total, fn.log(operand(0)), total),
            compute(y, shifted - operand(2), x, top, total),
        ]
    return [
        find_top,
        compute(y, fn.exp(shifted), x, top),
        reduce(total, "sum", axes, y),
        compute(y, operand(0) / operand(1), y, total),
    ]
