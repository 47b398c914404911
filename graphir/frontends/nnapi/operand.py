"""A scalar or tensor of an NNAPI model, as the caller declared it."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np
import numpy.typing as npt

from graphir.errors import GraphError, ShapeError, UnsupportedError
from graphir.frontends.nnapi.codes import OperandCode
from graphir.sizes import same
from graphir.tensor import Array, DType, Quantization, Shape, TensorInfo

_DTYPES = {
    OperandCode.FLOAT32: DType.FLOAT32,
    OperandCode.FLOAT16: DType.FLOAT16,
    OperandCode.INT32: DType.INT32,
    OperandCode.UINT32: DType.UINT32,
    OperandCode.BOOL: DType.BOOL,
    OperandCode.TENSOR_FLOAT32: DType.FLOAT32,
    OperandCode.TENSOR_FLOAT16: DType.FLOAT16,
    OperandCode.TENSOR_INT32: DType.INT32,
    OperandCode.TENSOR_BOOL8: DType.BOOL,
    OperandCode.TENSOR_QUANT8_ASYMM: DType.UINT8,
    OperandCode.TENSOR_QUANT8_ASYMM_SIGNED: DType.INT8,
    OperandCode.TENSOR_QUANT8_SYMM: DType.INT8,
    OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL: DType.INT8,
    OperandCode.TENSOR_QUANT16_ASYMM: DType.UINT16,
    OperandCode.TENSOR_QUANT16_SYMM: DType.INT16,
}


@attrs.frozen
class Operand:
    """An operand's declaration, with its value if that is constant."""

    code: OperandCode
    info: TensorInfo
    """With None for each unknown size. A tensor with no sizes at all is of unknown rank."""
    scale: float
    """As declared. An int32 bias has one, though its `info` is not quantized."""
    value: Array | None = None
    omitted: bool = False

    @staticmethod
    def declare(code: OperandCode, dims: Shape, scale: float, zero_point: int) -> Operand:
        if code not in _DTYPES:
            raise UnsupportedError(f"{code.name} operands are for IF and WHILE, which do not run")
        if dims and not code.name.startswith("TENSOR"):
            raise ShapeError(f"{code.name} is a scalar type, so it cannot have dims {dims}")
        quantized = "QUANT" in code.name and "PER_CHANNEL" not in code.name
        if zero_point and "ASYMM" not in code.name:
            raise GraphError(f"the zero point of {code.name} must be 0, not {zero_point}")
        if scale and not quantized and not (code is OperandCode.TENSOR_INT32 and scale > 0):
            raise GraphError(f"{code.name} cannot have the scale {scale}")
        quantization = Quantization(scale, zero_point) if quantized else None
        info = TensorInfo([size or None for size in dims], _DTYPES[code], quantization)
        return Operand(code, info, scale)

    @property
    def is_tensor(self) -> bool:
        return self.code.name.startswith("TENSOR")

    @property
    def is_per_channel(self) -> bool:
        return self.code is OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL

    @property
    def has_unknown_rank(self) -> bool:
        return self.is_tensor and not self.info.shape

    def admits(self, shape: Shape) -> bool:
        pairs = zip(self.info.shape, shape, strict=False)
        fits = len(shape) == self.info.rank and all(n is None or same(n, size) for n, size in pairs)
        return self.has_unknown_rank or fits

    def holds_type_of(self, info: TensorInfo) -> bool:
        return info.dtype is self.info.dtype and info.quantization == self.info.quantization

    def with_value(self, value: npt.ArrayLike | None) -> Operand:
        """This operand as a constant, which may be given flat, or omitted if `value` is None."""
        data = None if value is None else _stored(value, self.info.dtype)
        if data is not None and not self.admits(data.shape):
            if data.size == 0:
                data = None  # In C, too, a buffer of no bytes stands for no value.
            elif data.ndim <= 1 and self.info.is_static and data.size == self.info.size:
                data = data.reshape(self.info.shape)
            else:
                raise ShapeError(f"a value of shape {data.shape} does not fit {self.info}")
        return attrs.evolve(self, value=data, omitted=data is None)

    def with_channel_scales(self, axis: int, scales: npt.ArrayLike) -> Operand:
        if not self.is_per_channel:
            raise GraphError(f"{self.code.name} takes no scale for each channel")
        quantization = Quantization(_stored(scales, DType.FLOAT32), axis=axis)
        return attrs.evolve(self, info=attrs.evolve(self.info, quantization=quantization))


def _stored(value: Any, dtype: DType) -> Array:
    """`value` in `dtype`, out of the caller's reach: only a read-only array is not copied."""
    try:
        given = np.asarray(value)
    except ValueError:
        raise GraphError("the value's rows differ in length") from None
    if given.dtype.kind not in "biuf":
        raise GraphError(f"a value is an array of numbers, a number or None, not {given.dtype}")
    with np.errstate(all="ignore"):
        data = given.astype(dtype.numpy, copy=given.flags.writeable)
    if dtype.is_integer and not np.array_equal(data, given):
        raise GraphError(f"the value has numbers that {dtype} cannot hold")
    return data
