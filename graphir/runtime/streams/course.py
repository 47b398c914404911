"""What all those streams of a model share that carry the same pairs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Self

import attrs

from graphir.graph import Graph
from graphir.runtime.program import Program, Runnable
from graphir.runtime.specialiser import Specialiser
from graphir.runtime.streams.carrying import Carrying, Pairs
from graphir.runtime.streams.in_place import InPlaceCompiler, Stacking
from graphir.template import Template
from graphir.tensor import TensorInfo

# Copying less than this at each step is not worth a second compilation.
_IN_PLACE_FROM_BYTES = 256 << 10


@attrs.frozen(kw_only=True)
class Course:
    carrying: Carrying
    accepted: Mapping[str, TensorInfo]
    """The inputs that may be fed, of which `carrying` has those that must be there."""
    outputs: Sequence[str]
    source: Program | Specialiser
    stackings: Mapping[Runnable, Sequence[Stacking]] = attrs.Factory(dict)

    @classmethod
    def of(
        cls,
        pairs: Pairs,
        inputs: Mapping[str, TensorInfo],
        outputs: Sequence[str],
        size_names: Mapping[str, tuple[str | None, ...]],
        source: Program | Specialiser,
        reopened: Callable[[], Program | Specialiser],
    ) -> Self:
        """`reopened` gives, if it can, what a lone Program was compiled from."""
        fixed = (
            inputs[name] for name, output in pairs.items() if output and inputs[name].is_static
        )
        is_large = sum(info.nbytes for info in fixed) >= _IN_PLACE_FROM_BYTES
        source = reopened() if is_large else source
        if isinstance(source, Program):
            carrying = Carrying(pairs, inputs, size_names, Graph)
            return cls(carrying=carrying, accepted=inputs, outputs=outputs, source=source)
        template = source.template
        carrying = Carrying(pairs, inputs, size_names, partial(_open_graph, template))
        accepted = template.inputs | template.optional_inputs
        course = cls(carrying=carrying, accepted=accepted, outputs=outputs, source=source)
        if not (is_large or carrying.growing):
            return course
        compiler = InPlaceCompiler(source.compiler, pairs)
        source = Specialiser(template, compiler)
        return attrs.evolve(course, source=source, stackings=compiler.stackings)


def _open_graph(template: Template) -> Graph:
    ranks = {name: info.rank for name, info in template.inputs.items()}
    return template.graph_for(template.open_shapes(ranks), {}, {})
