"""Runs of elements whose length is an argument, so that one kernel serves every length."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from graphir.backends.cpu_simd.native.emitter import Int, Pointer, Reg, mangle, vector_type


class Part(NamedTuple):
    """One vector's worth of a run. Without a mask, every lane is inside the run."""

    start: Int
    mask: Reg | None = None

    def load(self, run: Pointer) -> Reg:
        """Lanes beyond the end hold zero."""
        code, at = run.code, run + self.start
        if self.mask is None:
            return at.load(code.target.lanes)
        zeros = code.constant(vector_type(code.target.lanes, run.element), 0)
        name = f"llvm.masked.load.{mangle(zeros.type)}.p0"
        return code.call(zeros.type, name, at.address, code.constant("i32", 1), self.mask, zeros)

    def store(self, run: Pointer, vector: Reg) -> None:
        code, at = run.code, run + self.start
        if self.mask is None:
            at.store(vector)
            return
        name = f"llvm.masked.store.{mangle(vector.type)}.p0"
        code.call("void", name, vector, at.address, code.constant("i32", 1), self.mask)

    def filled(self, vector: Reg, filler: float) -> Reg:
        """`vector`, with `filler` in the lanes beyond the end."""
        return vector if self.mask is None else vector.code.select(self.mask, vector, filler)


def first_lanes(count: Reg) -> Reg:
    """A mask of the first `count` lanes."""
    code, lanes = count.code, range(count.code.target.lanes)
    numbers = ", ".join(f"i32 {lane}" for lane in lanes)
    limit = code.splat(count.convert("trunc", "i32"))
    return Reg(code, limit.type, f"<{numbers}>") < limit


def each_part(length: Reg) -> Iterator[Part]:
    """Loops over the whole vectors of a run, and then over the rest, if there is any."""
    code, lanes = length.code, length.code.target.lanes
    whole = length & -lanes
    for start in code.loop(whole, step=lanes):
        yield Part(start)
    with code.when(whole < length):
        yield Part(whole, first_lanes(length - whole))


def across_lanes(vector: Reg, combine: Callable[[Reg, Reg], Reg]) -> Reg:
    """All lanes combined, in every lane."""
    distance = vector.lanes
    while distance := distance // 2:
        partners = [lane ^ distance for lane in range(vector.lanes)]
        vector = combine(vector, vector.code.shuffle(vector, None, partners))
    return vector
