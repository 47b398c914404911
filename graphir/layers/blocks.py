"""Layers that trade image size for channels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import Movement, positive
from graphir.tensor import TensorInfo

if TYPE_CHECKING:
    from graphir.graph import Value


@attrs.frozen(kw_only=True)
class SpaceToDepth(Movement):
    """Moves each square patch of an NHWC tensor into the channels, as (row, column, channel)."""

    block: int = attrs.field(validator=positive)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        n, h, w, c = x.dims("NHWC")
        b = self.block
        if h % b or w % b:
            raise ShapeError(f"block {b} does not divide the image size {h}x{w}")
        return (x.with_shape((n, h // b, w // b, b * b * c)),)

    def decompose(self, x: Value) -> Value:
        n, h, w, c = x.shape
        b = self.block
        patches = x.reshape((n, h // b, b, w // b, b, c)).transpose((0, 1, 3, 2, 4, 5))
        return patches.reshape((n, h // b, w // b, b * b * c))


@attrs.frozen(kw_only=True)
class DepthToSpace(Movement):
    """Spreads each pixel of an NHWC tensor over a square patch.

    The channels are read as (row, column, channel), or with `channels_first` as
    (channel, row, column), which is PyTorch's pixel shuffle.
    """

    block: int = attrs.field(validator=positive)
    channels_first: bool = False

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        n, h, w, c = x.dims("NHWC")
        b = self.block
        if c % (b * b):
            raise ShapeError(f"a {b}x{b} block does not divide {c} channels")
        return (x.with_shape((n, h * b, w * b, c // (b * b))),)

    def decompose(self, x: Value) -> Value:
        n, h, w, depth = x.shape
        b = self.block
        c = depth // (b * b)
        if self.channels_first:
            patches = x.reshape((n, h, w, c, b, b)).transpose((0, 1, 4, 2, 5, 3))
        else:
            patches = x.reshape((n, h, w, b, b, c)).transpose((0, 1, 3, 2, 4, 5))
        return patches.reshape((n, h * b, w * b, c))
