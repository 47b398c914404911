"""What `compile` does with a model that is not in the cache: from a graph or a file to programs."""

import contextlib
import difflib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphir.backends import Backend, Options
from graphir.backends.last_work import gathering_last_work
from graphir.errors import (
    FallbackWarning,
    GraphError,
    InputError,
    OpenSizeError,
    memory_errors,
    warn_caller,
)
from graphir.frontends.file_release import able_to_rest
from graphir.frontends.graph_template import GraphTemplate
from graphir.frontends.loading import read_template
from graphir.graph import Graph, Node
from graphir.graph.inference import check_reassigned
from graphir.graph.sizing import conditions_of, free_symbols, resized
from graphir.graph.snapshot import Snapshot
from graphir.graph.template import HasTemplate, Template, ValuesNeeded
from graphir.graph.unsettled import hints_of
from graphir.host.progress import counted, showing_progress
from graphir.layers import Boundary, Copy, Output, Seed
from graphir.layers.control import Control
from graphir.passes import Pass
from graphir.passes.detaching import detach_constants
from graphir.rewriting.rules import is_ready_for_symbols, run_pass
from graphir.runtime.cache.request import Request
from graphir.runtime.collector import older_objects_spared
from graphir.runtime.compiler import Compiled, compile
from graphir.runtime.compiling import settings
from graphir.runtime.compiling.auto_placement import Placer
from graphir.runtime.compiling.observer import Observer
from graphir.runtime.compiling.precision import lower_precision
from graphir.runtime.compiling.scheduler import schedule
from graphir.runtime.compiling.staging import is_driven, staged
from graphir.runtime.program import Program, Runnable
from graphir.runtime.specialiser import CompiledPart, Compiler, Specialiser
from graphir.sizes import Condition, noting
from graphir.sizes.conditions import solution

Recipe: TypeAlias = Snapshot | Template | HasTemplate
"""What a model can be compiled from again, and so what its pickle holds."""


def built(
    model: Any,
    backends: Any,
    given: Mapping[str, Any],
    signature: str | None,
    cached: Request | None,
) -> Compiled:
    """With `cached`, the programs go into the cache."""
    compiler = new_compiler(backends, given)
    with older_objects_spared():
        opened, cached = _opened(model, signature, cached)
        recipe, source = _prepared(opened, compiler)
    if cached and isinstance(opened, Template):
        cached.store(opened, source if isinstance(source, Program) else None)
        if isinstance(source, Specialiser):
            source.shelf = cached.shelf
    factories = [each for backend in compiler.backends for each in backend.handle_factories()]
    return Compiled(
        source,
        recipe,
        list(dict.fromkeys(factories)),
        opened.metadata,
        opened.signatures if isinstance(opened, Template) else (),
        partial(reopened, recipe, compiler) if len(opened.outputs) > 1 else None,
    )


def inspecting_compiler(
    observer: Observer, is_dynamic: bool, /, backends: Any = None, **options: Any
) -> "_Compiler":
    """For `compile`'s options. Its steps report on themselves, and its random numbers repeat."""
    defaults = {k: v for k, v in (compile.__kwdefaults__ or {}).items() if k != "signature"}
    if unknown := sorted(options.keys() - defaults.keys()):
        raise InputError(f"there is no option {unknown[0]!r}; compile takes {list(defaults)}")
    compiler = new_compiler(backends, defaults | options)
    inspecting = attrs.evolve(compiler.options, inspect=True, dynamic=is_dynamic)
    return attrs.evolve(compiler, options=inspecting, warn=False, observer=observer, repeats=True)


def new_compiler(wanted: Any, given: Mapping[str, Any]) -> "_Compiler":
    backends = settings.checked_backends(wanted)
    precision = settings.checked_precision(given["precision"])
    threads = settings.checked_threads(given["threads"])
    return _Compiler(
        backends=backends,
        passes=settings.checked_passes(given["passes"]),
        options=Options(threads=threads, exact=given["exact"], precision=precision),
        half=precision == "float16",
        hints=settings.checked_hints(given["hints"], backends),
        placer=Placer(backends) if settings.is_auto(wanted) else None,
        warn=wanted is None,
    )


def restored(recipe: Recipe) -> Graph | Template | HasTemplate:
    return recipe.restore(Graph()) if isinstance(recipe, Snapshot) else recipe


def former_compiler(backends: Any, given: Mapping[str, Any], is_dynamic: bool) -> "_Compiler":
    """The one that a cached model was compiled by."""
    compiler = new_compiler(backends, given)
    compiler.options = attrs.evolve(compiler.options, dynamic=is_dynamic)
    return compiler


def _opened(
    model: Any, signature: str | None, cached: Request | None
) -> tuple[Graph | Template, Request | None]:
    if isinstance(model, str | os.PathLike):
        template = read_template(model, signature)
        if cached and (adopted := cached.adopt(template)):
            return adopted, cached
        return able_to_rest(template, Path(model)), None
    if not isinstance(model, Graph | Template | HasTemplate):
        return read_template(model, signature), None
    if signature is not None:
        raise InputError("signature= picks from a file; pass it to load(), or compile the file")
    return model if isinstance(model, Graph | Template) else model.template(), None


def _prepared(
    model: Graph | Template, compiler: "_Compiler"
) -> tuple[Recipe, Program | Specialiser]:
    if isinstance(model, Graph):
        if model.template is None:
            check_reassigned(model)
            snapshot = Snapshot(model)
            if _is_plain(model):
                return snapshot, compiler.program(snapshot.restore(Graph()))
            (template := GraphTemplate.of(model)).check_closed()
            return snapshot, _specialiser(template, compiler)
        # A hint is no edit, so it must reach the graphs that the template builds.
        compiler.graph_hints = hints_of(model)
        model = model.template
    if model.is_static:
        with contextlib.suppress(ValuesNeeded, OpenSizeError):
            graph = model.specialise({name: x.shape for name, x in model.inputs.items()}, {})
            if _is_plain(graph):
                with gathering_last_work(compiler.options):
                    program = compiler.program(graph, True, model.rest)
                    del graph
                    model.rest()  # Again, for the weights that were folded.
                return model.origin or model, program
    return model.origin or model, _specialiser(model, compiler)


def _is_plain(graph: Graph) -> bool:
    """Whether one static Program will do."""
    return not any(map(is_driven, graph.dag)) and not free_symbols(graph)


def _specialiser(template: Template, compiler: "_Compiler") -> Specialiser:
    compiler.options = attrs.evolve(compiler.options, dynamic=not template.is_static)
    return Specialiser(template, compiler, has_usual_case=True)


def reopened(recipe: Recipe, compiler: Compiler) -> Specialiser:
    if isinstance(recipe, Snapshot):
        return Specialiser(GraphTemplate.of(recipe.restore(Graph())), compiler)
    return Specialiser(recipe if isinstance(recipe, Template) else recipe.template(), compiler)


@attrs.define(kw_only=True)
class _Compiler:
    backends: list[Backend]
    passes: list[Pass]
    options: Options
    half: bool
    hints: dict[str, str]
    placer: Placer | None
    warn: bool
    graph_hints: dict[str, str] = attrs.Factory(dict)
    """Those of a dynamic graph, whose layers may differ at other shapes."""

    is_whole: bool = True
    """Whether its graphs have all the model's layers, so that `hints` must find theirs."""
    generators: dict[str, np.random.Generator] = attrs.Factory(dict)
    repeats: bool = False
    """Whether a Seed with no seed of its own takes one from its name."""
    observer: Observer = attrs.Factory(Observer)

    def why_static(self) -> str | None:
        if self.placer is not None:
            return "backends='auto' times each set of shapes"
        for backend in self.backends:
            if not vars(type(backend)).get("takes_symbols"):
                return f"backend {backend.name!r} takes no open sizes"
        for each in self.passes:
            if not is_ready_for_symbols(each):
                name = getattr(each, "name", None) or getattr(each, "__name__", repr(each))
                return f"pass {name!r} takes no open sizes"
        return None

    def build(
        self, graph: Graph, outputs: Sequence[str] | None
    ) -> tuple[Runnable, list[Condition]]:
        """A program for a graph that nobody else holds, and what that takes for granted."""
        if outputs is not None:
            _keep_outputs(graph, outputs)
        self.observer.starting(graph)
        compiler = self if outputs is None else attrs.evolve(self, is_whole=False)
        if any(map(is_driven, graph.dag)):
            compiler._check_hints(_apply_hints(graph, self.graph_hints | self.hints))
            parts = attrs.evolve(self, is_whole=False)
            return staged(graph, parts._part, self._generator), []
        if not free_symbols(graph):
            return compiler.program(graph), []
        if reason := self.why_static() or _why_layers_static(graph):
            raise OpenSizeError(reason)
        graph = resized(graph, solved) if (solved := solution(conditions_of(graph))) else graph
        with noting() as conditions:
            program = compiler.program(graph, is_last=True)
        return program, [*conditions, *conditions_of(graph)]

    def _part(self, graph: Graph) -> CompiledPart:
        shapes = [value.shape for value in graph.inputs.values()]
        compiler = attrs.evolve(self, observer=self.observer.of_part(graph))
        return CompiledPart(GraphTemplate.of(graph), compiler, shapes)

    def _generator(self, node: Node[Seed]) -> np.random.Generator:
        """One for all the programs of a model, so that its series goes on whichever runs."""
        is_named = self.repeats and node.layer.seed is None
        seed = list(map(ord, node.name)) if is_named else node.layer.seed
        return self.generators.setdefault(node.name, np.random.default_rng(seed))

    def program(
        self, graph: Graph, is_last: bool = False, rest: Callable[[], None] | None = None
    ) -> Program:
        """For a graph with nothing for the run time to drive. After the last, the file may go:
        `rest` lets it, before the weights are packed."""
        if not graph.outputs:
            raise GraphError("the graph has no output; give it one")
        for node in graph.dag:
            if isinstance(node.layer, Copy):
                raise GraphError(f"layer {node.name!r} is a Copy, which only compile may place")
        with memory_errors("while compiling"), showing_progress():
            self._optimise(graph)
            self.observer.optimised(graph)
            if is_last:
                detach_constants(graph)
            if rest:
                rest()
            if self.placer is not None:
                self.placer.place(graph, self._trial)
            program = self._lower(graph, self.backends, self.options)
        if self.warn:
            self._warn_of_ref(program)
        return self.observer.compiled(graph, program)

    def _optimise(self, graph: Graph) -> None:
        """Runs the passes. Hints may use the names from before them, or from after."""
        names = _apply_hints(graph, self.graph_hints | self.hints)
        for each in counted(self.passes, "pass"):
            check_reassigned(graph.dag)
            run_pass(each, graph)
        check_reassigned(graph.dag)
        if unknown := self.hints.keys() - names:
            names |= _apply_hints(graph, {name: self.hints[name] for name in unknown})
        self._check_hints(names)

    def _check_hints(self, names: set[str]) -> None:
        for name in sorted(map(str, self.hints.keys() - names)) if self.is_whole else ():
            close = difflib.get_close_matches(name, names)
            advice = f"did you mean {close}?" if close else "`graphir explain` lists them"
            raise InputError(f"hints= names {name!r}, but there is no such layer; {advice}")

    def _lower(self, graph: Graph, backends: Sequence[Backend], options: Options) -> Program:
        narrowed = self.half and lower_precision(graph, backends)
        return attrs.evolve(schedule(graph, backends, options), may_overflow=narrowed)

    def _trial(self, graph: Graph, backends: Sequence[Backend]) -> Program:
        """A program to be timed and dropped, whose weights the model must not keep."""
        return self._lower(graph, backends, attrs.evolve(self.options, shared={}))

    def _warn_of_ref(self, program: Program) -> None:
        slow = [
            name
            for name, backend in program.placement.items()
            if backend == "ref" and name in program.refusals
        ]
        if slow:
            self.warn = False
            reasons = "; ".join(" ".join(why) for why in program.refusals[slow[0]].items())
            warn_caller(
                f"{len(slow)} of {len(program.placement)} layers run on the slow ref backend, "
                f"first {slow[0]!r}: {reasons}. Name the backends to silence this.",
                FallbackWarning,
            )


def _keep_outputs(graph: Graph, names: Sequence[str]) -> None:
    ends = [(node, node.layer) for node in graph.dag if isinstance(node.layer, Output)]
    graph.discard([node for node, end in ends if not end.is_state and end.name not in names])
    graph.prune()


def _why_layers_static(graph: Graph) -> str | None:
    for node in graph.dag:
        if not is_ready_for_symbols(type(node.layer)):
            return f"layer {node.name!r} ({node.layer.kind}) takes no open sizes"
    return None


def _apply_hints(graph: Graph, hints: Mapping[str, str]) -> set[str]:
    """Returns the names that a hint could have used."""
    known: set[str] = set()
    for node in graph:
        if isinstance(node.layer, Control):
            known.update(*(_apply_hints(body, hints) for body in node.layer.bodies.values()))
        if not isinstance(node.layer, Boundary):
            known.update(names := (node.name, *node.origins))
            node.hint = next((hints[name] for name in names if name in hints), node.hint)
    return known
