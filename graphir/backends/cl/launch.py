"""One run of one kernel, described without a device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from graphir.backends.cl.syntax import stored_type
from graphir.kernel.views import View
from graphir.tensor import Shape

MOST_ELEMENTS = 2**31 - 2**16
"""Kernels count in an int, and a last work-group may reach a little past the end."""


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
    """Work-items along one axis: a multiple of `local_size`. It may be open, and then 0."""
    local_size: Shape
    sizes: Shape = ()
    """The open sizes that the body reads, as `places.sizes`."""
    helpers: tuple[str, ...] = ()
    """Definitions that the body uses. A program holds each text once."""
    fault: str | None = None
    """What the InputError says if the body runs `RAISE_FAULT`."""
    needs_float64: bool = False
    is_copy: bool = False
    """Whether it only copies one view to another, and so is left out where they coincide."""

    @property
    def views(self) -> list[View]:
        """In the order of `places.bytes`, which says where in its buffer each starts."""
        return [*self.writes.values(), *self.reads.values()]

    def map(self, move: Callable[[View], View]) -> Launch:
        """The same code on other places, which must be aligned as these are."""
        fields = {field.name: getattr(self, field.name) for field in attrs.fields(Launch)}
        for views in ("reads", "writes"):
            fields[views] = {name: move(view) for name, view in fields[views].items()}
        return Launch(**fields)

    def source(self, symbol: str, buffers: Sequence[int]) -> str:
        """`buffers` says which of the first parameters each view lies in. `places` comes next."""
        names = [*self.writes, *self.reads]
        written = set(buffers[: len(self.writes)])
        restrict = "restrict" if self._is_apart else ""
        parameters = [
            f"global {'' if at in written else 'const '}char* {restrict} base{at}"
            for at in range(max(buffers) + 1)
        ]
        pointers = []
        for at, (name, view, buffer) in enumerate(zip(names, self.views, buffers, strict=True)):
            pointer = f"global {'' if name in self.writes else 'const '}{stored_type(view.dtype)}*"
            pointers.append(f"{pointer} {name} = ({pointer})(base{buffer} + places.bytes[{at}]);")
        # Each argument adds to the time that enqueueing takes, so these are one.
        parameters.append(f"struct {symbol}_places places")
        if self.fault is not None:
            parameters.append("global int* fault_word, int fault_number")
        sizes = f" long sizes[{len(self.sizes)}];" if self.sizes else ""
        group = ", ".join(map(str, (*self.local_size, 1, 1)[:3]))
        return "\n".join(
            [
                f"struct {symbol}_places {{ long bytes[{len(names)}];{sizes} }};",
                f"kernel __attribute__((reqd_work_group_size({group})))",
                f"void {symbol}({', '.join(parameters)}) {{",
                *pointers,
                self.body,
                "}",
            ]
        )

    @property
    def _is_apart(self) -> bool:
        """Whether nothing that it writes is also reached through another view."""
        buffers = [view.buffer for view in self.views]
        return all(buffers.count(view.buffer) == 1 for view in self.writes.values())
