"""What a backend offers if its code can run outside Python."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import attrs

from graphir.backends.base import Backend
from graphir.graph import Graph


@attrs.frozen
class ObjectCode:
    """An object file that defines two C functions, with the sizes of their memories.

    `int NAME_run(arena, [state,] inputs..., outputs...)` returns 0, or the number of a fault.
    `void NAME_reset(state)` is there if the model has state.
    """

    content: bytes = attrs.field(repr=False)
    target: str
    arena_bytes: int
    state_offsets: Sequence[int]
    state_bytes: int
    faults: Sequence[str]


class Exporter(Backend):
    """A backend that keeps the one partition that it compiles, instead of running it."""

    @abstractmethod
    def object_code(self, graph: Graph, name: str) -> ObjectCode: ...


@runtime_checkable
class CanExport(Protocol):
    def _exporter(self, target: str | None) -> Exporter: ...
