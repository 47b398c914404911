"""Compiles a dynamic model for each signature that it is called with."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

from graphir.errors import error_context
from graphir.graph import Graph
from graphir.runtime.forking import fork_safe_lock
from graphir.runtime.program import Program
from graphir.template import Template, ValuesNeeded
from graphir.tensor import Array, Shape

_PROGRAMS_KEPT = 16
# Beside the latest, recent programs keep this much working memory. The rest allocate it anew.
_IDLE_BYTES = 8 << 20


class Specialiser:
    """A signature is the inputs' shapes, and the values of those that decide the graph."""

    def __init__(self, template: Template, build: Callable[[Graph], Program]) -> None:
        self.template = template
        self.deciding: frozenset[str] = frozenset()
        """The inputs whose values have been found to matter."""
        self._build = build
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()
        self._lock = fork_safe_lock()

    def program(self, shapes: Mapping[str, Shape], arrays: Mapping[str, Array]) -> Program:
        """Raises ValuesNeeded if the graph depends on an input that is not among `arrays`."""
        with self._lock:
            while True:
                values = {name: x for name, x in arrays.items() if name in self.deciding}
                key = tuple(shapes.items()), tuple((n, x.tobytes()) for n, x in values.items())
                if key in self._programs:
                    self._programs.move_to_end(key)
                    self._trim()
                    return self._programs[key]
                try:
                    with collector_paused():
                        self._programs[key] = self._compile(shapes, values)
                except ValuesNeeded as need:
                    self.deciding |= need.names
                    if not (need.names & arrays.keys()) - values.keys():
                        raise

    def _trim(self) -> None:
        if len(self._programs) > _PROGRAMS_KEPT:
            self._programs.popitem(last=False)
        held = 0
        for program in islice(reversed(self._programs.values()), 1, None):
            if (held := held + sum(program.arenas.values())) > _IDLE_BYTES:
                program.drop_idle_frames()

    def _compile(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Program:
        with naming_shapes(shapes):
            # The values become constants, which must not change with the caller's arrays.
            graph = self.template.specialise(shapes, {n: x.copy() for n, x in values.items()})
        return self._build(graph)


def naming_shapes(shapes: Mapping[str, Shape]) -> error_context:
    """Says which shapes a graph was being built for."""
    described = ", ".join(f"{name!r} of shape {shape}" for name, shape in shapes.items())
    return error_context(f"with input {described}" if described else "with no input")


@contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is garbage once it is compiled. Collected only then, it never grows old enough to
    call for a sweep of the whole process, which takes longer than compiling does."""
    # If another thread has paused it and is about to resume, pausing again would be for good.
    if was_on := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
            gc.collect(0)  # At once, since the graph holds the weights as the file had them.
