"""Orders in which each node comes after its inputs."""

from collections.abc import Callable, Iterable

from graphir.errors import GraphError
from graphir.graph.node import Node
from graphir.layers import Layer


def ancestors_first(
    roots: Iterable[Node[Layer]], within: Callable[[Node[Layer]], bool] | None = None
) -> list[Node[Layer]]:
    """The roots and all that they depend on, as far as `within` holds, each after its inputs.

    Depth first, so a tensor is used soon after it is made; and without recursion, so depth
    has no limit.
    """
    order: list[Node[Layer]] = []
    seen: set[Node[Layer]] = set()
    stack = [(node, False) for node in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen and (within is None or within(node)):
            seen.add(node)
            stack.append((node, True))
            stack += [(x.node, False) for x in reversed(node.inputs) if x.node not in seen]
    return order


class Ranks:
    """No node ranks below an input of its own, which keeps the search for cycles local."""

    def __init__(self) -> None:
        self._ranks: dict[Node[Layer], float] = {}
        self._highest = 0

    def add(self, node: Node[Layer]) -> None:
        self._ranks[node] = self._highest = self._highest + 1

    def remove(self, node: Node[Layer]) -> None:
        del self._ranks[node]

    def put_below(self, source: Node[Layer], reader: Node[Layer]) -> None:
        """Makes room for an edge from `source` to `reader`, unless it would close a cycle."""
        ranks, top = self._ranks, self._ranks[reader]
        late = ancestors_first([source], lambda node: ranks[node] >= top)
        if reader in late:
            raise GraphError(
                f"layer {reader.name!r} cannot read {source.name!r}, which depends on it: "
                "that would be a cycle"
            )
        earlier = (ranks[value.node] for node in late for value in node.inputs)
        bottom = max((rank for rank in earlier if rank < top), default=top - 1)
        for place, node in enumerate(late, start=1):
            ranks[node] = min(top, bottom + (top - bottom) * place / (len(late) + 1))
