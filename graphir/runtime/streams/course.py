"""What all those streams of a model share that carry the same pairs."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Self

import attrs

from graphir.errors import GraphirError, error_context
from graphir.graph.template import Template, ValuesNeeded
from graphir.runtime.cases import Case
from graphir.runtime.collector import collector_paused
from graphir.runtime.program import NO_SIZES, Program, Runnable
from graphir.runtime.signatures import Signature
from graphir.runtime.specialiser import Specialiser
from graphir.runtime.streams.carrying import Carrying, Pairs, PortShapes
from graphir.runtime.streams.memory import Stack
from graphir.runtime.streams.stacking import InPlaceCompiler, Stacking
from graphir.sizes import Sizes, substituted
from graphir.sizes.conditions import solution
from graphir.tensor import Array, Shape, TensorInfo

# Copying less than this at each step is not worth a second compilation.
_IN_PLACE_FROM_BYTES = 256 << 10
_PORT_SHAPES = "the shapes of its ports"


@attrs.frozen(kw_only=True, slots=False)
class Course:
    carrying: Carrying
    accepted: Mapping[str, TensorInfo]
    """The inputs that may be fed, of which `carrying` has those that must be there."""
    outputs: Sequence[str]
    source: Program | Specialiser
    stackings: Mapping[Runnable, Sequence[Stacking]] = attrs.Factory(dict)
    _signatures: dict[Hashable, tuple[Signature, list[Case]]] = attrs.field(
        init=False, factory=dict
    )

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
            carrying = Carrying(pairs, inputs, size_names, lambda: ({}, {}))
            return cls(carrying=carrying, accepted=inputs, outputs=outputs, source=source)
        template = source.template
        carrying = Carrying(pairs, inputs, size_names, partial(_port_shapes, source))
        accepted = template.inputs | template.optional_inputs
        course = cls(carrying=carrying, accepted=accepted, outputs=outputs, source=source)
        if not (is_large or carrying.growing):
            return course
        compiler = InPlaceCompiler(source.compiler, pairs)
        in_place = Specialiser(template, compiler)
        if source.shelf:
            in_place.shelf = source.shelf.section(("stream", list(pairs.items())))
            in_place.notes = compiler.stackings
        return attrs.evolve(course, source=in_place, stackings=compiler.stackings)

    @property
    def latest(self) -> Runnable | None:
        return self.source if isinstance(self.source, Program) else self.source.latest

    @cached_property
    def usual_outputs(self) -> list[str]:
        carried = set(self.carrying.pairs.values())
        return [name for name in self.outputs if name not in carried]

    def program(
        self,
        shapes: Mapping[str, Shape],
        stacks: Sequence[Stack],
        arrays: Mapping[str, Array],
        wanted: Sequence[str] | None,
    ) -> tuple[Runnable, Sizes]:
        """`shapes` has one cache for each stack. A model has dozens, and a step is short."""
        if isinstance(source := self.source, Program):
            return source, NO_SIZES
        if not stacks:
            shapes = {name: shapes[name] for name in self.accepted if name in shapes}
            return source.program(shapes, arrays, self._needed(wanted))
        key = (*shapes, *map(len, shapes.values()), *[x.names for x in stacks], *(wanted or ()))
        if (known := self._signatures.get(key)) is None:
            stand_ins = {name: stack.names[0] for stack in stacks for name in stack.names}
            found = ((name, shapes.get(stand_ins.get(name, name))) for name in self.accepted)
            ranks = tuple((name, len(shape)) for name, shape in found if shape is not None)
            cases = [Case(ranks, apart, self._needed(wanted)) for apart in (False, True)]
            known = self._signatures[key] = source.signature(ranks).abridged(stand_ins), cases
        signature, cases = known
        sizes, apart = signature.sizes_of(shapes)
        try:
            return source.find(cases[apart], sizes, arrays), sizes
        except GraphirError:
            with error_context(signature.describe(shapes)):
                raise

    def _needed(self, wanted: Sequence[str] | None) -> tuple[str, ...] | None:
        """The outputs to compute; None for all of them."""
        needed = {*(wanted or self.outputs), *self.carrying.pairs.values()}
        outputs = tuple(name for name in self.outputs if name in needed)
        return outputs if len(outputs) < len(self.outputs) else None


def _port_shapes(source: Specialiser) -> PortShapes:
    shapes: PortShapes | None = source.shelf.get(_PORT_SHAPES) if source.shelf else None
    if shapes is None:
        try:
            with collector_paused():
                shapes = _solved_shapes(source.template)
        except (GraphirError, ValuesNeeded):
            return {}, {}  # Some layer needs to know its sizes.
        finally:
            source.template.rest()
        if source.shelf:
            source.shelf.put(_PORT_SHAPES, shapes)
    return shapes


def _solved_shapes(template: Template) -> PortShapes:
    from graphir.graph.sizing import conditions_of

    ranks = {name: info.rank for name, info in template.inputs.items()}
    graph = template.graph_for(template.open_shapes(ranks), {}, {})
    solved = solution(conditions_of(graph))
    inputs, outputs = (
        {name: tuple(substituted(size, solved) for size in x.shape) for name, x in ports.items()}
        for ports in (graph.inputs, graph.outputs)
    )
    return inputs, outputs
