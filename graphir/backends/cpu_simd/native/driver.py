"""The native loop that walks a table of kernel calls, alone or with the pool's workers.

The table is 64-bit words: the number of tasks; the position of each task's first chunk among
the chunks, and one more for the end; the position of each chunk's calls in the table; then the
calls, each a kernel's address, a word count and the words, with a 0 after a chunk's last.

Each thread starts on its own share of a task's chunks, so that from layer to layer it finds its
rows in its own cache. It takes others' chunks only when it has had to wait. A task is over when
its chunks are, whichever threads showed up.
"""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from graphir.backends.cpu_simd.native.denormals import denormals_flushed
from graphir.backends.cpu_simd.native.emitter import Emitter, Int, Pointer, Reg
from graphir.backends.cpu_simd.target import Target

LINE = 8
"""Words in a cache line. What different threads write is this far apart."""

# In pause instructions, of about 20 ns each.
_SPINS_BEFORE_STEALING = 100
_SPINS_BEFORE_YIELDING = 2_000
_SPINS_BEFORE_SLEEPING = 20_000


class Job(enum.IntEnum):
    """Positions in the words that describe one run."""

    TABLE = 0
    BASES = 1
    LOCAL_BYTES = 2
    THREADS = 3
    POOL = 4
    RUN_NUMBER = 5
    CHUNKS_DONE = LINE
    CLAIMS = 2 * LINE
    """A line for each chunk, with the number of the run that last claimed it."""


class Pool(enum.IntEnum):
    """Positions in the words that the workers share."""

    ACQUIRE = 0
    RELEASE = 1
    YIELD = 2
    BUSY = LINE
    TICKET = 2 * LINE
    """Odd while a job is open to workers."""
    JOB = 2 * LINE + 1
    STOP = 2 * LINE + 2
    WORKERS_IN_JOB = 3 * LINE
    WORKERS = 4 * LINE
    """A line for each thread: whether it sleeps, then the lock that it sleeps on."""


@attrs.frozen
class Run:
    """`run(job)`. A caller that finds the pool busy does all the work itself."""

    def write(self, target: Target) -> Emitter:
        code = Emitter(target, ["ptr"])
        job = Pointer(code.parameters[0], "i64")
        threads, pool = (job + Job.THREADS).load(), _follow(job + Job.POOL)
        has_pool = code.variable(0)
        with code.when(threads > 1):
            has_pool.set(1 - _update("xchg", pool + Pool.BUSY, 1))
        with denormals_flushed(code):
            with code.when(has_pool.get().equals(0)):
                table = _Table(job)
                for chunk in code.loop(table.first_chunk(table.tasks)):
                    table.run(chunk, thread=0)
            with code.when(has_pool.get().equals(1)):
                _open(job, pool, threads)
                _take_part(job, pool, code.constant("i64", 0))
                _update("add", pool + Pool.TICKET, 1)
                # The job's memory may be freed once this returns, so no worker may be in it.
                with _spinning(pool) as (end, _):
                    code.leave_if(_read(pool + Pool.WORKERS_IN_JOB).equals(0), end)
                _update("xchg", pool + Pool.BUSY, 0)
        return code


@attrs.frozen
class Work:
    """`work(pool, thread)`: a worker's whole life."""

    def write(self, target: Target) -> Emitter:
        code = Emitter(target, ["ptr", "i64"])
        pool, thread = Pointer(code.parameters[0], "i64"), code.parameters[1]
        seen = code.variable(0)
        with denormals_flushed(code), code.forever() as retire:
            with _spinning(pool) as (end, spins):
                code.leave_if(_read(pool + Pool.STOP) > 0, retire)
                ticket = _read(pool + Pool.TICKET)
                code.leave_if(ticket > seen.get(), end)
                with code.when(spins >= _SPINS_BEFORE_SLEEPING):
                    _sleep(pool, thread, ticket)
            seen.set(ticket := _read(pool + Pool.TICKET))
            with code.when((ticket & 1).equals(1)):
                _update("add", pool + Pool.WORKERS_IN_JOB, 1)
                with code.when(_read(pool + Pool.TICKET).equals(ticket)):
                    job = _follow(pool + Pool.JOB)
                    with code.when(thread < (job + Job.THREADS).load()):
                        _take_part(job, pool, thread)
                _update("sub", pool + Pool.WORKERS_IN_JOB, 1)
        return code


@attrs.frozen
class Stop:
    """`stop(pool, threads)`: makes the workers return."""

    def write(self, target: Target) -> Emitter:
        code = Emitter(target, ["ptr", "i64"])
        pool = Pointer(code.parameters[0], "i64")
        _update("xchg", pool + Pool.STOP, 1)
        _wake(pool, code.parameters[1])
        return code


class _Table:
    def __init__(self, job: Pointer) -> None:
        self._words, self._bases = _follow(job + Job.TABLE), _follow(job + Job.BASES)
        self._local_bytes = (job + Job.LOCAL_BYTES).load()
        self.tasks = self._words.load()

    def first_chunk(self, task: Reg) -> Reg:
        return (self._words + (task + 1)).load()

    def run(self, chunk: Reg, thread: Int) -> None:
        code = chunk.code
        position = code.variable((self._words + (self.tasks + 2 + chunk)).load())
        with code.forever() as end:
            call = self._words + position.get()
            code.leave_if(call.load().equals(0), end)
            words, local_offset = (call + 2).address, self._local_bytes * thread
            code.call("void", _follow(call).address, words, self._bases.address, local_offset)
            position.set(position.get() + (call + 1).load() + 2)


def _open(job: Pointer, pool: Pointer, threads: Reg) -> None:
    (job + Job.RUN_NUMBER).store((job + Job.RUN_NUMBER).load() + 1)
    (job + Job.CHUNKS_DONE).store(job.code.constant("i64", 0))
    (pool + Pool.JOB).store(job.address)
    _update("add", pool + Pool.TICKET, 1)
    _wake(pool, threads)


def _take_part(job: Pointer, pool: Pointer, thread: Reg) -> None:
    code, table = job.code, _Table(job)
    threads, run = (job + Job.THREADS).load(), (job + Job.RUN_NUMBER).load()

    def attempt(chunk: Reg) -> None:
        with code.when(_update("xchg", job + Job.CLAIMS + chunk * LINE, run) < run):
            table.run(chunk, thread)
            _update("add", job + Job.CHUNKS_DONE, 1)

    for task in code.loop(table.tasks):
        first, stop = table.first_chunk(task), table.first_chunk(task + 1)
        count = stop - first
        # Shares round up, so a task of one chunk falls to the caller.
        share = [first + (count * (thread + n) + threads - 1) // threads for n in (0, 1)]
        for chunk in code.loop(share[1], start=share[0]):
            attempt(chunk)
        with _spinning(pool) as (end, spins):
            code.leave_if(_read(job + Job.CHUNKS_DONE) >= stop, end)
            with code.when(spins.equals(_SPINS_BEFORE_STEALING)):
                for back in code.loop(count):
                    chunk = stop - 1 - back
                    with code.when(_read(job + Job.CLAIMS + chunk * LINE) < run):
                        attempt(chunk)


def _sleep(pool: Pointer, thread: Reg, ticket: Reg) -> None:
    """Whoever clears a worker's flag, but the worker itself, releases its lock once."""
    code, flag = pool.code, pool + Pool.WORKERS + thread * LINE
    _update("xchg", flag, 1)
    must_wait = code.variable(1)
    with code.when((_read(pool + Pool.TICKET) > ticket) | (_read(pool + Pool.STOP) > 0)):
        must_wait.set(1 - _update("xchg", flag, 0))
    with code.when(must_wait.get().equals(1)):
        lock, blocking = _follow(flag + 1).address, code.constant("i32", 1)
        code.call("i32", _follow(pool + Pool.ACQUIRE).address, lock, blocking)


def _wake(pool: Pointer, threads: Reg) -> None:
    code = pool.code
    for thread in code.loop(threads, start=1):
        flag = pool + Pool.WORKERS + thread * LINE
        with code.when(_read(flag).equals(1)), code.when(_update("xchg", flag, 0).equals(1)):
            code.call("void", _follow(pool + Pool.RELEASE).address, _follow(flag + 1).address)


@contextmanager
def _spinning(pool: Pointer) -> Iterator[tuple[str, Reg]]:
    """Repeats its body. In time it yields the core, which the awaited thread may need."""
    code = pool.code
    spins = code.variable(0)
    with code.forever() as end:
        yield end, spins.get()
        spins.set(count := spins.get() + 1)
        if code.target.architecture == "x86_64":
            code.call("void", "llvm.x86.sse2.pause")
        elif code.target.architecture == "aarch64":
            code.call("void", "llvm.aarch64.isb", code.constant("i32", 15))
        with code.when((count >= _SPINS_BEFORE_YIELDING) & (count & 255).equals(0)):
            code.call("i32", _follow(pool + Pool.YIELD).address)


def _follow(word: Pointer) -> Pointer:
    return Pointer(Pointer(word.address, "ptr").load(), "i64")


def _read(word: Pointer) -> Reg:
    return word.code.emit("i64", f"load atomic i64, {word.address} seq_cst, align 8")


def _update(operation: str, word: Pointer, value: Int) -> Reg:
    """An atomic read-modify-write. Returns what the word held."""
    operand = value if isinstance(value, Reg) else f"i64 {value}"
    return word.code.emit("i64", f"atomicrmw {operation} {word.address}, {operand} seq_cst")
