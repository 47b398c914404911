"""What a file declares about a tensor, and the data of its constants."""

from __future__ import annotations

import math
from typing import Any

import attrs
import numpy as np

from graphir.errors import FileError
from graphir.frontends.armnn.tables import Record
from graphir.limits import MOST_AXES, check_tensor
from graphir.tensor import Array, DType, Quantization, TensorInfo

_DTYPES = {
    "Float16": DType.FLOAT16,
    "Float32": DType.FLOAT32,
    "QuantisedAsymm8": DType.UINT8,
    "Signed32": DType.INT32,
    "Boolean": DType.BOOL,
    "QuantisedSymm16": DType.INT16,
    "QAsymmU8": DType.UINT8,
    "QSymmS16": DType.INT16,
    "QAsymmS8": DType.INT8,
    "QSymmS8": DType.INT8,
    "Signed64": DType.INT64,
}
_UNKNOWN_RANK, _SCALAR = 0, 2


@attrs.frozen(kw_only=True, eq=False)
class Declared:
    shape: tuple[Any, ...] | None
    """It has None for each size that is open, and is None if even the rank is."""
    dtype: DType
    scales: Array = attrs.field(converter=np.asarray)
    """Any type has them in the file, whether or not they mean something."""
    zero_point: int
    axis: int

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def quantization(self) -> Quantization | None:
        """Only a bias gives the scale of int32 a meaning."""
        return self.scaling(self.axis) if self.dtype.itemsize <= 2 else None

    def scaling(self, axis: int) -> Quantization | None:
        """The quantization of any integer type, with several scales lying along `axis`."""
        if not self.dtype.is_integer or (self.scales == 0).all():
            return None
        if self.scales.size == 1:
            return Quantization(self.scales, self.zero_point)
        # A channel of zeros may have the scale 0.
        scales = np.where(self.scales == 0, np.finfo(np.float32).tiny, self.scales)
        return Quantization(scales, 0, axis)

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.shape or (), self.dtype, self.quantization)


@attrs.frozen(eq=False)
class Held:
    """A constant that a layer keeps."""

    declared: Declared
    data: Array


def read_declared(record: Record | None) -> Declared:
    if record is None:
        raise FileError("is damaged: a tensor has no description")
    if (rank := record["shape"].size) > MOST_AXES:
        raise FileError(f"is damaged: a tensor has {rank} axes")
    is_open = np.flatnonzero(record["is_size_known"][:rank] == 0)
    shape = tuple(None if axis in is_open else n for axis, n in enumerate(record["shape"].tolist()))
    dtype, scales = _DTYPES[record["type"]], record["scales"]
    check_tensor(TensorInfo([size or 1 for size in shape], dtype))
    return Declared(
        shape={_UNKNOWN_RANK: None, _SCALAR: ()}.get(record["dimensionality"], shape),
        dtype=dtype,
        scales=scales if scales.size else np.array([record["scale"]]),
        zero_point=record["zero_point"],
        axis=record["axis"],
    )


def read_held(record: Record) -> Held:
    declared = read_declared(record["info"])
    if declared.shape is None or None in declared.shape or record["payload"] is None:
        raise FileError("is damaged: a constant lacks its shape or its data")
    stored, dtype = record["payload"]["data"].view(np.uint8), declared.dtype
    if stored.size != (needed := math.prod(declared.shape) * dtype.itemsize):
        raise FileError(
            f"{dtype}{list(declared.shape)} needs {needed} bytes, but the file has {stored.size}"
        )
    values = stored != 0 if dtype is DType.BOOL else stored.view(dtype.numpy)
    return Held(declared, np.require(values, requirements="A").reshape(declared.shape))
