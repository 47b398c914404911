"""OpenCL C for types and numbers.

Values of both 16-bit float types are held in `float` variables, so no extension is needed.
"""

import math

import numpy as np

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
