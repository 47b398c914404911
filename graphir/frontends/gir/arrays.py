"""Arrays in the data part of a .gir file."""

from collections.abc import Hashable

import attrs
import numpy as np

from graphir.errors import FileError
from graphir.frontends.gir.container import ALIGNMENT
from graphir.passes.constants import without_repeats
from graphir.tensor import Array, DType, Shape, TensorInfo


@attrs.frozen(kw_only=True)
class StoredArray:
    """Where an array's elements lie. The offset counts bytes, and the strides elements."""

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int

    def view(self, data: memoryview) -> Array:
        """The array, read-only and without a copy."""
        info, width = TensorInfo(self.shape, self.dtype), self.dtype.itemsize
        if len(self.strides) != info.rank or min(self.strides, default=0) < 0:
            raise FileError(f"strides {self.strides} do not fit {info}")
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        end = self.offset + ((last + 1) * width if info.size else 0)
        if self.offset < 0 or self.offset % ALIGNMENT or end > len(data):
            raise FileError(
                f"{info} at bytes {self.offset:,} to {end:,} is misaligned, or outside the "
                f"file's {len(data):,} bytes of data"
            )
        raw = np.frombuffer(data, np.uint8)[self.offset : end]
        if self.dtype is DType.BOOL and raw.max(initial=0) > 1:
            raise FileError(f"{info} holds bytes other than 0 and 1")
        return np.ndarray(self.shape, self.dtype.numpy, raw, 0, [n * width for n in self.strides])


class ArrayWriter:
    """Lays arrays out one after another. One that is used twice is stored once."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self._size = 0
        # Each array is kept, so that no other gets its address.
        self._stored: dict[Hashable, tuple[StoredArray, Array]] = {}

    def add(self, array: Array) -> StoredArray:
        key = array.ctypes.data, array.shape, array.strides, array.dtype
        if key not in self._stored:
            self._stored[key] = self._append(array), array
        return self._stored[key][0]

    def _append(self, array: Array) -> StoredArray:
        # The order of the axes in memory is kept, since the order of numpy's sums follows it.
        dtype = DType.of(array.dtype)
        dense = np.asarray(without_repeats(array), dtype.numpy, order="K")
        order = sorted(range(dense.ndim), key=lambda axis: -abs(dense.strides[axis]))
        strides, step = [0] * dense.ndim, 1
        for axis in reversed(order):
            strides[axis] = step if dense.shape[axis] > 1 else 0
            step *= dense.shape[axis]
        raw = dense.transpose(order).ravel().view(np.uint8)
        stored = StoredArray(
            dtype=dtype, shape=array.shape, strides=tuple(strides), offset=self._size
        )
        padding = bytes(-raw.size % ALIGNMENT)
        self.pieces += [(raw.clip(0, 1) if dtype is DType.BOOL else raw).data, memoryview(padding)]
        self._size += raw.size + len(padding)
        return stored
