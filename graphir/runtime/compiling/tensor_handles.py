"""Chooses the memory that each tensor lives in, and adds copies between memories."""

from collections.abc import Mapping, Sequence

from graphir.backends import HOST_MEMORY, Backend, TensorHandleFactory
from graphir.backends.handles import importable_array
from graphir.graph import Graph, Node, Value
from graphir.layers import Constant, Copy, Layer
from graphir.tensor import TensorInfo


def choose_factories(
    graph: Graph, backends: Mapping[str, Backend]
) -> dict[Value, TensorHandleFactory]:
    """A factory for each value that is not a constant.

    Among those of its producer, a value takes the one that most of its users can read. The
    users that cannot read it share one Copy for each memory, which is in place if both
    memories can import the same host bytes.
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
            chosen |= _copy_for(value, home, strangers)
    return chosen


def _copy_for(
    value: Value,
    home: TensorHandleFactory,
    readers: Mapping[Node[Layer], Sequence[TensorHandleFactory]],
) -> dict[Value, TensorHandleFactory]:
    graph = value.graph
    copies: dict[TensorHandleFactory, Value] = {}
    for reader, factories in readers.items():
        factory = next((each for each in factories if each in copies), factories[0])
        if factory not in copies:
            layer = Copy(in_place=_imports(factory, value.info) and _imports(home, value.info))
            copy = graph.add_node(layer, value, name=f"{value.name}/{layer.kind.lower()}")
            copy.backend, copy.origins = reader.backend, ()
            copies[factory] = copy.output
        graph.replace(value, copies[factory], [reader])
    return {copy: factory for factory, copy in copies.items()}


def _imports(factory: TensorHandleFactory, info: TensorInfo) -> bool:
    if not (info.is_static and info.size):
        return False
    return factory.import_array(importable_array(info), info) is not None
