"""Links tasks into one table, and runs that with one native call."""

import ctypes
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphir.backends.arena import Block, pack
from graphir.backends.base import Handles, Workload
from graphir.backends.cpu_simd.native import calls
from graphir.backends.cpu_simd.native.calls import Argument, Call, Kernel, Place, Task
from graphir.backends.cpu_simd.native.driver import LINE, Job, Run
from graphir.backends.cpu_simd.native.jit import MachineCode, machine_code
from graphir.backends.cpu_simd.native.pool import shared_pool
from graphir.backends.cpu_simd.target import Target
from graphir.backends.handles import HostHandle, TensorHandle, aligned_bytes
from graphir.errors import InputError
from graphir.kernel.views import Buffer
from graphir.tensor import Array

_ALIGNMENT = 64
_PAGE = 4096
_ARENA_SLOT = calls.FIRST_FREE_SLOT
_FIRST_PORT_SLOT = _ARENA_SLOT + 1


class Executable:
    """Code, weights and calls, which never change. `bind` adds the memory of one caller.

    `ports` are the buffers of the step's inputs and then its outputs. `faults` are the messages
    for fault numbers 1 and up.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        ports: Sequence[Buffer],
        faults: Sequence[str],
        target: Target,
        threads: int,
    ) -> None:
        self._target, self._faults = target, faults
        self._code: dict[Kernel, MachineCode] = {}
        self._constants: list[Array] = []
        self._port_count = len(ports)
        self._local_bytes = 0
        self._places = {
            buffer: slot << calls.SLOT_SHIFT for slot, buffer in enumerate(ports, _FIRST_PORT_SLOT)
        }
        tasks = [task for task in tasks if any(task)]
        self._arena_bytes = self._lay_out(
            (itertools.chain(*task) for task in tasks), _ARENA_SLOT, self._belongs_in_arena
        )
        arena, first_port = (slot << calls.SLOT_SHIFT for slot in (_ARENA_SLOT, _FIRST_PORT_SLOT))
        self.offsets = {b: at - arena for b, at in self._places.items() if at < first_port}
        """Where each inner buffer lies in the scratch."""
        self._chunks = sum(map(len, tasks))
        self._table = self._link(tasks)
        self._places.clear()
        self._threads = min(threads, max(map(len, tasks), default=1))
        self._pool = shared_pool(self._threads) if self._threads > 1 else None
        self._driver = machine_code(Run(), target)
        self.scratch_bytes = self._arena_bytes + self._threads * self._local_bytes

    def bind(self, handles: Handles) -> Workload:
        scratch = _address(handles.scratch) if handles.scratch else 0
        bases = np.zeros(_FIRST_PORT_SLOT + self._port_count + len(self._constants), np.int64)
        bases[_ARENA_SLOT], bases[calls.LOCAL_SLOT] = scratch, scratch + self._arena_bytes
        bases[_FIRST_PORT_SLOT + self._port_count :] = [x.ctypes.data for x in self._constants]
        job = aligned_bytes((Job.CLAIMS + self._chunks * LINE) * 8).view(np.int64)
        job[:] = 0
        job[Job.TABLE], job[Job.BASES] = self._table.ctypes.data, bases.ctypes.data
        job[Job.LOCAL_BYTES], job[Job.THREADS] = self._local_bytes, self._threads
        job[Job.POOL] = self._pool.address if self._pool else 0
        native = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._driver.address)
        job_pointer, words = job.ctypes.data_as(ctypes.c_void_p), bases.data
        # Most calls use the handles that it was bound to, and leave their addresses in place.
        usual, is_stale = handles.inputs + handles.outputs, True

        def run() -> None:
            nonlocal is_stale
            if (ports := handles.inputs + handles.outputs) != usual or is_stale:
                is_stale = True
                for slot, handle in enumerate(ports, _FIRST_PORT_SLOT):
                    words[slot] = _address(handle)
                is_stale = ports != usual
            native(job_pointer)
            if fault := words[calls.FAULT_SLOT]:
                words[calls.FAULT_SLOT] = 0
                raise InputError(self._faults[fault - 1])

        return run

    def _belongs_in_arena(self, buffer: Buffer) -> bool:
        return buffer.data is None and not buffer.local and buffer not in self._places

    def _lay_out(
        self, steps: Iterable[Iterable[Call]], slot: int, wanted: Callable[[Buffer], bool]
    ) -> int:
        """Places some buffers in one slot, each for the steps between its first use and last."""
        blocks: dict[Buffer, Block] = {}
        for time, step in enumerate(steps):
            used = {x.buffer: None for call in step for x in call.arguments if type(x) is Place}
            for buffer in filter(wanted, used):
                blocks.setdefault(buffer, Block(buffer.nbytes, time, time)).last = time
        size = pack(list(blocks.values()), _ALIGNMENT)
        for buffer, block in blocks.items():
            self._places[buffer] = (slot << calls.SLOT_SHIFT) + block.offset
        # Whole pages, so that one core's prefetcher does not pull lines from under another.
        return -(-size // _PAGE) * _PAGE

    def _link(self, tasks: Sequence[Task]) -> Array:
        words = [len(tasks), 0, *itertools.accumulate(map(len, tasks))]
        index = len(words)
        words += [0] * self._chunks
        for number, chunk in enumerate(itertools.chain(*tasks)):
            size = self._lay_out(([call] for call in chunk), calls.LOCAL_SLOT, lambda b: b.local)
            self._local_bytes = max(self._local_bytes, size)
            words[index + number] = len(words)
            for kernel, arguments in chunk:
                words += self._word(kernel), len(arguments)
                words += [x if type(x) is int else self._word(x) for x in arguments]
            words.append(0)
        return np.array(words, np.int64)

    def _word(self, argument: Argument) -> int:
        if isinstance(argument, Place):
            return self._place_word(argument)
        if not isinstance(argument, Kernel):
            return argument
        if (code := self._code.get(argument)) is None:
            code = self._code[argument] = machine_code(argument, self._target)
        return code.address

    def _place_word(self, place: Place) -> int:
        if (base := self._places.get(place.buffer)) is None:
            slot = _FIRST_PORT_SLOT + self._port_count + len(self._constants)
            self._constants.append(np.ascontiguousarray(place.buffer.data))
            base = self._places[place.buffer] = slot << calls.SLOT_SHIFT
        return base + place.offset


def _address(handle: TensorHandle) -> int:
    assert isinstance(handle, HostHandle)
    return handle.address
