"""Generates machine code on many cores, which is most of what a first compilation takes."""

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from llvmlite.binding import ffi

# More would only wait for the thread that writes the modules.
_MOST_THREADS = 6


def emitted(
    modules: Iterable[Any], new_machine: Callable[[], Any], threads: int
) -> Iterator[bytes]:
    """The object code of each, in order. Each module must have an LLVM context of its own.

    Raises RuntimeError if no thread can be started.
    """
    own, threads = threading.local(), min(threads, _MOST_THREADS)

    def emit(module: Any) -> bytes:
        if not hasattr(own, "machine"):
            own.machine = new_machine()
        return _emit_object(own.machine, module)

    waiting: deque[Future[bytes]] = deque()
    with ThreadPoolExecutor(threads, "graphir compiler") as pool:
        for module in modules:
            waiting.append(pool.submit(emit, module))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _emit_object(machine: Any, module: Any) -> bytes:
    """llvmlite takes one lock for every call, while LLVM asks only that threads share no context
    and no target machine. If a release hides the function behind that lock, the threads queue."""
    function = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    with ffi.OutputString() as message:
        if not (buffer := getattr(function, "_cfn", function)(machine, module, 1, message)):
            raise RuntimeError(str(message))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
