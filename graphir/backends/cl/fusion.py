"""Which layers share a launch."""

from graphir.graph import Node, Value
from graphir.kernel.fusion import Fused, anchor_of, epilogue_fusion
from graphir.layers import Attention, Elementwise, Layer, Normalize, Pool, Reshape, Softmax
from graphir.layers.products import CodeProduct, Product
from graphir.rewriting.rules import Replacement, Rewriter, rule
from graphir.tensor import Shape


def _takes_epilogue(layer: Layer) -> bool:
    kinds = Product | CodeProduct | Pool | Attention | Normalize | Softmax
    return isinstance(layer, kinds) or layer.kind == "reduce_mean"


_EPILOGUES = epilogue_fusion(_takes_epilogue)


@rule
def fuse_epilogue(node: Node[Elementwise | Fused], edit: Rewriter) -> Replacement:
    """Quantized norms and attention have no hand-written kernel to finish with a formula."""
    makers = (x.node.layer for x in node.inputs if x.info.quantization)
    if any(isinstance(layer, Normalize | Attention) for layer in makers):
        return None
    return _EPILOGUES.function(node, edit)


@rule
def move_before_reshape(node: Node[Elementwise], edit: Rewriter) -> Value | None:
    """Exporters flatten a product's rows, and the reshape back would part it from its epilogue."""
    if node.output.info.quantization or any(x.info.quantization for x in node.inputs):
        return None
    for value in node.inputs:
        reshape = value.made_by(Reshape)
        if reshape is None or value.sole_user is not node or value.shape != node.output.shape:
            continue
        (x,) = reshape.inputs
        if x.sole_user is not reshape or not _can_take_more(x.node):
            continue
        shapes = [_shape_beside(each, value.shape, x.shape) for each in node.inputs]
        if x.node.backend == reshape.backend == node.backend and None not in shapes:
            pairs = zip(node.inputs, shapes, strict=True)
            inputs = [x if each is value else _reshaped(each, shape or ()) for each, shape in pairs]
            return edit.add(node.layer, *inputs).reshape(value.shape)
    return None


def _can_take_more(node: Node[Layer]) -> bool:
    layer, _ = anchor_of(node)
    return isinstance(layer, Elementwise | Fused) or _takes_epilogue(layer)


def _shape_beside(operand: Value, old: Shape, new: Shape) -> Shape | None:
    """That which makes an operand broadcast to `new` as it does to `old`."""
    if operand.shape == old:
        return new
    if all(size == 1 for size in operand.shape[:-1]) and old[-1:] == new[-1:]:
        return operand.shape[-1:]
    return () if operand.info.size == 1 else None


def _reshaped(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else x.reshape(shape)


RULES = (fuse_epilogue, move_before_reshape)
