"""Merges nodes that compute the same thing."""

from collections.abc import Hashable

import attrs

from graphir.graph import Graph, Node
from graphir.layers import Boundary, Constant, Layer
from graphir.layers.sizing import FromSizes
from graphir.rewriting.rules import joined_origins

# Hashing all weights would take longer than all other passes together.
_LARGEST_COMPARED_BYTES = 4096


def merge_duplicates(graph: Graph) -> None:
    """Keeps one of each set of equal layers that read the same values."""
    first_of: dict[Hashable, Node[Layer]] = {}
    for node in graph:
        if (key := _key(node)) is None:
            continue
        try:
            first = first_of.setdefault(key, node)
        except TypeError:
            continue  # A layer from elsewhere may hold a list or an array, which has no hash.
        if first is not node:
            for old, new in zip(node.outputs, first.outputs, strict=True):
                graph.replace(old, new)
            first.origins = joined_origins([first, node])
    graph.prune()


def _key(node: Node[Layer]) -> Hashable | None:
    layer = node.layer
    if isinstance(layer, Constant):
        data = layer.data
        if data.nbytes <= _LARGEST_COMPARED_BYTES:
            return node.output.info, data.tobytes()
        return node.output.info, data.ctypes.data, data.strides
    if isinstance(layer, Boundary) or not (node.inputs or isinstance(layer, FromSizes)):
        return None
    if getattr(layer, "__dict__", {}).keys() - attrs.fields_dict(type(layer)).keys():
        return None  # A layer from elsewhere has settings that equality does not look at.
    # The text tells 0.0 from -0.0, which are equal as numbers.
    return layer, repr(layer), node.inputs, node.hint
