"""The processor's flags that flush denormals, over which some cores take a hundred times longer."""

from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from graphir.backends.cpu_simd.native.calls import Call, Kernel, KernelEmitter, Task
from graphir.backends.cpu_simd.native.emitter import Emitter, Reg

_FLUSH = {"x86_64": 0x8040, "aarch64": 1 << 24}


@contextmanager
def denormals_flushed(code: Emitter) -> Iterator[None]:
    """The caller's flags are restored."""
    saved = _flags(code)
    _set_flags(saved | _FLUSH.get(code.target.architecture, 0))
    yield
    _set_flags(saved)


def keeping_denormals(task: Task) -> Task:
    """The same work, done without flushing. Any thread may take a chunk, so each sets the flags."""
    keep, flush = (Call(_Flushing(is_on), ()) for is_on in (False, True))
    return [[keep, *chunk, flush] for chunk in task if chunk]


@attrs.frozen
class _Flushing(Kernel):
    is_on: bool

    def emit(self, code: KernelEmitter) -> None:
        bits = _FLUSH.get(code.target.architecture, 0)
        _set_flags(_flags(code) | bits if self.is_on else _flags(code) & ~bits)


def _flags(code: Emitter) -> Reg:
    if code.target.architecture == "x86_64":
        word = code.stack("i32")
        code.call("void", "llvm.x86.sse.stmxcsr", word.address)
        return word.load()
    if code.target.architecture == "aarch64":
        return code.call("i64", "llvm.aarch64.get.fpcr")
    return code.constant("i32", 0)


def _set_flags(flags: Reg) -> None:
    code = flags.code
    if code.target.architecture == "x86_64":
        (word := code.stack("i32")).store(flags)
        code.call("void", "llvm.x86.sse.ldmxcsr", word.address)
    elif code.target.architecture == "aarch64":
        code.call("void", "llvm.aarch64.set.fpcr", flags)
