"""How a kernel is called: with a row of 64-bit words, and a table of base addresses.

A word is an integer, or a place: a slot of the table in the high bits plus a signed byte offset.
So one list of calls serves every thread and every call of a model, wherever their memory is.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from graphir.backends.cpu_simd.native.emitter import Emitter, Pointer, Reg
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import Buffer, View
from graphir.sizes import is_open, symbol
from graphir.sizes.dim import Symbol

SLOT_SHIFT = 42
LOCAL_SLOT = 0
"""The memory that each thread has to itself."""
FAULT_SLOT = 1
"""Not an address: a kernel that meets a bad index writes its fault number here."""
FIRST_FREE_SLOT = 2

_COUNTER = "\0counter "


class Place(NamedTuple):
    """A pointer argument, before buffers have addresses."""

    buffer: Buffer
    offset: int

    @staticmethod
    def of(view: View, elements: int = 0) -> "Place":
        return Place(view.buffer, (view.offset + elements) * view.dtype.itemsize)


class KernelEmitter(Emitter):
    """Emits `kernel(words, bases, local_offset)`, reading the words in order."""

    def __init__(self, target: Target) -> None:
        super().__init__(target, ["ptr", "ptr", "i64"])
        self._read = 0

    def integers(self, count: int) -> list[Reg]:
        words = Pointer(self.parameters[0], "i64") + self._read
        self._read += count
        return [(words + at).load() for at in range(count)]

    def pointer(self, word: Reg, element: str = "float") -> Pointer:
        _, bases, local_offset = self.parameters
        slot = (word + (1 << (SLOT_SHIFT - 1))) >> SLOT_SHIFT
        offset = word - (slot << SLOT_SHIFT) + self.select(slot.equals(LOCAL_SLOT), local_offset, 0)
        base = (Pointer(bases, "ptr") + slot).load()
        return Pointer((Pointer(base, "i8") + offset).address, element)

    def call_kernel(self, address: Reg, *arguments: Reg) -> None:
        """Calls one whose words are plain numbers and addresses."""
        words = self.stack("i64", len(arguments))
        for at, word in enumerate(arguments):
            (words + at).store(word)
        self.call("void", address.convert("inttoptr", "ptr"), words.address, *self.parameters[1:])

    def report_fault(self, number: Reg) -> None:
        (Pointer(self.parameters[1], "i64") + FAULT_SLOT).store(number)


class Kernel(ABC):
    """A frozen description. Equal ones share machine code, so sizes belong in the arguments."""

    @abstractmethod
    def emit(self, code: KernelEmitter) -> None: ...

    def write(self, target: Target) -> Emitter:
        self.emit(code := KernelEmitter(target))
        return code


Argument: TypeAlias = int | Place | Kernel
"""A kernel stands for the address of its code."""


class Call(NamedTuple):
    kernel: Kernel
    arguments: tuple[Argument, ...]


class Let(NamedTuple):
    """Sets a counter, inside a Loop."""

    counter: int
    value: int


class Loop(NamedTuple):
    """Its bounds may be open, and its body may use the counter wherever it may use a size.

    Without a counter, the body runs once if `stop` is positive.
    """

    counter: int | None
    start: int
    stop: int
    body: "Chunk"


Chunk: TypeAlias = list[Call | Loop | Let]
"""What one thread does, in order."""
Task: TypeAlias = list[Chunk]
"""Chunks that may run side by side. A task starts when the one before it is done."""


def counter(name: str) -> int:
    """A number that changes while a chunk runs. Nested loops need different names."""
    return symbol(_COUNTER + name, signed=True)


def is_counter(named: Symbol) -> bool:
    return named.name.startswith(_COUNTER)


def when(size: int, body: Chunk) -> Chunk:
    """The body, if the size is positive."""
    if not is_open(size):
        return body if size > 0 else []
    return [Loop(None, 0, size, body)] if body else []


def calls_in(chunk: Iterable[Call | Loop | Let]) -> Iterator[Call]:
    for each in chunk:
        if isinstance(each, Call):
            yield each
        elif isinstance(each, Loop):
            yield from calls_in(each.body)
