"""Constants on the device: one copy for all the shapes of a model."""

import hashlib
import secrets
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphir.backends.cl.device import Device, open_device
from graphir.backends.cl.memory import DeviceHandle
from graphir.sizes.multiples import round_up
from graphir.tensor import Array, DType, TensorInfo

_SLAB_BYTES = 2**30


class Constants:
    """A copy lasts as long as an executable holds it, or another one of its slab."""

    def __init__(self, device: Device) -> None:
        self._memory, self._model = device.memory, secrets.token_hex()
        self._slab_bytes = _SLAB_BYTES if device.shares_buffers else 0
        self._uploaded = weakref.WeakValueDictionary[bytes, DeviceHandle]()

    def __reduce__(self) -> tuple[Any, ...]:
        """It comes back empty, on the default device, and once for all a model's programs."""
        return _of_model, (self._model,)

    def upload(self, arrays: Sequence[Array]) -> list[DeviceHandle]:
        """For each array, its bytes in row-major order."""
        keys = [hashlib.sha256(_bytes(array).data).digest() for array in arrays]
        handles = {key: handle for key in keys if (handle := self._uploaded.get(key))}
        new = {key: array for key, array in zip(keys, arrays, strict=True) if key not in handles}
        homes = self._allocate([array.nbytes for array in new.values()])
        for (key, array), handle in zip(new.items(), homes, strict=True):
            handle.copy_in(_bytes(array))
            handles[key] = self._uploaded[key] = handle
        return [handles[key] for key in keys]

    def _allocate(self, sizes: Sequence[int]) -> Iterator[DeviceHandle]:
        slabs: list[list[range]] = []
        for size in sizes:
            if slabs and (start := self._after(slabs[-1][-1])) + size <= self._slab_bytes:
                slabs[-1].append(range(start, start + size))
            else:
                slabs.append([range(size)])
        for parts in slabs:
            slab = self._memory.allocate(_raw(parts[-1].stop))
            yield from (slab.sub_tensor(part.start, _raw(len(part))) for part in parts)

    def _after(self, part: range) -> int:
        return round_up(part.stop, self._memory.alignment)


_restored = weakref.WeakValueDictionary[str, Constants]()


def _of_model(model: str) -> Constants:
    return _restored.setdefault(model, Constants(open_device()))


def _raw(size: int) -> TensorInfo:
    return TensorInfo((size,), DType.UINT8)


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
