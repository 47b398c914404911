"""Layers that slide a window over the one to three axes between batch and channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import attrs
import numpy as np

from graphir.errors import GraphError, ShapeError, UnsupportedError
from graphir.layers.base import Arithmetic, check_real, check_weights, one_of, positive
from graphir.layers.composing import cast, unary, widen
from graphir.layers.wiring import Wire
from graphir.limits import LONGEST_STEP, check_padded
from graphir.sizes import at_least, is_open, is_positive, larger, same
from graphir.tensor import Array, Shape, TensorInfo

Padding: TypeAlias = tuple[tuple[int, int], ...]
PoolFunction: TypeAlias = Literal["max", "average", "l2"]


def reach(size: int, dilation: int) -> int:
    """How many input positions a dilated window spans."""
    return (size - 1) * dilation + 1


def same_padding(
    sizes: Sequence[int], window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Padding:
    """The padding that gives ceil(size / stride) outputs; an odd element goes after."""
    totals = (
        larger(0, (-(-size // stride) - 1) * stride + reach(k, dilation) - size)
        for size, k, stride, dilation in zip(sizes, window, strides, dilations, strict=True)
    )
    return tuple((total // 2, total - total // 2) for total in totals)


@attrs.frozen(kw_only=True)
class Windowed(Arithmetic):
    """Holds a stride, a dilation and a (before, after) padding for each spatial axis."""

    strides: Shape = attrs.field(validator=positive)
    dilations: Shape = attrs.field(validator=positive)
    padding: Padding

    def __attrs_post_init__(self) -> None:
        if not 1 <= len(self.strides) == len(self.dilations) == len(self.padding) <= 3:
            raise GraphError(
                f"strides {self.strides}, dilations {self.dilations} and padding {self.padding} "
                "must each cover the same one to three axes"
            )

    def _check_extent(self, image: Shape, channels: int, window: Shape) -> None:
        """`image` has the sizes that the padding goes around."""
        steps = *window, *self.strides, *self.dilations, *(n for pair in self.padding for n in pair)
        if any(abs(step) > LONGEST_STEP for step in steps if not is_open(step)):
            raise UnsupportedError(
                f"window {window}, strides {self.strides}, dilations {self.dilations} or padding "
                f"{self.padding} go over the limit of {LONGEST_STEP:,}"
            )
        pairs = zip(image, self.padding, strict=True)
        padded = (size + larger(before, 0) + larger(after, 0) for size, (before, after) in pairs)
        check_padded((*image, channels), (*padded, channels))

    def _spatial(self, x: TensorInfo, first: str = "N", last: str = "C") -> Shape:
        return x.dims(first + "DHW"[-len(self.strides) :] + last)[1:-1]

    def _window(self, w: TensorInfo) -> Shape:
        if 0 in w.shape:
            raise ShapeError(f"weights of shape {w.shape} are empty")
        return self._spatial(w, "O", "I")

    def output_sizes(self, sizes: Shape, window: Shape, ceil: bool = False) -> Shape:
        """How many places the window takes along each axis of an image of these sizes."""
        counts = []
        axes = zip(sizes, window, self.strides, self.dilations, self.padding, strict=True)
        for size, k, stride, dilation, (before, after) in axes:
            if not (at_least(before, 0) and at_least(after, 0)):
                raise ShapeError(f"padding {self.padding} is negative")
            room = size + before + after - reach(k, dilation)
            count = (room + (stride - 1 if ceil else 0)) // stride + 1
            if ceil:
                count -= is_positive((count - 1) * stride + 1 - size - before)
            if size and not at_least(count, 1):
                raise ShapeError(
                    f"window {window} with dilations {self.dilations} does not fit in an image "
                    f"of {sizes} with padding {self.padding}"
                )
            counts.append(count if size else larger(count, 0))
        return tuple(counts)


@attrs.frozen(kw_only=True)
class Conv(Windowed):
    """Convolution of x [N, ..., C] with weights [O, ..., C / groups], plus an optional bias [O].

    Depthwise convolution is the case groups = C. A quantized bias is in units of the input's
    scale times the weights'.
    """

    groups: int = attrs.field(default=1, validator=positive)

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        sizes = self.output_sizes(self._spatial(x), self._window(w))
        _check_channels(x, w, bias, self.groups)
        self._check_extent(x.shape[1:-1], x.shape[-1], w.shape[1:-1])
        return self.result(x, (x.shape[0], *sizes, w.shape[0]))


@attrs.frozen(kw_only=True)
class TransposeConv(Windowed):
    """Each input pixel adds its product with weights [O, ..., C / groups] to an output window.

    `padding` is cut from the full result. Where it is negative the result grows instead, by
    positions that hold the bias alone.
    """

    groups: int = attrs.field(default=1, validator=positive)

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        sizes = self.output_sizes(self._spatial(x), self._window(w))
        _check_channels(x, w, bias, self.groups)
        self._check_extent(sizes, w.shape[0], w.shape[1:-1])
        return self.result(x, (x.shape[0], *sizes, w.shape[0]))

    def output_sizes(self, sizes: Shape, window: Shape, ceil: bool = False) -> Shape:
        """How far the windows of an image of these sizes spread along each axis."""
        axes = zip(sizes, window, self.strides, self.dilations, self.padding, strict=True)
        spread = tuple((n - 1) * stride + reach(k, d) - sum(pair) for n, k, stride, d, pair in axes)
        if not all(at_least(size, 0) for size in spread):
            raise ShapeError(f"padding {self.padding} cuts more than an image of {sizes} gives")
        return spread


@attrs.frozen(kw_only=True)
class Pool(Windowed):
    """The maximum, mean or root mean square of each window.

    Padding never supplies a value; with `count_padding` it counts in a mean's divisor. With
    `ceil`, a last window that starts inside the image may overhang the padding, and the
    overhang never counts.
    """

    function: PoolFunction = attrs.field(validator=one_of(PoolFunction))
    window: Shape = attrs.field(validator=positive)
    ceil: bool = False
    count_padding: bool = False

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        if len(self.window) != len(self.strides):
            raise ShapeError(f"window {self.window} and strides {self.strides} differ in length")
        if self.function != "max":
            check_real(x)
        sizes = self.output_sizes(self._spatial(x), self.window, self.ceil)
        self._check_extent(x.shape[1:-1], x.shape[-1], self.window)
        return self.result(x, (x.shape[0], *sizes, x.shape[-1]))

    def counts(self, sizes: Shape) -> list[Array]:
        """Along each axis of an image of these sizes, how many taps of each window count."""
        counts = []
        for axis, places in enumerate(self.output_sizes(sizes, self.window, self.ceil)):
            (before, after), dilation = self.padding[axis], self.dilations[axis]
            starts = np.arange(places) * self.strides[axis] - before
            edges = (-before, sizes[axis] + after) if self.count_padding else (0, sizes[axis])
            first, stop = (
                np.clip(-((starts - n) // dilation), 0, self.window[axis]) for n in edges
            )
            counts.append(stop - first)
        return counts

    def decompose(self, x: Wire) -> Wire | None:
        if self.function != "l2":
            return None
        wide = widen(x)
        mean_square = x.graph.add(attrs.evolve(self, function="average"), wide * wide)
        return cast(unary("sqrt", mean_square), x.info.dtype)

    @property
    def kind(self) -> str:
        return f"{self.function}_pool"


def _check_channels(x: TensorInfo, w: TensorInfo, bias: TensorInfo | None, groups: int) -> None:
    if not same(x.shape[-1], w.shape[-1] * groups):
        raise ShapeError(
            f"input {x.shape} has {x.shape[-1]} channels (the last axis), but weights {w.shape} "
            f"in {groups} group(s) take {w.shape[-1] * groups}"
        )
    if w.shape[0] % groups:
        raise ShapeError(f"{groups} groups do not divide {w.shape[0]} output channels")
    check_weights(x, w, bias, w.shape[0])
