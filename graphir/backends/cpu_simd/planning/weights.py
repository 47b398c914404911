"""Holds packed weights: once for all the shapes of a model, end to end in the order of use."""

import contextlib
import hashlib
import math
import mmap
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

from graphir.kernel.views import View
from graphir.sizes.multiples import round_up
from graphir.tensor import Array, DType, Shape

T = TypeVar("T")

_HUGE_PAGE = 2 << 20
_FIRST_BLOCK = 128 << 10
_LARGEST_BLOCK = 64 << 20


class WeightStore:
    """Laid out like this, prefetching past one layer's weights fetches the next layer's."""

    def __init__(self) -> None:
        self._packed: dict[Hashable, View] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._free = np.empty(0, np.uint8)
        self._block_bytes = 0
        self._fingerprints: dict[Hashable, tuple[weakref.ref[Array], Hashable]] = {}

    def fingerprint(self, array: Array) -> Hashable:
        """Equal for arrays of equal content and layout. Memory that lasts is read only once."""
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        place = array.ctypes.data, array.shape, array.strides, array.dtype
        known = self._fingerprints.get(place)
        if known is None or known[0]() is not owner:
            known = self._fingerprints[place] = weakref.ref(owner), _digest(array)
        return known[1]

    def packed(
        self,
        identity: Hashable,
        shape: Shape,
        fill: Callable[[Array], object],
        dtype: DType = DType.FLOAT32,
    ) -> View:
        """A constant that `fill` writes over zeros, unless one of this identity is here."""
        if (key := (identity, shape, dtype)) not in self._packed:
            memory = self._allocate(math.prod(shape) * dtype.itemsize)
            fill(data := memory.view(dtype.numpy).reshape(shape))
            self._packed[key] = View.of(data)
        return self._packed[key]

    def remembered(self, identity: Hashable, work_out: Callable[[], T]) -> T:
        """Something that follows from weights, and is too slow to find again for each shape."""
        if identity not in self._remembered:
            self._remembered[identity] = work_out()
        return cast(T, self._remembered[identity])

    def constant(self, data: Array) -> View:
        """A dense copy, aligned for vectors."""
        identity, dtype = self.fingerprint(data), DType.of(data.dtype)
        return self.packed(identity, data.shape, lambda to: np.copyto(to, data), dtype)

    def _allocate(self, count: int) -> Array:
        lines = round_up(count, 64)
        if lines > self._free.size:
            grown = _LARGEST_BLOCK if self._block_bytes else _FIRST_BLOCK
            self._block_bytes = max(grown, lines)
            self._free = _zeroed_pages(self._block_bytes)
        data, self._free = self._free[:count], self._free[lines:]
        return data


def _digest(array: Array) -> Hashable:
    """A transposed array is not copied."""
    order = tuple(np.argsort(array.strides, kind="stable")[::-1].tolist())
    content = np.ascontiguousarray(array.transpose(order))
    return array.shape, array.dtype, order, hashlib.sha256(content.ravel().view("B").data).digest()


def _zeroed_pages(count: int) -> Array:
    """Pages cost nothing until they are written. Large blocks ask for huge ones."""
    if count < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.frombuffer(mmap.mmap(-1, count, access=mmap.ACCESS_COPY), np.uint8)
    pages = mmap.mmap(-1, count + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(pages, np.uint8)
    start = -block.ctypes.data % _HUGE_PAGE
    return block[start : start + count]
