"""The instructions that multiply small integers and add them to 32-bit sums.

None of them saturates. Sums wrap round, so only the final one has to fit.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, vector_type
from graphir.backends.cpu_simd.target import Target
from graphir.tensor import DType


class Dot(NamedTuple):
    """Adds `depth` products to each sum. Weights are signed, and as wide as the inputs."""

    x: DType
    depth: int
    pixels: int = 1
    """With 2, an instruction multiplies two pixels by two output channels."""

    @property
    def element(self) -> str:
        return f"i{8 * self.x.itemsize}"

    def spare(self, target: Target) -> int:
        """Registers that it needs besides those of a float32 product."""
        adds_apart = self.depth == 2 and target.has("avx2") and not _has_vnni(target)
        return 4 if self.pixels == 2 else int(adds_apart)

    def spread(self, pixels: Sequence[Pointer]) -> Reg:
        """The next `depth` inputs of some pixels, ready to meet any output channel's weights."""
        code = pixels[0].code
        if self.pixels == 2:
            return code.shuffle(pixels[0].load(8), pixels[-1].load(8), range(16))
        word = Pointer(pixels[0].address, f"i{8 * self.x.itemsize * self.depth}").load()
        return regrouped(code.splat(word), self.element)

    def add(self, sums: Reg, x: Reg, w: Reg) -> Reg:
        code, bits = sums.code, 32 * sums.lanes
        target = code.target
        if self.depth == 1:
            return sums + x.convert("sext", "i32") * w.convert("sext", "i32")
        if target.architecture == "aarch64":
            name = "us" * (self.x is DType.UINT8) or "s"
            name += "dot" if self.pixels == 1 else "mmla"
            return code.call(sums.type, f"llvm.aarch64.neon.{name}.v4i32.v16i8", sums, x, w)
        if _has_vnni(target):
            name = "vpdpbusd" if self.depth == 4 else "vpdpwssd"
            x, w = regrouped(x, "i32"), regrouped(w, "i32")
            return code.call(sums.type, f"llvm.x86.avx512.{name}.{bits}", sums, x, w)
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        total = sums + code.call(sums.type, f"llvm.x86.{name}", x, w)
        # Left free, LLVM adds the products to each other first, and spills to do so.
        fenced = code.intrinsic("arithmetic.fence", total.convert("bitcast", "float"))
        return fenced.convert("bitcast", "i32")


SINGLE_WORDS = Dot(DType.INT16, 1)


def word_dot(target: Target) -> Dot:
    return Dot(DType.INT16, 2) if target.has("sse2") or target.has("avx2") else SINGLE_WORDS


def byte_dot(target: Target, codes: DType, matrices: bool = False) -> Dot | None:
    """The best instruction for 8-bit `codes`; with `matrices`, one that may take two pixels."""
    if target.has("i8mm"):
        return Dot(codes, 8, 2) if matrices else Dot(codes, 4)
    if target.has("dotprod"):
        return Dot(DType.INT8, 4)
    return Dot(DType.UINT8, 4) if _has_vnni(target) else None


def _has_vnni(target: Target) -> bool:
    return target.has("avx512vnni") or target.has("avxvnni")


def regrouped(vector: Reg, element: str) -> Reg:
    """The same bits as integers of another size."""
    to = vector_type(vector.lanes * int(vector.element[1:]) // int(element[1:]), element)
    return vector if to == vector.type else vector.code.emit(to, f"bitcast {vector} to {to}")
