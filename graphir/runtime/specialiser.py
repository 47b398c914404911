"""Finds the program for a call of a dynamic model, and compiles it if there is none yet.

Nearly always that is one program, with all the sizes open. Where some code needs the value of a
size, or a call breaks a condition, just those sizes are fixed, and the rest stay open.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import attrs

from graphir.errors import (
    FallbackWarning,
    GraphError,
    GraphirError,
    InputError,
    OpenSizeError,
    SizeError,
    UnsupportedError,
    error_context,
    warn_caller,
)
from graphir.graph.template import Template, ValuesNeeded
from graphir.limits import LARGEST_DECIDING_INPUT
from graphir.runtime.cache.pickling import Deferred
from graphir.runtime.cache.stand_ins import LazyTemplate, description_of
from graphir.runtime.cases import Case, Checks, Question
from graphir.runtime.collector import collector_paused
from graphir.runtime.locks import fork_safe_lock
from graphir.runtime.program import Program, Runnable
from graphir.runtime.routine import Routine, read_sizes
from graphir.runtime.signatures import Signature
from graphir.sizes import Condition, Evaluation, Sizes, substituted
from graphir.tensor import Array, Shape

if TYPE_CHECKING:
    from graphir.graph import Graph
    from graphir.runtime.cache.shelf import Shelf

_PROGRAMS_KEPT = 16
_QUESTIONS_KEPT = 256
# Beside the latest, recent programs keep this much working memory. The rest allocate it anew.
_IDLE_BYTES = 8 << 20
# Code that was never told of open sizes may fail on one in any way.
_FAILURES = Exception


Finder: TypeAlias = Callable[[list[Shape], Sequence[Array]], tuple[Runnable, Sizes] | None]


class Compiler(Protocol):
    def why_static(self) -> str | None:
        """What it is, among the passes and backends, that does not take open sizes."""

    def build(
        self, graph: Graph, outputs: Sequence[str] | None
    ) -> tuple[Runnable, list[Condition]]:
        """A program for a graph that nobody else holds, and what that takes for granted."""


@attrs.define(eq=False)
class _Variant:
    """The graph of a case. It is compiled once a call has passed its checks."""

    graph: Graph | None
    checks: Checks
    program: Runnable | None = None
    late_checks: Checks | None = None
    """Those that the passes and backends added."""
    used: int = 0


class Specialiser:
    """Calls that find their program take no lock, so a compilation holds up no other thread."""

    def __init__(
        self, template: Template, compiler: Compiler, has_usual_case: bool = False
    ) -> None:
        """With `has_usual_case`, the shapes that need no guess get a static program."""
        self.template, self.compiler = template, compiler
        self.shelf: Shelf | None = None
        """Where its cases are kept between processes."""
        self.notes: MutableMapping[Runnable, Any] | None = None
        """What the compiler notes of programs, if it does. Only those go on the shelf, with it."""
        self.deciding: frozenset[str] = frozenset()
        """The inputs whose values have been found to matter, as constants or as sizes."""
        self._usual = template.usual_shapes() if has_usual_case else None
        self._signatures: dict[tuple[tuple[str, int], ...], Signature] = {}
        self._read: dict[str, Sequence[str | None]] = {}
        self._cases: dict[Case, _Variant | Question] = {}
        self._latest: _Variant | None = None
        self._reasons: dict[str, None] = {}
        self._clock = itertools.count(1)
        self._lock = fork_safe_lock()

    def __getstate__(self) -> dict[str, Any]:
        """For the parts of a Routine that goes into the cache. They come back with no compiler."""
        cases = {
            case: entry
            for case, entry in self._cases.items()
            if _is_lasting(entry) and (isinstance(entry, Question) or entry.program)
        }
        return {
            "template": (description_of(self.template), Deferred(self.template)),
            "_cases": cases,
            **{name: getattr(self, name) for name in ("deciding", "_read", "_reasons", "_latest")},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        description, read = state.pop("template")
        Specialiser.__init__(self, LazyTemplate(**description, read=read), None)  # type: ignore[arg-type]
        vars(self).update(state)

    @property
    def latest(self) -> Runnable | None:
        return self._latest.program if self._latest else None

    @property
    def reasons(self) -> list[str]:
        """Why some sizes or values have programs of their own."""
        return [reason for reason in list(self._reasons) if reason]

    def program(
        self,
        shapes: Mapping[str, Shape],
        arrays: Mapping[str, Array],
        outputs: tuple[str, ...] | None = None,
    ) -> tuple[Runnable, Sizes]:
        """Raises ValuesNeeded if the graph depends on an input that is not among `arrays`."""
        ranks = tuple((name, len(shape)) for name, shape in shapes.items())
        sizes, apart = (signature := self.signature(ranks)).sizes_of(shapes)
        fixed = frozenset(sizes.items() if shapes == self._usual else ())
        try:
            return self.find(Case(ranks, apart, outputs, fixed), sizes, arrays), sizes
        except GraphirError:
            with error_context(signature.describe(shapes)):
                raise

    def quick_finder(self) -> Finder | None:
        """`program` in fewer steps, for the required inputs in order. It gives None wherever
        `program` might do otherwise, or has an error to tell."""
        inputs = self.template.inputs
        case = Case(tuple((name, info.rank) for name, info in inputs.items()))
        if (read := self.signature(case.ranks).quick_reader()) is None:
            return None
        usual = list((self._usual or {}).values())

        def find(shapes: list[Shape], arrays: Sequence[Array]) -> tuple[Runnable, Sizes] | None:
            if shapes == usual or (sizes := read(shapes)) is None:
                return None
            try:
                named = dict(zip(inputs, arrays, strict=True))
                return self.find(case, sizes, named), sizes
            except GraphirError:
                return None

        return find

    def prepare(self) -> Runnable | None:
        """Compiles the program that leaves all sizes open, if there is one."""
        case = Case(tuple((name, info.rank) for name, info in self.template.inputs.items()))
        entry = self._entry(case, {})
        if isinstance(entry, _Variant):
            self._compile(case, entry, {})
            if isinstance(entry := self._cases.get(case, entry), _Variant):
                self._note_use(entry)
        return self.latest

    def find(self, case: Case, sizes: dict[str, int], arrays: Mapping[str, Array]) -> Runnable:
        """Adds to `sizes` those that are read from the inputs."""
        while True:
            entry = self._cases.get(case) or self._entry(case, arrays)
            for name, names in self._read.items():
                if name in arrays and arrays[name].size == len(names):
                    read_sizes(names, arrays[name], sizes)
            try:
                if isinstance(entry, Question):
                    question: Question | None = entry
                elif (question := entry.checks.objection(sizes)) is None:
                    if entry.program is None:
                        self._compile(case, entry, arrays)
                        continue
                    question = entry.late_checks.objection(sizes) if entry.late_checks else None
                    if question is None:
                        self._note_use(entry)
                        return entry.program
                assert question is not None
                case = self._narrowed(question, case, sizes, arrays)
            except KeyError:
                if missing := self.deciding - arrays.keys():
                    raise ValuesNeeded(missing) from None
                raise

    def _narrowed(
        self, question: Question, case: Case, sizes: Sizes, arrays: Mapping[str, Array]
    ) -> Case:
        # A frontend sees a size that is read from an input only if it is given that input.
        sources = {name for name, read in self._read.items() if question.sizes.intersection(read)}
        if sources and self.template.takes_values:
            question = attrs.evolve(question, values=question.values | sources)
        if (narrower := question.narrowed(case, sizes, arrays)) == case:
            raise SizeError(question.reason)
        if narrower not in self._cases and len(self._reasons) < _QUESTIONS_KEPT:
            self._reasons[question.reason] = None
        return narrower

    def signature(self, ranks: tuple[tuple[str, int], ...]) -> Signature:
        if ranks not in self._signatures:
            self._signatures[ranks] = Signature(self.template, dict(ranks))
        return self._signatures[ranks]

    def _entry(self, case: Case, arrays: Mapping[str, Array]) -> _Variant | Question:
        with self._lock, collector_paused():
            if (entry := self._cases.get(case)) is None:
                entry = self._stored(case) or self._new_entry(case, arrays)
                self._keep(case, entry)
            return entry

    def _new_entry(self, case: Case, arrays: Mapping[str, Array]) -> _Variant | Question:
        try:
            entry = self._import(case, arrays)
        except ValuesNeeded as need:
            reason = f"the values of {sorted(need.names)} decide the layers"
            entry = Question(reason=reason, values=need.names)
        except _FAILURES as error:
            entry = self._question_after(error, case, arrays)
        self._store(case, entry if isinstance(entry, Question) else _Variant(None, entry.checks))
        return entry

    def _store(self, case: Case, entry: _Variant | Question) -> None:
        """Checks go under a name of their own, so that they never replace a program."""
        if not (self.shelf and _is_lasting(entry)):
            return
        program, note = None if isinstance(entry, Question) else entry.program, None
        if program and self.notes is not None and (note := self.notes.get(program)) is None:
            return
        is_final = isinstance(entry, Question) or program is not None
        self.shelf.put((case.name, is_final), (entry, self._read, note))

    def _stored(self, case: Case) -> _Variant | Question | None:
        shelf = self.shelf
        if not (found := shelf and (shelf.get((case.name, True)) or shelf.get((case.name, False)))):
            return None
        entry: _Variant | Question = found[0]
        for name, names in found[1].items():
            self._note_reading(name, names)
        if self.notes is not None and isinstance(entry, _Variant) and entry.program:
            self.notes[entry.program] = found[2]
        _hand_down(entry, self.compiler)
        return entry

    def _import(self, case: Case, arrays: Mapping[str, Array]) -> _Variant | Question:
        from graphir.runtime.compiling import case_graphs

        fixed, signature = dict(case.sizes), self.signature(case.ranks)
        if self._open_names(case) and (reason := self._why_static()):
            raise OpenSizeError(reason, signature.names(case.apart) - fixed.keys())
        shapes = {
            name: tuple(substituted(size, fixed) for size in shape)
            for name, shape in signature.shapes(case.apart).items()
        }
        # The values become constants, which must not change with the caller's arrays.
        graph = self.template.graph_for(
            shapes, fixed, {n: arrays[n].copy() for n, _ in case.values}
        )
        for name, names in case_graphs.take_input_readings(graph):
            self._note_reading(name, names)
        settled = case_graphs.with_branches_settled(graph, case.branches)
        if isinstance(settled, Question):
            return settled
        return _Variant(settled, case_graphs.checks_of(settled))

    def _why_static(self) -> str | None:
        if not self.template.takes_symbols:
            return "the model's reader takes no open sizes"
        return self.compiler.why_static()

    def _note_reading(self, name: str, names: Sequence[str | None]) -> None:
        pairs = itertools.zip_longest(names, self._read.get(name, ()))
        self._read = self._read | {name: [new or old for new, old in pairs]}
        self.deciding |= {name}

    def _compile(self, case: Case, variant: _Variant, arrays: Mapping[str, Array]) -> None:
        with self._lock, collector_paused():
            if variant.program is not None:
                return
            if variant.graph is None:
                # The cache had only its checks; or a fork, or Ctrl-C, cut its compilation short.
                if self._cases.get(case) is not variant:
                    return
                del self._cases[case]
                self._keep(case, entry := self._new_entry(case, arrays))
                if isinstance(entry, Question):
                    return
                variant = entry
            graph, variant.graph = variant.graph, None
            assert graph is not None
            try:
                program, conditions = self.compiler.build(graph, case.outputs)
            except _FAILURES as error:
                self._cases.pop(case, None)
                self._keep(case, question := self._question_after(error, case, arrays))
                self._store(case, question)
                return
            variant.late_checks = Checks(conditions) if conditions else None
            self._store(case, attrs.evolve(variant, program=program))
            variant.program = program
            # Another program is now unlikely, and this one has its own copy of the weights.
            is_general = self._open_names(case) and not (case.sizes or case.values)
            is_packed = isinstance(program, Program) and "ref" not in program.placement.values()
            if is_general and is_packed:
                del graph
                self.template.rest()

    def _open_names(self, case: Case) -> frozenset[str]:
        given = {name for name, _ in case.values}
        read = (each for name, names in self._read.items() if name not in given for each in names)
        names = self.signature(case.ranks).names(case.apart).union(filter(None, read))
        return names - {name for name, _ in case.sizes}

    def _question_after(
        self, error: Exception, case: Case, arrays: Mapping[str, Array]
    ) -> Question:
        """What to fix so that the error may go away. With nothing left, the error is the call's."""
        wanted = error.names if isinstance(error, OpenSizeError) else frozenset()
        inputs = {name.rpartition("[")[0] for name in wanted} & dict(case.ranks).keys()
        if self.template.takes_values and (inputs := inputs - dict(case.values).keys()):
            return Question(reason=str(error), values=frozenset(inputs))
        if left := self._open_names(case):
            is_lasting = isinstance(error, GraphError | UnsupportedError | InputError)
            return Question(reason=str(error), sizes=wanted & left or left, is_lasting=is_lasting)
        if isinstance(error, OpenSizeError):
            return self._last_resort(error, case, arrays)
        if isinstance(error, GraphError) and (case.sizes or case.values):
            raise SizeError(str(error)) from None
        raise error

    def _last_resort(self, error: Exception, case: Case, arrays: Mapping[str, Array]) -> Question:
        """A size from data must be known after all. Small inputs can be made constants."""
        names = frozenset(name for name, _ in case.ranks) - dict(case.values).keys()
        are_small = all(x.size <= LARGEST_DECIDING_INPUT for x in arrays.values())
        if not (names and are_small and self.template.takes_values):
            raise UnsupportedError(f"{error}, which comes from the data") from None
        if not arrays:
            raise ValuesNeeded(names)
        warn_caller(f"the model is compiled for each new input: {error}", FallbackWarning)
        return Question(reason=str(error), values=names, is_lasting=False)

    def _keep(self, case: Case, entry: _Variant | Question) -> None:
        if isinstance(entry, Question):
            self.deciding |= entry.values
            if len(self._reasons) < _QUESTIONS_KEPT:
                self._reasons[entry.reason] = None
        else:
            entry.used = next(self._clock)
        self._cases[case] = entry
        variants = {key: x.used for key, x in self._cases.items() if isinstance(x, _Variant)}
        narrow = [key for key in variants if key.sizes or key.values]
        if len(narrow) > _PROGRAMS_KEPT or len(variants) > 2 * _PROGRAMS_KEPT:
            del self._cases[min(narrow or variants, key=variants.__getitem__)]
        if len(self._cases) - len(variants) > _QUESTIONS_KEPT:
            del self._cases[
                next(k for k in reversed(self._cases) if k != case and k not in variants)
            ]

    def _note_use(self, variant: _Variant) -> None:
        variant.used = next(self._clock)
        if variant is self._latest or variant.program is None:
            return
        self._latest, held = variant, 0
        others = (x for x in list(self._cases.values()) if isinstance(x, _Variant))
        for other in sorted(others, key=lambda each: -each.used)[1:]:
            if other.program and (held := held + other.program.idle_bytes) > _IDLE_BYTES:
                other.program.drop_idle_frames()


def _is_lasting(entry: _Variant | Question) -> bool:
    return not isinstance(entry, Question) or entry.is_lasting


def _hand_down(entry: _Variant | Question, compiler: Compiler) -> None:
    """Lets the parts of a Routine from the cache compile their further cases."""
    if isinstance(entry, _Variant) and isinstance(entry.program, Routine):
        for part in entry.program.parts:
            assert isinstance(part, CompiledPart)
            part._specialiser.compiler = compiler
            for inner in part._specialiser._cases.values():
                _hand_down(inner, compiler)


class CompiledPart:
    """A body, or a piece of a Routine, which is told the sizes that are known so far."""

    def __init__(self, template: Template, compiler: Compiler, shapes: Sequence[Shape]) -> None:
        self._specialiser = Specialiser(template, compiler)
        self._case = Case(tuple((name, info.rank) for name, info in template.inputs.items()))
        self._names = sorted(template.open_sizes)
        self._ranks = [len(shape) for shape in shapes]
        self._shapes = Evaluation([size for shape in shapes for size in shape])
        self._last: tuple[list[int], Runnable, Sizes, list[Shape]] | None = None
        self._specialiser.prepare()

    @property
    def latest(self) -> Runnable | None:
        return self._specialiser.latest

    @property
    def reasons(self) -> list[str]:
        return self._specialiser.reasons

    def __call__(self, inputs: Sequence[Array], known: dict[str, int]) -> Sequence[Array]:
        numbers = [known[name] for name in self._names]
        if (last := self._last) is None or last[0] != numbers:
            sizes = dict(zip(self._names, numbers, strict=True))
            try:
                program = self._specialiser.find(self._case, sizes, {})
            except GraphirError:
                with error_context(", ".join(f"{name} = {n}" for name, n in sizes.items())):
                    raise
            flat = iter(self._shapes(sizes))
            shapes = [tuple(itertools.islice(flat, rank)) for rank in self._ranks]
            last = self._last = numbers, program, sizes, shapes
        _, program, sizes, shapes = last  # type: ignore[assignment]
        if (found := [x.shape for x in inputs]) != shapes:
            raise InputError(f"a body or a stage takes tensors of shapes {shapes}, not {found}")
        return program.run(inputs, None, sizes)
