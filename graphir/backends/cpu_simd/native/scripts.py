"""Loops and open sizes in a table of calls, as instructions that one small kernel follows.

An instruction reads and writes words of the table itself, so it can set a call's arguments. One
script works out all that follows from the open sizes, and each loop of calls is another.
"""

import enum
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import attrs

from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter, is_counter
from graphir.backends.cpu_simd.native.emitter import Pointer
from graphir.sizes import Dim
from graphir.sizes.dim import Factor, Monomial, from_terms


class Operation(enum.IntEnum):
    MULTIPLY_ADD = 0
    """to = a * b + c"""
    MIN = 1
    MAX = 2
    DIVIDE = 3
    """Rounds down, and gives 0 for a divisor of 0."""
    CALL = 4
    """Makes the call whose words start at `to`."""
    JUMP = 5
    """Goes on at instruction number `to`, unless a < b."""


class Instruction(NamedTuple):
    """Its operands are positions in the table."""

    operation: int
    to: int
    a: int = 0
    b: int = 0
    c: int = 0


_OF_FUNCTION = {"min": Operation.MIN, "max": Operation.MAX, "//": Operation.DIVIDE}


@attrs.frozen
class ScriptKernel(Kernel):
    """Arguments: their own position in the table, that of the instructions, and how many."""

    def emit(self, code: KernelEmitter) -> None:
        here, first, count = code.integers(3)
        arguments, *context = code.parameters
        table = Pointer(arguments, "i64") + (0 - here)
        number = code.variable(0)
        with code.forever() as end:
            # A loop of their own, so that the next of these never waits to see if a jump is taken.
            with code.forever() as other:
                code.leave_if(number.get() >= count, end)
                fields = table + first + number.get() * len(Instruction._fields)
                operation, to, *operands = ((fields + n).load() for n in range(5))
                a, b, c = ((table + position).load() for position in operands)
                number.set(number.get() + 1)
                code.leave_if(operation > Operation.MAX, other)
                extreme = code.select((a < b).equals(operation.equals(Operation.MIN)), a, b)
                is_sum = operation.equals(Operation.MULTIPLY_ADD)
                (table + to).store(code.select(is_sum, a * b + c, extreme))
            with code.when(operation.equals(Operation.DIVIDE)):
                # The processor faults on 0, and on the lowest number over -1.
                divisor = code.select(b.equals(0) | b.equals(-1), b.like(1), b)
                whole = a // divisor
                rest = a - whole * divisor
                whole -= (~rest.equals(0) & (rest.binary("xor", b) < 0)).convert("zext", "i64")
                (table + to).store(code.select(divisor.equals(b), whole, a * b))
            with code.when(operation.equals(Operation.CALL)):
                call = table + to
                code.call("void", Pointer(call.address, "ptr").load(), (call + 2).address, *context)
            with code.when(operation.equals(Operation.JUMP) & (a >= b)):
                number.set(to)


class Script:
    """Turns sizes into instructions. Each part of an expression is worked out once."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.known: dict[int | Factor | Monomial, int] = {}

    def new_word(self) -> int:
        raise NotImplementedError

    def position(self, size: int) -> int:
        """Of a word that holds `size` from here on."""
        if size not in self.known:
            assert isinstance(size, Dim)
            self.known[size] = self._sum(size)
        return self.known[size]

    def store(self, to: int, size: int) -> None:
        self._multiply_add(self.position(size), self.position(1), self.position(0), to)

    def _sum(self, size: Dim) -> int:
        total = size.terms.get((), 0)
        return self._plus(total, {product: f for product, f in size.terms.items() if product})

    def _plus(self, start: int, terms: Mapping[Monomial, int]) -> int:
        total = self.position(start)
        for product, weight in terms.items():
            if weight == 1 and total == self.position(0):
                total = self._product(product)
            else:
                total = self._multiply_add(self._product(product), self.position(weight), total)
        return total

    def _product(self, product: Monomial) -> int:
        if len(product) == 1:
            return self._factor(product[0])
        if product not in self.known:
            parts = self._product(product[:-1]), self._factor(product[-1])
            self.known[product] = self._multiply_add(*parts, self.position(0))
        return self.known[product]

    def _factor(self, factor: Factor) -> int:
        if factor not in self.known:
            a, b = map(self.position, factor.operands)
            self.known[factor] = to = self.new_word()
            self.instructions.append(Instruction(_OF_FUNCTION[factor.function], to, a, b))
        return self.known[factor]

    def _multiply_add(self, a: int, b: int, c: int, to: int | None = None) -> int:
        to = self.new_word() if to is None else to
        self.instructions.append(Instruction(Operation.MULTIPLY_ADD, to, a, b, c))
        return to


class SizeScript(Script):
    """For all that follows from the open sizes alone. Its words lie before the table's start."""

    def __init__(self) -> None:
        super().__init__()
        self.words: list[int] = []
        """Nearest to the table first."""
        self.inputs: dict[str, int] = {}
        """Where each size's value is to be written."""

    def new_word(self) -> int:
        self.words.append(0)
        return -len(self.words)

    def position(self, size: int) -> int:
        if not isinstance(size, Dim) and size not in self.known:
            self.known[size] = self.new_word()
            self.words[-1] = size
        return super().position(size)

    def _factor(self, factor: Factor) -> int:
        if factor.function == "symbol" and factor not in self.known:
            assert not is_counter(factor.operands[0]), f"{factor.operands[0]} is outside its loop"
            self.known[factor] = self.inputs[factor.operands[0].name] = self.new_word()
        return super()._factor(factor)


class LoopScript(Script):
    """For one loop of one chunk. Its words are added to the table, among that chunk's."""

    def __init__(self, sizes: SizeScript, words: list[int]) -> None:
        super().__init__()
        self._sizes, self._words = sizes, words
        self._counters: dict[Factor, int] = {}

    def new_word(self) -> int:
        self._words.append(0)
        return len(self._words) - 1

    def position(self, size: int) -> int:
        return super().position(size) if varies(size) else self._sizes.position(size)

    def assign(self, counter: int, size: int) -> int:
        """Returns the counter's position."""
        assert isinstance(counter, Dim)
        ((factor,),) = counter.terms
        value = self.position(size)
        if factor in self._counters:
            self.known.clear()
        else:
            self._counters[factor] = self.new_word()
        one, zero = self.position(1), self.position(0)
        return self._multiply_add(value, one, zero, self._counters[factor])

    def _sum(self, size: Dim) -> int:
        """What does not change in the loop is left to the other script."""
        return self._plus(*_by_counters(size))

    def _factor(self, factor: Factor) -> int:
        return self._counters[factor] if factor.function == "symbol" else super()._factor(factor)


@lru_cache(maxsize=1 << 12)
def _by_counters(size: Dim) -> tuple[int, dict[Monomial, int]]:
    """The part that does not vary, and the weight of each product of factors that do."""
    weights: dict[Monomial, int] = {}
    for product, weight in size.terms.items():
        factors = {each: from_terms({(each,): 1}) for each in product}
        varying = tuple(each for each in product if varies(factors[each]))
        rest = math.prod((factors[each] for each in product if each not in varying), start=weight)
        weights[varying] = weights.get(varying, 0) + rest
    return weights.pop((), 0), weights


def varies(size: int) -> bool:
    """Whether it changes from one step of a loop to the next."""
    return isinstance(size, Dim) and any(map(is_counter, size.symbols))
