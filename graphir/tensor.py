"""Descriptions of tensors: element type, quantization and shape."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any, TypeAlias

import attrs
import ml_dtypes  # noqa: F401 (teaches numpy the name "bfloat16")
import numpy as np
import numpy.typing as npt

from graphir.errors import GraphError, ShapeError, UnsupportedError
from graphir.sizes import Dim, is_open, never_negative

Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class DType(enum.StrEnum):
    """An element type. It is also numpy's name for it: `np.zeros(3, DType.INT8)` works."""

    FLOAT64 = "float64"
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    INT64 = "int64"
    INT32 = "int32"
    INT16 = "int16"
    INT8 = "int8"
    UINT64 = "uint64"
    UINT32 = "uint32"
    UINT16 = "uint16"
    UINT8 = "uint8"
    BOOL = "bool"

    @staticmethod
    def of(dtype: npt.DTypeLike) -> DType:
        """The DType for a name or a numpy type."""
        if isinstance(dtype, DType):
            return dtype
        try:
            return _named_like(np.dtype(dtype))
        except (TypeError, ValueError):
            raise UnsupportedError(
                f"{dtype} is not an element type of graphir; use one of {', '.join(DType)}"
            ) from None

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @cached_property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self.value


@cache
def _named_like(dtype: np.dtype[Any]) -> DType:
    """numpy works out a type's name anew each time, which is slow."""
    return DType(dtype.name)


def _numbers(what: str, given: npt.ArrayLike, dtype: npt.DTypeLike) -> Array:
    try:
        with np.errstate(over="raise", invalid="raise"):
            return np.asarray(given, dtype).ravel()
    except (ArithmeticError, TypeError, ValueError):
        raise GraphError(f"{what} must fit in {np.dtype(dtype)}, not be {given!r:.80}") from None


def _scales(scales: npt.ArrayLike) -> tuple[float, ...]:
    return tuple(_numbers("scales", scales, np.float32).tolist())


def _zero_points(zero_points: npt.ArrayLike) -> tuple[int, ...]:
    return tuple(_numbers("zero points", zero_points, np.int64).tolist())


@attrs.frozen
class Quantization:
    """real = scale * (code - zero point), for a whole tensor or for each index along `axis`.

    Scales are held as float32 values, as model files hold them. One zero point may serve
    all channels.
    """

    scales: tuple[float, ...] = attrs.field(converter=_scales)
    zero_points: tuple[int, ...] = attrs.field(converter=_zero_points, default=0)
    axis: int | None = None

    def __attrs_post_init__(self) -> None:
        if not self.scales or not all(0 < scale < math.inf for scale in self.scales):
            raise GraphError(f"scales must be positive and finite, not {self.scales[:8]}")
        if len(self.zero_points) not in (1, len(self.scales)):
            raise GraphError(f"{len(self.scales)} scales have {len(self.zero_points)} zero points")
        if self.axis is None and len(self.scales) > 1:
            raise GraphError(f"{len(self.scales)} scales need an axis")

    @property
    def scale(self) -> float:
        """The one scale of a tensor that is not quantized per channel."""
        if len(self.scales) > 1:
            raise UnsupportedError("found a scale for each channel where one scale is needed")
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        """The zero point that all channels share."""
        if len(set(self.zero_points)) > 1:
            raise UnsupportedError("found a zero point for each channel where one is needed")
        return self.zero_points[0]

    def broadcast(self, rank: int) -> tuple[Array, Array]:
        """The scales (float32) and zero points (int64), shaped to broadcast against a tensor."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        scales = np.array(self.scales, np.float32).reshape(shape)
        return scales, np.array(self.zero_points, np.int64).reshape(shape)


def _dtype(dtype: npt.DTypeLike) -> DType:
    return DType.of(dtype)


def _shape(shape: Iterable[Any]) -> Shape:
    try:
        sizes: tuple[Any, ...] = tuple(
            n if n is None or type(n) is Dim else operator.index(n) for n in shape
        )
    except TypeError:
        raise ShapeError(f"a shape is a sequence of whole numbers, not {shape!r}") from None
    if any(n < 0 if type(n) is int else n and never_negative(-1 - n) for n in sizes):
        raise ShapeError(f"shape {sizes} has a negative size")
    return sizes


@attrs.frozen
class TensorInfo:
    """What is known of a tensor before it has values.

    In a graph, a size that is open is a Dim. In a model's `inputs` and `outputs` it is None.
    """

    shape: Shape = attrs.field(converter=_shape)
    dtype: DType = attrs.field(converter=_dtype, default=DType.FLOAT32)
    quantization: Quantization | None = None

    def __attrs_post_init__(self) -> None:
        if (quantization := self.quantization) is None:
            return
        if not self.dtype.is_integer:
            raise GraphError(f"a quantized tensor holds integers, not {self.dtype}")
        limits = np.iinfo(self.dtype.numpy)
        if not all(limits.min <= zero <= limits.max for zero in quantization.zero_points):
            raise GraphError(f"zero point {quantization.zero_points[:8]} is outside {self.dtype}")
        axis, count = quantization.axis, len(quantization.scales)
        if axis is not None and not (0 <= axis < self.rank and self.shape[axis] == count):
            raise ShapeError(f"{count} scales do not fit axis {axis} of shape {self.shape}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return None not in self.shape and not is_open(*self.shape)

    def admits(self, shape: Shape) -> bool:
        """Whether `shape` is this one, but for the open sizes."""
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == self.rank and all(mine in (None, size) for mine, size in pairs)

    def dims(self, layout: str) -> Shape:
        """The shape, checked to have one axis for each letter of `layout`."""
        if self.rank != len(layout):
            raise ShapeError(f"needs a tensor of rank {len(layout)} ({layout}), not {self.shape}")
        return self.shape

    def axis(self, axis: int) -> int:
        """`axis` counted from the front, checked to exist."""
        if not -self.rank <= axis < self.rank:
            raise ShapeError(f"shape {self.shape} has no axis {axis}")
        return axis % self.rank

    def with_shape(self, shape: Iterable[int]) -> TensorInfo:
        return TensorInfo(shape, self.dtype, self.quantization)

    def at(self, shape: Shape) -> TensorInfo:
        """`with_shape`, several times as quick, for a shape that is known to fit."""
        info = object.__new__(TensorInfo)
        object.__setattr__(info, "shape", shape)
        object.__setattr__(info, "dtype", self.dtype)
        object.__setattr__(info, "quantization", self.quantization)
        return info

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        text = f"{self.dtype}[{sizes}]"
        if (quantization := self.quantization) is None:
            return text
        if quantization.axis is not None:
            return f"{text} (quantized along axis {quantization.axis})"
        return f"{text} (scale {quantization.scale:g}, zero point {quantization.zero_point})"
