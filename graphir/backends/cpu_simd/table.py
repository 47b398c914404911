"""Lays tasks out as the table that the driver walks, and their buffers in one arena."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphir.backends.arena import Block, pack
from graphir.backends.cpu_simd.native import calls
from graphir.backends.cpu_simd.native.calls import (
    Argument,
    Call,
    Chunk,
    Kernel,
    Let,
    Loop,
    Place,
    Task,
    calls_in,
)
from graphir.backends.cpu_simd.native.driver import LINE
from graphir.backends.cpu_simd.native.scripts import (
    Instruction,
    LoopScript,
    Operation,
    Script,
    ScriptKernel,
    SizeScript,
    varies,
)
from graphir.kernel.views import Buffer
from graphir.sizes import Dim, is_open, larger, symbol
from graphir.sizes.multiples import round_up
from graphir.tensor import Array

ARENA_SLOT = calls.FIRST_FREE_SLOT
FIRST_PORT_SLOT = ARENA_SLOT + 1

_ALIGNMENT = 64
_PAGE = 4096


class CallTable:
    """Holds no address, so it serves this process and an exported object file alike.

    `ports` are the buffers of the inputs and then the outputs. Their slots are followed by those
    of the `constants`. `faults` are the messages for fault numbers 1 and up.

    With open sizes or loops it is a template: each caller has a copy, writes the sizes' values at
    `size_positions`, and runs the script at `sizing`, which fills in the rest.
    """

    def __init__(self, tasks: Sequence[Task], ports: Sequence[Buffer], faults: Sequence[str]):
        self.faults = faults
        self.first_constant_slot = FIRST_PORT_SLOT + len(ports)
        self.constants: list[Array] = []
        self.kernels: dict[Kernel, list[int]] = {}
        """The positions among the words where each kernel's address belongs."""
        self._places = {
            buffer: slot << calls.SLOT_SHIFT for slot, buffer in enumerate(ports, FIRST_PORT_SLOT)
        }
        self._words: list[int] = []
        self._sizes = SizeScript()
        self._local_sizes: dict[int, None] = {}
        tasks = [task for task in tasks if any(task)]
        self.chunks = sum(map(len, tasks))
        self.widest_task = max(map(len, tasks), default=1)
        self.offsets = self._lay_out(
            (itertools.chain(*task) for task in tasks), ARENA_SLOT, self._belongs_in_arena
        )
        """Where each inner buffer lies in the arena."""
        self.arena_bytes = self._laid_out_bytes
        self._link(tasks)
        self.local_bytes = larger(0, *self._local_sizes)
        self.sizing = self._link_sizing()
        """Where the arguments of the first script lie, if there is one."""
        self.start = round_up(len(self._sizes.words), LINE)
        """The word at which the driver starts. Positions count from it, but for `kernels`."""
        before = [0] * (self.start - len(self._sizes.words)) + self._sizes.words[::-1]
        self.words = np.array(before + self._words, np.int64)
        self.kernels = {k: [self.start + at for at in each] for k, each in self.kernels.items()}
        self.size_positions = self._sizes.inputs
        del self._places, self._words, self._sizes

    @property
    def slots(self) -> int:
        return self.first_constant_slot + len(self.constants)

    def _belongs_in_arena(self, buffer: Buffer) -> bool:
        return buffer.data is None and not buffer.local and buffer not in self._places

    def _lay_out(
        self,
        steps: Iterable[Iterable[Call | Loop | Let]],
        slot: int,
        wanted: Callable[[Buffer], bool],
    ) -> dict[Buffer, int]:
        """Places some buffers in one slot, each for the steps between its first use and last."""
        blocks: dict[Buffer, Block] = {}
        for time, step in enumerate(steps):
            arguments = (x for call in calls_in(step) for x in call.arguments)
            used = {x.buffer: None for x in arguments if type(x) is Place}
            for buffer in filter(wanted, used):
                blocks.setdefault(buffer, Block(buffer.nbytes, time, time)).last = time
        # Whole pages, so that one core's prefetcher does not pull lines from under another.
        self._laid_out_bytes = round_up(pack(list(blocks.values()), _ALIGNMENT), _PAGE)
        for buffer, block in blocks.items():
            self._places[buffer] = (slot << calls.SLOT_SHIFT) + self._named(block.offset)
        return {buffer: block.offset for buffer, block in blocks.items()}

    def _named(self, offset: int) -> int:
        """One symbol in place of a long sum, which many words will have."""
        if not isinstance(offset, Dim):
            return offset
        position = self._sizes.position(offset)
        name = symbol(f"\0offset {position}")
        assert isinstance(name, Dim)
        ((factor,),) = name.terms
        self._sizes.known[factor] = position
        return name

    def _link(self, tasks: Sequence[Task]) -> None:
        words = self._words
        words += len(tasks), 0, *itertools.accumulate(map(len, tasks))
        index = len(words)
        words += [0] * self.chunks
        for number, chunk in enumerate(itertools.chain(*tasks)):
            self._lay_out(([each] for each in chunk), calls.LOCAL_SLOT, lambda b: b.local)
            self._local_sizes[self._laid_out_bytes] = None
            words[index + number] = len(words)
            for each in chunk:
                if isinstance(each, Call):
                    self._add_call(each, self._sizes)
                else:
                    self._add_script([each])
            words.append(0)

    def _add_call(self, call: Call, script: Script) -> int:
        """Returns its position."""
        first = len(self._words)
        items = enumerate((call.kernel, len(call.arguments), *call.arguments), first)
        numbers = [x if type(x) is int else self._word(x, at) for at, x in items]
        if not is_open(*numbers):
            self._words += numbers
            return first
        self._words += [0 if is_open(number) else number for number in numbers]
        for at, number in enumerate(numbers, first):
            if is_open(number):
                (script if varies(number) else self._sizes).store(at, number)
        return first

    def _add_script(self, chunk: Chunk) -> None:
        """One call, whose arguments hold the calls that it makes, and its own words."""
        script = LoopScript(self._sizes, words := self._words)
        first = self._add_call(Call(ScriptKernel(), (0, 0, 0)), script)
        self._add_items(chunk, script)
        self._add_instructions(script, first + 2)
        words += [0] * LINE  # The next chunk's thread writes to a line of its own.
        words[first + 1] = len(words) - first - 2

    def _add_items(self, chunk: Chunk, script: LoopScript) -> None:
        instructions = script.instructions
        for each in chunk:
            if isinstance(each, Call):
                instructions.append(Instruction(Operation.CALL, self._add_call(each, script)))
            elif isinstance(each, Let):
                script.assign(each.counter, each.value)
            else:
                self._add_loop(each, script)

    def _add_loop(self, loop: Loop, script: LoopScript) -> None:
        instructions, stop = script.instructions, script.position(loop.stop)
        if loop.counter is None:
            step, before = script.position(0), dict(script.known)
        else:
            step, before = script.assign(loop.counter, loop.start), {}
            script.known.clear()
        test = len(instructions)
        instructions.append(Instruction(Operation.JUMP, 0))
        self._add_items(loop.body, script)
        if loop.counter is not None:
            script.assign(loop.counter, loop.counter + 1)
            instructions.append(Instruction(Operation.JUMP, test))
        instructions[test] = Instruction(Operation.JUMP, len(instructions), step, stop)
        # The body may not have run, and may have set counters.
        script.known = {part: at for part, at in before.items() if script.known.get(part) == at}

    def _add_instructions(self, script: Script, arguments: int) -> None:
        words = self._words
        words[arguments : arguments + 3] = arguments, len(words), len(script.instructions)
        words += itertools.chain.from_iterable(script.instructions)

    def _link_sizing(self) -> int | None:
        if not (self._sizes.words or is_open(self.arena_bytes, self.local_bytes)):
            return None
        self.byte_positions = [
            self._sizes.position(n) for n in (self.arena_bytes, self.local_bytes)
        ]
        """Where the script leaves `arena_bytes` and `local_bytes`."""
        arguments = self._add_call(Call(ScriptKernel(), (0, 0, 0)), self._sizes) + 2
        self._add_instructions(self._sizes, arguments)
        return arguments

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
