"""Resource variables, and operators that stand for a subgraph."""

import numpy as np

from graphir.errors import FileError, UnsupportedError
from graphir.frontends.arranging import relabelled
from graphir.frontends.tflite.conversion import (
    Content,
    Conversion,
    Operator,
    Resource,
    converts,
)
from graphir.graph import Value


@converts("VAR_HANDLE")
def var_handle(op: Operator) -> Resource:
    parts = op.option("container", ""), op.option("shared_name", "")
    return Resource("/".join(filter(None, parts)) or "variable")


@converts("READ_VARIABLE")
def read_variable(op: Operator) -> Value:
    name = op.content(0, Resource).name
    if name not in op.conversion.state:
        raise FileError(f"variable {name!r} is read before anything is assigned to it")
    return op.conversion.state[name]


@converts("ASSIGN_VARIABLE")
def assign_variable(op: Operator) -> list[Value]:
    name, value, state = op.content(0, Resource).name, op.input(1), op.conversion.state
    info = value.info
    if name not in state:
        zeros = np.broadcast_to(np.zeros((), info.dtype), info.shape)
        op.conversion.add_state(name, zeros, info.quantization)
    held = state[name].info
    if (held.shape, held.dtype) != (info.shape, info.dtype):
        raise UnsupportedError(f"variable {name!r} holds {held}, and cannot change to {info}")
    state[name] = relabelled(value, held.quantization)
    return []


@converts("CALL_ONCE")
def call_once(op: Operator) -> list[Value]:
    """What the subgraph assigns becomes the state that the model starts from."""
    file = op.conversion.file
    setup = Conversion(file)
    setup.run(file.subgraph(_subgraph_index(op, "init")), [])
    for name, value in setup.state.items():
        op.conversion.add_state(name, setup.evaluate(value), value.info.quantization)
    return []


@converts("IF")
def if_(op: Operator) -> list[Content]:
    """The branch is chosen as the graph is built."""
    return _inline(op, "then" if op.number(0) else "else", first_input=1)


@converts("STABLEHLO_COMPOSITE")
def composite(op: Operator) -> list[Content]:
    return _inline(op, "decomposition", first_input=0)


def _subgraph_index(op: Operator, role: str) -> int:
    index: int | None = op.option(f"{role}_subgraph_index", None)
    if index is None:
        raise FileError(f"does not name its {role} subgraph")
    return index


def _inline(op: Operator, role: str, first_input: int) -> list[Content]:
    subgraph = op.conversion.file.subgraph(_subgraph_index(op, role))
    return op.conversion.run(subgraph, [x for x in op.contents[first_input:] if x is not None])
