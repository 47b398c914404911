"""Lays tasks out as the table that the driver walks, and their buffers in one arena."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphir.backends.arena import Block, pack
from graphir.backends.cpu_simd.native import calls
from graphir.backends.cpu_simd.native.calls import Argument, Call, Kernel, Place, Task
from graphir.kernel.views import Buffer
from graphir.multiples import round_up
from graphir.tensor import Array

ARENA_SLOT = calls.FIRST_FREE_SLOT
FIRST_PORT_SLOT = ARENA_SLOT + 1

_ALIGNMENT = 64
_PAGE = 4096


class CallTable:
    """Holds no address, so it serves this process and an exported object file alike.

    `ports` are the buffers of the inputs and then the outputs. Their slots are followed by those
    of the `constants`. `faults` are the messages for fault numbers 1 and up.
    """

    def __init__(self, tasks: Sequence[Task], ports: Sequence[Buffer], faults: Sequence[str]):
        self.faults = faults
        self.first_constant_slot = FIRST_PORT_SLOT + len(ports)
        self.constants: list[Array] = []
        self.kernels: dict[Kernel, list[int]] = {}
        """The positions among the words where each kernel's address belongs."""
        self.local_bytes = 0
        self._places = {
            buffer: slot << calls.SLOT_SHIFT for slot, buffer in enumerate(ports, FIRST_PORT_SLOT)
        }
        tasks = [task for task in tasks if any(task)]
        self.chunks = sum(map(len, tasks))
        self.widest_task = max(map(len, tasks), default=1)
        self.arena_bytes = self._lay_out(
            (itertools.chain(*task) for task in tasks), ARENA_SLOT, self._belongs_in_arena
        )
        arena, first_port = (slot << calls.SLOT_SHIFT for slot in (ARENA_SLOT, FIRST_PORT_SLOT))
        self.offsets = {b: at - arena for b, at in self._places.items() if at < first_port}
        """Where each inner buffer lies in the arena."""
        self.words = self._link(tasks)
        self._places.clear()

    @property
    def slots(self) -> int:
        return self.first_constant_slot + len(self.constants)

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
        return round_up(size, _PAGE)

    def _link(self, tasks: Sequence[Task]) -> Array:
        words = [len(tasks), 0, *itertools.accumulate(map(len, tasks))]
        index = len(words)
        words += [0] * self.chunks
        for number, chunk in enumerate(itertools.chain(*tasks)):
            size = self._lay_out(([call] for call in chunk), calls.LOCAL_SLOT, lambda b: b.local)
            self.local_bytes = max(self.local_bytes, size)
            words[index + number] = len(words)
            for kernel, arguments in chunk:
                call = enumerate((kernel, len(arguments), *arguments), len(words))
                words += [x if type(x) is int else self._word(x, at) for at, x in call]
            words.append(0)
        return np.array(words, np.int64)

    def _word(self, argument: Argument, position: int) -> int:
        if isinstance(argument, Kernel):
            self.kernels.setdefault(argument, []).append(position)
            return 0
        if not isinstance(argument, Place):
            return argument
        if (base := self._places.get(argument.buffer)) is None:
            base = self._places[argument.buffer] = self.slots << calls.SLOT_SHIFT
            self.constants.append(np.ascontiguousarray(argument.buffer.data))
        return base + argument.offset
