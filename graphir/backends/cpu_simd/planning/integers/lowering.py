"""Lowers products and pools as for floats, but ends in the operations on codes."""

from __future__ import annotations

import attrs
import numpy as np

from graphir.backends.cpu_simd.planning.integers.channelwise import IntegerChannelwise
from graphir.backends.cpu_simd.planning.integers.convolution import IntegerConvolution, Operands
from graphir.backends.cpu_simd.planning.lowering import Lowering
from graphir.backends.cpu_simd.planning.operation import Destination, Window
from graphir.kernel.describe import surround
from graphir.kernel.formula import Expr, operand
from graphir.kernel.nest import compute
from graphir.kernel.views import View
from graphir.layers import Pool
from graphir.sizes import at_least, is_open, larger, needed
from graphir.tensor import DType, Shape

_LARGEST_EXACT_FLOAT = 1 << 24
_DIGIT_BITS = 4
_RADIX = 1 << _DIGIT_BITS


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

    def _open_product(self, to: Destination, a: View, b: View, bias: View | None = None) -> None:
        """By the kernel for floats, which is exact on so few bits: `a` is cut in two if need be."""
        depth, reach = a.shape[-1], self.operands.reach
        weight = max(-self.operands.low, self.operands.high)
        steps = operand(0, a.dtype).cast(DType.INT32) - self.operands.zero
        if not is_open(depth) and depth * reach * weight <= _LARGEST_EXACT_FLOAT:
            digits = [steps]
        elif reach < _RADIX**2 and at_least(_LARGEST_EXACT_FLOAT, depth * _RADIX * weight):
            digits = [steps & _RADIX - 1, steps >> _DIGIT_BITS]
        else:
            raise needed(sum(b.shape[-2:]), "multiplies such integers at known sizes only")
        weights = self._as_floats(operand(0, b.dtype), b)
        parts = [View.new(to.image.shape) for _ in digits]
        for digit, part in zip(digits, parts, strict=True):
            self._float_matrices(self._as_floats(digit, a), weights, part)
        addends = [*parts, *filter(None, [bias])]
        terms = [operand(at, x.dtype).cast(self._sum_type) for at, x in enumerate(addends)]
        terms[1 : len(parts)] = [each << _DIGIT_BITS for each in terms[1 : len(parts)]]
        others = (operand(at, x.dtype) for at, x in enumerate(to.operands, len(addends)))
        result = to.formula(sum(terms[1:], start=terms[0]), *others)
        self.work.append(compute(to.image, result, *addends, *to.operands))

    def _as_floats(self, integers: Expr, x: View) -> View:
        self.work.append(compute(floats := View.new(x.shape), integers.cast(DType.FLOAT32), x))
        return floats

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
