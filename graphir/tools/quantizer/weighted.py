"""Finds the layers that have weights to quantize."""

import difflib
import math
from collections.abc import Container, Iterable
from typing import TypeAlias, cast

import numpy as np

from graphir.errors import InputError
from graphir.graph import Graph, Node, Value
from graphir.layers import (
    Binary,
    Concat,
    Conv,
    FullyConnected,
    Gather,
    Layer,
    Pool,
    Reduce,
    TransposeConv,
)
from graphir.layers.recurrent import FloatRecurrent
from graphir.tensor import Array

Weighted: TypeAlias = Node[Conv | TransposeConv | FullyConnected]

# The scales of a smaller table would take much of what its codes save.
_LEAST_TABLE, _SHORTEST_ROW = 4096, 16
_MATRICES = ("w", "r", "projection")


def products_in(graph: Graph) -> list[Weighted]:
    """Those of float tensors and constant weights. The passes have turned MatMul into these."""
    return [
        cast(Weighted, node)
        for node in graph
        if isinstance(node.layer, Conv | TransposeConv | FullyConnected)
        and all(_is_plain_floats(x.constant) for x in node.inputs[1:])
    ]


def tables_in(graph: Graph) -> list[Node[Layer]]:
    """Embeddings and recurrent layers, of which only the weights can be quantized."""
    return [node for node in graph if table_slots(node)]


def table_slots(node: Node[Layer]) -> list[int]:
    """The inputs that are large constant matrices."""
    layer, slots = node.layer, [0] if node.layer == Gather(axis=0) else []
    if isinstance(layer, FloatRecurrent):
        slots = [at for at, name in enumerate(layer.input_names) if name in _MATRICES]
    return [slot for slot in slots if _is_table(node.inputs[slot].constant)]


def _is_table(data: Array | None) -> bool:
    if data is None or data.ndim != 2:
        return False
    return data.size >= _LEAST_TABLE and data.shape[1] >= _SHORTEST_ROW and _is_plain_floats(data)


def _is_plain_floats(data: Array | None) -> bool:
    if data is None or "float" not in data.dtype.name or not data.size:
        return False
    return math.isfinite(data.min()) and math.isfinite(data.max())


def weights_of(node: Weighted) -> Array:
    """As float32 [groups, outputs of a group, taps, inputs of a group]."""
    data, groups = node.inputs[1].constant, getattr(node.layer, "groups", 1)
    assert data is not None
    return np.asarray(data, np.float32).reshape(groups, len(data) // groups, -1, data.shape[-1])


def sharers_of(x: Value, quantized: Container[str]) -> list[Node[Layer]]:
    """The other readers of a quantized product's input, if they should make do with its codes.

    That saves storing an image twice, and costs a skip connection little. A transformer's rows are
    few, and their sums need their digits.
    """
    products = [user for user in x.users if user.name in quantized]
    others = [user for user in x.users if user.name not in quantized]
    is_image = any(isinstance(user.layer, Conv | TransposeConv) for user in products)
    is_light = all(isinstance(user.layer, Binary | Concat | Pool | Reduce) for user in others)
    return others if is_image and is_light else []


def named_layers(graphs: Iterable[Graph], names: Iterable[str]) -> set[str]:
    """The nodes that stand for these layers of the user's model."""
    wanted = {names} if isinstance(names, str) else set(names)
    nodes = [node for graph in graphs for node in graph]
    known = {name for node in nodes for name in (node.name, *node.origins)}
    for name in sorted(map(str, wanted - known)):
        close = difflib.get_close_matches(name, known)
        advice = f"did you mean {close}?" if close else "`graphir explain` lists them"
        raise InputError(f"keep_float names {name!r}, but there is no such layer; {advice}")
    return {node.name for node in nodes if wanted & {node.name, *node.origins}}
