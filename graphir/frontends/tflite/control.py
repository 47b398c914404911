"""Operators that stand for a subgraph: branches, loops and composites."""

from collections.abc import Callable, Sequence

import attrs

from graphir.errors import FileError, GraphirError, ShapeError, UnsupportedError
from graphir.frontends.recurrent_loops import counted_loop
from graphir.frontends.tflite.conversion import Complex, Content, Operator, converts
from graphir.frontends.tflite.file import Subgraph
from graphir.frontends.tflite.loop_roles import Roles
from graphir.graph import Value
from graphir.graph.bodies import Step, add_branch, add_loop
from graphir.layers.composing import cast
from graphir.passes.evaluation import follows_from_constants
from graphir.sizes import larger, smaller
from graphir.tensor import DType


@converts("STABLEHLO_COMPOSITE")
def composite(op: Operator) -> list[Content]:
    return op.conversion.run(op.callee("decomposition"), _present(op.contents))


@converts("IF")
def if_(op: Operator) -> list[Content]:
    condition, inputs = _flag(op.input(0)), _present(op.contents[1:])

    def added(variables: _Variables) -> Sequence[Value]:
        def way(role: str) -> Callable[[], list[Value]]:
            return lambda: variables.run(op.callee(role), inputs, variables.values())

        return add_branch(op.conversion.arithmetic.foreseen(condition), way("then"), way("else"))

    if not follows_from_constants(condition):
        try:
            return [_as_declared(op, *each) for each in enumerate(_Variables(op).through(added))]
        except GraphirError:
            # The branch that does not fit may be one that these inputs never take.
            if not op.conversion.evaluate.could_know(condition):
                raise
    return op.conversion.run(op.callee("then" if op.number(0) else "else"), inputs)


@converts("WHILE")
def while_(op: Operator) -> list[Content]:
    condition, body, starts = op.callee("cond"), op.callee("body"), _present(op.contents)
    if {len(condition.inputs), len(body.inputs), len(body.outputs), len(op.record.outputs)} != {
        len(starts)
    }:
        raise FileError(f"its subgraphs and its outputs do not fit its {len(starts)} inputs")
    if len(condition.outputs) != 1:
        raise FileError(f"its condition has {len(condition.outputs)} outputs")
    return _Loop(op, condition, body, starts).results()


class _Loop:
    """Carries only what it must: counters follow from the step, and lists are collected."""

    def __init__(
        self, op: Operator, condition: Subgraph, body: Subgraph, starts: Sequence[Content]
    ) -> None:
        self._op, self._condition, self._starts = op, condition, starts
        roles = Roles(condition, body)
        self._count = count = self._steps(roles)
        self._counters = {} if count is None else {slot: op.input(slot) for slot in roles.counters}
        stores = {
            slot: store
            for slot in range(len(starts))
            if count is not None
            and (store := roles.store(slot))
            and op.shape_of(slot)[:1] == (count,)
            and _is_zero(op.input(store.counter))
        }
        self._lists = list(stores)
        unmoved = roles.fixed | self._counters.keys() | stores.keys()
        self._carried = [slot for slot in range(len(starts)) if slot not in unmoved]
        dropped = {id(record) for store in stores.values() for record in store.records}
        self._body = attrs.evolve(
            body,
            operators=tuple(record for record in body.operators if id(record) not in dropped),
            outputs=(
                *(store.row for store in stores.values()),
                *(body.outputs[slot] for slot in self._carried),
            ),
        )

    def results(self) -> list[Content]:
        op, made = self._op, _Variables(self._op).through(self._added)
        results = dict(enumerate(self._starts))
        results |= {slot: x + (self._count or 0) for slot, x in self._counters.items()}
        for slot, y in zip((*self._lists, *self._carried), made, strict=True):
            is_list = slot in self._lists
            results[slot] = y.reshape(op.shape_of(slot)) if is_list else _as_declared(op, slot, y)
        return list(results.values())

    def _steps(self, roles: Roles) -> int | None:
        if not (bounds := roles.bounds()):
            return None
        size = self._op.size
        spans = ((size(slot) if n is None else n) - size(counter) for counter, n, slot in bounds)
        return larger(smaller(*spans), 0)

    def _added(self, variables: "_Variables") -> Sequence[Value]:
        graph, lists = self._op.graph, len(self._lists)

        def step(number: Value, carried: Sequence[Value]) -> Step:
            own = len(self._carried)
            results = variables.run(self._body, self._contents(carried, number), carried[own:])
            following, rows = results[lists:], results[:lists]
            if self._count is not None:
                return Step(following, rows)
            return Step(following, rows, self._goes_on(variables, following))

        starts = [*(_as_tensor(self._starts[slot]) for slot in self._carried), *variables.values()]
        if self._count is None:
            made: Sequence[Value] = add_loop(
                graph, step, starts, None, self._goes_on(variables, starts)
            )
        else:
            made = counted_loop(graph, step, starts, self._count)
        return [*made[len(starts) :], *made[: len(starts)]]

    def _goes_on(self, variables: "_Variables", carried: Sequence[Value]) -> Value:
        held = carried[len(self._carried) :]
        flag, *after = variables.run(self._condition, self._contents(carried), held)
        if any(new is not old for new, old in zip(after, held, strict=True)):
            raise UnsupportedError("its condition changes a variable")
        return _flag(flag)

    def _contents(self, carried: Sequence[Value], number: Value | None = None) -> list[Content]:
        contents = list(self._starts)
        for slot, x in zip(self._carried, carried, strict=False):
            contents[slot] = _as_declared(self._op, slot, x)
        for slot, start in self._counters.items():
            assert number is not None
            passed = cast(number, start.info.dtype).reshape(start.shape)
            contents[slot] = passed if _is_zero(start) else passed + start
        return contents


class _UncarriedError(Exception):
    """A subgraph has changed a variable that its branch or loop does not hand on yet."""


class _Variables:
    """Those that a branch or a loop changes. Which they are shows only as its layers are added."""

    def __init__(self, op: Operator) -> None:
        self._conversion = op.conversion
        self._names: list[str] = []

    def values(self) -> list[Value]:
        return [self._conversion.state[name] for name in self._names]

    def through(self, add: Callable[["_Variables"], Sequence[Value]]) -> Sequence[Value]:
        """What `add` gives, less the variables at its end, which are stored."""
        while True:
            try:
                results = add(self)
            except _UncarriedError:
                continue
            own = len(results) - len(self._names)
            self._conversion.state |= zip(self._names, results[own:], strict=True)
            return results[:own]

    def run(
        self, subgraph: Subgraph, inputs: Sequence[Content], held: Sequence[Value]
    ) -> list[Value]:
        """Its outputs, and then what it leaves in variables that start as `held`."""
        conversion, outside = self._conversion, self._conversion.state
        before = outside | dict(zip(self._names, held, strict=True))
        conversion.state = after = dict(before)
        try:
            results = conversion.run(subgraph, inputs)
        finally:
            conversion.state = outside
            for name in sorted(after.keys() - before.keys()):
                outside[name] = before[name] = conversion.graph.states[name][0]
        if more := [x for x in after if after[x] is not before[x] and x not in self._names]:
            self._names += more
            raise _UncarriedError
        return [*map(_as_tensor, results), *(after[name] for name in self._names)]


def _present(contents: Sequence[Content | None]) -> list[Content]:
    return [x for x in contents if x is not None]


def _flag(x: Value) -> Value:
    if x.info.dtype is not DType.BOOL or (x.info.is_static and x.info.size != 1):
        raise ShapeError(f"a condition is one bool, not {x.info}")
    return x.reshape(())


def _is_zero(x: Value) -> bool:
    return x.constant is not None and not x.constant.any()


def _as_tensor(content: Content) -> Value:
    if isinstance(content, Value | Complex):
        return content if isinstance(content, Value) else content.as_pairs()
    raise UnsupportedError(f"cannot choose between variable {content.name!r} and another in a run")


def _as_declared(op: Operator, slot: int, y: Value) -> Content:
    return Complex.of_pairs(y) if op.output(slot).is_complex else y
