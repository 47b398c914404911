"""Runs cpu_simd with every buffer against a page that may not be touched.

That covers inputs, outputs, constants and the tensors between layers. A kernel that reads or
writes one byte too many ends the process, and pytest's fault handler names the test.
"""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np

from graphir.backends.base import Handles
from graphir.backends.cpu_simd.executable import Executable
from graphir.backends.cpu_simd.native.calls import Place, calls_in
from graphir.backends.cpu_simd.table import CallTable
from graphir.backends.handles import HostHandle
from graphir.sizes import substituted
from graphir.tensor import TensorInfo

_NO_ACCESS = 0
_POISON = 0xA5


def fenced_bytes(count, at_end):
    """Bytes that end where a forbidden page starts, or start where one ends."""
    page = mmap.PAGESIZE
    room = -(-count // page) * page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    block[:] = _POISON
    for start in (0, page + room):
        address = ctypes.c_void_p(block.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), _NO_ACCESS) == 0
    start = page + (room - count if at_end else 0)
    return block[start : start + count]


def _bytes_of(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class FencedTable(CallTable):
    """Takes all its buffers as ports, so that each can have memory of its own."""

    def __init__(self, tasks, ports, faults):
        calls = (call for task in tasks for chunk in task for call in calls_in(chunk))
        used = (x.buffer for call in calls for x in call.arguments if isinstance(x, Place))
        self.buffers = list(dict.fromkeys([*ports, *(each for each in used if not each.local)]))
        super().__init__(tasks, self.buffers, faults)


class FencedExecutable(Executable):
    """Runs a FencedTable twice: with the start of each buffer fenced, and with the end."""

    def bind(self, handles):
        def run():
            for at_end in (False, True):
                self._run_fenced(handles, at_end)

        return run

    def _run_fenced(self, handles, at_end):
        def fenced(count):
            return fenced_bytes(substituted(count, handles.sizes), at_end)

        memory = [fenced(buffer.nbytes) for buffer in self._table.buffers]
        for block, buffer in zip(memory, self._table.buffers, strict=True):
            if buffer.data is not None:
                block[:] = _bytes_of(buffer.data)
        for block, handle in zip(memory, handles.inputs, strict=False):
            block[:] = _bytes_of(handle.array)
        *ports, scratch = (
            HostHandle(block, TensorInfo(block.shape, "uint8"))
            for block in (*memory, fenced(self.scratch_bytes))
        )
        super().bind(Handles(ports, [], scratch, sizes=handles.sizes))()
        for block, handle in zip(memory[len(handles.inputs) :], handles.outputs, strict=False):
            handle.copy_in(block.view(handle.info.dtype).reshape(handle.info.shape))


@contextmanager
def fences():
    """Whatever cpu_simd compiles in here runs fenced."""
    with (
        mock.patch("graphir.backends.cpu_simd.planning.partition.CallTable", FencedTable),
        mock.patch("graphir.backends.cpu_simd.backend.Executable", FencedExecutable),
    ):
        yield
