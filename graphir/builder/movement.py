"""Builder methods that reshape, cut, join and rearrange tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Unpack

import numpy.typing as npt

from graphir.builder.arguments import (
    Pairs,
    Sizes,
    axes_of,
    axis_of,
    flag,
    items,
    pairs,
    real,
    whole,
    wholes,
)
from graphir.builder.base import BuilderBase, LayerOptions
from graphir.errors import ShapeError
from graphir.graph import Operand, Value
from graphir.layers import (
    BatchToSpace,
    BroadcastTo,
    Concat,
    DepthToSpace,
    Pad,
    Select,
    Slice,
    SpaceToBatch,
    SpaceToDepth,
    Tile,
    Transpose,
)
from graphir.layers.movement import PadMode
from graphir.sizes import at_least, is_open, same
from graphir.tensor import DType, TensorInfo


class MovementMethods(BuilderBase):
    def shape(self, x: Operand, *, name: str | None = None) -> Value:
        """The shape of x, as an int32 tensor. `x.shape` is the same as a tuple."""
        return self.constant(self._tensor(x).shape, DType.INT32, name=name)

    def rank(self, x: Operand, *, name: str | None = None) -> Value:
        """How many axes x has, as an int32 constant."""
        return self.constant(self._tensor(x).info.rank, DType.INT32, name=name)

    def fill(
        self,
        shape: Sequence[int],
        value: float,
        dtype: npt.DTypeLike = "float32",
        *,
        name: str | None = None,
    ) -> Value:
        """A tensor that holds `value` everywhere."""
        return self.broadcast_to(self.constant(value, dtype), shape, name=name)

    def broadcast_to(self, x: Operand, shape: Sequence[int], *, name: str | None = None) -> Value:
        """Stretches axes of size 1, and adds leading ones."""
        return self._add(BroadcastTo(shape=wholes("shape", shape)), self._tensor(x), name=name)

    def tile(self, x: Operand, repeats: Sizes, *, name: str | None = None) -> Value:
        """Repeats the whole tensor along each axis."""
        x = self._tensor(x)
        return self._add(Tile(repeats=wholes("repeats", repeats, x.info.rank)), x, name=name)

    def reshape(self, x: Operand, shape: Sizes, *, name: str | None = None) -> Value:
        """The same elements in another shape, of which one size may be -1."""
        x = self._tensor(x)
        return self._named(x.reshape(wholes("shape", shape)), x, name)

    def flatten(self, x: Operand, *, name: str | None = None) -> Value:
        """Joins all the axes after the first."""
        x = self._tensor(x)
        return self.reshape(x, (*x.shape[:1], math.prod(x.shape[1:])), name=name)

    def expand_dims(self, x: Operand, axis: int, *, name: str | None = None) -> Value:
        """Adds an axis of size 1, which is `axis` of the result."""
        x = self._tensor(x)
        at = TensorInfo((1, *x.shape)).axis(whole("axis", axis))
        return self.reshape(x, (*x.shape[:at], 1, *x.shape[at:]), name=name)

    def squeeze(self, x: Operand, axes: Sizes | None = None, *, name: str | None = None) -> Value:
        """Removes axes of size 1: the given ones, or all that are not open."""
        x = self._tensor(x)
        chosen = axes_of(x, axes)
        if axes is None:
            chosen = tuple(axis for axis in chosen if x.shape[axis] == 1)
        with self._checked_in_each_call("squeeze", name):
            if not all(same(x.shape[axis], 1) for axis in chosen):
                raise ShapeError(f"axes {chosen} of shape {x.shape} are not all of size 1")
        kept = [size for axis, size in enumerate(x.shape) if axis not in chosen]
        return self.reshape(x, kept, name=name)

    def transpose(self, x: Operand, perm: Sequence[int], *, name: str | None = None) -> Value:
        """Output axis i is input axis perm[i], as in numpy."""
        x = self._tensor(x)
        layer = Transpose(perm=tuple(x.info.axis(axis) for axis in wholes("perm", perm)))
        return self._add(layer, x, name=name)

    def move_axes(self, x: Operand, targets: Sequence[int], *, name: str | None = None) -> Value:
        """Input axis i becomes output axis targets[i]: the inverse of `transpose`."""
        x = self._tensor(x)
        places = [x.info.axis(axis) for axis in wholes("targets", targets)]
        if sorted(places) != list(range(x.info.rank)):
            raise ShapeError(f"{places} is not an order of the axes of {x.shape}")
        return self.transpose(x, [places.index(axis) for axis in sorted(places)], name=name)

    def channel_shuffle(
        self, x: Operand, groups: int, axis: int = -1, *, name: str | None = None
    ) -> Value:
        """Views `axis` as [groups, size / groups], and transposes that."""
        x = self._tensor(x)
        axis, groups = axis_of(x, axis), whole("groups", groups)
        with self._checked_in_each_call("channel_shuffle", name):
            if not (at_least(groups, 1) and same(x.shape[axis] % groups, 0)):
                raise ShapeError(f"{groups} groups do not divide axis {axis} of shape {x.shape}")
        before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        grouped = x.reshape((before, groups, x.shape[axis] // groups, after))
        return self.transpose(grouped, (0, 2, 1, 3), name=name).reshape(x.shape)

    def slice(
        self, x: Operand, starts: Sequence[int], sizes: Sequence[int], *, name: str | None = None
    ) -> Value:
        """Along each axis, `sizes` elements from `starts`. A size of -1 takes all the rest."""
        x = self._tensor(x)
        starts, sizes = wholes("starts", starts, x.info.rank), wholes("sizes", sizes, x.info.rank)
        axes = zip(x.shape, starts, sizes, strict=True)
        sizes = tuple(length - start if size == -1 else size for length, start, size in axes)
        return self._add(Slice(starts=starts, sizes=sizes, steps=(1,) * len(sizes)), x, name=name)

    def strided_slice(
        self,
        x: Operand,
        starts: Sequence[int | None],
        stops: Sequence[int | None],
        steps: Sizes = 1,
        *,
        name: str | None = None,
    ) -> Value:
        """x[start:stop:step] along each leading axis. Indexing x also drops and adds axes."""
        x, starts = self._tensor(x), items("starts", starts)
        stops, steps = items("stops", stops, len(starts)), items("steps", steps, len(starts))
        return self._named(x[tuple(map(slice, starts, stops, steps))], x, name)

    def reverse(self, x: Operand, axes: Sizes, *, name: str | None = None) -> Value:
        """Turns the order round along `axes`."""
        x = self._tensor(x)
        flipped = axes_of(x, axes)
        steps = [-1 if axis in flipped else 1 for axis in range(x.info.rank)]
        return self.strided_slice(x, [None] * len(steps), [None] * len(steps), steps, name=name)

    def split(
        self, x: Operand, parts: Sizes, axis: int = 0, *, name: str | None = None
    ) -> list[Value]:
        """Cuts x along `axis`: into that many equal parts, or into parts of the listed sizes."""
        x = self._tensor(x)
        axis = axis_of(x, axis)
        length, sizes = x.shape[axis], wholes("parts", parts)
        if not hasattr(parts, "__len__") and sizes[0] > 0:
            sizes = (length // sizes[0],) * sizes[0]
        with self._checked_in_each_call("split", name):
            if not (same(sum(sizes), length) and all(at_least(size, 0) for size in sizes)):
                raise ShapeError(f"cannot split axis {axis} of shape {x.shape} into {parts}")
        before, after = axis, x.info.rank - 1 - axis
        return [
            self.slice(
                x,
                [*[0] * before, start, *[0] * after],
                [*[-1] * before, size, *[-1] * after],
                name=name,
            )
            if size != length
            else x
            for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
        ]

    def unstack(self, x: Operand, axis: int = 0, *, name: str | None = None) -> list[Value]:
        """The slices of x along `axis`, without that axis."""
        x = self._tensor(x)
        parts = self.split(x, [1] * x.shape[axis_of(x, axis)], axis, name=name)
        return [self.squeeze(part, axis) for part in parts]

    def concat(
        self, tensors: Sequence[Operand], axis: int = 0, **options: Unpack[LayerOptions]
    ) -> Value:
        """Joins tensors along an axis that they have."""
        parts = self._alike(*items("tensors", tensors))
        return self._compute(Concat(axis=axis_of(parts[0], axis)), *parts, options=options)

    def stack(
        self, tensors: Sequence[Operand], axis: int = 0, **options: Unpack[LayerOptions]
    ) -> Value:
        """Joins tensors of one shape along a new axis."""
        parts = self._alike(*items("tensors", tensors))
        return self.concat([self.expand_dims(part, axis) for part in parts], axis, **options)

    def pad(
        self,
        x: Operand,
        padding: Pairs,
        mode: PadMode = "constant",
        value: float = 0.0,
        *,
        name: str | None = None,
    ) -> Value:
        """Adds (before, after) elements to each axis, by numpy's modes. `value` is a real value."""
        x = self._tensor(x)
        sides = pairs("padding", padding, x.info.rank)
        if is_open(value) and mode == "constant":
            is_inside = self.pad(self.fill(x.shape, True, DType.BOOL), sides)
            inputs = is_inside, self.pad(x, sides), self._like(x, value)
            return self._add(Select(), *inputs, name=name)
        return self._add(Pad(padding=sides, mode=mode, value=real("value", value)), x, name=name)

    def space_to_depth(self, x: Operand, block: int, *, name: str | None = None) -> Value:
        """Moves each square patch of an NHWC tensor into the channels."""
        return self._add(SpaceToDepth(block=whole("block", block)), self._tensor(x), name=name)

    def depth_to_space(
        self, x: Operand, block: int, *, channels_first: bool = False, name: str | None = None
    ) -> Value:
        """Undoes `space_to_depth`. With `channels_first` it is PyTorch's pixel shuffle."""
        layer = DepthToSpace(
            block=whole("block", block), channels_first=flag("channels_first", channels_first)
        )
        return self._add(layer, self._tensor(x), name=name)

    def space_to_batch(
        self, x: Operand, blocks: Sequence[int], padding: Pairs = 0, *, name: str | None = None
    ) -> Value:
        """Pads the axes after the first, and splits them into interleaved images."""
        blocks = wholes("blocks", blocks)
        layer = SpaceToBatch(blocks=blocks, padding=pairs("padding", padding, len(blocks)))
        return self._add(layer, self._tensor(x), name=name)

    def batch_to_space(
        self, x: Operand, blocks: Sequence[int], crops: Pairs = 0, *, name: str | None = None
    ) -> Value:
        """Undoes `space_to_batch`."""
        blocks = wholes("blocks", blocks)
        layer = BatchToSpace(blocks=blocks, crops=pairs("crops", crops, len(blocks)))
        return self._add(layer, self._tensor(x), name=name)
