"""Finds tensors of integers that rise evenly along their axes, as positions do."""

from typing import NamedTuple

import numpy as np

from graphir.graph import Value
from graphir.layers import Binary, BroadcastTo, Cast, Range, Reshape, SizeTensor, Slice
from graphir.passes.constants import without_repeats
from graphir.tensor import Array, DType, Shape

# Exporters take a few steps to make positions. A search without end could be exponential.
_MOST_STEPS = 10
_TYPES = (DType.INT32, DType.INT64)


class Ramp(NamedTuple):
    """The element at an index is `start`, plus each coordinate times its axis's step."""

    start: int
    steps: Shape

    def plus(self, other: "Ramp", sign: int = 1) -> "Ramp":
        rank = max(len(self.steps), len(other.steps))
        pairs = zip(self.in_rank(rank).steps, other.in_rank(rank).steps, strict=True)
        return Ramp(self.start + sign * other.start, tuple(a + sign * b for a, b in pairs))

    def in_rank(self, rank: int) -> "Ramp":
        return Ramp(self.start, (0,) * (rank - len(self.steps)) + self.steps)


def as_ramp(x: Value, depth: int = 0) -> Ramp | None:
    """An axis of size 1 has a step of 0."""
    if x.info.dtype not in _TYPES or x.info.quantization or depth > _MOST_STEPS:
        return None
    if x.constant is not None:
        return _of_numbers(without_repeats(x.constant))
    layer = x.node.layer
    if isinstance(layer, Range):
        return Ramp(layer.start, (0 if layer.count == 1 else layer.step,))
    if isinstance(layer, SizeTensor) and len(layer.sizes) == 1:
        return Ramp(layer.sizes[0], (0,) * x.info.rank)
    if not isinstance(layer, Binary | BroadcastTo | Cast | Reshape | Slice):
        return None
    if (ramp := as_ramp(x.node.inputs[0], depth + 1)) is None:
        return None
    match layer:
        case Binary(function="add" | "sub"):
            other = as_ramp(x.node.inputs[1], depth + 1)
            return other and ramp.plus(other, 1 if layer.function == "add" else -1)
        case BroadcastTo() | Cast():
            return ramp.in_rank(x.info.rank)
        case Reshape():
            return _reshaped(ramp, x.node.inputs[0].shape, x.shape)
        case Slice(starts=starts, steps=strides):
            start = ramp.start + sum(a * b for a, b in zip(starts, ramp.steps, strict=True))
            axes = zip(x.shape, strides, ramp.steps, strict=True)
            return Ramp(start, tuple(0 if size == 1 else a * b for size, a, b in axes))
    return None


def _reshaped(ramp: Ramp, old: Shape, new: Shape) -> Ramp | None:
    """If only axes of size 1 come and go."""
    if [size for size in old if size != 1] != [size for size in new if size != 1]:
        return None
    steps = (step for size, step in zip(old, ramp.steps, strict=True) if size != 1)
    return Ramp(ramp.start, tuple(0 if size == 1 else next(steps) for size in new))


def _of_numbers(data: Array) -> Ramp | None:
    if not data.size:
        return None
    steps = []
    for axis in range(data.ndim):
        rises = np.diff(data, axis=axis)
        steps.append(int(rises.flat[0]) if rises.size else 0)
        if (rises != steps[-1]).any():
            return None
    return Ramp(int(data.flat[0]), tuple(steps))
