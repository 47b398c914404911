"""Layers that trade image size for channels, or for batch size."""

from __future__ import annotations

import math

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import Movement, check_one_scale, positive
from graphir.layers.movement import Pad
from graphir.layers.spatial import Padding
from graphir.layers.wiring import Wire
from graphir.sizes import at_least, same
from graphir.tensor import Shape, TensorInfo


@attrs.frozen(kw_only=True)
class SpaceToDepth(Movement):
    """Moves each square patch of an NHWC tensor into the channels, as (row, column, channel)."""

    block: int = attrs.field(validator=positive)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        n, h, w, c = x.dims("NHWC")
        b = self.block
        if not (same(h % b, 0) and same(w % b, 0)):
            raise ShapeError(f"block {b} does not divide the image size {h}x{w}")
        return (x.with_shape((n, h // b, w // b, b * b * c)),)

    def decompose(self, x: Wire) -> Wire:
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
        if not same(c % (b * b), 0):
            raise ShapeError(f"a {b}x{b} block does not divide {c} channels")
        return (x.with_shape((n, h * b, w * b, c // (b * b))),)

    def decompose(self, x: Wire) -> Wire:
        n, h, w, depth = x.shape
        b = self.block
        c = depth // (b * b)
        if self.channels_first:
            patches = x.reshape((n, h, w, c, b, b)).transpose((0, 1, 4, 2, 5, 3))
        else:
            patches = x.reshape((n, h, w, b, b, c)).transpose((0, 1, 3, 2, 4, 5))
        return patches.reshape((n, h * b, w * b, c))


@attrs.frozen(kw_only=True)
class SpaceToBatch(Movement):
    """Pads the axes after the first with zeros, and splits them into interleaved images.

    There is a block size and a (before, after) padding for each of those axes; later ones stay.
    The new batch is ordered as (offset in the block, old batch).
    """

    blocks: Shape = attrs.field(validator=positive)
    padding: Padding

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        sizes, rest = _split_shape(x, self.blocks, self.padding)
        padded = [size + sum(pair) for size, pair in zip(sizes, self.padding, strict=True)]
        if not all(same(size % block, 0) for size, block in zip(padded, self.blocks, strict=True)):
            raise ShapeError(f"blocks {self.blocks} do not divide the padded sizes {padded}")
        counts = (size // block for size, block in zip(padded, self.blocks, strict=True))
        return (x.with_shape((x.shape[0] * math.prod(self.blocks), *counts, *rest)),)

    def decompose(self, x: Wire) -> Wire:
        (result,) = self.infer(x.info)
        n = len(self.blocks)
        counts, rest = result.shape[1 : n + 1], result.shape[n + 1 :]
        padded = x.graph.add(Pad(padding=((0, 0), *self.padding, *[(0, 0)] * len(rest))), x)
        pairs = (size for pair in zip(counts, self.blocks, strict=True) for size in pair)
        cells = padded.reshape((x.shape[0], *pairs, math.prod(rest)))
        order = (*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n + 2, 2))
        return cells.transpose(order).reshape(result.shape)


@attrs.frozen(kw_only=True)
class BatchToSpace(Movement):
    """Undoes SpaceToBatch: interleaves images, and cuts (before, after) `crops` from each axis."""

    blocks: Shape = attrs.field(validator=positive)
    crops: Padding

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        counts, rest = _split_shape(x, self.blocks, self.crops)
        batch, spare = divmod(x.shape[0], math.prod(self.blocks))
        if not same(spare, 0):
            raise ShapeError(f"blocks {self.blocks} do not divide a batch of {x.shape[0]}")
        axes = zip(counts, self.blocks, self.crops, strict=True)
        sizes = [count * block - sum(pair) for count, block, pair in axes]
        if not all(at_least(size, 0) for size in sizes):
            raise ShapeError(f"crops {self.crops} exceed {counts} blocks of {self.blocks}")
        return (x.with_shape((batch, *sizes, *rest)),)

    def decompose(self, x: Wire) -> Wire:
        counts, rest = _split_shape(x.info, self.blocks, self.crops)
        n, batch = len(self.blocks), x.shape[0] // math.prod(self.blocks)
        cells = x.reshape((*self.blocks, batch, *counts, math.prod(rest)))
        order = (n, *(axis for i in range(n) for axis in (n + 1 + i, i)), 2 * n + 1)
        sizes = [count * block for count, block in zip(counts, self.blocks, strict=True)]
        whole = cells.transpose(order).reshape((batch, *sizes, *rest))
        kept = (slice(a, size - b) for size, (a, b) in zip(sizes, self.crops, strict=True))
        return whole[(slice(None), *kept)]


def _split_shape(x: TensorInfo, blocks: Shape, margins: Padding) -> tuple[Shape, Shape]:
    """The sizes of the axes that have blocks, and of those after them."""
    check_one_scale(x)
    if not 0 < len(blocks) == len(margins) < x.rank:
        raise ShapeError(
            f"blocks {blocks} and margins {margins} must cover the same axes of {x.shape}, "
            "from the second on"
        )
    if not all(at_least(margin, 0) for pair in margins for margin in pair):
        raise ShapeError(f"margins {margins} are negative")
    return x.shape[1 : len(blocks) + 1], x.shape[len(blocks) + 1 :]
