"""Enqueues many kernels from machine code.

At batch 1 a GPU runs most kernels faster than they can be enqueued, and going through Python for
each adds two fifths to what the driver takes.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from graphir.tensor import Array, Shape

# A row of the table: the kernel, the number of axes, three global sizes and three local sizes.
_LOOP = """
define i64 @enqueue_rows(ptr %enqueue, ptr %queue, ptr %table, i64 %count) {
start:
    br label %check
check:
    %done = phi i64 [0, %start], [%next, %launch]
    %more = icmp ult i64 %done, %count
    br i1 %more, label %launch, label %stop
launch:
    %row = getelementptr [8 x i64], ptr %table, i64 %done
    %axes_field = getelementptr i64, ptr %row, i64 1
    %global = getelementptr i64, ptr %row, i64 2
    %local = getelementptr i64, ptr %row, i64 5
    %kernel = load ptr, ptr %row
    %wide_axes = load i64, ptr %axes_field
    %axes = trunc i64 %wide_axes to i32
    %status = call i32 %enqueue(ptr %queue, ptr %kernel, i32 %axes, ptr null, ptr %global,
                                ptr %local, i32 0, ptr null, ptr null)
    %next = add i64 %done, 1
    %accepted = icmp eq i32 %status, 0
    br i1 %accepted, label %check, label %stop
stop:
    ret i64 %done
}
"""
_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_int64
_SIGNATURE = ctypes.CFUNCTYPE(_COUNT, _POINTER, _POINTER, _POINTER, _COUNT)


def native_loop(
    queue: cl.CommandQueue, calls: Sequence[tuple[cl.Kernel, Shape, Shape]]
) -> Callable[[], int]:
    """A function that enqueues the calls, and says how many of them the driver accepted.

    Leave the others to pyopencl, which raises the right error. The queue and the kernels must
    outlive the function.
    """
    if (enqueue := _driver_function("clEnqueueNDRangeKernel")) is None:
        return lambda: 0
    rows = [
        (kernel.int_ptr, len(total), *(*total, 1, 1)[:3], *(*group, 1, 1)[:3])
        for kernel, total, group in calls
    ]
    # This pointer keeps its array alive.
    table = np.array(rows, np.int64).ctypes.data_as(_POINTER)
    loop = _SIGNATURE(_engine().get_function_address("enqueue_rows"))
    arguments = enqueue, _POINTER(queue.int_ptr), table, _COUNT(len(rows))
    return lambda: int(loop(*arguments))


def set_bytes(kernel: cl.Kernel, position: int, data: Array) -> None:
    """`set_arg`, which takes over 10 microseconds to find out that it was given an array."""
    setter = _setter()
    if setter is None or setter(kernel.int_ptr, position, data.nbytes, data.tobytes()):
        kernel.set_arg(position, data)


@cache
def _setter() -> Callable[[int, int, int, bytes], int] | None:
    function = _driver_function("clSetKernelArg")
    kinds = ctypes.c_int32, _POINTER, ctypes.c_uint32, ctypes.c_size_t, ctypes.c_char_p
    return ctypes.CFUNCTYPE(*kinds)(function.value) if function and function.value else None


@cache
def _driver_function(name: str) -> ctypes.c_void_p | None:
    """That of the very library that pyopencl is linked to, where the system can look it up."""
    if ctypes.sizeof(_POINTER) != 8:
        return None
    try:
        library = ctypes.CDLL(sys.modules[cl.Kernel.__module__].__file__)
        return ctypes.cast(library[name], _POINTER)
    except (OSError, AttributeError):
        return None


_engines: list[Any] = []


@cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_LOOP), machine)
    engine.finalize_object()
    # Threads that race here make one each, and the code of none may be freed.
    _engines.append(engine)
    return engine
