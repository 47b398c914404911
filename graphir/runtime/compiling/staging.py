"""Cuts a graph at the layers that the run time drives, and makes a Routine of the pieces.

Each piece is compiled by itself, with all its sizes known when it starts, so no pass and no
backend needs to know of branches, loops or sizes that come from data.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphir.graph import Graph, Node, Value
from graphir.graph.node import initial_value
from graphir.graph.order import ancestors_first
from graphir.graph.sizing import excerpt, symbols_made, symbols_needed
from graphir.layers import Boundary, Constant, If, Layer, Output, ReadSizes, Seed, While
from graphir.layers.control import Control
from graphir.layers.sizing import Sizing
from graphir.runtime.routine import (
    Bindings,
    Branch,
    Loop,
    Part,
    Reading,
    Routine,
    Seeding,
    Stage,
    Work,
)
from graphir.sizes import Evaluation, as_symbol, symbols_of
from graphir.sizes.dim import Symbol
from graphir.tensor import Shape


def is_driven(node: Node[Layer]) -> bool:
    return isinstance(node.layer, Sizing | Seed)


def staged(
    graph: Graph,
    part_of: Callable[[Graph], Part],
    generator_of: Callable[[Node[Any]], np.random.Generator],
) -> Routine:
    starts, ends = zip(*graph.states.values(), strict=True) if graph.states else ((), ())
    inputs, outputs = [*graph.inputs.values(), *starts], [*graph.outputs.values(), *ends]
    parts: list[Part] = []

    def part(piece: Graph) -> Part:
        parts.append(part_of(piece))
        return parts[-1]

    steps: list[tuple[Work, Sequence[Value], Sequence[Value]]] = []
    for piece, driven in _pieces(graph, outputs):
        if piece.outputs:
            steps.append((part(piece.as_graph(graph)), piece.inputs, piece.outputs))
        for node in driven:
            work = (
                Seeding(generator_of(node)) if isinstance(node.layer, Seed) else _work(node, part)
            )
            steps.append((work, node.inputs, node.outputs))

    values = [*inputs, *(x for _, reads, writes in steps for x in (*reads, *writes)), *outputs]
    places = {value: at for at, value in enumerate(dict.fromkeys(values))}
    last_use = {places[x]: at for at, (_, *used) in enumerate(steps) for each in used for x in each}
    results = [places[y] for y in outputs]
    frees = defaultdict(list)
    for place in last_use.keys() - results:
        frees[last_use[place]].append(place)
    return Routine(
        input_names=list(graph.inputs),
        output_names=list(graph.outputs),
        initial_state={name: initial_value(start) for name, (start, _) in graph.states.items()},
        stages=[
            Stage(work, [places[x] for x in reads], [places[y] for y in writes], frees[at])
            for at, (work, reads, writes) in enumerate(steps)
        ],
        tensors=[value.constant for value in places],
        results=results,
        parts=parts,
    )


class _Piece:
    """Layers that run together. `outputs` grows as later pieces ask for its tensors."""

    def __init__(self, nodes: list[Node[Layer]], known: frozenset[Symbol]) -> None:
        self.nodes, self._unknown = nodes, known
        inside = set(nodes)
        reads = (x for node in nodes for x in node.inputs if x.node not in inside)
        self.inputs = list(dict.fromkeys(reads))
        self.outputs: list[Value] = []

    def as_graph(self, whole: Graph) -> Graph:
        graph = excerpt(self.nodes, self.inputs, self.outputs, Graph())
        graph.conditions = [
            each for each in whole.conditions if not symbols_of(each.excess) & self._unknown
        ]
        return graph


def _pieces(graph: Graph, outputs: Sequence[Value]) -> list[tuple[_Piece, list[Node[Layer]]]]:
    """Each piece, and the driven layers after it. A layer runs as late as it can, which keeps
    it beside its users; one that follows from constants and sizes runs in each that needs it."""
    rounds = _rounds(graph)
    is_free: set[Node[Layer]] = set()
    for node in graph:
        is_source = isinstance(node.layer, Boundary) and not isinstance(node.layer, Constant)
        if not is_source and all(x.node in is_free for x in node.inputs):
            is_free.add(node)
    homes: dict[Node[Layer], _Piece] = {}

    def is_to_do(node: Node[Layer]) -> bool:
        return node in is_free or not (node in homes or isinstance(node.layer, Boundary))

    pieces = []
    for at, driven in enumerate([*rounds, []]):
        wanted = [x for node in driven for x in node.inputs] if driven else outputs
        wanted = [x for x in wanted if x.constant is None]
        unknown = frozenset().union(*(symbols_made(node) for each in rounds[at:] for node in each))
        piece = _Piece(ancestors_first((x.node for x in wanted), is_to_do), unknown)
        homes |= dict.fromkeys(piece.nodes, piece)
        for x in (*piece.inputs, *wanted):
            if x.node in homes and x not in set(homes[x.node].outputs):
                homes[x.node].outputs.append(x)
        pieces.append((piece, driven))
    return pieces


def _rounds(graph: Graph) -> list[list[Node[Layer]]]:
    """The driven layers, each in the first round in which all that it needs can be known."""
    rounds: list[list[Node[Layer]]] = []
    after: dict[Node[Layer] | Symbol, int] = {}
    for node in graph:
        if isinstance(node.layer, Output):
            continue
        needs: list[Node[Layer] | Symbol] = [*(x.node for x in node.inputs), *symbols_needed(node)]
        after[node] = at = max((after.get(each, 0) for each in needs), default=0)
        if is_driven(node):
            rounds += [[]] if at == len(rounds) else []
            rounds[at].append(node)
            after |= dict.fromkeys([node, *symbols_made(node)], at + 1)
    return rounds


def names_of(sizes: Shape) -> list[str | None]:
    return [symbol and symbol.name for symbol in map(as_symbol, sizes)]


def _work(node: Node[Layer], part: Callable[[Graph], Part]) -> Work:
    layer = node.layer
    if isinstance(layer, ReadSizes):
        return Reading(names_of(layer.new_sizes))
    if isinstance(layer, If):
        return Branch(part(layer.then), part(layer.otherwise), _bindings(layer))
    assert isinstance(layer, While)
    collected = [y.info for y in node.outputs[layer.carried :]]
    return Loop(
        name=node.name,
        body=part(layer.body),
        carried=layer.carried,
        collected=collected,
        padded=layer.padded,
        empty_rows=[
            Evaluation([0 if size in layer.new_sizes else size for size in y.shape[1:]])
            for y in collected
        ],
        bindings=_bindings(layer),
    )


def _bindings(layer: Control[Graph]) -> Bindings:
    return [
        (symbol.name, position, axis)
        for position, shape in enumerate(layer.shapes)
        for axis, size in enumerate(shape)
        if size in layer.new_sizes and (symbol := as_symbol(size))
    ]
