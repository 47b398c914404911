"""Asks a layer for its outputs' types, whatever its fields hold and whoever wrote it."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from graphir.errors import GraphError, error_context
from graphir.graph.node import L, Node
from graphir.layers import Layer
from graphir.tensor import TensorInfo


def inferred(layer: Layer, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
    try:
        outputs = layer.infer(*inputs)
    except (ArithmeticError, TypeError, ValueError) as error:
        signature = inspect.signature(layer.infer)
        try:
            signature.bind(*inputs)
        except TypeError:
            names = ", ".join(signature.parameters)
            raise GraphError(f"takes the inputs ({names}), but got {len(inputs)}") from None
        raise GraphError(f"a field is of the wrong type or size in {layer!r}: {error}") from error
    if not isinstance(outputs, tuple | list) or any(type(y) is not TensorInfo for y in outputs):
        raise GraphError(f"infer() must return a tuple of TensorInfo, not {outputs!r}")
    return tuple(outputs)


def check_types(node: Node[Layer]) -> None:
    """Refuses a node whose layer does not give the tensors that it declares."""
    infos = inferred(node.layer, [value.info for value in node.inputs])
    if infos != (declared := tuple(value.info for value in node.outputs)):
        found, wanted = (", ".join(map(str, each)) for each in (infos, declared))
        raise GraphError(f"now gives {found}, where its users expect {wanted}")


def check_reassigned(nodes: Iterable[Node[Layer]]) -> None:
    """Checks the nodes that were changed by assignment, which no method of the graph has seen."""
    for node in nodes:
        if node._is_reassigned:
            with error_context(f"layer {node.name!r} ({node.layer.kind})"):
                node.layer = with_tuples(node.layer)
                check_types(node)
            node._is_reassigned = False


def with_tuples(layer: L) -> L:
    """The layer with tuples for its lists, since layers are compared and hashed."""
    changes = {}
    for field in attrs.fields(type(layer)):
        setting = getattr(layer, field.name)
        if not isinstance(setting, (list, tuple, np.ndarray)):
            continue
        if isinstance(setting, np.ndarray) and str(field.type).startswith(("tuple", "Shape")):
            setting = setting.tolist()
        if _has_list(setting):
            changes[field.alias] = _as_tuples(setting)
    return attrs.evolve(layer, **changes) if changes else layer


def _has_list(setting: object) -> bool:
    return type(setting) is list or (type(setting) is tuple and any(map(_has_list, setting)))


def _as_tuples(setting: Any) -> Any:
    return tuple(map(_as_tuples, setting)) if type(setting) in (list, tuple) else setting
