"""Gathers and scatters."""

import attrs

from graphir.frontends.onnx_writing.writer import Writer, Written, writes
from graphir.graph import Node, Value
from graphir.layers import Gather, GatherElements, GatherNd, ScatterElements, ScatterNd
from graphir.layers.composing import cast
from graphir.passes.orders import identity, inverse
from graphir.tensor import DType


def _indices(out: Writer, indices: Value) -> str:
    return out.name(cast(indices, DType.INT64))


@writes
def gather(node: Node[Gather], out: Writer) -> Written:
    (x, indices), axis, batch = node.inputs, node.layer.axis, node.layer.batch_dims
    if not batch:
        return out.op("Gather", out.name(x), _indices(out, indices), axis=axis)
    between, axes = range(batch, axis), identity(x.info.rank)
    picked = x.transpose((*axes[:batch], axis, *between, *axes[axis + 1 :]))
    y = node.graph.add(GatherNd(batch_dims=batch), picked, indices[..., None])
    # The axes of the indices now lie before those that were skipped, and belong after them.
    axes, end = identity(y.info.rank), axis + indices.info.rank - batch
    return y.transpose(inverse((*axes[:batch], *axes[axis:end], *between, *axes[end:])))


@writes
def gather_elements(node: Node[GatherElements], out: Writer) -> Written:
    x, indices = node.inputs
    return out.op("GatherElements", out.name(x), _indices(out, indices), axis=node.layer.axis)


@writes
def gather_nd(node: Node[GatherNd], out: Writer) -> Written:
    (x, indices), batch = node.inputs, node.layer.batch_dims
    if indices.shape[-1] == 0:  # Each row names all of its sample.
        rows = x.reshape(
            (*x.shape[:batch], *[1] * (indices.info.rank - 1 - batch), *x.shape[batch:])
        )
        return out.op("Expand", out.name(rows), out.ints(node.output.shape))
    return out.op("GatherND", out.name(x), _indices(out, indices), batch_dims=batch)


@writes
def scatter(node: Node[ScatterElements | ScatterNd], out: Writer) -> Written:
    layer, (x, indices, updates) = node.layer, node.inputs
    if layer.reduction == "sub":
        return node.graph.add(attrs.evolve(layer, reduction="add"), x, indices, -updates)
    inputs = out.name(x), _indices(out, indices), out.name(updates)
    if isinstance(layer, ScatterNd):
        return out.op("ScatterND", *inputs, reduction=layer.reduction)
    return out.op("ScatterElements", *inputs, axis=layer.axis, reduction=layer.reduction)
