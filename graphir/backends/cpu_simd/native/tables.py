"""Looks each lane of a vector up in a table."""

from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, mangle, vector_type
from graphir.tensor import Array


def look_up(entries: Array, index: Reg) -> Reg:
    """entries[index], for 32-bit indices and a table that becomes part of the code."""
    code = index.code
    element = {"float32": "float", "float64": "double"}.get(entries.dtype.name)
    if element is not None or entries.itemsize >= 4:
        element = element or f"i{8 * entries.itemsize}"
        return gather(code.data(entries.tobytes(), element), index)
    # Gather instructions load nothing narrower than 32 bits.
    wide = gather(code.data(entries.astype("int32").tobytes(), "i32"), index)
    return wide.convert("trunc", f"i{8 * entries.itemsize}")


def gather(at: Pointer, offsets: Reg) -> Reg:
    """The element at each lane's offset."""
    code, lanes = at.code, offsets.lanes
    kind = vector_type(lanes, at.element)
    places = code.emit(
        vector_type(lanes, "ptr"), f"getelementptr {at.element}, {at.address}, {offsets}"
    )
    name = f"llvm.masked.gather.{mangle(kind)}.v{lanes}p0"
    everywhere, nothing = code.mask([True] * lanes), code.constant(kind, 0)
    return code.call(kind, name, places, code.constant("i32", 1), everywhere, nothing)
