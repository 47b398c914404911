"""The instructions that multiply small integers and add them to 32-bit sums.

Sums wrap round, so only the final one has to fit.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, vector_type
from graphir.backends.cpu_simd.target import MultiplyCost, Target
from graphir.tensor import DType


class Dot(NamedTuple):
    """Adds `depth` products to each sum. Weights are signed, and as wide as the inputs."""

    x: DType
    depth: int
    pixels: int = 1
    """With 2, an instruction multiplies two pixels by two output channels."""
    parts: int = 1
    """Instructions that take some of the terms each. Weights are [parts, lanes, terms]."""
    narrow: bool = False
    """Whether products meet in 16 bits first, which only small enough weights are safe from."""

    @property
    def element(self) -> str:
        return f"i{8 * self.x.itemsize}"

    @property
    def terms(self) -> int:
        return self.depth // self.parts

    @property
    def holds_inputs(self) -> bool:
        """Whether a tile has a register for each pixel's inputs, as is best on Arm."""
        return not self.narrow and self.parts * self.pixels > 1

    def cost(self, target: Target) -> MultiplyCost:
        parts = self.parts
        if self.narrow:
            return MultiplyCost((parts + 1) / 2, 1, parts, spare=parts + 1, holds_weights=False)
        if self.holds_inputs:
            return MultiplyCost(parts / 2, 4 * parts, width=2)
        if self.depth == 2 and not _has_vnni(target):
            return MultiplyCost(latency=1, spare=1)
        return MultiplyCost()

    def spread(self, pixels: Sequence[Pointer]) -> list[Reg]:
        """For each part: some pixels' next inputs, ready to meet any output channel's weights."""
        code, terms = pixels[0].code, self.terms
        if self.pixels == 2:
            return [code.shuffle(pixels[0].load(8), pixels[-1].load(8), range(16))]
        words = Pointer(pixels[0].address, f"i{8 * self.x.itemsize * terms}")
        if self.holds_inputs:
            held = words.load(self.parts)
            splats = [code.shuffle(held, None, [n] * code.target.lanes) for n in range(self.parts)]
        else:
            splats = [code.splat((words + part).load()) for part in range(self.parts)]
        return [regrouped(each, self.element) for each in splats]

    def add(self, sums: Reg, xs: Sequence[Reg], w: Reg) -> Reg:
        size = w.lanes // self.parts
        ws = [w.code.shuffle(w, None, range(at, at + size)) for at in range(0, w.lanes, size)]
        if self.narrow:
            return add_halves(sums, reduce(Reg.__add__, map(_narrow_pair_sums, xs, ws)))
        for x, weights in zip(xs, ws, strict=True):
            sums = self._add_part(sums, x, weights)
        return sums

    def _add_part(self, sums: Reg, x: Reg, w: Reg) -> Reg:
        code = sums.code
        if self.terms == 1:
            return _fenced(sums + x.convert("sext", "i32") * w.convert("sext", "i32"))
        if code.target.architecture == "aarch64":
            name = "us" * (self.x is DType.UINT8) or "s"
            name += "dot" if self.pixels == 1 else "mmla"
            # Only the last operand can be one lane of a register.
            x, w = (w, x) if name == "sdot" else (x, w)
            return code.call(sums.type, f"llvm.aarch64.neon.{name}.v4i32.v16i8", sums, x, w)
        if _has_vnni(code.target):
            name = "vpdpbusd" if self.depth == 4 else "vpdpwssd"
            x, w = regrouped(x, "i32"), regrouped(w, "i32")
            return code.call(sums.type, f"llvm.x86.avx512.{name}.{32 * sums.lanes}", sums, x, w)
        return _add_word_pairs(sums, x, w)


SINGLE_WORDS = Dot(DType.INT16, 1)


def word_dot(target: Target, matrices: bool = False) -> Dot:
    """With `matrices`, the inputs are the same in every lane, which allows more."""
    if matrices and target.multiplies_by_lane:
        return Dot(DType.INT16, 4, parts=4)
    return Dot(DType.INT16, 2) if target.has("sse2") or target.has("avx2") else SINGLE_WORDS


def byte_dot(target: Target, codes: DType, matrices: bool = False) -> Dot | None:
    """The best instruction for 8-bit `codes` and any weights, if there is one."""
    if target.has("i8mm"):
        return Dot(codes, 8, pixels=2) if matrices else Dot(codes, 4)
    if target.has("dotprod"):
        return Dot(DType.INT8, 8, parts=2) if matrices else Dot(DType.INT8, 4)
    return Dot(DType.UINT8, 4) if _has_vnni(target) else None


def has_bfloat16_dot(target: Target) -> bool:
    return target.has("avx512bf16") or target.has("bf16")


def add_bfloat16_pairs(sums: Reg, w: Reg, x: Reg) -> Reg:
    """Each 32-bit lane of w and x is two bfloat16, whose products go to a float32 sum."""
    code, kind = sums.code, vector_type(2 * sums.lanes, "bfloat")
    pairs = (code.emit(kind, f"bitcast {each} to {kind}") for each in (w, x))
    is_arm = code.target.architecture == "aarch64"
    name = "aarch64.neon.bfdot.v4f32.v8bf16" if is_arm else "x86.avx512bf16.dpbf16ps.512"
    return code.call(sums.type, f"llvm.{name}", sums, *pairs)


def narrow_dot(parts: int) -> Dot:
    """AVX2's `vpmaddubsw`, which takes fewer instructions than `word_dot` does."""
    return Dot(DType.UINT8, 4 * parts, parts=parts, narrow=True)


def add_byte_pairs(halves: Reg, unsigned: Reg, signed: Reg) -> Reg:
    """AVX2's products of bytes, added to 16-bit sums that the caller knows to have room."""
    pairs = _narrow_pair_sums(unsigned, signed)
    return regrouped(_fenced(regrouped(halves + pairs, "i32")), "i16")


def add_halves(sums: Reg, halves: Reg) -> Reg:
    return _add_word_pairs(sums, halves, halves.like(1))


def _narrow_pair_sums(x: Reg, w: Reg) -> Reg:
    name = {32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}[x.lanes]
    return x.code.call(vector_type(x.lanes // 2, "i16"), f"llvm.x86.{name}", x, w)


def _add_word_pairs(sums: Reg, x: Reg, w: Reg) -> Reg:
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[sums.lanes]
    return _fenced(sums + sums.code.call(sums.type, f"llvm.x86.{name}", x, w))


def _fenced(sums: Reg) -> Reg:
    """Left free, LLVM adds the products to each other first, and spills to do so."""
    fenced = sums.code.intrinsic("arithmetic.fence", sums.convert("bitcast", "float"))
    return fenced.convert("bitcast", "i32")


def unfenced(sums: Reg) -> Reg:
    """By way of memory. LLVM aborts when it widens some lanes of fenced sums to 64 bits."""
    (slot := sums.code.stack(sums.element, sums.lanes)).store(sums)
    return slot.load_in_order(sums.lanes)


def _has_vnni(target: Target) -> bool:
    return target.has("avx512vnni") or target.has("avxvnni")


def regrouped(vector: Reg, element: str) -> Reg:
    """The same bits as integers of another size."""
    to = vector_type(vector.lanes * int(vector.element[1:]) // int(element[1:]), element)
    return vector if to == vector.type else vector.code.emit(to, f"bitcast {vector} to {to}")
