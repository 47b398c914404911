"""What the attention kernels share: their arguments, and which keys each row sees."""

import math
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.formulas import element_type, render, render_together
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Emitter, Int, Pointer, Reg
from graphir.backends.cpu_simd.native.lanes import load_lanes, store_lanes
from graphir.backends.cpu_simd.native.runs import Part, first_lanes
from graphir.kernel import functions
from graphir.kernel.casts import convert
from graphir.kernel.formula import Expr, Formula, operand
from graphir.layers.attention import Blind
from graphir.tensor import DType

T = TypeVar("T")

LOWEST = float(np.finfo(np.float32).min)
"""The largest score before any is seen. Unlike -inf, it can be subtracted from -inf."""


def _power(x: Expr) -> Expr:
    """exp(x) for x <= 0, in two thirds of the usual steps. Its error grows only as it vanishes."""
    x, log2e, rounder = functions.clip(x, -88), 1 / math.log(2), functions.ROUNDER + 127
    biased = functions.multiply_add(x, log2e, rounder)
    rest = functions.multiply_add(x, log2e, rounder - biased)
    two_to_the_whole = (biased.bitcast(DType.INT32) << 23).bitcast(DType.FLOAT32)
    return (
        functions.multiply_add(rest, functions.fit(_slope, rest, -0.5, 0.5, 4), 1)
        * two_to_the_whole
    )


def _slope(x: float) -> float:
    return math.expm1(x * math.log(2)) / x if x else math.log(2)


_POWER, _TANH = Formula.of(_power(operand(0))), Formula.of(functions.tanh(operand(0)))


def powers_of(*scores: Reg) -> list[Reg]:
    """Of scores from which the largest has been subtracted."""
    return render_together(scores[0].code, _POWER, [[x] for x in scores])


class Arguments(NamedTuple, Generic[T]):
    """The sizes of the leading axes follow. Then, for each of q, k, v, y, the mask and the
    lengths: a place, and the strides of the leading axes, of a group's heads and of the rows."""

    first: T
    stop: T
    """The pieces of work to do. Each head of keys has `pieces` of them."""
    pieces: T
    group: T
    queries: T
    keys: T
    scratch: T


@attrs.frozen(kw_only=True, cache_hash=True)
class AttentionKernel(Kernel):
    """Every size but the depth and the width is an argument."""

    axes: int
    """How many leading axes there are. The last counts the heads of keys."""
    depth: int
    width: int
    """The length of a value."""
    stored: DType
    """The type of the keys and the values."""
    scale: float
    softcap: float | None
    causal: bool
    window: int | None
    blind: Blind
    mask: str | None
    """Its element type: "float" or "i8"."""
    shares_mask: bool
    """Whether one row of the mask serves all the rows of a head."""
    has_lengths: bool


class Matrices(NamedTuple):
    """A tensor, at one head of keys."""

    start: Pointer
    head_stride: Reg
    row_stride: Reg

    def row(self, index: Int) -> Pointer:
        return self.start + self.row_stride * index

    def at(self, row: "Row") -> Pointer:
        return self.row(row.query) + self.head_stride * row.head


class Row(NamedTuple):
    query: Reg
    head: Reg
    """Within the group."""


class Head:
    """The operands of one head of keys, and the steps that all the kernels take on them."""

    def __init__(self, kernel: AttentionKernel, a: Arguments[Reg], tensors: list[Matrices]):
        self.kernel, self.a, self.code = kernel, a, a.keys.code
        self.q, self.k, self.v, self.y, *limits = tensors
        self.mask = limits[0] if kernel.mask else None
        self._lengths = limits[-1] if kernel.has_lengths else None
        self.rows = a.queries * a.group

    def row(self, index: Reg) -> Row:
        query = index // self.a.group
        return Row(query, index - query * self.a.group)

    def band(self, row: Row) -> tuple[Reg, Reg]:
        """The first key that the layer's limits let a row see, and the one after the last."""
        code, keys, window = self.code, self.a.keys, self.kernel.window
        end = keys if self._lengths is None else self._lengths.at(row).load()
        if self.kernel.causal:
            end = code.intrinsic("smax", end, 0) - (self.a.queries - 1 - row.query)
        start = end.like(0) if window is None else code.intrinsic("smax", end, window) - window
        return code.intrinsic("smin", start, keys), code.clamp(end, 0, keys)

    def load(self, row: Pointer, part: range) -> Reg:
        """Some numbers of a key or a value, in float32. The other lanes hold 0."""
        widened = Formula.of(convert(operand(0, self.kernel.stored), DType.FLOAT32))
        return render(self.code, widened, [load_lanes(row, part, fill=0)])

    def bias(self, mask: Pointer, key: Reg, stop: Reg) -> Reg:
        """What a row of the mask adds to a vector of scores. From `stop` on, that is anything."""
        code = self.code
        found = code.variable(code.constant(f"<{code.target.lanes} x {mask.element}>", 0))
        is_whole = key + code.target.lanes <= self.a.keys
        with code.when(is_whole):
            found.set(Part(key).load(mask))
        with code.when(~is_whole):
            found.set(Part(key, first_lanes(stop - key)).load(mask))
        return self.as_bias(found.get())

    def as_bias(self, x: Reg) -> Reg:
        return x if x.is_float else self.code.select(x.equals(0), self.code.vector(-math.inf), 0)

    def capped(self, scores: Reg) -> Reg:
        if (cap := self.kernel.softcap) is None:
            return scores
        return render(self.code, _TANH, [scores * (1 / cap)]) * cap

    def gain(self, total: Reg) -> Reg:
        """What turns a row's sums into its result, for a vector of the totals of the powers."""
        code = self.code
        gain = code.vector(1) / total
        if self.kernel.blind == "nan":
            return code.select(self.a.keys > 0, gain, 0)
        return code.select(total.equals(0), code.vector(0), gain)

    def mend_if_blind(self, y: Pointer, total: Reg) -> None:
        """Overwrites the result of a row that has seen no key, if zeros will not do."""
        code = self.code
        if self.kernel.blind != "mean":
            return
        with code.when(total.equals(0) & (self.a.keys > 0)):
            count = code.splat(self.a.keys.convert("sitofp", "float"))
            for first, parts in spans(code, self.kernel.width, 4):
                sums = [code.variable(code.vector(0)) for _ in parts]
                for key in code.loop(self.a.keys):
                    for part, each in zip(parts, sums, strict=True):
                        each.set(each.get() + self.load(self.v.row(key) + first, part))
                for part, each in zip(parts, sums, strict=True):
                    store_lanes(y + first, part, each.get() / count)


def each_piece(
    kernel: AttentionKernel, code: KernelEmitter
) -> Iterator[tuple[Head, Reg, Reg, Pointer]]:
    """Reads the arguments, and loops: a head, its number, a piece's number in it, the scratch."""
    a = Arguments(*code.integers(len(Arguments._fields)))
    sizes = code.integers(kernel.axes)
    elements = ["float", *[element_type(kernel.stored)] * 2, "float"]
    elements += [*filter(None, [kernel.mask]), *["i64"] * kernel.has_lengths]
    words = [code.integers(kernel.axes + 3) for _ in elements]
    starts = [code.pointer(w[0], element) for w, element in zip(words, elements, strict=True)]
    scratch = code.pointer(a.scratch)
    for piece in code.loop(a.stop, a.first):
        rest = number = piece // a.pieces
        places = list(starts)
        for axis in reversed(range(kernel.axes)):
            outer = rest // sizes[axis] if axis else rest.like(0)
            index, rest = rest - outer * sizes[axis], outer
            places = [at + index * w[1 + axis] for at, w in zip(places, words, strict=True)]
        tensors = [Matrices(at, *w[-2:]) for at, w in zip(places, words, strict=True)]
        yield Head(kernel, a, tensors), number, piece - number * a.pieces, scratch


def spans(code: Emitter, size: int, vectors: int) -> Iterator[tuple[Reg, list[range]]]:
    """Loops over a row, so many vectors at a time: their start, and the offsets of their lanes."""
    lanes = code.target.lanes
    step = vectors * lanes
    whole = size - size % step
    for start, stop, count in ((0, whole, step), (whole, size, size - whole)):
        for first in code.loop(stop, start, step):
            yield first, [range(count)[at : at + lanes] for at in range(0, count, lanes)]
