"""Merges products that read one input, such as the queries, keys and values of attention."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from graphir.graph import Graph, Node
from graphir.layers import Attention, FullyConnected, Layer, Movement, Slice
from graphir.rewriting.rules import joined_origins

# Each part of the merged result must start at a whole vector.
_ALIGNMENT = 8


def merge_sibling_products(graph: Graph) -> None:
    """One wide product reads the input once, and on a GPU is one launch. Slices of it are free."""
    families: dict[Hashable, list[Node[Layer]]] = defaultdict(list)
    for node in graph:
        if _may_merge(node):
            families[node.inputs[0], node.layer, node.hint].append(node)
    for siblings in families.values():
        if len(siblings) > 1:
            _merge(siblings, graph)
    graph.prune()


def _may_merge(node: Node[Layer]) -> bool:
    """Not if it would lose the fusion of what follows it, or weights would be kept twice."""
    if type(node.layer) is not FullyConnected or not node.output.info.dtype.is_float:
        return False
    _, weights, *bias = node.inputs
    return (
        all(isinstance(user.layer, Movement | Attention) for user in node.output.users)
        and weights.sole_user is node
        and all(x.constant is not None for x in (weights, *bias))
        and weights.shape[0] % _ALIGNMENT == 0
    )


def _merge(siblings: Sequence[Node[Layer]], graph: Graph) -> None:
    first = siblings[0]
    weights = [np.asarray(node.inputs[1].constant) for node in siblings]
    parameters = [np.concatenate(weights)]
    if any(len(node.inputs) > 2 for node in siblings):
        biases = [
            np.asarray(node.inputs[2].constant) if node.inputs[2:] else np.zeros(len(w), w.dtype)
            for node, w in zip(siblings, weights, strict=True)
        ]
        parameters.append(np.concatenate(biases))
    with graph.scope(first.name, joined_origins(siblings)):
        whole = graph.add(first.layer, first.inputs[0], *map(graph.constant, parameters))
    whole.node.hint, start, rank = first.hint, 0, whole.info.rank
    for node in siblings:
        cut = Slice(starts=(*[0] * (rank - 1), start), sizes=node.output.shape, steps=(1,) * rank)
        with graph.scope(node.name, node.origins):
            part = graph.add(cut, whole)
        part.node.hint, part.label, start = node.hint, node.output.label, start + cut.sizes[-1]
        graph.replace(node.output, part)
        graph.discard([node])
        graph.rename(part.node, node.name)
