"""A file's tensors: their types, quantization and stored data."""

from __future__ import annotations

import math
from typing import Any

import attrs
import numpy as np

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


@attrs.frozen(kw_only=True, eq=False)
class Tensor:
    name: str
    type_name: str
    shape: Shape
    """As stored. It binds inputs, constants and variables; other tensors' may be stale."""
    signature: tuple[Any, ...]
    """The shape, with None for each size that may change."""
    quantization: Quantization | None
    data: Array | None
    is_variable: bool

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


def read_tensor(table: Any, name: str, stored: Array) -> Tensor:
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
    quantization, data = None, None
    if dtype := _DTYPES.get(type_name):
        quantization = _quantization(table.Quantization(), shape, dtype)
        if stored.size:
            data = _data(stored, type_name, shape, table.Sparsity())
    return Tensor(
        name=name,
        type_name=type_name,
        shape=shape,
        signature=tuple(None if s < 0 else n for n, s in zip(shape, signature, strict=True)),
        quantization=quantization,
        data=data,
        is_variable=table.IsVariable(),
    )


def _sizes(vector: Array | int) -> Shape:
    return () if isinstance(vector, int) else tuple(vector.tolist())


def _quantization(table: Any, shape: Shape, dtype: DType) -> Quantization | None:
    if table is None or not dtype.is_integer:
        return None
    if table.DetailsType():
        raise UnsupportedError(
            "is quantized by blocks or by a custom scheme; export it with a scale for each channel"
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
