"""Writes one LLVM function as text, from Python that reads like the code it emits.

`range` and `if` act while emitting; `code.loop` and `code.when` are in the machine code.
"""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import attrs

from graphir.backends.cpu_simd.target import Target

Int: TypeAlias = "Reg | int"

_VECTOR = re.compile(r"<(\d+) x (\w+)>")
_MANGLED = {"float": "f32", "double": "f64"}


@attrs.frozen(eq=False)
class Reg:
    """An SSA value: a number, a vector or a raw pointer. Operators emit instructions."""

    code: Emitter
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def lanes(self) -> int:
        return int(match[1]) if (match := _VECTOR.match(self.type)) else 1

    @property
    def element(self) -> str:
        return match[2] if (match := _VECTOR.match(self.type)) else self.type

    @property
    def is_float(self) -> bool:
        return self.element in _MANGLED

    def retyped(self, element: str) -> str:
        """The type with as many lanes as this one's, of another element."""
        return vector_type(self.lanes, element) if self.type[0] == "<" else element

    def like(self, other: Reg | float) -> Reg:
        return other if isinstance(other, Reg) else self.code.constant(self.type, other)

    def opaque(self) -> Reg:
        """The same integer or address, of which LLVM knows nothing. Left to study how addresses
        move through all the loops around the innermost, it takes twice as long over a kernel."""
        hidden = f'call {self.type} asm "", "=r,0"({self}) nounwind memory(none)'
        return self.code.emit(self.type, hidden)

    def binary(self, instruction: str, other: Reg | float) -> Reg:
        return self.code.emit(self.type, f"{instruction} {self}, {self.like(other).name}")

    def compare(self, on_floats: str, on_integers: str, other: Reg | float) -> Reg:
        test = f"fcmp {on_floats}" if self.is_float else f"icmp {on_integers}"
        return self.code.emit(self.retyped("i1"), f"{test} {self}, {self.like(other).name}")

    def convert(self, instruction: str, element: str) -> Reg:
        to = self.retyped(element)
        return self if to == self.type else self.code.emit(to, f"{instruction} {self} to {to}")

    def __add__(self, other: Reg | float) -> Reg:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Reg | float) -> Reg:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> Reg:
        return self.like(other) - self

    def __mul__(self, other: Reg | float) -> Reg:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Reg | float) -> Reg:
        return self.binary("fdiv", other)

    def __floordiv__(self, other: Int) -> Reg:
        """Rounds toward zero."""
        return self.binary("sdiv", other)

    def __and__(self, other: Int) -> Reg:
        return self.binary("and", other)

    def __or__(self, other: Int) -> Reg:
        return self.binary("or", other)

    def __invert__(self) -> Reg:
        return self.binary("xor", -1)

    def __lshift__(self, other: Int) -> Reg:
        return self.binary("shl", other)

    def __rshift__(self, other: Int) -> Reg:
        return self.binary("ashr", other)

    def __lt__(self, other: Reg | float) -> Reg:
        return self.compare("olt", "slt", other)

    def __le__(self, other: Reg | float) -> Reg:
        return self.compare("ole", "sle", other)

    def __gt__(self, other: Reg | float) -> Reg:
        return self.compare("ogt", "sgt", other)

    def __ge__(self, other: Reg | float) -> Reg:
        return self.compare("oge", "sge", other)

    def equals(self, other: Reg | float) -> Reg:
        return self.compare("oeq", "eq", other)

    __radd__ = __add__
    __rmul__ = __mul__


@attrs.frozen(eq=False)
class Pointer:
    """An address that counts in elements."""

    address: Reg
    element: str = "float"

    @property
    def code(self) -> Emitter:
        return self.address.code

    def __add__(self, elements: Int) -> Pointer:
        if isinstance(elements, int) and not elements:
            return self
        offset = elements if isinstance(elements, Reg) else f"i64 {elements}"
        moved = self.code.emit("ptr", f"getelementptr {self.element}, {self.address}, {offset}")
        return Pointer(moved, self.element)

    def opaque(self) -> Pointer:
        return Pointer(self.address.opaque(), self.element)

    def load(self, lanes: int | None = None) -> Reg:
        kind = self.element if lanes is None else vector_type(lanes, self.element)
        return self.code.emit(kind, f"load {kind}, {self.address}, align 1")

    def load_in_order(self, lanes: int) -> Reg:
        """A load that LLVM moves no other across. Left free, it loads ahead until it spills."""
        kind = vector_type(lanes, self.element)
        return self.code.emit(kind, f"load volatile {kind}, {self.address}, align 1")

    def store(self, value: Reg) -> None:
        self.code.line(f"store {value}, {self.address}, align 1")

    def prefetch(self, near: bool = False) -> None:
        """Asks for this line in the second-level cache, or the first. It never faults."""
        hints = (self.code.constant("i32", n) for n in (0, 3 if near else 2, 1))
        self.code.call("void", "llvm.prefetch.p0", self.address, *hints)

    def stream(self, size: int) -> None:
        """Where the core gains by it, asks for the `size` bytes that lie its lead further on."""
        if streaming := self.code.target.streaming:
            start = Pointer(self.address, "i8") + streaming.lead
            for line in range(0, size, 64):
                (start + line).prefetch(streaming.near)


@attrs.frozen(eq=False)
class Variable:
    """A value that changes. LLVM keeps it in a register."""

    slot: Reg
    type: str

    def get(self) -> Reg:
        return self.slot.code.emit(self.type, f"load {self.type}, {self.slot}")

    def set(self, value: Reg) -> None:
        self.slot.code.line(f"store {value}, {self.slot}")

    def add_product(self, x: Reg, y: Reg) -> None:
        """As a strict operation, it stays on its side of each `load_in_order`."""
        code = self.slot.code
        modes = (
            Reg(code, "metadata", f'!"{mode}"') for mode in ("round.tonearest", "fpexcept.strict")
        )
        name = f"llvm.experimental.constrained.fmuladd.{mangle(self.type)}"
        self.set(code.call(self.type, name, x, y, self.get(), *modes))


class Emitter:
    """The body of a function."""

    def __init__(self, target: Target, parameters: Sequence[str]) -> None:
        self.target = target
        self.parameters = [Reg(self, kind, f"%p{at}") for at, kind in enumerate(parameters)]
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._count = 0

    def module(self, name: str, result: Reg | None = None) -> str:
        """A module that defines the function."""
        returns = result.type if result else "void"
        width = self.target.lanes * 32
        return "\n".join(
            [
                f'target triple = "{self.target.triple}"',
                *self._declarations,
                f"define {returns} @{name}({', '.join(map(str, self.parameters))}) nounwind "
                f'"min-legal-vector-width"="{width}" "prefer-vector-width"="{width}" {{',
                *self._stack,
                *self._lines,
                f"ret {result or returns}\n}}",
            ]
        )

    def widen(self, lanes: int) -> None:
        """Makes vectors that many lanes wide. LLVM spreads them over registers as it must."""
        self.target = attrs.evolve(self.target, lanes=lanes)

    def line(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, kind: str, instruction: str) -> Reg:
        result = Reg(self, kind, self._fresh("%r"))
        self._lines.append(f"{result.name} = {instruction}")
        return result

    def constant(self, kind: str, number: float) -> Reg:
        element = match[2] if (match := _VECTOR.match(kind)) else kind
        if element == "float":
            (number,) = struct.unpack("f", struct.pack("f", number))
        text = f"0x{struct.pack('>d', number).hex()}" if element in _MANGLED else str(int(number))
        return Reg(self, kind, f"splat ({element} {text})" if match else text)

    def vector(self, number: float) -> Reg:
        """A whole register of one float32."""
        return self.constant(vector_type(self.target.lanes), number)

    def mask(self, lanes: Sequence[bool]) -> Reg:
        bits = ", ".join(f"i1 {int(lane)}" for lane in lanes)
        return Reg(self, vector_type(len(lanes), "i1"), f"<{bits}>")

    def call(self, returns: str, function: str | Reg, *arguments: Reg) -> Reg:
        """Calls an intrinsic by name, or a function by its address."""
        if isinstance(function, str):
            kinds = ", ".join(argument.type for argument in arguments)
            self._declarations[f"declare {returns} @{function}({kinds})"] = None
        callee = f"@{function}" if isinstance(function, str) else function.name
        instruction = f"call {returns} {callee}({', '.join(map(str, arguments))})"
        if returns != "void":
            return self.emit(returns, instruction)
        self.line(instruction)
        return Reg(self, returns, "")

    def intrinsic(self, name: str, first: Reg, *others: Reg | float) -> Reg:
        """One of LLVM's intrinsics whose arguments and result are all of one type."""
        arguments = (first, *map(first.like, others))
        return self.call(first.type, f"llvm.{name}.{mangle(first.type)}", *arguments)

    def multiply_add(self, x: Reg, y: Reg | float, z: Reg) -> Reg:
        return self.intrinsic("fmuladd", x, y, z)

    def clamp(self, x: Reg, low: Int, high: Int) -> Reg:
        return self.intrinsic("smin", self.intrinsic("smax", x, low), high)

    def select(self, condition: Reg, then: Reg, otherwise: Reg | float) -> Reg:
        return self.emit(then.type, f"select {condition}, {then}, {then.like(otherwise)}")

    def shuffle(self, first: Reg, second: Reg | None, picks: Sequence[int | None]) -> Reg:
        """Lanes of `first` followed by `second`. None picks nothing in particular."""
        order = ", ".join(f"i32 {'undef' if pick is None else pick}" for pick in picks)
        other = f"{first.type} undef" if second is None else second
        instruction = f"shufflevector {first}, {other}, <{len(picks)} x i32> <{order}>"
        return self.emit(vector_type(len(picks), first.element), instruction)

    def splat(self, scalar: Reg) -> Reg:
        kind = vector_type(self.target.lanes, scalar.type)
        single = self.emit(kind, f"insertelement {kind} undef, {scalar}, i32 0")
        return self.shuffle(single, None, [0] * self.target.lanes)

    def stack(self, element: str, count: int = 1) -> Pointer:
        """Memory that lasts until the function returns."""
        address = Reg(self, "ptr", self._fresh("%s"))
        alignment = f", align {self.target.lanes * 4}" if count > 1 else ""
        self._stack.append(f"{address.name} = alloca {element}, i64 {count}{alignment}")
        return Pointer(address, element)

    def data(self, contents: bytes, element: str) -> Pointer:
        """Constant memory, which is loaded with the code."""
        name = f"@data{hashlib.sha256(contents).hexdigest()[:16]}"
        text = "\\" + contents.hex("\\")
        definition = f'{name} = private constant [{len(contents)} x i8] c"{text}", align 64'
        self._declarations[definition] = None
        return Pointer(Reg(self, "ptr", name), element)

    def variable(self, initial: Int) -> Variable:
        value = initial if isinstance(initial, Reg) else self.constant("i64", initial)
        variable = Variable(self.stack(value.type).address, value.type)
        variable.set(value)
        return variable

    def loop(self, stop: Int, start: Int = 0, step: int = 1) -> Iterator[Reg]:
        """`for i in code.loop(n)` emits its body once, inside a loop of the machine code."""
        if isinstance(stop, int) and isinstance(start, int) and stop - start <= step:
            yield from (self.constant("i64", index) for index in range(start, stop, step))
            return
        counter = self.variable(start)
        body, end = self._fresh("b"), self._fresh("b")
        self._branch(counter.get() < stop, body, end, then=body)
        yield (index := counter.get())
        counter.set(following := index.binary("add nsw", step))
        self._branch(following < stop, body, end, then=end)

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        body, end = self._fresh("b"), self._fresh("b")
        self._branch(condition, body, end, then=body)
        yield
        self.line(f"br label %{end}\n{end}:")

    @contextmanager
    def forever(self) -> Iterator[str]:
        """An endless loop. Yields the label to give to `leave_if`."""
        body, end = self._fresh("b"), self._fresh("b")
        self.line(f"br label %{body}\n{body}:")
        yield end
        self.line(f"br label %{body}\n{end}:")

    def leave_if(self, condition: Reg, end: str) -> None:
        rest = self._fresh("b")
        self._branch(condition, end, rest, then=rest)

    def _branch(self, condition: Reg, yes: str, no: str, then: str) -> None:
        self.line(f"br {condition}, label %{yes}, label %{no}\n{then}:")

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"


def vector_type(lanes: int, element: str = "float") -> str:
    return f"<{lanes} x {element}>"


def mangle(kind: str) -> str:
    """A type as it appears in an intrinsic's name."""
    if match := _VECTOR.match(kind):
        return f"v{match[1]}{mangle(match[2])}"
    return _MANGLED.get(kind, kind)
