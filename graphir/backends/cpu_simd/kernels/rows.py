"""Softmax and layer norm: a few passes over one row at a time, while it is in the nearest cache.

Their arguments are the rows, their length, and a place and a pitch for x and then for y.
"""

import math
import operator
from collections.abc import Iterator

import attrs

from graphir.backends.cpu_simd.kernels.formulas import render, render_together
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg
from graphir.backends.cpu_simd.native.runs import across_lanes, each_part
from graphir.kernel import functions
from graphir.kernel.formula import Formula, operand

_EXP = Formula.of(functions.short_exp(operand(0)))
_LOG1P = Formula.of(functions.log1p(operand(0)))


def exp(x: Reg) -> Reg:
    return render(x.code, _EXP, [x])


def exps(vectors: list[Reg]) -> list[Reg]:
    return render_together(vectors[0].code, _EXP, [[x] for x in vectors])


def larger(x: Reg, y: Reg) -> Reg:
    """A softmax need not find a NaN here: that reaches every result through the sum."""
    return x.code.select(x > y, x, y)


@attrs.frozen(kw_only=True, cache_hash=True)
class SoftmaxKernel(Kernel):
    beta: float
    """Positive."""
    log: bool

    def emit(self, code: KernelEmitter) -> None:
        rows, length, *layout = code.integers(6)
        for x, y in _each_row(code, rows, layout):
            largest = code.variable(code.vector(-math.inf))
            for part in each_part(length):
                largest.set(larger(part.filled(part.load(x), -math.inf), largest.get()))
            top, sums = across_lanes(largest.get(), larger), code.variable(code.vector(0))
            peaks = code.variable(code.vector(0))
            for part in each_part(length):
                power = exp(shifted := (part.load(x) - top) * self.beta)
                part.store(y, shifted if self.log else power)
                power = part.filled(power, 0)
                if self.log:
                    # The largest power is 1. Kept out of the sum, it cannot swallow the small ones.
                    peak = code.select(shifted.equals(0), power, 0)
                    peaks.set(peaks.get() + peak)
                    power -= peak
                sums.set(sums.get() + power)
            total, ones = (across_lanes(each.get(), operator.add) for each in (sums, peaks))
            scale = (
                render(code, _LOG1P, [total + (ones - 1)]) if self.log else code.vector(1) / total
            )
            for part in each_part(length):
                part.store(y, part.load(y) - scale if self.log else part.load(y) * scale)


@attrs.frozen(kw_only=True, cache_hash=True)
class NormalizeKernel(Kernel):
    """A place for each parameter follows the other arguments."""

    epsilon: float
    center: bool
    parameters: int
    """None, a scale, or a scale and an offset, each as long as a row."""

    def emit(self, code: KernelEmitter) -> None:
        rows, length, *layout = code.integers(6)
        parameters = [code.pointer(word) for word in code.integers(self.parameters)]
        count = code.splat(length.convert("sitofp", "float"))
        for x, y in _each_row(code, rows, layout):
            mean = code.vector(0)
            if self.center:
                sums = code.variable(code.vector(0))
                for part in each_part(length):
                    sums.set(sums.get() + part.load(x))
                mean = across_lanes(sums.get(), operator.add) / count
            squares, drifts = code.variable(code.vector(0)), code.variable(code.vector(0))
            for part in each_part(length):
                deviation = part.filled(part.load(x) - mean, 0)
                squares.set(squares.get() + deviation * deviation)
                drifts.set(drifts.get() + deviation)
            variance = across_lanes(squares.get(), operator.add) / count
            if self.center:
                # The deviations show the first sum's rounding error, which a flat row magnifies.
                drift = across_lanes(drifts.get(), operator.add) / count
                mean += drift
                variance = larger(code.vector(0), variance - drift * drift)
            gain = code.vector(1) / code.intrinsic("sqrt", variance + self.epsilon)
            for part in each_part(length):
                result = (part.load(x) - mean) * gain
                for apply, parameter in zip((operator.mul, operator.add), parameters, strict=False):
                    result = apply(result, part.load(parameter))
                part.store(y, result)


def _each_row(
    code: KernelEmitter, rows: Reg, layout: list[Reg]
) -> Iterator[tuple[Pointer, Pointer]]:
    x_place, x_pitch, y_place, y_pitch = layout
    x, y = code.pointer(x_place), code.pointer(y_place)
    for row in code.loop(rows):
        yield x + row * x_pitch, y + row * y_pitch
