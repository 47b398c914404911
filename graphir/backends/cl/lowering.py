"""Turns each layer into launches: by a hand-written kernel if one takes it, else as nests."""

from collections.abc import Callable, Sequence
from functools import partial

from graphir.backends.cl import heavy
from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.plan import Plan
from graphir.backends.cl.pools import lower_pool, takes_pool
from graphir.backends.cl.products import lower_product, takes_product
from graphir.backends.cl.recurrent import lower_recurrence
from graphir.graph import Node
from graphir.kernel.describe import describe, why_not_described
from graphir.kernel.fusion import as_fused, epilogue_fusion
from graphir.kernel.recurrent import describe_recurrence, has_recurrence
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import Attention, Layer, Pool
from graphir.layers.products import Product
from graphir.tensor import DType

FUSION = epilogue_fusion(lambda layer: isinstance(layer, Product | Pool | Attention))

# Kernels count elements in an int, and a last work-group may reach a little past the end.
_MOST_ELEMENTS = 2**31 - 2**16


def why_not_lowered(node: Node[Layer], device: Device) -> str | None:
    for value in (*node.inputs, *node.outputs):
        if value.info.size > _MOST_ELEMENTS:
            return f"takes up to {_MOST_ELEMENTS:,} elements, but {value.name!r} is {value.info}"
        if value.info.dtype is DType.FLOAT64 and not device.has_float64:
            return f"has no float64 on {device.name}"
    if heavy.takes(node.layer, [x.info for x in node.inputs], device) or has_recurrence(node):
        return None
    return why_not_described(node)


def lower(node: Node[Layer], storage: Storage, plan: Plan) -> None:
    if has_recurrence(node):
        lower_recurrence(describe_recurrence(node, storage), plan)
    elif not (len(node.outputs) == 1 and _lower_by_hand(node, storage, plan)):
        plan.add(*describe(node, storage, plan.options.exact))


def _lower_by_hand(node: Node[Layer], storage: Storage, plan: Plan) -> bool:
    """False if no hand-written kernel takes the node."""
    fused = as_fused(node)
    layer, count = fused.anchor, fused.anchor_inputs
    infos = [value.info for value in node.inputs[:count]]
    if layer is None or not all(info.size for info in (*infos, node.output.info)):
        return False
    kernel: Callable[[Sequence[View], Epilogue, Plan], None]
    if heavy.takes(layer, infos, plan.device):
        kernel = partial(heavy.lower, layer)
    elif isinstance(layer, Product) and takes_product(layer, infos):
        kernel = partial(lower_product, layer, infos)
    elif isinstance(layer, Pool) and takes_pool(layer, *infos):
        kernel = partial(lower_pool, layer, infos[0])
    else:
        return False
    views, y = [storage.read(value) for value in node.inputs], storage.write(node.output)
    operands = tuple(view.broadcast(y.shape) for view in views[count:])
    kernel(views[:count], Epilogue(y, fused.chosen(plan.options.exact), operands), plan)
    return True
