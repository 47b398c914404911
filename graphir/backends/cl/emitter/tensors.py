"""Loads and stores of a view's elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from graphir.backends.cl.emitter.terms import Index, Pointer, Term, Test
from graphir.kernel.views import View
from graphir.tensor import DType

Fetched: TypeAlias = Callable[[], list[Term]]
"""Gives values whose loads are under way. Work that goes before the call hides the wait."""
_WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}


def dividing(most: int, *sizes: int) -> int:
    """The largest power of two, up to `most`, that is sure to divide all the sizes."""
    return next(n for n in (16, 8, 4, 2, 1) if n <= most and all(s % n == 0 for s in sizes))


def vector_width(view: View, most: int) -> int:
    """The widest aligned vectors, up to `most`, that the view's last axis divides into."""
    if not view.shape or view.strides[-1] != 1:
        return 1
    outer = (s for size, s in zip(view.shape[:-1], view.strides[:-1], strict=True) if size != 1)
    return dividing(min(most, 16 // view.dtype.itemsize), view.shape[-1], view.offset, *outer)


@attrs.frozen(eq=False)
class TensorArgument:
    """A view that a kernel has as an argument. Offsets count elements from `start`.

    Halves are floats once they are loaded. A run is some elements along the last axis, from a
    multiple of their number on.
    """

    view: View
    start: Pointer

    def offset(self, index: Sequence[Index]) -> Term:
        code, pairs = self.start.code, zip(index, self.view.strides, strict=True)
        return code.fixed(sum((code.term(at) * stride for at, stride in pairs), code.term(0)))

    def moved(self, count: Term, stride: int) -> TensorArgument:
        """The same, `count` strides further on, which may spoil its alignment."""
        view = attrs.evolve(self.view, offset=dividing(16, self.view.offset, stride))
        return TensorArgument(view, self.start + count * stride)

    def bits(self, offset: Term, width: int, is_there: Test = True) -> Term:
        """An element or an aligned vector, as unsigned words. What is not there reads as zeros."""
        kind = _WORDS[width * self.view.dtype.itemsize]
        code, source = self.start.code, (self.start + offset).cast(kind)
        if not isinstance(is_there, Term) or kind == "uchar":
            return code.select(is_there, source[0], 0)
        return code.call(kind, f"{kind}_if", is_there, source)

    def load(self, offset: Term, width: int = 1, is_there: Test = True) -> Term:
        """As `bits`, but as numbers."""
        code, dtype, suffix = self.start.code, self.view.dtype, _suffix(width)
        if dtype is DType.FLOAT16:
            return _widened(self.bits(offset, width, is_there), width)
        stored: Term = (self.start + offset).cast(self.start.kind + suffix)[0]
        if is_there is not True:
            stored = self.bits(offset, width, is_there).bits(stored.kind)
        if dtype is DType.BFLOAT16:
            words = code.call(f"uint{suffix}", f"convert_uint{suffix}", stored)
            return (words << 16).bits(f"float{suffix}")
        return stored

    def fetch(self, index: Sequence[Index], width: int) -> Fetched:
        """Starts to load a run."""
        at, step = self.offset(index), self.view.strides[-1] if index else 0
        if step == 0 and width > 1:
            one = self._fetch(at, 1)
            return lambda: one() * width
        vector = vector_width(self.view, width)
        pieces = [self._fetch(at + lane * step, vector) for lane in range(0, width, vector)]
        return lambda: [value for piece in pieces for value in piece()]

    def run(self, index: Sequence[Index], width: int = 1) -> list[Term]:
        return self.fetch(index, width)()

    def run_or_zeros(self, index: Sequence[Index], width: int, is_there: Test) -> list[Term]:
        at, step, vector = self.offset(index), self.view.strides[-1], vector_width(self.view, width)
        pieces = (self.load(at + lane * step, vector, is_there) for lane in range(0, width, vector))
        return [value for piece in pieces for value in self.start.code.let(piece, "loaded").lanes]

    def store(self, index: Sequence[Index], run: Sequence[Term]) -> None:
        code, dtype = self.start.code, self.view.dtype
        at, step = self.offset(index), self.view.strides[-1] if index else 0
        width = vector_width(self.view, len(run))
        for lane in range(0, len(run), width):
            values = run[lane : lane + width]
            if dtype is DType.FLOAT16:
                function = f"narrow{width}" if width > 1 else "float16_bits"
                stored = code.call(_WORDS[2 * width], function, code.vector(values))
            elif dtype is DType.BFLOAT16:
                stored = code.vector([code.call("ushort", "bfloat16_bits", x) for x in values])
            else:
                stored = code.vector([x.cast(self.start.kind) for x in values])
            (self.start + (at + lane * step)).cast(stored.kind)[0].set(stored)

    def _fetch(self, offset: Term, width: int) -> Fetched:
        code, key = self.start.code, (self, str(offset), width)
        if self.view.dtype is not DType.FLOAT16:
            values = code.once(key, lambda: code.let(self.load(offset, width), "loaded"))
            return lambda: values.lanes
        # Halves wait as they are, in half the registers.
        bits = code.once(key, lambda: code.let(self.bits(offset, width), "halves"))
        return lambda: code.once(str(bits), lambda: code.let(_widened(bits, width), "wide")).lanes


def _suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def _widened(bits: Term, width: int) -> Term:
    function = f"widen{width}" if width > 1 else "float16_value"
    return bits.code.call(f"float{_suffix(width)}", function, bits)
