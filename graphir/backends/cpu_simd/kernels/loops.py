"""Loops whose sizes and strides are a kernel's arguments, over several tensors at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphir.backends.cpu_simd.kernels.formulas import element_type
from graphir.backends.cpu_simd.native.calls import KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Emitter, Int, Pointer, Reg
from graphir.tensor import DType


class Loop(NamedTuple):
    size: Reg
    strides: list[Reg]


def read_places(code: KernelEmitter, dtypes: Sequence[DType]) -> list[Pointer]:
    words = zip(code.integers(len(dtypes)), dtypes, strict=True)
    return [code.pointer(word, element_type(dtype)) for word, dtype in words]


def read_loops(code: KernelEmitter, count: int, accesses: int) -> list[Loop]:
    return [Loop(code.integers(1)[0], code.integers(accesses)) for _ in range(count)]


def moved(pointers: list[Pointer], strides: Sequence[Int], steps: Int) -> list[Pointer]:
    return [pointer + steps * stride for pointer, stride in zip(pointers, strides, strict=True)]


def blocks(loop: Loop, start: list[Pointer], steps: int) -> Iterator[list[Pointer]]:
    """The last block overlaps the one before it, so there is no tail."""
    code = loop.size.code
    for index in code.loop(loop.size, step=steps):
        yield moved(start, loop.strides, code.intrinsic("smin", index, loop.size - steps))


def walk(code: Emitter, loops: Sequence[Loop], start: list[Pointer]) -> Iterator[list[Pointer]]:
    if not loops:
        yield start
        return
    for index in code.loop(loops[0].size):
        yield from walk(code, loops[1:], moved(start, loops[0].strides, index))
