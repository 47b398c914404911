"""TopK and sorting, in about n + k log(n / k) steps for a row in random order."""

from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type, render
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, Variable, mangle, vector_type
from graphir.backends.cpu_simd.native.runs import Part, each_part
from graphir.kernel.casts import limits
from graphir.kernel.formula import Formula
from graphir.tensor import DType

T = TypeVar("T")

# Up to this many are kept in order all the time, which is quicker than sorting now and then.
_MOST_INSERTED = 24
_DIGITS = 256


class SelectionArguments(NamedTuple, Generic[T]):
    x: T
    values: T
    indices: T
    scratch: T
    """Room for twice `capacity` entries."""
    rows: T
    length: T
    k: T
    capacity: T
    """Twice k, and a vector more."""


@attrs.frozen(kw_only=True, cache_hash=True)
class SelectionKernel(Kernel):
    """Picks the k elements with the lowest keys from each row. All the tensors are dense.

    An entry is one integer, a key above an index, so that equal keys stay in order. Those that
    beat the k-th best so far are collected, and sorted whenever there are k more of them.
    """

    key: Formula
    """From an element to an int32 or an int64."""
    dtype: DType
    index_type: DType

    def emit(self, code: KernelEmitter) -> None:
        a = SelectionArguments(*code.integers(len(SelectionArguments._fields)))
        x, values = (code.pointer(each, element_type(self.dtype)) for each in (a.x, a.values))
        indices = code.pointer(a.indices, element_type(self.index_type))
        for row in code.loop(a.rows):
            source, best = x + row * a.length, _Best(code, a, self.key.dtype)
            for part in each_part(a.length):
                best.offer(render(code, self.key, [part.load(source)]), part)
            with code.when(a.k > _MOST_INSERTED):
                best.settle()
            for place in code.loop(a.k):
                index = (Pointer(best.entries.get(), best.type) + place).load()
                index = index.convert("trunc", "i32").convert("zext", "i64")
                (values + (row * a.k + place)).store((source + index).load())
                (indices + (row * a.k + place)).store(index.convert("trunc", indices.element))


class _Best:
    """The entries of one row that may still be among the best."""

    def __init__(self, code: KernelEmitter, a: SelectionArguments[Reg], key_type: DType) -> None:
        self.code, self.k, self.key_bits = code, a.k, 8 * key_type.itemsize
        self.type, self.key_type = f"i{2 * self.key_bits}", element_type(key_type)
        start = code.pointer(a.scratch, self.type)
        self.entries, self.spare = (code.variable(x.address) for x in (start, start + a.capacity))
        self.count = code.variable(0)
        self.limit = code.variable(code.constant(self.key_type, limits(key_type)[1]))
        """The highest key that is still of interest."""

    def offer(self, keys: Reg, part: Part) -> None:
        code, lanes = self.code, keys.lanes
        passes = part.filled(keys <= code.splat(self.limit.get()), 0)
        with code.when(code.call("i1", f"llvm.vector.reduce.or.{mangle(passes.type)}", passes)):
            (stored := code.stack(self.key_type, lanes)).store(keys)
            bits = code.emit(f"i{lanes}", f"bitcast {passes} to i{lanes}").convert("zext", "i64")
            left = code.variable(bits)
            with code.forever() as done:
                lane = code.call("i64", "llvm.cttz.i64", left.get(), code.constant("i1", 0))
                self._take((stored + lane).load(), lane + part.start)
                left.set(left.get() & (left.get() - 1))
                code.leave_if(left.get().equals(0), done)
            with code.when((self.k > _MOST_INSERTED) & (self.count.get() >= 2 * self.k)):
                self.settle()

    def settle(self) -> None:
        """Sorts the entries by each byte of the key, from the lowest, and drops all but k."""
        code, count = self.code, self.count.get()
        places = code.stack("i32", _DIGITS)
        for shift in code.loop(2 * self.key_bits, start=self.key_bits, step=8):
            for start in code.loop(_DIGITS, step=16):
                (places + start).store(code.constant(vector_type(16, "i32"), 0))
            for at in code.loop(count):
                tally = places + self._digit(self._at(self.entries, at).load(), shift)
                tally.store(tally.load() + 1)
            total = code.variable(code.constant("i32", 0))
            for digit in code.loop(_DIGITS):
                size = (places + digit).load()
                (places + digit).store(total.get())
                total.set(total.get() + size)
            for at in code.loop(count):
                entry = self._at(self.entries, at).load()
                place = (tally := places + self._digit(entry, shift)).load()
                tally.store(place + 1)
                self._at(self.spare, place.convert("zext", "i64")).store(entry)
            entries, spare = self.entries.get(), self.spare.get()
            self.entries.set(spare)
            self.spare.set(entries)
        self._keep_k()

    def _take(self, key: Reg, index: Reg) -> None:
        code, count = self.code, self.count.get()
        entry = key.convert("sext", self.type) << self.key_bits | index.convert("zext", self.type)
        with code.when(key <= self.limit.get()):
            place = code.variable(count)
            self.count.set(count + 1)
            with code.when(self.k <= _MOST_INSERTED), code.forever() as found:
                code.leave_if(place.get().equals(0), found)
                earlier = self._at(self.entries, place.get() - 1).load()
                code.leave_if(earlier < entry, found)
                self._at(self.entries, place.get()).store(earlier)
                place.set(place.get() - 1)
            self._at(self.entries, place.get()).store(entry)
            with code.when((self.k <= _MOST_INSERTED) & (self.count.get() >= self.k)):
                self._keep_k()

    def _keep_k(self) -> None:
        last = self._at(self.entries, self.k - 1).load() >> self.key_bits
        self.limit.set(self.code.intrinsic("ssub.sat", last.convert("trunc", self.key_type), 1))
        self.count.set(self.k)

    def _digit(self, entry: Reg, shift: Reg) -> Reg:
        """With the sign bit turned over, the bytes of a signed number are in its order."""
        unsigned = entry.binary("xor", -1 << 2 * self.key_bits - 1)
        return (unsigned >> shift.convert("zext", self.type)).convert("trunc", "i64") & _DIGITS - 1

    def _at(self, run: Variable, place: Reg) -> Pointer:
        return Pointer(run.get(), self.type) + place
