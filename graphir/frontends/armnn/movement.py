"""Layers that make, reshape, cut, join and pick tensors."""

import itertools
from collections.abc import Sequence

import numpy as np

from graphir.errors import FileError, ShapeError, UnsupportedError
from graphir.frontends.armnn.conversion import Operator, converts, real, short_list
from graphir.frontends.armnn.tables import Record
from graphir.frontends.shapes import SLICE_MASKS, sliced, strided, with_new_axis
from graphir.graph import Value
from graphir.layers import BroadcastTo, Concat, Gather, GatherNd, Pad, ScatterNd, Tile
from graphir.layers.composing import cast
from graphir.tensor import DType, Shape


@converts("Constant")
def constant(op: Operator) -> Value:
    data, declared = op.held("value").data, op.output()
    y = op.graph.constant(data)
    return op.copied(y.reshape(declared.info.shape) if declared.is_static else y)


@converts("Shape", "Rank")
def shape_or_rank(op: Operator) -> Value:
    x = op.input().info
    return op.graph.size_tensor(x.shape if op.kind == "Shape" else x.rank, DType.INT32)


@converts("Fill")
def fill(op: Operator) -> Value:
    declared = op.output()
    value = op.graph.constant(np.array(op["value"], np.float32))
    if not declared.dtype.is_float and declared.quantization is None:
        value = cast(value, declared.dtype)
    shape = declared.info.shape if declared.is_static else op.integers(0)
    return op.add(BroadcastTo(shape=shape), value)


@converts("Reshape")
def reshape(op: Operator) -> Value:
    """Arm NN reads the declared shape, and older files leave the option empty."""
    declared = op.output()
    shape = declared.info.shape if declared.is_static else op.sizes("shape")
    return op.copied(op.input().reshape(shape))


@converts("Transpose", "Permute")
def transpose(op: Operator) -> Value:
    """Permute says where each axis goes, and Transpose where each comes from."""
    x, axes = op.input(), op.sizes("axes")
    if sorted(axes) != list(range(x.info.rank)):
        raise ShapeError(f"{axes} is not an order of the axes of {x.shape}")
    return op.copied(x.transpose(np.argsort(axes).tolist() if op.kind == "Permute" else axes))


@converts("ChannelShuffle")
def channel_shuffle(op: Operator) -> Value:
    x, groups = op.input(), op["groups"]
    axis = x.info.axis(op["axis"])
    if not groups or x.shape[axis] % groups:
        raise ShapeError(f"{groups} groups do not divide axis {axis} of {x.shape}")
    grouped = x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
    order = (*range(axis), axis + 1, axis, *range(axis + 2, x.info.rank + 1))
    return grouped.transpose(order).reshape(x.shape)


@converts("Slice")
def slice_(op: Operator) -> Value:
    return op.copied(_view(op.input(), op.sizes("starts"), op.sizes("sizes")))


@converts("StridedSlice")
def strided_slice(op: Operator) -> Value:
    starts, ends, steps = map(op.sizes, ("starts", "ends", "steps"))
    if not len(starts) == len(ends) == len(steps):
        raise FileError(f"starts {starts}, ends {ends} and steps {steps} differ in length")
    masks = {mask: op[mask] for mask in SLICE_MASKS}
    return op.copied(strided(op.input(), starts, ends, steps, masks))


@converts("ReverseV2")
def reverse(op: Operator) -> Value:
    x = op.input(0)
    axes = set(map(x.info.axis, op.integers(1)))
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.info.rank))]


@converts("Splitter")
def splitter(op: Operator) -> list[Value]:
    origins, sizes = (op["views"] or {}).get("origins", []), op["sizes"]
    if not len(origins) == len(sizes) == len(op.record.outputs):
        raise FileError(f"has {len(origins)} origins and {len(sizes)} sizes for its outputs")
    views = zip(_lists("an origin", origins), _lists("a size", sizes), strict=True)
    return [op.copied(_view(op.input(), *view), slot) for slot, view in enumerate(views)]


@converts("Concat", "Merger")
def concat(op: Operator) -> Value:
    """Arm NN places each input at its origin, whatever the option `axis` says."""
    origins, rank = _lists("an origin", op["origins"]), op.input().info.rank
    if len(origins) != len(op.inputs) or any(len(origin) != rank for origin in origins):
        raise FileError(f"origins {origins[:8]} do not fit {len(op.inputs)} inputs of rank {rank}")
    return _tiled(op, list(zip(origins, op.inputs, strict=True)), 0)


def _tiled(op: Operator, views: Sequence[tuple[Shape, Value]], axis: int) -> Value:
    """Joins views whose origins agree before `axis`."""
    if axis == len(views[0][0]):
        if len(views) > 1:
            raise ShapeError(f"several inputs have the origin {views[0][0]}")
        return views[0][1]
    parts, end = [], 0
    ordered = sorted(views, key=lambda view: view[0])
    for start, group in itertools.groupby(ordered, key=lambda view: view[0][axis]):
        if start != end:
            raise ShapeError(f"the inputs overlap or leave a gap, at {end} along axis {axis}")
        parts.append(_tiled(op, list(group), axis + 1))
        end += parts[-1].shape[axis]
    return op.add(Concat(axis=axis), *parts) if len(parts) > 1 else parts[0]


@converts("Stack")
def stack(op: Operator) -> Value:
    if any(x.shape != op.input().shape for x in op.inputs):
        raise ShapeError(f"cannot stack shapes {[x.shape for x in op.inputs]}")
    return op.add(Concat(axis=op["axis"]), *(with_new_axis(x, op["axis"]) for x in op.inputs))


@converts("Pad")
def pad(op: Operator) -> Value:
    x, value = op.input(), op["value"]
    if quantization := x.info.quantization:  # Then the value is a code.
        value = quantization.scale * (float(np.trunc(value)) - quantization.zero_point)
    return op.copied(op.add(Pad(padding=op.pairs("margins"), mode=op["mode"], value=value), x))


@converts("Tile")
def tile(op: Operator) -> Value:
    return op.add(Tile(repeats=op.sizes("repeats")), op.input())


@converts("Gather")
def gather(op: Operator) -> Value:
    x = op.input(0)
    return op.add(Gather(axis=x.info.axis(op["axis"])), x, op.input(1))


@converts("GatherNd")
def gather_nd(op: Operator) -> Value:
    return op.add(GatherNd(), op.input(0), op.input(1))


@converts("ScatterNd")
def scatter_nd(op: Operator) -> Value:
    if op["has_axis"]:
        raise UnsupportedError("scatters along an axis, which Arm NN gives no meaning")
    updates = real(op.input(2))
    if op["has_input"]:
        x = real(op.input(0))
    else:
        (zero,) = op.graph.operands(0, like=updates)
        x = op.add(BroadcastTo(shape=op.integers(0)), zero)
    return op.add(ScatterNd(reduction=op["function"]), x, op.input(1), updates)


def _lists(name: str, vectors: Sequence[Record]) -> list[Shape]:
    return [short_list(name, vector["data"]) for vector in vectors]


def _view(x: Value, starts: Shape, sizes: Shape) -> Value:
    if not len(starts) == len(sizes) == x.info.rank:
        raise ShapeError(f"a slice of {sizes} from {starts} does not fit shape {x.shape}")
    return sliced(x, starts, sizes)
