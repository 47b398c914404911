"""Gives the open sizes of a model's inputs their symbols, and finds their values in a call."""

import copy
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Self

from graphir.errors import SizeError
from graphir.graph.template import Template
from graphir.sizes import Evaluation, as_symbol, is_open, symbols_of
from graphir.tensor import Shape


class Signature:
    """For calls that feed these inputs, with these ranks.

    Sizes that a file names alike are one symbol. Files do misname sizes, so a call in which they
    differ is `apart`: there each has its own, and only the layers say which must agree.
    """

    def __init__(self, template: Template, ranks: Mapping[str, int]) -> None:
        self._template = template
        self._shapes = [template.open_shapes(ranks, apart) for apart in (False, True)]
        self._axes = [
            [
                (name, axis, symbol.name)
                for name, shape in shapes.items()
                for axis, symbol in enumerate(map(as_symbol, shape))
                if symbol
            ]
            for shapes in self._shapes
        ]
        self._derived = [
            (name, axis, size)
            for name, shape in self._shapes[0].items()
            for axis, size in enumerate(shape)
            if is_open(size) and not as_symbol(size)
        ]
        self._evaluate = Evaluation([size for _, _, size in self._derived])

    def abridged(self, stand_ins: Mapping[str, str]) -> Self:
        """For calls that leave out the shapes of some inputs, each of which is another's."""
        short = copy.copy(self)
        short._axes = [
            list(dict.fromkeys((stand_ins.get(n, n), axis, size) for n, axis, size in axes))
            for axes in self._axes
        ]
        short._derived = [(stand_ins.get(n, n), axis, size) for n, axis, size in self._derived]
        return short

    def shapes(self, apart: bool) -> dict[str, Shape]:
        return self._shapes[apart]

    def names(self, apart: bool) -> frozenset[str]:
        sizes = (size for shape in self._shapes[apart].values() for size in shape)
        return self._template.open_sizes | {each.name for each in symbols_of(*sizes)}

    def sizes_of(self, shapes: Mapping[str, Shape]) -> tuple[dict[str, int], bool]:
        """The value of each symbol, and whether the call is `apart`."""
        for apart in (False, True):
            sizes: dict[str, int] = {}
            for name, axis, symbol in self._axes[apart]:
                if sizes.setdefault(symbol, shapes[name][axis]) != shapes[name][axis]:
                    break
            else:
                if self._derived:
                    self._check_derived(shapes, sizes)
                return sizes, apart
        first = next(other for other, _, its in self._axes[True] if its == symbol)
        raise SizeError(
            f"input {name!r} has shape {shapes[name]}, but its size {symbol!r} (axis {axis}) is "
            f"{sizes[symbol]} in input {first!r}{self._template.where_inputs_meet(first, name)}"
        )

    def quick_reader(self) -> Callable[[Sequence[Shape]], dict[str, int] | None] | None:
        """Like `sizes_of`, for shapes in order, but with None for any that do not plainly fit."""
        if self._derived:
            return None
        shapes = self._shapes[False].values()
        ranks, flat = list(map(len, shapes)), [size for shape in shapes for size in shape]
        firsts = {symbol.name: flat.index(size) for size in flat if (symbol := as_symbol(size))}
        # Where each axis finds the number that it must have: in the call, or among those known.
        sources = [flat.index(n) if is_open(n) else len(flat) + at for at, n in enumerate(flat)]
        names, positions = list(firsts), list(firsts.values())

        def read(shapes: Sequence[Shape]) -> dict[str, int] | None:
            given = [*chain.from_iterable(shapes)]
            if [*map(len, shapes)] != ranks or [*map((given + flat).__getitem__, sources)] != given:
                return None
            return dict(zip(names, map(given.__getitem__, positions), strict=True))

        return read

    def describe(self, shapes: Mapping[str, Shape]) -> str:
        """Says which shapes a graph was being built for, with the names of their sizes."""
        described = []
        for name, shape in shapes.items():
            pairs = zip(self._shapes[False][name], shape, strict=True)
            named = ", ".join(f"{size} = {value}" for size, value in pairs if is_open(size))
            described.append(f"{name!r} of shape {shape}" + f" ({named})" * bool(named))
        return f"with input {', '.join(described)}" if described else "with no input"

    def _check_derived(self, shapes: Mapping[str, Shape], sizes: dict[str, int]) -> None:
        for (name, axis, size), value in zip(self._derived, self._evaluate(sizes), strict=True):
            if shapes[name][axis] != value:
                raise SizeError(
                    f"{self.describe(shapes)}: axis {axis} of input {name!r} must be {size}, "
                    f"which is {value}{self._template.where_inputs_meet(name, name)}"
                )
