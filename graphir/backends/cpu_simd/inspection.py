"""Times each layer inside a table of calls, by adding calls that read the cycle counter.

The table runs as it always does: on the same threads, with chains interleaved band by band.
"""

import ctypes
import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import attrs
import numpy as np

from graphir.backends.cpu_simd.native.calls import (
    Call,
    Chunk,
    Kernel,
    KernelEmitter,
    Let,
    Loop,
    Place,
    Task,
    calls_in,
)
from graphir.backends.cpu_simd.native.emitter import Emitter, Pointer
from graphir.backends.cpu_simd.native.jit import machine_code
from graphir.backends.cpu_simd.planning.operation import RowOperation
from graphir.backends.cpu_simd.target import Target
from graphir.backends.inspection import Inspection, Region, Span
from graphir.kernel.views import Buffer

_CALIBRATION_SECONDS = 0.01


class Inspector:
    """Follows each layer through planning: from its work, to its calls, to their times."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._claimed = 0
        self._layers: dict[int, tuple[object, str]] = {}
        """By the id of a piece of work or a call, which is kept so that its id stays its own."""
        self._stamps = Buffer(0)
        self._stamp_layers: list[str | None] = []
        """The layer that runs after each stamp; None at the end of a chunk."""
        self._users: dict[Buffer, tuple[str, str]] = {}
        self._ticks = Buffer(0)
        self._laps: dict[int, dict[str, int]] = {}
        """For a stamp before a loop: where each layer in that adds up its ticks."""
        self._lap_count = 0

    def claim(self, layer: str, work: Sequence[object]) -> None:
        """What has been added to `work` since the last claim is this layer's."""
        for each in work[self._claimed :]:
            self._layers[id(each)] = each, layer
            if isinstance(each, RowOperation):
                self._watch_calls(each, layer)
        self._claimed = len(work)

    def stamped(self, tasks: Iterable[Task], work: object) -> list[Task]:
        """The tasks of one piece of work or a chain, with a stamp wherever the layer changes."""
        last = work[-1] if isinstance(work, list) else work
        _, layer = self._layers[id(last)]
        return [[self._stamped(chunk, layer) for chunk in task] for task in tasks]

    def finish(self) -> None:
        """Gives the stamps their memory. It must come before linking."""
        self._stamps.data = np.zeros((len(self._stamp_layers), 2), np.int64)
        self._ticks.data = np.zeros(self._lap_count, np.int64)

    def inspection(self, offsets: Mapping[Buffer, int]) -> Inspection:
        """`offsets` has the buffers that lie in the scratch."""
        regions = [Region(*self._users[b], offset, b.nbytes) for b, offset in offsets.items()]
        return Inspection(spans=self._spans, regions=regions)

    def _watch_calls(self, operation: RowOperation, layer: str) -> None:
        """A chain mixes its operations' calls, so each is noted as it is made."""
        make_calls = operation.calls

        def noting(*arguments: Any, **named: Any) -> Chunk:
            calls = make_calls(*arguments, **named)
            self._layers.update((id(call), (call, layer)) for call in calls)
            return calls

        vars(operation)["calls"] = noting

    def _stamped(self, chunk: Chunk, default: str) -> Chunk:
        calls: Chunk = []
        for layer, run in itertools.groupby(
            chunk, lambda call: self._layers.get(id(call), (call, default))[1]
        ):
            calls.append(self._stamp(layer))
            for call in run:
                calls.append(self._with_laps(call))
                words = (x for each in calls_in([call]) for x in each.arguments)
                for buffer in (x.buffer for x in words if isinstance(x, Place)):
                    self._users[buffer] = self._users.get(buffer, (layer,))[0], layer
        return [*calls, self._stamp(None)] if calls else []

    def _with_laps(self, loop: Call | Loop | Let) -> Call | Loop | Let:
        """The layers of a chain take turns in a loop, so each counts its own time."""
        if not isinstance(loop, Loop) or id(loop) in self._layers:
            return loop
        body: Chunk = []
        for each in loop.body:
            if id(each) not in self._layers:
                body.append(self._with_laps(each))
                continue
            laps = self._laps.setdefault(len(self._stamp_layers) - 1, {})
            if (layer := self._layers[id(each)][1]) not in laps:
                laps[layer], self._lap_count = self._lap_count, self._lap_count + 1
            place = Place(self._ticks, 8 * laps[layer])
            body += Call(Lap(), (place, -1)), each, Call(Lap(), (place, 1))
        return loop._replace(body=body)

    def _stamp(self, layer: str | None) -> Call:
        self._stamp_layers.append(layer)
        return Call(Stamp(), (Place(self._stamps, 16 * (len(self._stamp_layers) - 1)),))

    def _spans(self) -> list[Span]:
        if not self._stamp_layers:
            return []
        assert self._stamps.data is not None
        ticks, stacks = self._stamps.data.T
        times = ((ticks - ticks.min()) / _ticks_per_second(self._target)).tolist()
        # A thread's stamps lie within a few words of each other on its stack.
        order = np.unique(stacks)
        numbers = np.cumsum(np.diff(order, prepend=order[0]) > 4096)
        threads = (numbers[-1] - numbers[np.searchsorted(order, stacks)]).tolist()
        assert self._ticks.data is not None
        counted, spans = self._ticks.data.tolist(), []
        self._ticks.data[:] = 0
        for at, layer in enumerate(self._stamp_layers):
            if layer is None:
                continue
            own = {name: counted[n] for name, n in self._laps.get(at, {}).items() if counted[n] > 0}
            start, shares = times[at], own or {layer: 1}
            for name, share in shares.items():
                stop = start + (times[at + 1] - times[at]) * share / sum(shares.values())
                spans.append(Span(name, start, stop, threads[at]))
                start = stop
        return spans


@attrs.frozen
class Lap(Kernel):
    """Adds the time, with a sign, to a total."""

    def emit(self, code: KernelEmitter) -> None:
        place, sign = code.integers(2)
        total = code.pointer(place, "i64")
        total.store(total.load() + code.call("i64", "llvm.readcyclecounter") * sign)


@attrs.frozen
class Stamp(Kernel):
    """Stores the time, and an address on the stack that tells which thread this is."""

    def emit(self, code: KernelEmitter) -> None:
        (place,) = code.integers(1)
        stamp = code.pointer(place, "i64")
        stamp.store(code.call("i64", "llvm.readcyclecounter"))
        (stamp + 1).store(code.stack("i8").address.convert("ptrtoint", "i64"))


@attrs.frozen
class ReadCounter:
    """`read(ticks)`."""

    def write(self, target: Target) -> Emitter:
        code = Emitter(target, ["ptr"])
        Pointer(code.parameters[0], "i64").store(code.call("i64", "llvm.readcyclecounter"))
        return code


@cache
def _ticks_per_second(target: Target) -> float:
    code = machine_code(ReadCounter(), target)
    read, ticks = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address), ctypes.c_int64()

    def reading() -> tuple[float, float, int]:
        before = time.perf_counter()
        read(ctypes.byref(ticks))
        return time.perf_counter() - before, before, ticks.value

    # The quickest of a few readings is one that nothing interrupted.
    _, start, first = min(reading() for _ in range(5))
    time.sleep(_CALIBRATION_SECONDS)
    _, end, last = min(reading() for _ in range(5))
    return max((last - first) / (end - start), 1)
