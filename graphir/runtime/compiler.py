"""`compile`: from a graph or a file to a Model. A model in the cache needs no more than this."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from graphir.backends import HOST_MEMORY, Backend, TensorHandleFactory
from graphir.backends.base import Precision
from graphir.errors import memory_errors
from graphir.frontends.pytorch import RANGES
from graphir.graph.template import HasTemplate, Template
from graphir.host.progress import showing_progress
from graphir.runtime.cache.pickling import memory_of
from graphir.runtime.cache.request import Request, Stored
from graphir.runtime.cache.stand_ins import LazyCompiler
from graphir.runtime.collector import collector_paused
from graphir.runtime.model import Model
from graphir.runtime.program import Program
from graphir.runtime.pytorch import TorchModel
from graphir.runtime.sequences import with_sequences
from graphir.runtime.specialiser import Compiler, Specialiser

if TYPE_CHECKING:
    from graphir.frontends.loading import Loadable
    from graphir.graph import Graph
    from graphir.passes import Pass
    from graphir.runtime.compiling.building import Recipe


class Compiled(NamedTuple):
    """What a Model is made of."""

    source: Program | Specialiser
    recipe: Recipe
    memories: Sequence[TensorHandleFactory]
    metadata: Mapping[str, str]
    signatures: tuple[str, ...]
    reopen: Callable[[], Specialiser] | None


def compile(
    model: Graph | Loadable | Template | HasTemplate,
    backends: Sequence[str | Backend] | Literal["auto"] | None = None,
    *,
    threads: int | None = None,
    passes: Sequence[Pass] | None = None,
    precision: Precision = "float32",
    exact: bool = False,
    hints: Mapping[str, str] | None = None,
    signature: str | None = None,
) -> Model:
    """Optimises a model, and makes it ready to run.

    Args:
        model: A Graph, a file's path or bytes, a binary file object, an onnx.ModelProto, or
            PyTorch's ExportedProgram.
        backends: Names or Backend objects, in order of preference. The default is `cpu_simd`,
            then `ref` with a warning. "auto" times the installed ones, and picks the fastest mix.
        threads: By default, the physical cores that this process may use.
        passes: Replaces `graphir.passes.default_passes()`. Placement, fusion and memory
            planning always follow.
        precision: "float16" lets backends compute float32 layers in half precision.
            "bfloat16" lets them round what large dense layers multiply to that type, and
            "dynamic_int8" the floats that meet weights of 8 bits or fewer, as LiteRT does.
        exact: Gives quantized layers the same bits on every backend, and turns Winograd off.
        hints: For some layers, by name, a backend to try before the others.
        signature: One of a TFLite file's signatures, whose names the inputs and outputs get.
    """
    given = {
        "threads": threads,
        "passes": passes,
        "precision": precision,
        "exact": exact,
        "hints": hints,
    }
    with memory_errors("while compiling"), collector_paused(), showing_progress():
        request = Request.of(model, backends, given, signature)
        if request and (stored := request.find()):
            compiled = _from_cache(request, stored, backends, given)
        else:
            from graphir.runtime.compiling.building import built

            compiled = built(model, backends, given, signature, request)
        source, recipe, memories, metadata, signatures, reopen = compiled
        recompile = partial(_recompile, recipe, backends, given)
        kind = TorchModel if RANGES in metadata else Model
        return with_sequences(kind(source, memories, recompile, metadata, signatures, reopen))


def _from_cache(request: Request, stored: Stored, backends: Any, given: dict[str, Any]) -> Compiled:
    template, recipe = request.lazy_template(stored.description), request.recipe
    same = given | {"threads": request.threads}
    compiler = LazyCompiler(partial(_former_compiler, backends, same, not template.is_static))
    source = stored.program or Specialiser(template, compiler, has_usual_case=True)
    if isinstance(source, Specialiser):
        source.shelf = request.shelf
    reopen = partial(_reopened, recipe, compiler) if len(template.outputs) > 1 else None
    memories = list(dict.fromkeys([*map(memory_of, request.backends), HOST_MEMORY]))
    return Compiled(source, recipe, memories, template.metadata, template.signatures, reopen)


def _former_compiler(backends: Any, given: dict[str, Any], is_dynamic: bool) -> Compiler:
    from graphir.runtime.compiling.building import former_compiler

    return former_compiler(backends, given, is_dynamic)


def _reopened(recipe: HasTemplate, compiler: Compiler) -> Specialiser:
    return Specialiser(recipe.template(), compiler)


def _recompile(recipe: Recipe, backends: Any, given: dict[str, Any]) -> Model:
    from graphir.runtime.compiling.building import restored

    return compile(restored(recipe), backends, **given)
