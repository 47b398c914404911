"""Turns each layer into launches: by a hand-written kernel if one takes it, else as nests."""

from collections.abc import Callable, Sequence
from functools import partial

import attrs

from graphir.backends.cl import heavy
from graphir.backends.cl.block_products import lower_block_product
from graphir.backends.cl.code_products import lower_code_product, takes_code_product
from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.launch import MOST_ELEMENTS
from graphir.backends.cl.nests import nest_launches
from graphir.backends.cl.norms import without_norms
from graphir.backends.cl.plan import Plan
from graphir.backends.cl.pools import lower_mean, lower_pool, takes_mean, takes_pool
from graphir.backends.cl.products import lower_product, takes_product
from graphir.backends.cl.recurrent import lower_recurrence
from graphir.backends.cl.rows import lower_rows, takes_rows
from graphir.backends.cl.suppression import suppression_launch, takes_suppression
from graphir.graph import Node, Value
from graphir.kernel.describe import describe, why_not_described
from graphir.kernel.fusion import as_fused
from graphir.kernel.nest import copy
from graphir.kernel.recurrent import describe_recurrence, has_recurrence
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import (
    Attention,
    Cast,
    Concat,
    Layer,
    NonMaxSuppression,
    Normalize,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Slice,
    Softmax,
    Transpose,
)
from graphir.layers.block_weights import BlockProduct
from graphir.layers.caching import Reuse
from graphir.layers.products import CodeProduct, Product
from graphir.sizes import is_open
from graphir.tensor import DType


def why_not_lowered(node: Node[Layer], device: Device) -> str | None:
    for value in (*node.inputs, *node.outputs):
        if not is_open(value.info.size) and value.info.size > MOST_ELEMENTS:
            return f"takes up to {MOST_ELEMENTS:,} elements, but {value.name!r} is {value.info}"
        if value.info.dtype is DType.FLOAT64 and not device.has_float64:
            return f"has no float64 on {device.name}"
    layer, infos = node.layer, [x.info for x in node.inputs]
    if heavy.takes(layer, infos, device) or takes_rows(layer, infos) or has_recurrence(node):
        return None
    if takes_suppression(layer, infos):
        return None
    if isinstance(layer, CodeProduct):
        takes = takes_code_product(layer, node.inputs, device)
        return None if takes else "multiplies codes only on a GPU, by constant weights"
    return None if isinstance(layer, BlockProduct | Reuse) else why_not_described(node)


def lower(node: Node[Layer], storage: Storage, plan: Plan) -> None:
    if has_recurrence(node):
        lower_recurrence(describe_recurrence(node, storage), plan)
    elif isinstance(node.layer, BlockProduct):
        lower_block_product(node.layer, node, storage, plan)
    elif isinstance(node.layer, NonMaxSuppression):
        inputs, outputs = [*map(storage.read, node.inputs)], [*map(storage.write, node.outputs)]
        plan.add(suppression_launch(node.layer, inputs, outputs, plan.device))
    elif isinstance(node.layer, Cast) and node.layer.dtype is node.inputs[0].info.dtype:
        plan.add(*storage.alias(node.output, storage.read(*node.inputs)))
    elif isinstance(node.layer, Reuse):
        move = copy(storage.write(node.output), storage.read(*node.inputs))
        plan.add(*(attrs.evolve(x, is_copy=True) for x in nest_launches(move, plan.device)))
    elif isinstance(node.layer, Concat | Slice) or _is_constant_pad(node.layer):
        for nest in describe(node, storage, plan.options.exact):
            plan.add_part(nest)
    elif not (len(node.outputs) == 1 and _lower_by_hand(node, storage, plan)):
        plan.add(*describe(node, storage, plan.options.exact))


def _is_constant_pad(layer: Layer) -> bool:
    return isinstance(layer, Pad) and layer.mode == "constant"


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
    elif isinstance(layer, CodeProduct):
        kernel = partial(lower_code_product, layer)
    elif isinstance(layer, Pool) and takes_pool(layer, *infos):
        kernel = partial(lower_pool, layer, infos[0])
    elif isinstance(layer, Reduce) and takes_mean(layer, *infos):
        kernel = partial(lower_mean, layer)
    elif isinstance(layer, Normalize | Softmax) and takes_rows(layer, infos):
        kernel = partial(lower_rows, layer, node.inputs[0].sole_user is not node)
    else:
        return False
    views = [storage.read(value) for value in node.inputs]
    y = _as_next_wanted(node.output) if isinstance(layer, Attention) else None
    output = y or storage.write(node.output)
    operands = tuple(view.broadcast(output.shape) for view in views[count:])
    to = Epilogue(output, fused.chosen(plan.options.exact), operands)
    kernel(views[:count], without_norms(to, plan.norms), plan)
    plan.add(*storage.alias(node.output, y) if y else ())
    return True


def _as_next_wanted(value: Value) -> View | None:
    """Room in which the heads lie side by side, if the next layer would put them so."""
    user = value.sole_user
    if user is not None and isinstance(user.layer, Reshape):
        room = _as_next_wanted(user.output)
        return room and room.reshape(value.shape)
    if user is None or not isinstance(user.layer, Transpose):
        return None
    perm = user.layer.perm
    if not perm or perm[-1] != len(perm) - 1:
        return None
    return View.like(user.output.info).transpose([perm.index(axis) for axis in range(len(perm))])
