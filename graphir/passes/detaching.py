"""Cuts a graph's constants loose from the bytes of its file, so that those can be freed."""

from collections import Counter
from collections.abc import Sized
from typing import cast

import attrs
import numpy as np

from graphir.graph import Graph, Node, Value
from graphir.kernel.embeddings import is_embedding
from graphir.layers import Constant, Conv, FullyConnected, Gather, Layer, MatMul, TransposeConv
from graphir.layers.block_weights import BlockProduct
from graphir.layers.products import CodeProduct
from graphir.passes.constants import without_repeats
from graphir.tensor import Array

_PRODUCTS = (Conv, TransposeConv, FullyConnected, MatMul, CodeProduct)
_ALWAYS_COPIED_BYTES = 1 << 16
_MOSTLY_UNUSED = 4


def detach_constants(graph: Graph) -> None:
    """Copies the constants that are small parts of something larger.

    One bias that is used where it lies would keep a whole file alive. The large weights of
    products and embeddings stay, since backends pack those into memory of their own, unless
    folding has left few of them in the file.
    """
    nodes = [node for node in graph.dag if isinstance(node.layer, Constant)]
    arrays = {node: without_repeats(cast(Constant, node.layer).data) for node in nodes}
    used = Counter[int]()
    for data in arrays.values():
        used[id(_owner(data))] += data.nbytes
    for node, data in arrays.items():
        layer, owner = cast(Constant, node.layer), _owner(data)
        size = owner.nbytes if isinstance(owner, np.ndarray) else len(owner)
        gets_packed = data.nbytes > _ALWAYS_COPIED_BYTES and _is_weights(node.output)
        if size > (_MOSTLY_UNUSED * used[id(owner)] if gets_packed else 2 * data.nbytes):
            own = np.broadcast_to(data.copy(order="K"), layer.data.shape)
            node.layer = attrs.evolve(layer, data=own)


def _is_weights(value: Value) -> bool:
    return all(_packs(user, value) for user in value.users)


def _packs(user: Node[Layer], value: Value) -> bool:
    if isinstance(user.layer, Gather):
        return user.inputs[0] is value and is_embedding(user)
    if isinstance(user.layer, BlockProduct):
        return user.inputs[0] is not value
    return isinstance(user.layer, _PRODUCTS) and user.inputs[1] is value


def _owner(data: Array) -> Sized:
    """What the array keeps alive."""
    owner = data
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    base: object = owner.base
    base = base.obj if isinstance(base, memoryview) else base
    return base if isinstance(base, Sized) else owner
