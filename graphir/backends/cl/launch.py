"""One run of one kernel, described without a device."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import attrs

from graphir.backends.cl.syntax import stored_type
from graphir.kernel.views import View
from graphir.tensor import Shape


@attrs.frozen(kw_only=True, eq=False)
class Launch:
    """`body` is the OpenCL C between a kernel's braces. Launches of equal text share their code.

    In it, each key of `reads` and `writes` is a global pointer to the first element of that
    view; its strides are the body's business. A view's buffer starts at a multiple of 64 bytes.
    `View.of(array)` is a constant, uploaded once, and `View.new(shape)` is room in the arena
    from the first launch that names it to the last.
    """

    name: str
    """A word for profilers, such as `conv`."""
    body: str
    reads: Mapping[str, View]
    writes: Mapping[str, View]
    global_size: Shape
    """Work-items along each of up to three axes: a multiple of `local_size`."""
    local_size: Shape
    helpers: tuple[str, ...] = ()
    """Definitions that the body uses. A program holds each text once."""
    fault: str | None = None
    """What the InputError says if the body runs `RAISE_FAULT`."""

    @property
    def views(self) -> list[View]:
        """In the order of the parameters, where each is a buffer. Their offsets come next."""
        return [*self.writes.values(), *self.reads.values()]

    def map(self, move: Callable[[View], View]) -> Launch:
        """The same code on other places, which must be aligned as these are."""
        fields = {field.name: getattr(self, field.name) for field in attrs.fields(Launch)}
        for views in ("reads", "writes"):
            fields[views] = {name: move(view) for name, view in fields[views].items()}
        return Launch(**fields)

    def source(self, symbol: str) -> str:
        written = {view.buffer for view in self.writes.values()}
        buffers = [view.buffer for view in self.views]
        parameters, pointers = [], []
        for at, (name, view) in enumerate({**self.writes, **self.reads}.items()):
            space = "global" if name in self.writes else "global const"
            restrict = (
                "" if view.buffer in written and buffers.count(view.buffer) > 1 else "restrict"
            )
            parameters.append(f"{space} char* {restrict} {name}_base")
            pointer = f"{space} {stored_type(view.dtype)}*"
            pointers.append(f"{pointer} {name} = ({pointer})({name}_base + offsets.bytes[{at}]);")
        # Each argument adds to the time that enqueueing takes, so these are one.
        parameters.append(f"struct {symbol}_offsets offsets")
        if self.fault is not None:
            parameters.append("global int* fault_word, int fault_number")
        group = ", ".join(map(str, (*self.local_size, 1, 1)[:3]))
        return "\n".join(
            [
                f"struct {symbol}_offsets {{ ulong bytes[{len(buffers)}]; }};",
                f"kernel __attribute__((reqd_work_group_size({group})))",
                f"void {symbol}({', '.join(parameters)}) {{",
                *pointers,
                self.body,
                "}",
            ]
        )
