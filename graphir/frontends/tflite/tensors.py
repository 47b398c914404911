"""A file's tensors: their types, quantization and stored data."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import attrs
import numpy as np
from flatbuffers.number_types import Int32Flags

from graphir.errors import FileError, UnsupportedError, error_context
from graphir.frontends.tflite.sparsity import densify
from graphir.limits import MOST_AXES, check_tensor
from graphir.tensor import Array, DType, Quantization, Shape, TensorInfo

# In the order of the schema's TensorType.
# fmt: off
_TYPE_NAMES = (
    "float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8",
    "float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4",
    "bfloat16", "int2", "uint4",
)
# fmt: on
_PACKED = {"int4": (4, DType.INT8), "int2": (2, DType.INT8), "uint4": (4, DType.UINT8)}
_DTYPES = {dtype.value: dtype for dtype in DType} | {k: v for k, (_, v) in _PACKED.items()}
_PARTS = {"complex64": DType.FLOAT32, "complex128": DType.FLOAT64}
_DTYPES |= _PARTS
_BLOCKWISE = 2
"""In the schema's QuantizationDetails."""


class Blocks(NamedTuple):
    """Quantization by blocks of `size` along the last axis. The others are tensors' indices."""

    scales: int
    zero_points: int
    """-1 if there are none."""
    size: int


@attrs.frozen(kw_only=True, eq=False)
class FileTensor:
    name: str
    type_name: str
    shape: Shape
    """As stored, and then a 2 for the parts of complex numbers. It binds inputs, constants and
    variables; other tensors' may be stale."""
    signature: tuple[Any, ...]
    """The shape, with None for each size that may change."""
    quantization: Quantization | None
    data: Array | None
    is_variable: bool
    blocks: Blocks | None = None

    @property
    def is_complex(self) -> bool:
        return self.type_name in _PARTS

    @property
    def dtype(self) -> DType:
        if self.type_name not in _DTYPES:
            raise UnsupportedError(
                f"tensor {self.name!r} is of type {self.type_name}, which graphir does not take"
            )
        return _DTYPES[self.type_name]

    @property
    def info(self) -> TensorInfo:
        """TFLite computes on int32 and int64 as plain integers, whatever scale they carry."""
        narrow = self.dtype.itemsize <= 2
        with error_context(f"tensor {self.name!r}"):
            return TensorInfo(self.shape, self.dtype, self.quantization if narrow else None)


def read_tensor(table: Any, name: str, stored: Array) -> FileTensor:
    """The tensor of a schema table, given the bytes of its buffer."""
    number = table.Type()
    type_name = _TYPE_NAMES[number] if 0 <= number < len(_TYPE_NAMES) else f"number {number}"
    shape = _sizes(table.ShapeAsNumpy())
    if min(shape, default=0) < 0:
        raise FileError(f"shape {shape[:MOST_AXES]} is impossible; the file is damaged")
    check_tensor(TensorInfo(shape, _DTYPES.get(type_name, DType.UINT8)))
    signature = _sizes(table.ShapeSignatureAsNumpy())
    if len(signature) != len(shape):
        signature = shape
    if type_name in _PARTS:
        shape, signature = (*shape, 2), (*signature, 2)
    quantization, blocks, data = None, None, None
    if dtype := _DTYPES.get(type_name):
        blocks = _blocks(table.Quantization(), shape) if dtype.is_integer else None
        quantization = None if blocks else _quantization(table.Quantization(), shape, dtype)
        if stored.size:
            data = _data(stored, type_name, shape, table.Sparsity())
    if blocks and (data is None or data.itemsize > 1 or not shape):
        raise UnsupportedError("is quantized by blocks, which only weights of up to 8 bits can be")
    return FileTensor(
        name=name,
        type_name=type_name,
        shape=shape,
        signature=tuple(None if s < 0 else n for n, s in zip(shape, signature, strict=True)),
        quantization=quantization,
        data=data,
        is_variable=table.IsVariable(),
        blocks=blocks,
    )


def _sizes(vector: Array | int) -> Shape:
    return () if isinstance(vector, int) else tuple(vector.tolist())


def _blocks(table: Any, shape: Shape) -> Blocks | None:
    """The `tflite` package does not know this table, so its fields are read by their slots."""
    if table is None or table.DetailsType() != _BLOCKWISE:
        return None
    if (details := table.Details()) is None:
        raise FileError("is quantized by blocks, but does not say how; the file is damaged")
    scales, zero_points, size = (details.GetSlot(slot, 0, Int32Flags) for slot in (4, 6, 8))
    if (at := details.Offset(10)) and details.VectorLen(at):
        *others, size = sizes = details.GetVectorAsNumpy(Int32Flags, at).tolist()
        if others != [1] * (len(shape) - 1):
            raise UnsupportedError(
                f"has blocks {sizes[:MOST_AXES]}; they must lie along the last axis"
            )
    return Blocks(scales, zero_points, size)


def _quantization(table: Any, shape: Shape, dtype: DType) -> Quantization | None:
    if table is None or not dtype.is_integer:
        return None
    if table.DetailsType():
        raise UnsupportedError(
            "is quantized by a custom scheme; export it with a scale for each channel or block"
        )
    # Compared, since numpy warns when it turns a signalling NaN into a bool.
    if not table.ScaleLength() or ((scales := table.ScaleAsNumpy()) == 0).all():
        return None
    zero_points = table.ZeroPointAsNumpy() if table.ZeroPointLength() else 0
    if scales.size == 1:
        return Quantization(scales, zero_points)
    # A channel of zeros may have the scale 0, and a bias may carry its weights' axis.
    scales = np.where(scales == 0, np.finfo(np.float32).tiny, scales)
    return Quantization(scales, zero_points, table.QuantizedDimension() if len(shape) > 1 else 0)


def _data(stored: Array, type_name: str, shape: Shape, sparsity: Any) -> Array:
    dtype, size = _DTYPES[type_name], math.prod(shape)
    bits = _PACKED[type_name][0] if type_name in _PACKED else 8 * dtype.itemsize
    needed = stored.size - stored.size % dtype.itemsize if sparsity else -(-size * bits // 8)
    # Writers may pad a buffer to a multiple of its alignment.
    if not needed <= stored.size < needed + 16:
        raise FileError(
            f"{type_name}{list(shape)} needs {needed} bytes, but its buffer has {stored.size}"
        )
    values = stored[:needed].view(dtype.numpy)
    if bits < 8:
        # The lowest bits come first. Shifting down from the top extends the sign.
        values = (values[:, None] << np.arange(8 - bits, -1, -bits).astype(dtype)) >> (8 - bits)
        values = values.ravel()
    if dtype is DType.BOOL:
        values = stored[:needed] != 0
    if sparsity:
        return densify(values, shape, sparsity)
    return np.require(values[:size], requirements="A").reshape(shape)
