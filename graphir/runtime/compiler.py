"""`compile`: from a graph or a file to a Model."""

import os
import warnings
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import attrs

from graphir.backends import Backend, Options
from graphir.backends.registry import usable_backends
from graphir.errors import BackendError, FallbackWarning, GraphError, InputError
from graphir.frontends.loading import read_template
from graphir.graph import Graph
from graphir.passes import Pass, default_passes
from graphir.runtime.cores import usable_cores
from graphir.runtime.model import Model
from graphir.runtime.program import Program
from graphir.runtime.scheduler import schedule
from graphir.runtime.specialiser import Specialiser
from graphir.template import Template

DEFAULT_BACKENDS = ("cpu_simd", "ref")


@runtime_checkable
class HasTemplate(Protocol):
    """A model that is built through another framework's calls, as an NNAPI model is."""

    def template(self) -> Template: ...


def compile(
    model: Graph | str | os.PathLike[str] | Template | HasTemplate,
    backends: Sequence[str | Backend] | None = None,
    *,
    threads: int | None = None,
    passes: Sequence[Pass] | None = None,
    exact: bool = False,
) -> Model:
    """Optimises a Graph, or the TFLite or ONNX file at a path, and makes it ready to run.

    Args:
        backends: Names or Backend objects, in order of preference. The default is `cpu_simd`,
            then `ref` with a warning.
        threads: By default, the physical cores that this process may use.
        passes: Replaces `graphir.passes.default_passes()`. Placement, fusion and memory
            planning always follow.
        exact: Gives quantized layers the same bits on every backend, and turns Winograd off.
    """
    compiler = _Compiler(
        backends=_backends(DEFAULT_BACKENDS if backends is None else backends),
        passes=default_passes() if passes is None else _passes(passes),
        options=Options(threads=_threads(threads), exact=exact),
        warn=backends is None,
    )
    if isinstance(model, Graph):
        if model.template is None:
            return Model(compiler.build(model.copy()))
        template = model.template
    elif isinstance(model, Template):
        template = model
    elif isinstance(model, HasTemplate):
        template = model.template()
    else:
        template = read_template(model)
    return Model(Specialiser(template, compiler.build))


@attrs.define(kw_only=True)
class _Compiler:
    backends: list[Backend]
    passes: list[Pass]
    options: Options
    warn: bool

    def build(self, graph: Graph) -> Program:
        """Compiles a graph that nobody else holds."""
        if not graph.outputs:
            raise GraphError("the graph has no output; give it one")
        for each in self.passes:
            each(graph)
        program = schedule(graph, self.backends, self.options)
        slow = [name for name, backend in program.placement.items() if backend == "ref"]
        if self.warn and slow:
            self.warn = False
            reasons = "; ".join(" ".join(why) for why in program.refusals[slow[0]].items())
            warnings.warn(
                f"{len(slow)} of {len(program.placement)} layers run on the slow ref backend, "
                f"first {slow[0]!r}: {reasons}. Name the backends to silence this.",
                FallbackWarning,
                stacklevel=3,
            )
        return program


def _backends(wanted: Sequence[str | Backend]) -> list[Backend]:
    backends = usable_backends([wanted] if isinstance(wanted, str | Backend) else wanted)
    names = [backend.name for backend in backends]
    if not names or len(set(names)) < len(names):
        raise BackendError(f"backends must name one or more, each once; got {names}")
    return backends


def _passes(passes: Sequence[Pass]) -> list[Pass]:
    if not isinstance(passes, Sequence) or not all(map(callable, passes)):
        raise InputError(f"passes must be a list of functions of a graph, not {passes!r}")
    return list(passes)


def _threads(threads: int | None) -> int:
    if threads is None:
        return usable_cores()
    if not hasattr(threads, "__index__") or threads < 1:
        raise InputError(f"threads must be a whole number from 1 up, not {threads!r}")
    return int(threads)
