"""Tells the gathers whose tables are worth keeping as weights are."""

from graphir.graph import Node
from graphir.layers import Gather, Layer

_FEWEST_ENTRIES = 1 << 16


def is_embedding(node: Node[Layer]) -> bool:
    """Whether it picks rows of a large constant."""
    if not isinstance(node.layer, Gather) or node.layer.axis or node.layer.batch_dims:
        return False
    table = node.inputs[0].constant
    # A broadcast constant is not as large as it looks.
    is_held = table is not None and table.ndim > 1 and 0 not in table.strides
    return is_held and node.inputs[0].info.size >= _FEWEST_ENTRIES
