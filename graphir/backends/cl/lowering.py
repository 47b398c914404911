"""Turns each layer into launches on views."""

from graphir.backends.cl import heavy
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.plan import Plan
from graphir.graph import Node
from graphir.kernel.describe import describe
from graphir.kernel.fusion import as_fused
from graphir.kernel.storage import Storage
from graphir.layers import Attention, Conv, FullyConnected, Layer, MatMul, TransposeConv

HEAVY_LAYERS = (Conv, TransposeConv, FullyConnected, MatMul, Attention)


def lower(node: Node[Layer], storage: Storage, plan: Plan) -> None:
    fused = as_fused(node)
    if not node.output.info.size:
        storage.write(node.output)
    elif isinstance(layer := fused.anchor, HEAVY_LAYERS):
        views = [storage.read(value) for value in node.inputs]
        y = storage.write(node.output)
        operands = tuple(view.broadcast(y.shape) for view in views[fused.anchor_inputs :])
        heavy.lower(layer, views[: fused.anchor_inputs], Epilogue(y, fused.formula, operands), plan)
    else:
        plan.add(*describe(node, storage))
