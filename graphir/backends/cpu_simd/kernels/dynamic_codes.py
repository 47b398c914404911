"""The two passes of a DynamicQuantize layer, each over one share of its elements."""

from collections.abc import Iterator

import attrs

from graphir.backends.cpu_simd.kernels.formulas import render
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Emitter, Pointer, Reg, vector_type
from graphir.backends.cpu_simd.native.lanes import reduced
from graphir.kernel.quantized.dynamic import quantizing_formulas

RANGE_WORDS = 16
"""Each share's lowest and highest number have a cache line to themselves."""
# As `kernel.dynamic` finds them, on the bits.
_ENDS = ("umax", "smax")


@attrs.frozen
class RangeKernel(Kernel):
    """Arguments: x, how many, and where their range goes."""

    def emit(self, code: KernelEmitter) -> None:
        x_at, count, range_at = code.integers(3)
        x, ends = code.pointer(x_at, "i32"), code.pointer(range_at, "i32")
        zero = code.constant(vector_type(2 * code.target.lanes, "i32"), 0)
        found = [code.variable(zero) for _ in _ENDS]
        for at, lanes in _each_vector(code, count, zero.lanes):
            bits = code.shuffle((x + at).load(lanes), None, [n % lanes for n in range(zero.lanes)])
            for end, operation in zip(found, _ENDS, strict=True):
                end.set(code.intrinsic(operation, end.get(), bits))
        for place, operation in enumerate(_ENDS):
            (ends + place).store(reduced(operation, found[place].get()))


@attrs.frozen
class CodesKernel(Kernel):
    """Arguments: x, how many, their codes, all shares' ranges, how many, the scale, the zero point.

    The last two are written only if one more argument is not 0.
    """

    def emit(self, code: KernelEmitter) -> None:
        x_at, count, codes_at, ranges_at, shares, scale_at, zero_at, writes = code.integers(8)
        x, codes = code.pointer(x_at), code.pointer(codes_at, "i8")
        ranges = code.pointer(ranges_at, "i32")
        ends = [_combined(ranges + at, shares, how) for at, how in enumerate(_ENDS)]
        find_scale, find_zero, find_codes = quantizing_formulas()
        scale, zero = render(code, find_scale, ends), render(code, find_zero, ends)
        with code.when(writes > 0):
            code.pointer(scale_at).store(scale)
            code.pointer(zero_at, "i8").store(zero)
        for at, lanes in _each_vector(code, count, code.target.lanes):
            parameters = (code.shuffle(each, None, [0] * lanes) for each in (scale, zero))
            (codes + at).store(render(code, find_codes, [(x + at).load(lanes), *parameters]))


def _combined(first: Pointer, shares: Reg, operation: str) -> Reg:
    code = first.code
    total = code.variable(first.load(1))
    for share in code.loop(shares, start=1):
        total.set(code.intrinsic(operation, total.get(), (first + share * RANGE_WORDS).load(1)))
    return total.get()


def _each_vector(code: Emitter, count: Reg, lanes: int) -> Iterator[tuple[Reg, int]]:
    """Loops over whole vectors, and then over single elements. Yields (first, how many)."""
    whole = count & -lanes
    yield from ((at, lanes) for at in code.loop(whole, step=lanes))
    yield from ((at, 1) for at in code.loop(count, start=whole))
