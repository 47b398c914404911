"""Every layer but the recurrent and the detection ones, described once as nests."""

from collections.abc import Callable, Sequence

from graphir import layers
from graphir.graph import Node
from graphir.kernel.casts import stored_number
from graphir.kernel.custom import custom, has_kernel
from graphir.kernel.descriptions import (
    indexing,
    movement,
    normalization,
    products,
    reduction,
    resize,
    sizing,
    sliding,
    sorting,
)
from graphir.kernel.elementwise import (
    ELEMENTWISE_LAYERS,
    elementwise_expression,
    real_result,
    rounding_of,
)
from graphir.kernel.fusion import Fused, FusedReduce
from graphir.kernel.nest import Nest, compute, copy
from graphir.kernel.quantized import tables
from graphir.kernel.quantized.dynamic import dynamic_quantize
from graphir.kernel.script import Move, Script, TypedView
from graphir.kernel.storage import Storage, borders, interior, move
from graphir.kernel.views import View
from graphir.layers import Layer
from graphir.layers.products import Product
from graphir.tensor import Shape

# Each is called with a Script, the layer, and a TypedView for each output and then each input.
_DESCRIPTIONS: dict[type[Layer], Callable[..., None]] = {
    layers.Range: sizing.counting,
    layers.SizeTensor: sizing.size_tensor,
    layers.Concat: movement.concat,
    layers.Pad: movement.pad,
    layers.Tile: movement.tile,
    layers.Gather: indexing.gather,
    layers.GatherElements: indexing.gather_elements,
    layers.GatherNd: indexing.gather_nd,
    layers.ScatterElements: indexing.scatter,
    layers.ScatterNd: indexing.scatter,
    layers.Resize: resize.resize,
    layers.Reduce: reduction.reduce,
    FusedReduce: reduction.fused_reduce,
    layers.ArgReduce: reduction.arg_reduce,
    layers.Softmax: reduction.softmax,
    layers.CumSum: reduction.cumulative_sum,
    layers.TopK: sorting.top_k,
    layers.Pool: sliding.pool,
    layers.Conv: products.product,
    layers.TransposeConv: products.product,
    layers.FullyConnected: products.product,
    layers.MatMul: products.product,
}
# On floats, their decompositions are better: those fuse, and reach the hand-written kernels.
_FOR_QUANTIZED_TENSORS: dict[type[Layer], Callable[..., None]] = {
    layers.BatchNorm: normalization.batch_norm,
    layers.Normalize: normalization.normalize,
    layers.L2Normalize: normalization.l2_normalize,
    layers.LocalResponseNorm: normalization.local_response_norm,
    layers.Attention: products.attention,
}
_WIDEST_DECOMPOSED_WINDOW = 16
_VIEWS = (layers.Reshape, layers.Transpose, layers.BroadcastTo, layers.Slice)


def why_not_described(node: Node[Layer]) -> str | None:
    """None if `describe` can express the node; else the reason."""
    layer, infos = node.layer, [value.info for value in node.inputs]
    if isinstance(layer, Product):
        return products.why_not_product(layer, node.output.info, *infos)
    if type(layer) in (*_VIEWS, *ELEMENTWISE_LAYERS, *_DESCRIPTIONS, layers.DynamicQuantize):
        return None
    if type(layer) in _FOR_QUANTIZED_TENSORS and infos[0].quantization:
        return None
    if type(layer) is layers.LocalResponseNorm and layer.size > _WIDEST_DECOMPOSED_WINDOW:
        return None
    return None if has_kernel(layer) else f"has no kernel for {layer.kind}"


def describe(node: Node[Layer], storage: Storage, exact: bool = True) -> list[Nest]:
    """The nests that compute a node, in order. There are none where a view will do.

    Without `exact`, quantized results may be a step from those of `ref`.
    """
    layer, xs = node.layer, [TypedView(storage.read(value), value.info) for value in node.inputs]
    if isinstance(layer, _VIEWS):
        nests, view = _viewed(layer, xs[0].view)
        return nests + storage.alias(node.output, view)
    ys = [TypedView(storage.write(value), value.info) for value in node.outputs]
    if not any(y.info.size for y in ys):
        return []
    if isinstance(layer, layers.DynamicQuantize):
        return dynamic_quantize(*(each.view for each in (*xs, *ys)))
    script = Script(node.name, exact)
    if isinstance(layer, Fused):
        _fused(script, layer, *ys, *xs)
    elif isinstance(layer, layers.Custom):
        custom(script, layer, ys, xs)
    elif isinstance(layer, ELEMENTWISE_LAYERS):
        _elementwise(script, node, *ys, *xs)
    else:
        (_DESCRIPTIONS | _FOR_QUANTIZED_TENSORS)[type(layer)](script, layer, *ys, *xs)
    return script.nests


def reshaped(x: View, shape: Shape) -> tuple[list[Nest], View]:
    """x in another shape, with the copy that it takes, if any."""
    if (view := x.reshape(shape)) is not None:
        return [], view
    dense = View.new(x.shape, x.dtype)
    return [copy(dense, x)], reshaped(dense, shape)[1]


def surround(y: View, x: View, padding: Sequence[tuple[int, int]], value: float) -> list[Nest]:
    """Puts x amid `value`."""
    filler = View.of(stored_number(value, x.dtype))
    return move(interior(y, padding), x) + [copy(each, filler) for each in borders(y, padding)]


def _viewed(layer: Layer, x: View) -> tuple[list[Nest], View]:
    match layer:
        case layers.Reshape(shape=shape):
            return reshaped(x, shape)
        case layers.Transpose(perm=perm):
            x = x.transpose(perm)
        case layers.BroadcastTo(shape=shape):
            x = x.broadcast(shape)
        case layers.Slice(starts=starts, sizes=sizes, steps=steps):
            for axis, part in enumerate(zip(starts, sizes, steps, strict=True)):
                x = x.slice(axis, *part)
    return [], x


def _fused(script: Script, layer: Fused, y: TypedView, *xs: TypedView) -> None:
    own, operands = xs[: layer.anchor_inputs], [x.view for x in xs[layer.anchor_inputs :]]
    if layer.anchor is not None:
        (info,) = layer.anchor.infer(*(x.info for x in own))
        operands.insert(0, View.like(info))
        _DESCRIPTIONS[type(layer.anchor)](script, layer.anchor, TypedView(operands[0], info), *own)
    script.nests.append(compute(y.view, layer.chosen(script.exact), *operands))


def _elementwise(script: Script, node: Node[Layer], y: TypedView, *xs: TypedView) -> None:
    if (expr := elementwise_expression(node, script.exact)) is not None:
        script.nests.append(compute(y.view, expr, *(x.view for x in xs)))
    elif tables.index_bits(node):
        entries = View.of(tables.tabulate(node))
        indices = (x.view.bitcast(tables.index_type(x.info.dtype)) for x in xs)
        moves = map(Move, indices, entries.strides, entries.shape)
        script.store(y.view, script.load(entries.with_layout((), ()), *moves))
    else:
        real = real_result(node, [script.real(x) for x in xs])
        script.store_real(y, real, rounding_of(node.layer))
