"""Looks each lane of a vector up in a table."""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, mangle, vector_type
from graphir.backends.cpu_simd.native.lanes import joined
from graphir.tensor import Array

_FLOATS = {"float32": "float", "float64": "double"}


def look_up(entries: Array, index: Reg) -> Reg:
    """entries[index], for 32-bit indices and a table that becomes part of the code."""
    code, target = index.code, index.code.target
    if entries.nbytes == len(entries) <= 256:
        table = code.data(np.resize(entries, 256).tobytes(), "i8")
        byte = index.convert("trunc", "i8")
        if target.has("avx512vbmi"):
            return _in_parts(byte, 64, functools.partial(_permute_bytes, table))
        if target.has("avx512f"):
            return _in_parts(index, 16, functools.partial(_permute_words, table))
        if target.has("avx2"):
            return _in_parts(byte, 32, functools.partial(_shuffle_sixteens, table))
        if target.architecture == "aarch64":
            return _in_parts(byte, 16, functools.partial(_neon_tables, table))
    element = _FLOATS.get(entries.dtype.name, f"i{8 * entries.itemsize}")
    if entries.itemsize == 4 and len(entries) <= 32 and target.has("avx512f"):
        table = code.data(np.resize(entries, 32).tobytes(), "i32")
        return _in_parts(index, 16, functools.partial(_permute, "d", table)).convert(
            "bitcast", element
        )
    return _gather(code.data(entries.tobytes(), element), index)


def look_up_together(entries: Array, indices: Sequence[Reg]) -> list[Reg]:
    """A register holds the bytes of several vectors of indices, and costs as much as one."""
    code, lanes, count = indices[0].code, indices[0].lanes, len(indices)
    padding = [indices[0]] * ((1 << (count - 1).bit_length()) - count)
    found = look_up(entries, joined([*indices, *padding]))
    return [code.shuffle(found, None, range(at * lanes, (at + 1) * lanes)) for at in range(count)]


def _in_parts(index: Reg, lanes: int, part: Callable[[Reg], Reg]) -> Reg:
    """Runs `part`, which takes that many lanes, on a vector of any width."""
    code, width = index.code, index.lanes
    parts = [
        part(code.shuffle(index, None, [(start + lane) % width for lane in range(lanes)]))
        for start in range(0, width, lanes)
    ]
    return code.shuffle(joined(parts), None, range(width))


def _permute_bytes(table: Pointer, index: Reg) -> Reg:
    low, high = (_permute("qi", table + start, index) for start in (0, 128))
    return index.code.select(index < 0, high, low)


def _permute_words(table: Pointer, index: Reg) -> Reg:
    """Picks the 32-bit word that holds the entry, and shifts that down."""
    words = Pointer(table.address, "i32")
    low, high = (_permute("d", words + start, index >> 2) for start in (0, 32))
    word = index.code.select(index < 128, low, high)
    return (word >> ((index & 3) << 3)).convert("trunc", "i8")


def _permute(size: str, table: Pointer, index: Reg) -> Reg:
    first, second = ((table + start).load(index.lanes) for start in (0, index.lanes))
    name = f"llvm.x86.avx512.vpermi2var.{size}.512"
    return index.code.call(index.type, name, first, index, second)


def _shuffle_sixteens(table: Pointer, index: Reg) -> Reg:
    code, parts = index.code, []
    for start in range(0, 256, 16):
        entries = code.shuffle((table + start).load(16), None, [*range(16)] * 2)
        # An index beyond these sixteen gets its top bit set, for which the shuffle gives 0.
        picks = code.intrinsic("uadd.sat", index - start, 0x70)
        parts.append(code.call(index.type, "llvm.x86.avx2.pshuf.b", entries, picks))
    return functools.reduce(operator.or_, parts)


def _neon_tables(table: Pointer, index: Reg) -> Reg:
    """Each instruction takes 64 entries, and leaves the lanes whose index is beyond them."""
    result = index
    for start in range(0, 256, 64):
        entries = [(table + (start + at)).load(16) for at in range(0, 64, 16)]
        name = "llvm.aarch64.neon.tbx4.v16i8"
        result = index.code.call(index.type, name, result, *entries, index - start)
    return result


def _gather(table: Pointer, index: Reg) -> Reg:
    code, lanes = table.code, index.lanes
    kind, address = vector_type(lanes, table.element), table.address
    places = code.emit(
        vector_type(lanes, "ptr"), f"getelementptr {table.element}, {address}, {index}"
    )
    name = f"llvm.masked.gather.{mangle(kind)}.v{lanes}p0"
    everywhere, nothing = code.mask([True] * lanes), code.constant(kind, 0)
    return code.call(kind, name, places, code.constant("i32", 1), everywhere, nothing)
