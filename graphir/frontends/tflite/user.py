"""Hands an operator to what a user has registered for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatbuffers import flexbuffers

from graphir.errors import FileError
from graphir.frontends.operator_scope import damage_reported
from graphir.frontends.user_operators import TFLITE_OPERATORS, UserOperator
from graphir.graph import Value
from graphir.layers import Quantize

if TYPE_CHECKING:
    from graphir.frontends.tflite.conversion import Operator


def from_user(op: Operator) -> list[Value]:
    """The user's layers see real values, so one definition serves float and quantized models."""
    user = TFLITE_OPERATORS[op.kind]
    given = map(op.optional, range(len(op.contents)))
    inputs = [op.as_float(x) if x and x.info.quantization else x for x in given]
    results = list(user(op.graph, inputs, _options(op, user)))
    for slot, y in enumerate(results[: len(op.record.outputs)]):
        declared = op.output(slot).info
        if declared.quantization and (y.info.dtype.is_float or y.info.quantization):
            layer = Quantize(dtype=declared.dtype, quantization=declared.quantization)
            results[slot] = op.add(layer, y)
    return results


def _options(op: Operator, user: UserOperator) -> dict[str, object]:
    stored = op.record.custom_options
    if user.takes("custom_options"):
        return {"custom_options": stored}
    if not stored:
        return dict(op.record.options)
    try:
        with damage_reported():
            options: dict[str, object] = flexbuffers.GetRoot(stored).AsMap.Value
    except (FileError, RecursionError):
        raise FileError(
            "its options are not a flexbuffer map; take their bytes as `custom_options`"
        ) from None
    # TensorFlow's converter notes the element type under this name.
    return {name: value for name, value in options.items() if name != "T" or user.takes(name)}
