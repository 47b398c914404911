"""A model's input or output that is a list of tensors is two ports of its graph.

The one of its own name has the tensors, stacked and padded. The other has their shapes.
"""

from collections.abc import Collection


def shapes_port(name: str) -> str:
    return f"{name}:element_shapes"


def sequences_among(ports: Collection[str]) -> list[str]:
    return [name for name in ports if shapes_port(name) in ports]
