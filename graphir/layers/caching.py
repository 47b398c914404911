"""The layer that lets a stream's cache be updated in place."""

from __future__ import annotations

import attrs

from graphir.layers.base import Layer
from graphir.layers.wiring import Wire
from graphir.tensor import TensorInfo


@attrs.frozen(kw_only=True)
class Reuse(Layer):
    """x again, on its way from an input to an output that is likely to be the same memory.

    A backend that takes it looks before it copies. For any other, it is no layer at all.
    """

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        return (x,)

    def decompose(self, x: Wire) -> Wire:
        return x
