"""Where a tensor's elements lie: a buffer, an offset and a stride for each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from graphir.sizes import is_open
from graphir.sizes.conditions import is_single
from graphir.tensor import Array, DType, Shape, TensorInfo


@attrs.define(eq=False)
class Buffer:
    """Memory that has no address yet. It holds `data` if that is known before the run."""

    nbytes: int
    data: Array | None = attrs.field(default=None, repr=False)
    local: bool = False
    """Whether each thread has its own, which lasts for one chunk of work."""


COUNTING = Buffer(0)
"""Not memory: each of its int64 elements is its own offset. Only a nest's formula may read it."""


@attrs.frozen
class View:
    """The offset and the strides count elements. A stride of 0 broadcasts."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def new(shape: Sequence[int], dtype: DType = DType.FLOAT32, local: bool = False) -> View:
        """A row-major view on a buffer of its own."""
        buffer = Buffer(math.prod(shape) * dtype.itemsize, local=local)
        return View(buffer, dtype, tuple(shape), row_major(shape))

    @staticmethod
    def like(info: TensorInfo) -> View:
        return View.new(info.shape, info.dtype)

    @staticmethod
    def of(data: Array) -> View:
        """A row-major view on a constant."""
        view = View.new(data.shape, DType.of(data.dtype))
        view.buffer.data = data
        return view

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in pairs)

    @property
    def is_pitched(self) -> bool:
        """Whether it is a matrix of dense rows, along its last axis, a fixed distance apart."""
        if not self.shape or not self.size:
            return True
        matrix = self.reshape((self.size // self.shape[-1], self.shape[-1]))
        if matrix is None or (is_open(matrix.strides[0]) and not is_open(self.shape[-1])):
            return False
        return matrix.shape[1] == 1 or matrix.strides[1] == 1

    @property
    def is_open(self) -> bool:
        return is_open(*self.shape, *self.strides, self.offset)

    @property
    def constant(self) -> Array | None:
        """The elements, if they are known before the run."""
        if (data := self.buffer.data) is None or self.is_open:
            return None
        data = data if data.dtype == self.dtype.numpy else data.view(self.dtype)
        if self.size == data.size and self.is_dense:
            return data.reshape(self.shape)
        strides = [stride * data.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data.ravel()[self.offset :], self.shape, strides)

    def with_layout(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + shift)

    def bitcast(self, dtype: DType) -> View:
        """The same bits as another type of the same size."""
        return attrs.evolve(self, dtype=dtype)

    def transpose(self, perm: Sequence[int]) -> View:
        return self.with_layout([self.shape[i] for i in perm], [self.strides[i] for i in perm])

    def slice(self, axis: int, start: int, size: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step
        return self.with_layout(shape, strides, start * self.strides[axis])

    def broadcast(self, shape: Shape) -> View:
        own = (0 if is_single(n) else s for n, s in zip(self.shape, self.strides, strict=True))
        return self.with_layout(shape, (*[0] * (len(shape) - len(self.shape)), *own))

    def insert_axes(self, position: int, count: int = 1) -> View:
        return self.with_layout(
            (*self.shape[:position], *[1] * count, *self.shape[position:]),
            (*self.strides[:position], *[0] * count, *self.strides[position:]),
        )

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in another shape, or None if strides cannot express that."""
        if self.is_dense or not self.size:
            return self.with_layout(shape, row_major(shape))
        # Each run of axes that walks memory evenly can be cut up in any way.
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size != 1 and runs and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        strides, (left, stride) = [], runs.pop()
        for size in reversed(shape):
            if left == 1 != size and runs:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        # Open sizes may be equal, and yet not look so.
        return self.with_layout(shape, strides[::-1]) if left == 1 and not runs else None


def row_major(shape: Sequence[int]) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)
