"""A model whose graph depends on its inputs' shapes, or on some inputs' values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import attrs

from graphir.sizes import Sizes, symbol
from graphir.tensor import Array, Shape, TensorInfo

if TYPE_CHECKING:
    from graphir.graph import Graph


class ValuesNeeded(Exception):  # noqa: N818 (a request, not a fault)
    """Raised by `Template.specialise` to be called again with the values of these inputs."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)
        super().__init__(sorted(self.names))


@runtime_checkable
class HasTemplate(Protocol):
    """A model in some other form: a file, or one that is built through NNAPI's calls."""

    def template(self) -> Template: ...


@attrs.define(kw_only=True, eq=False)
class Template(ABC):
    """What a frontend makes of a file: its interface, and a way to build graphs from it."""

    inputs: dict[str, TensorInfo]
    """The inputs that must be fed, with None for each open size."""
    outputs: dict[str, TensorInfo]
    """As far as the file tells, with None for each size that it leaves open."""
    optional_inputs: dict[str, TensorInfo] = attrs.Factory(dict)
    """Inputs that have a default. They are constants unless they are fed."""
    stored_shapes: dict[str, Shape] = attrs.Factory(dict)
    """Shapes that the file suggests for inputs with open sizes."""
    metadata: dict[str, str] = attrs.Factory(dict)
    """The notes that the file's author left in it."""
    signatures: tuple[str, ...] = ()
    """The names of the entry points that the file offers."""
    size_names: dict[str, tuple[str | None, ...]] = attrs.Factory(dict)
    """What the file calls the sizes of some inputs and outputs."""
    open_sizes: frozenset[str] = frozenset()
    """The names of the symbols, if its graph has them already."""
    takes_symbols: bool = False
    """Whether `specialise` takes shapes with open sizes."""
    takes_values: bool = True
    """Whether `specialise` can learn more from an input's values."""
    origin: HasTemplate | None = None
    """The file that this was read from, which stands in for it in a pickle."""

    @abstractmethod
    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        """A graph with an Input for each name in `shapes`, in that order.

        `shapes` has every required input, and the optional ones that are fed. An input that is
        in `values` too keeps its Input node, but the graph computes with the constant.
        """

    def graph_for(
        self, shapes: Mapping[str, Shape], sizes: Sizes, values: Mapping[str, Array]
    ) -> Graph:
        """`specialise`, for shapes that came of putting `sizes` for some symbols."""
        return self.specialise(shapes, values)

    def rest(self) -> None:  # noqa: B027 (most have nothing to free)
        """Frees what only `specialise` needs, if that can get it back."""

    def open_shapes(self, ranks: Mapping[str, int], apart: bool = False) -> dict[str, Shape]:
        """The shapes of the inputs in `ranks`, with a symbol for each open size.

        Sizes of one name get one symbol, unless they are to be `apart`.
        """
        declared, shapes, taken = self.inputs | self.optional_inputs, {}, set()
        for name, rank in ranks.items():
            sizes, names = declared[name].shape, self.size_names.get(name, ())
            shape: list[Any] = list(sizes) if len(sizes) == rank else [None] * rank
            for axis in (axis for axis, size in enumerate(shape) if size is None):
                given = names[axis] if len(names) == rank else None
                is_free = given and not (apart and given in taken)
                shape[axis] = symbol(given if given and is_free else f"{name}.{axis}")
                taken.add(given)
            shapes[name] = tuple(shape)
        return shapes

    def where_inputs_meet(self, first: str, second: str) -> str:
        """The end of a message on sizes that differ: which layer minds."""
        return ""

    @property
    def is_static(self) -> bool:
        """Whether there is only one signature: no open size and no optional input."""
        return not self.optional_inputs and all(info.is_static for info in self.inputs.values())

    @property
    def input_order(self) -> list[str]:
        """The inputs that positional arguments go to."""
        return [*self.inputs, *self.optional_inputs]

    def usual_shapes(self) -> dict[str, Shape]:
        """Shapes for the inputs that need no guess: static, stored, or open in the batch alone."""
        shapes = {}
        for name, info in self.inputs.items():
            if name in self.stored_shapes:
                shapes[name] = self.stored_shapes[name]
            elif info.is_static:
                shapes[name] = info.shape
            elif info.rank > 1 and None not in info.shape[1:]:
                shapes[name] = (1, *info.shape[1:])
        return shapes
