"""Resource variables."""

import numpy as np

from graphir.errors import FileError, UnsupportedError
from graphir.frontends.shapes import relabelled
from graphir.frontends.tflite.conversion import (
    Conversion,
    Operator,
    Resource,
    converts,
)
from graphir.graph import Value
from graphir.sizes import same_shape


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
        sizes = tuple(map(int, info.shape))  # A state has one shape.
        zeros = np.broadcast_to(np.zeros((), info.dtype), sizes)
        op.conversion.add_state(name, zeros, info.quantization)
    held = state[name].info
    if held.dtype is not info.dtype or not same_shape(held.shape, info.shape):
        raise UnsupportedError(f"variable {name!r} holds {held}, and cannot change to {info}")
    state[name] = relabelled(value.reshape(held.shape), held.quantization)
    return []


@converts("CALL_ONCE")
def call_once(op: Operator) -> list[Value]:
    """What the subgraph assigns becomes the state that the model starts from."""
    setup = Conversion(op.conversion.file)
    setup.run(op.callee("init"), [])
    for name, value in setup.state.items():
        op.conversion.add_state(name, setup.evaluate(value), value.info.quantization)
    return []
