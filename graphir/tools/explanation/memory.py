"""Reads the memory plan out of a compiled model."""

from collections import defaultdict

import attrs

from graphir.backends import TensorHandleFactory
from graphir.display.text import counted, memory
from graphir.runtime.program import Slot
from graphir.tools.compiled import nodes_of
from graphir.tools.parts import Piece

SCRATCH = "(scratch)"
"""Stands for what a step needs beside its tensors, such as each thread's bands of rows."""


@attrs.frozen
class PlacedTensor:
    """Bytes of an arena that are in use from one layer to another, both included."""

    name: str
    offset: int
    size: int
    first_layer: str
    last_layer: str


@attrs.frozen
class Arena:
    """One memory's share of what a call uses, beside its inputs, outputs and weights."""

    memory: str
    size: int
    tensors: list[PlacedTensor]

    @property
    def summary(self) -> str:
        total = memory(sum(tensor.size for tensor in self.tensors))
        return (
            f"An arena of {memory(self.size)} in {self.memory} memory holds "
            f"{counted(len(self.tensors), 'tensor')} of {total} in all."
        )


def arenas(piece: Piece) -> list[Arena]:
    """At the sizes of its first run."""
    shared: dict[Slot, PlacedTensor] = {}
    placed: dict[TensorHandleFactory, list[PlacedTensor]] = defaultdict(list)
    turns = {name: turn for turn, name in enumerate(piece.names)}
    for step, instruction in zip(piece.program.steps, piece.program.instructions, strict=True):
        if not (names := sorted((node.name for node in nodes_of(step)), key=turns.__getitem__)):
            continue
        first, last = names[0], names[-1]
        slots = (*instruction.inputs, *instruction.outputs)
        for value, slot in zip((*step.inputs, *step.outputs), slots, strict=True):
            if slot.offset is not None:
                new = PlacedTensor(value.name, slot.offset, value.info.nbytes, first, last)
                shared[slot] = attrs.evolve(shared.get(slot, new), last_layer=last)
        if (scratch := instruction.scratch) is None or scratch.offset is None:
            continue
        regions = step.inspection.regions if step.inspection else ()
        placed[scratch.factory] += [
            PlacedTensor(x.layer, scratch.offset + x.offset, x.size, x.layer, x.last_layer)
            for x in regions
        ]
        end = max((piece.at_sizes(x.offset + x.size) for x in regions), default=0)
        if (rest := piece.at_sizes(step.scratch_bytes) - end) > 0:
            placed[scratch.factory].append(
                PlacedTensor(SCRATCH, scratch.offset + end, rest, first, last)
            )
    for slot, tensor in shared.items():
        placed[slot.factory].append(tensor)
    return [
        Arena(
            factory.name,
            piece.at_sizes(size),
            [
                _settled(x, piece)
                for x in sorted(placed[factory], key=lambda x: turns[x.first_layer])
            ],
        )
        for factory, size in piece.program.arenas.items()
        if piece.at_sizes(size)
    ]


def _settled(x: PlacedTensor, piece: Piece) -> PlacedTensor:
    offset, size = piece.at_sizes((x.offset, x.size))
    return PlacedTensor(x.name, offset, size, piece.names[x.first_layer], piece.names[x.last_layer])
