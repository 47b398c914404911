"""Lowers products and pools as for floats, but ends in the operations on codes."""

from __future__ import annotations

import attrs
import numpy as np

from graphir.backends.cpu_simd.planning.integers.channelwise import IntegerChannelwise
from graphir.backends.cpu_simd.planning.integers.convolution import IntegerConvolution, Operands
from graphir.backends.cpu_simd.planning.lowering import Lowering
from graphir.backends.cpu_simd.planning.operation import Destination, Window
from graphir.kernel.describe import surround
from graphir.kernel.views import View
from graphir.layers import Pool
from graphir.sizes import is_open, larger
from graphir.tensor import DType, Shape


@attrs.define(kw_only=True)
class IntegerLowering(Lowering):
    """For one layer. Its weights are steps, and its bias is a constant."""

    operands: Operands

    @staticmethod
    def beside(lowering: Lowering, operands: Operands) -> IntegerLowering:
        """One that adds to the same work."""
        return IntegerLowering(**attrs.asdict(lowering, recurse=False), operands=operands)

    def _conv(
        self,
        window: Window,
        groups: int,
        to: Destination,
        x: View,
        w: View,
        bias: View | None = None,
    ) -> None:
        data, zero, to = w.constant, self.operands.zero, self._with_known_pitches(to)
        if data is None or self.operands.wide or not 1 < groups == x.shape[3]:
            self._products(window, groups, to, x, w.insert_axes(0), bias)
            return
        x, window = self._prepare(self._repeat_channels(x, w.shape[0]), window, to, zero)
        weights = np.moveaxis(data[..., 0], 0, -1).astype(np.int16)
        start = np.asarray(bias.constant if bias else 0)
        self.work.append(
            IntegerChannelwise(
                x, zero, window, to, "weighted", self.target, self.store, weights, start
            )
        )

    def _separate_products(self, to: Destination, a: View, b: View) -> None:
        self._products(Window(), 1, to, a, b.transpose((0, 2, 1)).insert_axes(2, 2), None)

    def _products(
        self, window: Window, groups: int, to: Destination, x: View, w: View, bias: View | None
    ) -> None:
        x, to = self._with_adjacent_channels(x), self._with_known_pitches(to)
        operation = IntegerConvolution(
            x, window, to, w, bias, groups, self.operands, self.target, self.store, self.from_memory
        )
        self.work += [*operation.preparation, operation]

    def _pool(self, layer: Pool, window: Window, to: Destination, x: View) -> None:
        filler, to = self.operands.zero, self._with_known_pitches(to)
        x, window = self._prepare(x, window, to, filler)
        self.work.append(
            IntegerChannelwise(
                x,
                filler,
                window,
                to,
                "max" if layer.function == "max" else "sum",
                self.target,
                self.store,
            )
        )

    def _prepare(
        self, x: View, window: Window, to: Destination, filler: float, planes: int = 0
    ) -> tuple[View, Window]:
        """These kernels have no code for the ends of a row of open length: they read a copy."""
        if not is_open(*x.shape[1:3], *to.image.shape[1:3], window.top, window.left):
            return super()._prepare(x, window, to, filler, planes)
        axes = zip((window.vertical, window.horizontal), (window.top, window.left), strict=True)
        margins = []
        for at, (axis, before) in enumerate(axes, start=1):
            stop = axis.source(to.image.shape[at] - 1, axis.size - 1) + 1 - before
            margins.append((larger(before, 0), larger(stop - x.shape[at], 0)))
        if not any(map(any, margins)):
            return self._with_adjacent_channels(x), window
        padding = (0, 0), *margins, (0, 0)
        padded = View.new(
            [n + sum(pair) for n, pair in zip(x.shape, padding, strict=True)], x.dtype
        )
        self.work += surround(padded, x, padding, filler)
        (top, _), (left, _) = margins
        return padded, attrs.evolve(window, top=window.top - top, left=window.left - left)

    def _reshape(self, x: View, shape: Shape) -> View:
        """Constant weights stay constant, since their sums are needed for the zero point."""
        if x.reshape(shape) is None and (data := x.constant) is not None:
            return View.of(np.ascontiguousarray(data).reshape(shape))
        return super()._reshape(x, shape)

    @property
    def _sum_type(self) -> DType:
        return DType.INT64 if self.operands.wide else DType.INT32

    @property
    def _filler(self) -> int:
        return self.operands.zero
