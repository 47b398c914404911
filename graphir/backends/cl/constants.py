"""Constants on the device: one copy for all the shapes of a model."""

import hashlib
import weakref

import numpy as np

from graphir.backends.cl.memory import DeviceHandle, DeviceMemory
from graphir.tensor import Array, DType, TensorInfo


class Constants:
    """A copy lasts as long as an executable holds it."""

    def __init__(self, memory: DeviceMemory) -> None:
        self._memory = memory
        self._uploaded = weakref.WeakValueDictionary[bytes, DeviceHandle]()

    def upload(self, data: Array) -> DeviceHandle:
        """The bytes of `data`, in row-major order."""
        content = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        key = hashlib.sha256(content.data).digest()
        if (handle := self._uploaded.get(key)) is None:
            handle = self._memory.allocate(TensorInfo(content.shape, DType.UINT8))
            handle.copy_in(content)
            self._uploaded[key] = handle
        return handle
