"""Work for the rest of the core, done in small pieces while the matrix unit multiplies."""

from collections.abc import Callable

from graphir.backends.cpu_simd.native.amx import ROW_BYTES
from graphir.backends.cpu_simd.native.emitter import Emitter, Int, Pointer, Reg

_FRACTION_BITS = 16


class Backlog:
    """The rows of the last square, which still need their epilogue: `finish(row, *facts)`."""

    def __init__(self, code: Emitter, facts: int, finish: Callable[..., None]) -> None:
        self._code, self._finish = code, finish
        self._done, self._rows, *self._facts = (code.variable(0) for _ in range(2 + facts))

    def begin(self, rows: Reg, *facts: Reg) -> None:
        self._done.set(rows.like(0))
        for variable, value in zip((self._rows, *self._facts), (rows, *facts), strict=True):
            variable.set(value)

    def work_off(self, most: Int) -> None:
        first = self._done.get()
        stop = self._code.intrinsic("smin", first + most, self._rows.get())
        for row in self._code.loop(stop, first):
            self._finish(row, *(fact.get() for fact in self._facts))
        self._done.set(stop)


class Errand:
    """Does `count` items as `work(start, stop)`, an equal part at each of so many `turns`."""

    def __init__(self, count: Int, turns: Reg, work: Callable[[Reg, Reg], None]) -> None:
        self._work, self._progress = work, turns.code.variable(0)
        self._count = turns.like(count)
        self._pace = ((self._count << _FRACTION_BITS) + turns - 1) // turns

    def advance(self) -> None:
        code, before = self._pace.code, self._progress.get()
        self._progress.set(after := before + self._pace)
        start = before >> _FRACTION_BITS
        stop = code.intrinsic("smin", after >> _FRACTION_BITS, self._count)
        with code.when(start < stop):
            self._work(start, stop)


def lookahead(memory: Pointer, size: Int, turns: Reg) -> Errand:
    """Prefetches so many bytes."""

    def ask(start: Reg, stop: Reg) -> None:
        for line in start.code.loop(stop, start):
            (memory + line * ROW_BYTES).prefetch()

    return Errand(size // ROW_BYTES, turns, ask)
