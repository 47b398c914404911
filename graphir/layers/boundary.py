"""Where tensors enter and leave a graph, or a memory."""

import attrs

from graphir.errors import ShapeError
from graphir.layers.base import Layer, Movement
from graphir.tensor import Array, Quantization, TensorInfo


@attrs.frozen(kw_only=True)
class Boundary(Layer):
    """A layer that the run time provides itself, so no backend runs it."""


@attrs.frozen(kw_only=True, eq=False)
class Input(Boundary):
    """A tensor that the caller feeds.

    With `initial` it is state instead: it starts from that value, and each later call finds
    in it what the call before left in the state Output of the same name.
    """

    name: str
    info: TensorInfo
    initial: Array | None = attrs.field(default=None, repr=False)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self) -> tuple[TensorInfo]:
        if None in self.info.shape:
            raise ShapeError(f"{self.name!r} is {self.info}; give each open size a name")
        if self.initial is not None:
            start = TensorInfo(self.initial.shape, self.initial.dtype)
            if (start.shape, start.dtype) != (self.info.shape, self.info.dtype):
                raise ShapeError(f"state {self.info} cannot start from {start}")
        return (self.info,)


@attrs.frozen(kw_only=True)
class Output(Boundary):
    """A tensor that the caller gets, or the next value of the state called `name`."""

    name: str
    is_state: bool = False

    def infer(self, x: TensorInfo) -> tuple[()]:
        return ()


@attrs.frozen(kw_only=True, eq=False)
class Constant(Boundary):
    """A tensor known before the run. `data` may be strided, and is never written to."""

    data: Array = attrs.field(repr=False)
    quantization: Quantization | None = None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self) -> tuple[TensorInfo]:
        return (TensorInfo(self.data.shape, self.data.dtype, self.quantization),)


@attrs.frozen(kw_only=True)
class Copy(Boundary, Movement):
    """Carries a tensor from one backend's memory to another's.

    `in_place` means that both memories import the same bytes, so none has to move.
    """

    in_place: bool = False

    @property
    def kind(self) -> str:
        return "Import" if self.in_place else "Copy"

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        return (x,)
