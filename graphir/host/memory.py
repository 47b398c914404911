"""Hands memory back to a POSIX system."""

import ctypes
import gc


def return_memory() -> None:
    # Graphs are cycles, and those that were made of a file hold its bytes.
    gc.collect()
    # glibc keeps what LLVM has freed.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
