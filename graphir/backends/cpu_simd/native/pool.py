"""The process's worker threads. They live in native code, and end with the last model."""

import ctypes
import os
import sys
import threading
import time
import weakref

import numpy as np

from graphir.backends.cpu_simd.native.driver import LINE, Pool, Stop, Work
from graphir.backends.cpu_simd.native.jit import MachineCode, machine_code
from graphir.backends.cpu_simd.target import host_target
from graphir.backends.handles import aligned_bytes
from graphir.tensor import Array

MOST_THREADS = 256

_PoolFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
# CPython's own locks need no GIL and exist wherever it runs, so workers sleep on those.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class ThreadPool:
    """Thread 0 is whoever calls. The workers stop when this object is collected."""

    def __init__(self) -> None:
        self._words = aligned_bytes((Pool.WORKERS + MOST_THREADS * LINE) * 8).view(np.int64)
        self.address: int = self._words.ctypes.data
        self._work = machine_code(Work(), host_target())
        self._workers: list[threading.Thread] = []
        self._forget_workers()
        stop = machine_code(Stop(), host_target())
        weakref.finalize(self, _stop, stop, self._words, self._workers)

    def grow_to(self, threads: int) -> None:
        while (number := len(self._workers) + 1) < threads:
            _acquire(lock := _new_lock(), 1)
            self._words[Pool.WORKERS + number * LINE + 1] = lock
            arguments = self._work, self._words, number
            worker = threading.Thread(target=_work, args=arguments, name="graphir", daemon=True)
            try:
                worker.start()
            except RuntimeError:
                return  # The threads that there are will take the missing ones' chunks.
            self._workers.append(worker)

    def restart_in_child(self) -> None:
        """A forked process has none of the threads, and may have caught the pool at work."""
        threads = len(self._workers) + 1
        self._forget_workers()
        self.grow_to(threads)

    def _forget_workers(self) -> None:
        self._workers.clear()
        self._words[:] = 0
        if sys.platform == "win32":
            yield_core = ctypes.windll.kernel32.SwitchToThread
        else:
            yield_core = ctypes.CDLL(None).sched_yield
        functions = {
            Pool.ACQUIRE: ctypes.pythonapi.PyThread_acquire_lock,
            Pool.RELEASE: ctypes.pythonapi.PyThread_release_lock,
            Pool.YIELD: yield_core,
        }
        for position, function in functions.items():
            self._words[position] = ctypes.cast(function, ctypes.c_void_p).value or 0


def _work(work: MachineCode, words: Array, number: int) -> None:
    """The thread holds the code and the words, but not the pool, whose end stops it."""
    _PoolFunction(work.address)(words.ctypes.data, number)


def _stop(stop: MachineCode, words: Array, workers: list[threading.Thread]) -> None:
    _PoolFunction(stop.address)(words.ctypes.data, MOST_THREADS)
    # The collector may run this in a worker, or under a lock that a worker needs to end.
    deadline = time.monotonic() + 1
    for worker in workers:
        if worker is not threading.current_thread():
            worker.join(max(deadline - time.monotonic(), 0))


_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()
_lock = threading.Lock()


def shared_pool(threads: int) -> ThreadPool:
    """The one pool of this process, with at least this many threads."""
    with _lock:
        pool = next(iter(_pools), None) or ThreadPool()
        _pools.add(pool)
        pool.grow_to(threads)
        return pool


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    for pool in _pools:
        pool.restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
