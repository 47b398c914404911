"""A loop around other kernels, so that a table of calls does not grow with a sequence's length."""

from collections.abc import Mapping

import attrs

from graphir.backends.cpu_simd.native.calls import (
    Argument,
    Call,
    Kernel,
    KernelEmitter,
    Place,
)
from graphir.backends.cpu_simd.native.emitter import Pointer
from graphir.kernel.views import Buffer, View
from graphir.tensor import DType


def repeated(calls: list[Call], times: int, strides: Mapping[Buffer, int]) -> Call:
    """Makes the calls `times` over. Each time, places in some buffers move on by so many bytes."""
    words: list[Argument] = []
    for kernel, arguments in calls:
        words += kernel, len(arguments), *arguments
    moves = [
        number
        for position, word in enumerate(words)
        if isinstance(word, Place) and word.buffer in strides
        for number in (position, strides[word.buffer])
    ]
    scratch = Place.of(View.new((len(words),), DType.INT64, local=True))
    return Call(Repeat(), (times, len(calls), len(words), len(moves), scratch, *words, *moves))


@attrs.frozen
class Repeat(Kernel):
    """Works on a copy of the calls, since the table is shared."""

    def emit(self, code: KernelEmitter) -> None:
        times, calls, word_count, move_count, scratch = head = code.integers(5)
        arguments, *context = code.parameters
        given, words = Pointer(arguments, "i64") + len(head), code.pointer(scratch, "i64")
        for at in code.loop(word_count):
            (words + at).store((given + at).load())
        for _ in code.loop(times):
            position = code.variable(0)
            for _ in code.loop(calls):
                call = words + position.get()
                code.call("void", Pointer(call.address, "ptr").load(), (call + 2).address, *context)
                position.set(position.get() + (call + 1).load() + 2)
            for at in code.loop(move_count, step=2):
                move = given + (word_count + at)
                word = words + move.load()
                word.store(word.load() + (move + 1).load())
