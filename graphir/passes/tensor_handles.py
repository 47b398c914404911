"""Chooses the memory that each tensor lives in, and adds copies between memories."""

from collections.abc import Mapping, Sequence

from graphir.backends import HOST_MEMORY, Backend, TensorHandleFactory
from graphir.graph import Graph, Node, Value
from graphir.layers import Constant, Copy, Layer


def choose_factories(
    graph: Graph, backends: Mapping[str, Backend]
) -> dict[Value, TensorHandleFactory]:
    """A factory for each value that is not a constant.

    Among those of its producer, a value takes the one that most of its users can read. The
    users that cannot read it share one Copy for each memory.
    """
    usable = {name: backend.handle_factories() for name, backend in backends.items()}
    chosen = {}
    for node in graph:
        if isinstance(node.layer, Constant):
            continue
        for value in node.outputs:
            readers = {user: usable[user.backend] for user in value.users if user.backend}
            wanted = [factory for factories in readers.values() for factory in factories]
            candidates = usable[node.backend] if node.backend else [*dict.fromkeys(wanted)]
            chosen[value] = home = max(candidates or [HOST_MEMORY], key=wanted.count)
            strangers = {user: theirs for user, theirs in readers.items() if home not in theirs}
            chosen |= _copy_for(value, strangers)
    return chosen


def _copy_for(
    value: Value, readers: Mapping[Node[Layer], Sequence[TensorHandleFactory]]
) -> dict[Value, TensorHandleFactory]:
    graph = value.graph
    copies: dict[TensorHandleFactory, Value] = {}
    for reader, factories in readers.items():
        factory = next((each for each in factories if each in copies), factories[0])
        if factory not in copies:
            copy = graph.add_node(Copy(), value, name=f"{value.name}/copy")
            copy.backend, copy.origins = reader.backend, ()
            copies[factory] = copy.output
        graph.replace(value, copies[factory], [reader])
    return {copy: factory for factory, copy in copies.items()}
