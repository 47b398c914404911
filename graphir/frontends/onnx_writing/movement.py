"""Constants, and layers that rearrange elements."""

import numpy as np

from graphir.frontends.onnx_writing.lowering import in_type_of, real
from graphir.frontends.onnx_writing.writer import Laid, OnDemand, Writer, Written, writes
from graphir.frontends.shapes import along
from graphir.graph import Node, Value
from graphir.layers import (
    BroadcastTo,
    Concat,
    Constant,
    Copy,
    DepthToSpace,
    Gather,
    Pad,
    Reshape,
    Slice,
    SpaceToDepth,
    Tile,
    Transpose,
)
from graphir.layers.composing import cast
from graphir.passes.constants import without_repeats
from graphir.passes.orders import Order, identity, inverse, moves_data, permute
from graphir.sizes import is_open
from graphir.tensor import DType

NCHW = (0, 3, 1, 2)
_MOST_REPEATED_BYTES = 1 << 12


@writes
def constant(node: Node[Constant], out: Writer) -> Written:
    def write(order: Order) -> str:
        data = node.layer.data.transpose(order)
        compact = without_repeats(data)
        if data.nbytes - compact.nbytes <= _MOST_REPEATED_BYTES:
            # Runtimes repack codes, and seek them in the body that reads them.
            home = out.body_name if node.layer.quantization else ""
            return out.document.constant(data, node.output.name, home)
        return out.op("Expand", out.constant(compact), out.ints(data.shape))

    return OnDemand(write)


@writes
def transpose(node: Node[Transpose], out: Writer) -> Written:
    perm, (x,) = node.layer.perm, node.inputs
    own = out.order(x)
    return OnDemand(
        lambda order: out.name(x, permute(perm, order)), own and permute(inverse(perm), own)
    )


@writes
def copy(node: Node[Copy], out: Writer) -> Written:
    return node.inputs[0]


@writes
def reshape(node: Node[Reshape], out: Writer) -> Written:
    (x,), shape = node.inputs, node.layer.shape
    own = out.order(x)
    name = out.name(x, own if own and not moves_data(x.shape, own) else None)
    if sum(map(is_open, shape)) == 1 and 0 not in shape:
        shape = tuple(-1 if is_open(size) else size for size in shape)
    may_be_empty = 0 in shape or is_open(*shape)
    return out.op("Reshape", name, out.ints(shape), allowzero=1 if may_be_empty else None)


@writes
def slice_(node: Node[Slice], out: Writer) -> Written:
    layer, (x,) = node.layer, node.inputs
    name, order = out.laid(x)
    cuts = []
    for axis, cut in enumerate(zip(layer.starts, layer.sizes, layer.steps, strict=True)):
        start, size, step = cut
        if size == 0:
            cuts.append((0, 0, order.index(axis), 1))
        elif cut != (0, x.shape[axis], 1):
            # Backward, places count from the end, or a stop before the first would be the last.
            start -= 0 if step > 0 else x.shape[axis]
            cuts.append((start, start + size * step, order.index(axis), step))
    return (
        Laid(out.op("Slice", name, *map(out.ints, zip(*cuts, strict=True))), order) if cuts else x
    )


@writes
def concat(node: Node[Concat], out: Writer) -> Written:
    order = next(filter(None, map(out.order, node.inputs)), identity(node.output.info.rank))
    parts = (out.name(x, order) for x in node.inputs)
    return Laid(out.op("Concat", *parts, axis=order.index(node.layer.axis)), order)


@writes
def pad(node: Node[Pad], out: Writer) -> Written:
    layer, (x,) = node.layer, node.inputs
    if not any(map(any, layer.padding)):
        return x
    if layer.mode != "constant" and (mirrored := _mirrored(layer, x)) is not None:
        return mirrored
    info = x.info
    if info.dtype.itemsize == 2 and not info.quantization and info.dtype is not DType.FLOAT16:
        wide = DType.FLOAT32 if info.dtype.is_float else DType.INT32
        return cast(node.graph.add(layer, cast(x, wide)), info.dtype)
    if info.quantization and (info.quantization.axis is not None or info.dtype.itemsize == 2):
        return in_type_of(node.output.info, node.graph.add(layer, real(x)))
    name, order = out.laid(x)
    margins = out.ints([pair[side] for side in (0, 1) for pair in permute(layer.padding, order)])
    filler = [out.constant(_stored(layer.value, x), info.dtype)] if layer.mode == "constant" else []
    return Laid(out.op("Pad", name, margins, *filler, mode=layer.mode), order)


def _stored(value: float, x: Value) -> float:
    if not x.info.dtype.is_integer:
        return value
    if quantization := x.info.quantization:
        steps = value / quantization.scale
        value = float(np.trunc(steps + np.copysign(0.5, steps))) + quantization.zero_point
    limits = np.iinfo(x.info.dtype.numpy)
    return min(max(float(np.nan_to_num(value)), limits.min), limits.max)


def _mirrored(layer: Pad, x: Value) -> Value | None:
    """ONNX has no symmetric mode, and runtimes reflect or wrap only once."""
    axes = [(axis, x.shape[axis], pair) for axis, pair in enumerate(layer.padding) if any(pair)]
    is_far = any(not is_open(n, *pair) and max(pair) >= n for _, n, pair in axes)
    if layer.mode != "symmetric" and not is_far:
        return None
    for axis, size, (before, after) in axes:
        if not is_open(size, before, after):
            picks = np.pad(np.arange(size), (before, after), layer.mode)
            x = x.graph.add(Gather(axis=axis), x, x.graph.constant(picks))
        elif layer.mode == "symmetric":
            turned = along(x, axis, slice(None, None, -1))
            ends = (
                along(turned, axis, slice(size - before, None)),
                along(turned, axis, slice(after)),
            )
            x = x.graph.add(Concat(axis=axis), ends[0], x, ends[1])
        else:
            padding = tuple((before, after) if at == axis else (0, 0) for at in range(x.info.rank))
            x = x.graph.add(Pad(padding=padding, mode=layer.mode), x)
    return x


@writes
def tile(node: Node[Tile], out: Writer) -> Written:
    name, order = out.laid(node.inputs[0])
    return Laid(out.op("Tile", name, out.ints(permute(node.layer.repeats, order))), order)


@writes
def broadcast_to(node: Node[BroadcastTo], out: Writer) -> Written:
    return out.op("Expand", out.name(node.inputs[0]), out.ints(node.layer.shape))


@writes
def regroup(node: Node[SpaceToDepth | DepthToSpace], out: Writer) -> Written | None:
    layer, (x,) = node.layer, node.inputs
    if x.info.dtype is not DType.FLOAT32:
        return None
    mode = ("CRD" if layer.channels_first else "DCR") if isinstance(layer, DepthToSpace) else None
    return Laid(out.op(layer.kind, out.name(x, NCHW), blocksize=layer.block, mode=mode), NCHW)
