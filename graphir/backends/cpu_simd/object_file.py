"""A model as an object file: its kernels, table and weights, behind a plain C function."""

import itertools
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from graphir.backends.base import Options, Partition, Step
from graphir.backends.cpu_simd.backend import CpuSimdBackend
from graphir.backends.cpu_simd.native import calls
from graphir.backends.cpu_simd.native.driver import Job, Run
from graphir.backends.cpu_simd.native.emitter import Emitter, Pointer, Reg
from graphir.backends.cpu_simd.native.jit import llvm_lock, optimised, target_machine
from graphir.backends.cpu_simd.planning.partition import plan_partition
from graphir.backends.cpu_simd.table import ARENA_SLOT, FIRST_PORT_SLOT, CallTable
from graphir.backends.cpu_simd.target import Target
from graphir.backends.exporting import Exporter, ObjectCode
from graphir.graph import Graph
from graphir.graph.node import initial_value
from graphir.sizes.multiples import round_up
from graphir.tensor import Array

_ALIGNMENT = 64
# The code's own symbols have a character that no C name has, so they never clash with the user's.
_DRIVER, _TABLE, _WEIGHTS, _INITIAL_STATE = "gi.driver", "gi.table", "gi.weights", "gi.state"


class ObjectFileBackend(CpuSimdBackend, Exporter):
    """Plans as `cpu_simd` does, for a target that this machine need not be able to run."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def compile(self, partition: Partition, options: Options) -> Sequence[Step]:
        self._table = plan_partition(partition, self._target, options)
        self._ports = [*partition.inputs, *partition.outputs]
        return [Step(inputs=partition.inputs, outputs=partition.outputs, create=lambda _: _nothing)]

    def object_code(self, graph: Graph, name: str) -> ObjectCode:
        table, target = self._table, self._target
        *offsets, state_bytes = _offsets([x.info.nbytes for x, _ in graph.states.values()])
        *starts, _ = _offsets([constant.nbytes for constant in table.constants])
        kernels = {f"gi.kernel{number}": kernel for number, kernel in enumerate(table.kernels)}
        initial = [initial_value(start) for start, _ in graph.states.values()]
        run, status = self._run(graph, offsets, state_bytes, starts)
        entries = [
            run.module(f"{name}_run", status),
            f"declare void @{_DRIVER}(ptr)",
            *(f"declare void @{symbol}(ptr, ptr, i64)" for symbol in kernels),
            _table_text(table, list(kernels)),
            _bytes_text(_WEIGHTS, table.constants),
        ]
        texts = [
            "\n".join(entries),
            Run().write(target).module(_DRIVER),
            *(kernel.write(target).module(symbol) for symbol, kernel in kernels.items()),
        ]
        if graph.states:
            reset = Emitter(target, ["ptr"])
            _copy(_bytes(reset.parameters[0]), _global(reset, _INITIAL_STATE), state_bytes)
            texts.append(reset.module(f"{name}_reset") + _bytes_text(_INITIAL_STATE, initial))
        # The arena also holds the next state, and is aligned by the code itself.
        arena_bytes = table.arena_bytes + table.local_bytes + state_bytes + _ALIGNMENT
        content = _link(texts, target)
        return ObjectCode(content, target.name, arena_bytes, offsets, state_bytes, table.faults)

    def _run(
        self, graph: Graph, offsets: Sequence[int], state_bytes: int, starts: Sequence[int]
    ) -> tuple[Emitter, Reg]:
        table, values = self._table, [*graph.inputs.values(), *graph.outputs.values()]
        code = Emitter(self._target, ["ptr"] * (1 + bool(graph.states) + len(values)))
        given, *others = map(_bytes, code.parameters)
        arena = given + ((0 - given.address.convert("ptrtoint", "i64")) & (_ALIGNMENT - 1))
        next_state = arena + (table.arena_bytes + table.local_bytes)
        addresses = dict(zip(values, others[bool(graph.states) :], strict=True))
        for (start, end), offset in zip(graph.states.values(), offsets, strict=True):
            addresses |= {end: next_state + offset, start: others[0] + offset}

        bases = code.stack("ptr", table.slots)
        slots = {calls.LOCAL_SLOT: arena + table.arena_bytes, ARENA_SLOT: arena}
        slots |= enumerate((addresses[value] for value in self._ports), FIRST_PORT_SLOT)
        weights = _global(code, _WEIGHTS)
        slots |= enumerate((weights + start for start in starts), table.first_constant_slot)
        for slot, pointer in slots.items():
            (bases + slot).store(pointer.address)
        fault = Pointer(bases.address, "i64") + calls.FAULT_SLOT
        fault.store(code.constant("i64", 0))

        job = code.stack("i64", Job.CLAIMS)
        for word, number in {Job.LOCAL_BYTES: 0, Job.THREADS: 1, Job.POOL: 0}.items():
            (job + word).store(code.constant("i64", number))
        (job + Job.TABLE).store(_global(code, _TABLE).address)
        (job + Job.BASES).store(bases.address)
        code.call("void", _global(code, _DRIVER).address, job.address)
        with code.when(fault.load().equals(0)):
            for (start, end), offset in zip(graph.states.values(), offsets, strict=True):
                if end is not start:
                    _copy(others[0] + offset, next_state + offset, start.info.nbytes)
        return code, fault.load().convert("trunc", "i32")


def _nothing() -> None:
    pass


def _offsets(sizes: Sequence[int]) -> list[int]:
    """Where each of some aligned blocks starts, and then where the last ends."""
    return list(itertools.accumulate((round_up(n, _ALIGNMENT) for n in sizes), initial=0))


def _bytes(address: Reg) -> Pointer:
    return Pointer(address, "i8")


def _global(code: Emitter, symbol: str) -> Pointer:
    return _bytes(Reg(code, "ptr", f"@{symbol}"))


def _copy(to: Pointer, source: Pointer, count: int) -> None:
    """Written out, since the object may call nothing, not even memcpy."""
    whole = count - count % 16
    for at in to.code.loop(whole, step=16):
        (to + at).store((source + at).load(16))
    for at in to.code.loop(count, start=whole):
        (to + at).store((source + at).load())


def _table_text(table: CallTable, symbols: Sequence[str]) -> str:
    words = [f"i64 {word}" for word in table.words.tolist()]
    for symbol, positions in zip(symbols, table.kernels.values(), strict=True):
        for position in positions:
            words[position] = f"i64 ptrtoint (ptr @{symbol} to i64)"
    return f"@{_TABLE} = private constant [{len(words)} x i64] [{', '.join(words)}], align 64"


def _bytes_text(symbol: str, arrays: Sequence[Array]) -> str:
    content = b"".join(x.tobytes() + bytes(-x.nbytes % _ALIGNMENT) for x in arrays) or bytes(1)
    escaped = "\\" + content.hex("\\")
    return f'\n@{symbol} = private constant [{len(content)} x i8] c"{escaped}", align {_ALIGNMENT}'


def _link(texts: Sequence[str], target: Target) -> bytes:
    with llvm_lock:
        context: Any = llvm.create_context()
        module, *others = (optimised(text, target, context) for text in texts)
        for other in others:
            module.link_in(other)
        for function in module.functions:
            if function.name.startswith("gi."):
                function.linkage = "internal"
        return bytes(target_machine(target).emit_object(module))
