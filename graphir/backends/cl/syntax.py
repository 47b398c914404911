"""OpenCL C for types, numbers, loads and stores.

Values of both 16-bit float types are held in `float` variables, so no extension is needed.
"""

import math
from collections.abc import Sequence

import numpy as np

from graphir.kernel.views import View
from graphir.tensor import DType

_STORED = {
    DType.FLOAT64: "double",
    DType.FLOAT32: "float",
    DType.FLOAT16: "half",
    DType.BFLOAT16: "ushort",
    DType.INT64: "long",
    DType.INT32: "int",
    DType.INT16: "short",
    DType.INT8: "char",
    DType.UINT64: "ulong",
    DType.UINT32: "uint",
    DType.UINT16: "ushort",
    DType.UINT8: "uchar",
    DType.BOOL: "uchar",
}
_VECTOR_WIDTHS = (2, 4, 8, 16)


def stored_type(dtype: DType) -> str:
    """The type of an element in memory."""
    return _STORED[dtype]


def value_type(dtype: DType) -> str:
    """The type of a variable that holds an element."""
    return "float" if dtype in (DType.FLOAT16, DType.BFLOAT16) else _STORED[dtype]


def literal(number: float, dtype: DType = DType.FLOAT32) -> str:
    if not dtype.is_float:
        whole = int(number)
        return f"({value_type(dtype)}){whole % 2**64:#x}ul" if abs(whole) >> 31 else f"({whole})"
    if math.isnan(number):
        return "NAN"
    if math.isinf(number):
        return "INFINITY" if number > 0 else "(-INFINITY)"
    if dtype is DType.FLOAT64:
        return f"({float(number)!r})"
    return f"({np.format_float_scientific(np.float32(number), trim='0')}f)"


def offset(index: Sequence[str], strides: Sequence[int]) -> str:
    """How many elements from a view's first one the element at `index` lies."""
    pairs = zip(index, strides, strict=True)
    terms = [f"({at}) * {stride}" for at, stride in pairs if stride and at != "0"]
    return " + ".join(terms) or "0"


def is_aligned(view: View, width: int) -> bool:
    """Whether each run of `width` along the last axis, from index 0 on, is an aligned vector."""
    if width not in _VECTOR_WIDTHS or width * view.dtype.itemsize > 64 or view.strides[-1] != 1:
        return False
    outer = zip(view.shape[:-1], view.strides[:-1], strict=True)
    return not any(at % width for at in (view.offset, *(s for size, s in outer if size > 1)))


def load(pointer: str, at: str, dtype: DType, width: int = 1) -> str:
    """The element, or the aligned vector of `width` elements, at `pointer[at]`."""
    suffix = width if width > 1 else ""
    if dtype is DType.FLOAT16:
        return f"vload{'a' * (width > 1)}_half{suffix}(0, {pointer} + ({at}))"
    bits = f"{pointer}[{at}]"
    if width > 1:
        bits = f"*(global const {stored_type(dtype)}{width}*)({pointer} + ({at}))"
    if dtype is DType.BFLOAT16:
        return f"as_float{suffix}(convert_uint{suffix}({bits}) << 16)"
    return bits


def store(pointer: str, at: str, dtype: DType, values: Sequence[str]) -> str:
    """Stores one value, or several as an aligned vector, from `pointer[at]` on."""
    width = len(values)
    if dtype is DType.BFLOAT16:
        dtype, values = DType.UINT16, [f"bfloat16_bits({each})" for each in values]
    suffix = width if width > 1 else ""
    kind = value_type(dtype)
    value = f"({kind}{suffix})({', '.join(f'({kind})({each})' for each in values)})"
    if dtype is DType.FLOAT16:
        return f"vstore{'a' * (width > 1)}_half{suffix}_rte({value}, 0, {pointer} + ({at}));"
    return f"*(global {kind}{suffix}*)({pointer} + ({at})) = {value};"


def load_run(
    name: str, pointer: str, view: View, index: Sequence[str], width: int
) -> tuple[list[str], list[str]]:
    """Statements that load `width` elements along the last axis, and the elements' names.

    The last index is a multiple of `width`.
    """
    at, kind = offset(index, view.strides), value_type(view.dtype)
    if width == 1 or view.strides[-1] == 0:
        return [f"const {kind} {name} = {load(pointer, at, view.dtype)};"], [name] * width
    if is_aligned(view, width):
        line = f"const {kind}{width} {name} = {load(pointer, at, view.dtype, width)};"
        return [line], [f"{name}.s{lane:x}" for lane in range(width)]
    names = [f"{name}_{lane}" for lane in range(width)]
    places = [f"{at} + {lane * view.strides[-1]}" for lane in range(width)]
    loads = [load(pointer, place, view.dtype) for place in places]
    return [f"const {kind} {n} = {each};" for n, each in zip(names, loads, strict=True)], names


def store_run(pointer: str, view: View, index: Sequence[str], values: Sequence[str]) -> list[str]:
    """Statements that store `values` along the last axis, as `load_run` loads them."""
    at = offset(index, view.strides)
    if len(values) == 1 or is_aligned(view, len(values)):
        return [store(pointer, at, view.dtype, values)]
    return [
        store(pointer, f"{at} + {lane * view.strides[-1]}", view.dtype, [value])
        for lane, value in enumerate(values)
    ]


def unravel(flat: str, sizes: Sequence[int]) -> list[str]:
    """The index along each axis of the row-major position `flat`, which is in range."""
    if sum(size > 1 for size in sizes) == 1:
        return [f"({flat})" if size > 1 else "0" for size in sizes]
    index = []
    for axis, size in enumerate(sizes):
        quotient = f"(uint)({flat}) / {math.prod(sizes[axis + 1 :])}"
        index.append("0" if size == 1 else f"(int)({quotient}{f' % {size}' if axis else ''})")
    return index


def declare_index(flat: str, names: Sequence[str], sizes: Sequence[int]) -> list[str]:
    """Statements that give the index of `unravel` these names. An empty axis counts as 1."""
    index = unravel(flat, [max(size, 1) for size in sizes])
    return [f"const int {name} = {at};" for name, at in zip(names, index, strict=True)]
