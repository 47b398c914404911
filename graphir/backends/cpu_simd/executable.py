"""Loads a table's kernels into this process, and runs the table with one native call."""

import copy
import ctypes
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphir.backends.base import Handles, Workload
from graphir.backends.cpu_simd.native import calls
from graphir.backends.cpu_simd.native.driver import LINE, Job, Run
from graphir.backends.cpu_simd.native.jit import machine_codes
from graphir.backends.cpu_simd.native.pool import shared_pool
from graphir.backends.cpu_simd.pacing import Pacer
from graphir.backends.cpu_simd.table import ARENA_SLOT, FIRST_PORT_SLOT, CallTable
from graphir.backends.cpu_simd.target import Target
from graphir.backends.handles import HostHandle, TensorHandle, aligned_bytes
from graphir.errors import InputError
from graphir.sizes import Sizes

# It holds the GIL, which would take longer to get back than the call does.
_KERNEL = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class Executable:
    """Code, weights and calls, which never change. `bind` adds the memory of one caller.

    If it is `paced`, a short table runs on one thread whenever that proves quicker. `later` is
    given the work of making its machine code.
    """

    is_storable = True
    """Its pickle serves any process of this machine."""

    def __init__(
        self,
        table: CallTable,
        target: Target,
        threads: int,
        paced: bool = False,
        later: Callable[[Callable[[], None]], None] = operator.call,
    ) -> None:
        self._table, self._paced = table, paced
        self._positions = list(table.kernels.values())
        self._threads = min(threads, table.widest_task)
        self.scratch_bytes = table.arena_bytes + self._threads * table.local_bytes
        later(partial(self._generate, target, threads))

    def __getstate__(self) -> dict[str, Any]:
        """Without addresses, and without the kernels' descriptions, which need the planner."""
        table = copy.copy(self._table)
        table.kernels, table.offsets, table.words = {}, {}, table.words.copy()
        for positions in self._positions:
            table.words[positions] = 0
        return vars(self) | {"_table": table, "_pool": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._table.words = self._table.words.copy()
        self._settle_in()

    def _generate(self, target: Target, threads: int) -> None:
        self._driver, *self._code = machine_codes([Run(), *self._table.kernels], target, threads)
        self._settle_in()

    def _settle_in(self) -> None:
        for code, positions in zip(self._code, self._positions, strict=True):
            self._table.words[positions] = code.address
        self._pool = shared_pool(self._threads) if self._threads > 1 else None

    def bind(self, handles: Handles) -> Workload:
        table = self._table
        bases = np.zeros(table.slots, np.int64)
        bases[table.first_constant_slot :] = [x.ctypes.data for x in table.constants]
        job = aligned_bytes((Job.CLAIMS + table.chunks * LINE) * 8).view(np.int64)
        job[:] = 0
        job[Job.TABLE], job[Job.BASES] = table.words.ctypes.data, bases.ctypes.data
        job[Job.THREADS] = self._threads
        job[Job.POOL] = self._pool.address if self._pool else 0
        driver = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._driver.address)
        native: Workload = partial(driver, job.ctypes.data_as(ctypes.c_void_p))
        pacer = Pacer(native, partial(job.__setitem__, Job.THREADS), self._threads)
        if self._paced and self._threads > 1:
            native = pacer.call
        words = bases.data

        def place_scratch(arena_bytes: int, local_bytes: int) -> None:
            scratch = _address(handles.scratch) if handles.scratch else 0
            words[ARENA_SLOT], words[calls.LOCAL_SLOT] = scratch, scratch + arena_bytes
            job[Job.LOCAL_BYTES] = local_bytes

        if table.sizing is None:
            place_scratch(table.arena_bytes, table.local_bytes)
        sized = _SizedTable(table) if table.sizing is not None else None
        if sized:
            job[Job.TABLE] = sized.address
        # Most calls use the handles that it was bound to, and leave their addresses in place.
        usual, is_stale, placed = handles.inputs + handles.outputs, True, handles.scratch

        def run() -> None:
            nonlocal is_stale, placed
            if sized:
                if is_new := sized.resize(handles.sizes):
                    pacer.restart()
                if is_new or handles.scratch is not placed:
                    place_scratch(*sized.scratch_bytes)
                    placed = handles.scratch
            if (ports := handles.inputs + handles.outputs) != usual or is_stale:
                is_stale = True
                for slot, handle in enumerate(ports, FIRST_PORT_SLOT):
                    words[slot] = _address(handle)
                is_stale = ports != usual
            native()
            if fault := words[calls.FAULT_SLOT]:
                words[calls.FAULT_SLOT] = 0
                raise InputError(self._table.faults[fault - 1])

        return run


class _SizedTable:
    """One caller's copy of a table that has open sizes or loops."""

    def __init__(self, table: CallTable) -> None:
        assert table.sizing is not None
        own = aligned_bytes(table.words.nbytes).view(np.int64)
        own[:] = table.words
        self._words, self._start = own.data, table.start
        self._table, self._values = table, [-1] * (len(table.size_positions) + 1)
        self.address = own.ctypes.data + 8 * table.start
        self.scratch_bytes = [0, 0]
        script = _KERNEL(int(own[table.start + table.sizing - 2]))
        self._work_out = partial(script, self.address + 8 * table.sizing, None, 0)

    def resize(self, sizes: Sizes) -> bool:
        """Whether the sizes are new."""
        table, words, start = self._table, self._words, self._start
        if (values := [*map(sizes.__getitem__, table.size_positions)]) == self._values:
            return False
        for position, value in zip(table.size_positions.values(), values, strict=True):
            words[start + position] = value
        self._work_out()
        self._values = values
        self.scratch_bytes = [words[start + position] for position in table.byte_positions]
        return True


def _address(handle: TensorHandle) -> int:
    assert isinstance(handle, HostHandle)
    return handle.address
