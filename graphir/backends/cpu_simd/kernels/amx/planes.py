"""Cuts float32 numbers into planes of bfloat16, whose sum they are. Three planes are exact.

These kernels are called with addresses, by an AmxPanelKernel. One serves a whole model.
"""

import attrs

from graphir.backends.cpu_simd.kernels.panel_layout import WeightLayout
from graphir.backends.cpu_simd.kernels.panel_tiles import PanelReader
from graphir.backends.cpu_simd.native.amx import ROW_BYTES, ROWS, SIDE
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, vector_type
from graphir.backends.cpu_simd.native.runs import Part, first_lanes

TERMS = 32
"""Those that one instruction adds to a sum."""
PLANE_BYTES = SIDE * TERMS * 2
"""One plane of those terms, for a square's rows or for a panel's columns."""

_UPPER_HALF = -0x10000
_AHEAD_BYTES = 4096


@attrs.frozen
class RowPlanesKernel(Kernel):
    """Words: x, its row stride, the planes, the rows, and the terms of each.

    The planes are [squares, runs of TERMS, planes, rows, TERMS], filled up with zeros.
    """

    planes: int

    def emit(self, code: KernelEmitter) -> None:
        x, x_row, staged, rows, depth = code.integers(5)
        run_bytes, runs = self.planes * PLANE_BYTES, (depth + (TERMS - 1)) // TERMS
        for row in code.loop(rows):
            source = Pointer(x.convert("inttoptr", "ptr")) + row * x_row
            place = row // SIDE * runs * run_bytes + (row & SIDE - 1) * ROW_BYTES
            to = Pointer(staged.convert("inttoptr", "ptr"), "i8") + place
            for run in code.loop(whole := depth // TERMS):
                self._store(to + run * run_bytes, (source + run * TERMS).load(TERMS))
            with code.when(whole < runs):
                starts = (whole * TERMS + at for at in (0, ROWS))
                low, high = (Part(at, first_lanes(depth - at)).load(source) for at in starts)
                self._store(to + whole * run_bytes, code.shuffle(low, high, range(TERMS)))

    def _store(self, to: Pointer, terms: Reg) -> None:
        # In the last plane an infinity meets only the weights' first, and so none of their zeros.
        is_finite = terms.code.intrinsic("fabs", terms) < float("inf")
        for plane in range(self.planes - 1):
            leading = terms.code.select(is_finite, _truncated(terms), 0)
            (to + plane * PLANE_BYTES).store(leading.convert("fptrunc", "bfloat"))
            terms -= leading
        (to + (self.planes - 1) * PLANE_BYTES).store(terms.convert("fptrunc", "bfloat"))


@attrs.frozen
class WeightPlanesKernel(Kernel):
    """Words: some groups of finite weights, their planes, the range to cut now, and their number.

    The planes are [pairs of terms, planes, columns, 2], with zeros up to a multiple of TERMS.
    """

    layout: WeightLayout
    planes: int

    def emit(self, code: KernelEmitter) -> None:
        *addresses, start, stop, groups = code.integers(5)
        panel, staged = (Pointer(each.convert("inttoptr", "ptr"), "i8") for each in addresses)
        layout, reader = self.layout, PanelReader(code, self.layout)
        together, pair_bytes = 2 if layout.terms == 1 else 1, self.planes * 2 * ROW_BYTES
        for number in code.loop(stop, start):
            group = panel + number * layout.group_bytes
            for step in code.loop(layout.steps, step=together):
                first = group + (layout.steps_at + step * layout.step_bytes)
                for line in range(0, together * layout.step_bytes, ROW_BYTES):
                    (first + (_AHEAD_BYTES + line)).prefetch()
                steps = [reader.words(first + n * layout.step_bytes) for n in range(together)]
                terms = [(words, part) for words in steps for part in range(layout.terms)]
                to = staged + (number * layout.group + step * layout.terms) * (pair_bytes // 2)
                for pair in range(len(terms) // 2):
                    even, odd = (reader.real(*terms[2 * pair + n], group) for n in (0, 1))
                    for half, both in enumerate(zip(even, odd, strict=True)):
                        self._store(to + (pair * pair_bytes + half * ROW_BYTES), *both)
        filled = groups * (layout.group // 2)
        wanted = code.select(stop.equals(groups), (filled + (ROWS - 1)) & -ROWS, 0)
        for at in code.loop(wanted * pair_bytes, filled * pair_bytes, ROW_BYTES):
            (staged + at).store(code.constant(vector_type(ROW_BYTES, "i8"), 0))

    def _store(self, to: Pointer, even: Reg, odd: Reg) -> None:
        for plane in range(self.planes):
            low, high = (each.convert("bitcast", "i32") for each in (even, odd))
            if plane == self.planes - 1 and self.planes < 3 and self.layout.scales:
                low, high = low + 0x8000, high + 0x8000
            (to + plane * 2 * ROW_BYTES).store(low.binary("lshr", 16) | (high & _UPPER_HALF))
            even, odd = even - _truncated(even), odd - _truncated(odd)


def _truncated(x: Reg) -> Reg:
    """Rounding could overflow."""
    return (x.convert("bitcast", "i32") & _UPPER_HALF).convert("bitcast", "float")
