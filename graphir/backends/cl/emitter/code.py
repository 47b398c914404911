"""The body of one kernel, as it is written."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from graphir.backends.cl.emitter.tensors import TensorArgument
from graphir.backends.cl.emitter.terms import Index, Operand, Pointer, Term, Test, Variable
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.syntax import literal, stored_type
from graphir.kernel.views import View
from graphir.sizes import is_open
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType

T = TypeVar("T")


class Code:
    """A kernel whose work-groups have `items` work-items.

    It may hold inline PTX if the device `has_ptx`.
    """

    def __init__(self, items: int, has_ptx: bool = False) -> None:
        self.items, self.has_ptx = items, has_ptx
        self.needs_float64 = False
        self._head: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._scopes: list[dict[Hashable, Any]] = [{}]
        self._reads: dict[str, View] = {}
        self._writes: dict[str, View] = {}
        self._sizes: dict[int, Term] = {}
        self._helpers: dict[str, None] = {}
        self.item = self.let(Term(self, "int", "(int)get_local_id(0)"), "item")
        self.group = self.let(Term(self, "int", "(int)get_group_id(0)"), "group")

    def launch(self, name: str, groups: int, **fields: Any) -> Launch:
        return Launch(
            name=name,
            body="\n".join([*self._head, *self._lines]),
            reads=self._reads,
            writes=self._writes,
            sizes=tuple(self._sizes),
            global_size=(groups * self.items,),
            local_size=(self.items,),
            helpers=tuple(self._helpers),
            needs_float64=self.needs_float64,
            **fields,
        )

    def read(self, view: View, name: str) -> TensorArgument:
        new = f"{name}{len(self._reads)}"
        name = next((known for known, its in self._reads.items() if its == view), new)
        self._reads[name] = view
        return TensorArgument(view, Pointer(self, "global const", stored_type(view.dtype), name))

    def write(self, view: View, name: str) -> TensorArgument:
        self._writes[name := f"{name}_out{len(self._writes)}"] = view
        return TensorArgument(view, Pointer(self, "global", stored_type(view.dtype), name))

    def table(self, entries: Array) -> TensorArgument:
        """A short constant, which is one argument however often it is asked for."""
        key = entries.dtype, entries.tobytes()
        return self.read(self._scopes[0].setdefault(key, View.of(entries)), "table")

    def local(self, kind: str, count: int, name: str, alignment: int = 16) -> Pointer:
        name = self._name(name)
        self._head.append(f"local {kind} {name}[{count}] __attribute__((aligned({alignment})));")
        return Pointer(self, "local", kind, name)

    def uses(self, definitions: str) -> None:
        """Puts some C ahead of the kernel, once for the whole program."""
        self._helpers[definitions] = None

    def line(self, text: str) -> None:
        self._lines.append(text)

    def barrier(self) -> None:
        self.line("barrier(CLK_LOCAL_MEM_FENCE);")

    def term(self, value: Operand, kind: str = "int") -> Term:
        """A number or a size as a term of this kind, which a term must have already."""
        if isinstance(value, Term):
            assert value.kind == kind, f"{value} is {value.kind}, not {kind}"
            return value
        if is_open(value):
            size: Any = value
            argument = Term(self, "long", f"places.sizes[{len(self._sizes)}]")
            return self._sizes.setdefault(size, argument).cast(kind)
        if kind == "int":
            return Term(self, kind, "0", int(value))
        dtype = {"float": DType.FLOAT32, "double": DType.FLOAT64}.get(kind.rstrip("0123456789"))
        return Term(self, kind, f"(({kind}){literal(value, dtype or DType.INT64)})")

    def let(self, value: Term, name: str = "t") -> Term:
        """Computes the value here, once."""
        name = self._name(name)
        self.line(f"const {value.kind} {name} = {value};")
        return Term(self, value.kind, name)

    def once(self, key: Hashable, emit: Callable[[], T]) -> T:
        """What `emit` gave for this key, if that is still in scope."""
        for scope in self._scopes:
            if key in scope:
                known: T = scope[key]
                return known
        self._scopes[-1][key] = new = emit()
        return new

    def fixed(self, value: Index, name: str = "at") -> Term:
        """As `let`, for an index that reads no variable, and so need never be computed again."""
        varying, shift = self.term(value).split(1)
        if (text := str(varying)).isidentifier() or text == "0":
            return varying + shift
        return self.once(text, lambda: self.let(varying, name)) + shift

    def variable(self, kind: str, start: Operand, name: str = "v") -> Variable:
        name = self._name(name)
        self.needs_float64 |= kind == "double"
        self.line(f"{kind} {name} = {self.term(start, kind)};")
        return Variable(self, kind, name)

    def call(self, kind: str, function: str, *arguments: Term | Pointer) -> Term:
        return Term(self, kind, f"{function}({', '.join(map(str, arguments))})")

    def apply(self, function: str, first: Term, *others: Operand) -> Term:
        """A function whose arguments and result are of one kind, such as `fma` or `min`."""
        return self.call(first.kind, function, first, *(self.term(x, first.kind) for x in others))

    def vector(self, parts: Sequence[Term]) -> Term:
        if len(parts) == 1:
            return parts[0]
        kind = f"{parts[0].scalar}{sum(len(part.lanes) for part in parts)}"
        return Term(self, kind, f"(({kind})({', '.join(map(str, parts))}))")

    def select(self, test: Test, then: Operand, otherwise: Operand) -> Term:
        """Only the side that is chosen is computed, so it may load."""
        kind = next((x.kind for x in (then, otherwise) if isinstance(x, Term)), "float")
        yes, no = self.term(then, kind), self.term(otherwise, kind)
        if isinstance(test, Term):
            # C would make an int of anything narrower.
            return Term(self, kind, f"(({kind})({test} ? {yes} : {no}))")
        return yes if test else no

    def is_inside(self, index: Term, size: Index, step: int) -> Test:
        """For an index that stays below `size` rounded up to a multiple of `step`."""
        return True if not isinstance(size, Term) and size % step == 0 else index < size

    def inside(self, index: Term, size: int, step: int) -> Term:
        """Such an index, or the last one there is."""
        return index if size % step == 0 else self.apply("min", index, size - 1)

    def unravel(self, flat: Term, sizes: Sequence[int]) -> list[Term]:
        """The index along each axis of a row-major position, which must be in range."""
        index = []
        for axis in reversed(range(len(sizes))):
            is_outermost = all(size == 1 for size in sizes[:axis]) and sizes[axis] != 1
            index.append(self.fixed(flat if is_outermost else flat % sizes[axis]))
            flat = flat * 0 if is_outermost else flat // sizes[axis]
        return index[::-1]

    def spread(self, sizes: Sequence[int]) -> tuple[list[Term], int]:
        """Gives each work-item one place in a grid. Returns its index, and the groups needed."""
        count, flat = math.prod(sizes), self.fixed(self.group * self.items + self.item)
        if count % self.items != 0:
            self.line(f"if ({flat >= count}) return;")
        return self.unravel(flat, sizes), ceil_div(count, self.items)

    def loop(self, start: Index, stop: Index, step: int = 1, unroll: int = 1) -> Iterator[Term]:
        """Yields once: whatever is emitted meanwhile is the loop's body."""
        i = self._name("i")
        self.line(f"#pragma unroll {unroll}")
        with self._block(
            f"for (int {i} = {self.term(start)}; {i} < {self.term(stop)}; {i} += {step})"
        ):
            yield Term(self, "int", i)

    @contextmanager
    def when(self, test: Test) -> Iterator[None]:
        if test is True:
            yield
        else:
            with self._block(f"if ({0 if test is False else test})"):
                yield

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._scopes.append({})
        yield
        self._scopes.pop()
        self.line("}")

    def _name(self, word: str) -> str:
        return f"{word}_{next(self._numbers)}"
