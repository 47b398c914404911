"""Which inputs a stream carries from step to step, and the shapes that they start in."""

from collections.abc import Callable, Mapping
from functools import cached_property

import attrs

from graphir.errors import InputError
from graphir.sizes import is_open, symbols_of
from graphir.tensor import Shape, TensorInfo

Pairs = Mapping[str, str | None]
"""For each carried input, the output that it becomes; None if it stays as it was set."""
PortShapes = tuple[dict[str, Shape], dict[str, Shape]]
"""The inputs' and the outputs', with one symbol for all sizes that must agree."""

_PAST, _PRESENT, _CROSS = "past_key_values.", "present.", ".encoder."


def checked_pairs(
    carry: object, inputs: Mapping[str, TensorInfo], outputs: Mapping[str, TensorInfo]
) -> dict[str, str | None]:
    if carry is None:
        names = {n: _PRESENT + n.removeprefix(_PAST) for n in inputs if n.startswith(_PAST)}
        carry = {name: output if output in outputs else None for name, output in names.items()}
    if not isinstance(carry, Mapping):
        raise InputError(f"carry is a dict from inputs to outputs, not a {type(carry).__name__}")
    for name, output in carry.items():
        if name not in inputs:
            raise InputError(f"there is no input {name!r} to carry; the model takes {list(inputs)}")
        if output is not None and (not isinstance(output, str) or output not in outputs):
            raise InputError(f"there is no output {output!r}; the model gives {list(outputs)}")
        if output is not None and outputs[output].dtype is not inputs[name].dtype:
            raise InputError(
                f"cannot carry output {output!r}, {outputs[output]}, to {name!r}, {inputs[name]}"
            )
    return {name: carry[name] for name in inputs if name in carry}


@attrs.frozen(slots=False)
class Carrying:
    pairs: Pairs
    inputs: Mapping[str, TensorInfo]
    size_names: Mapping[str, tuple[str | None, ...]]
    port_shapes: Callable[[], PortShapes]
    """It reads the model, so it is asked only where names do not tell enough."""

    @cached_property
    def growing(self) -> dict[str, int]:
        """For each input that gets longer from step to step, the axis."""
        axes = {name: self._growing_axis(name) for name in self.pairs}
        return {name: axis for name, axis in axes.items() if axis is not None}

    @cached_property
    def rewritten(self) -> list[str]:
        """The inputs of which a step may change all, so that there is no way back."""
        others = (name for name, output in self.pairs.items() if output and _CROSS not in name)
        return [name for name in others if name not in self.growing]

    @cached_property
    def fed_anew(self) -> set[str]:
        """The inputs that each step needs."""
        return self.inputs.keys() - self.pairs.keys()

    def lengths(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """Of the growing inputs among these."""
        return {n: shape[self.growing[n]] for n, shape in shapes.items() if n in self.growing}

    def first_shape(self, name: str, fed: Mapping[str, Shape]) -> Shape:
        """Empty along its growing axis. Other open sizes follow from the inputs that are fed."""
        if self.pairs[name] is None:
            raise InputError(
                f"missing input {name!r} ({self.inputs[name]}); "
                "feed it at the stream's first step, and the stream keeps it"
            )
        named = {
            size: number
            for other, shape in fed.items()
            for size, number in zip(self.size_names[other], shape, strict=False)
            if size is not None
        }

        def size_along(axis: int) -> int:
            if (size := self.inputs[name].shape[axis]) is not None:
                return size
            if axis == self.growing.get(name):
                return 0
            if (called := self.size_names[name][axis]) in named:
                return named[str(called)]
            return 0 if _CROSS in name and axis else self._needed_size(name, axis, fed)

        return tuple(map(size_along, range(self.inputs[name].rank)))

    def _growing_axis(self, name: str) -> int | None:
        info, output = self.inputs[name], self.pairs[name]
        axes = [axis for axis, size in enumerate(info.shape) if size is None]
        if output is None or _CROSS in name or not axes:
            return None
        if name.startswith(_PAST) and info.rank == 4 and 2 in axes:
            return 2
        before, after = self._shapes[0].get(name, ()), self._shapes[1].get(output, ())
        for axis in axes if len(before) == len(after) == info.rank else ():
            if before[axis] != after[axis] and symbols_of(before[axis]) & symbols_of(after[axis]):
                return axis
        return None

    def _needed_size(self, name: str, axis: int, fed: Mapping[str, Shape]) -> int:
        """What the layers ask of a size. If they do not tell, it is taken for the batch."""
        inputs = self._shapes[0]
        batch = next((shape[0] for shape in fed.values() if shape), 1)
        if name not in inputs:
            return batch
        size = inputs[name][axis]
        for other, shape in fed.items():
            for its, number in zip(inputs.get(other, ()), shape, strict=False):
                if is_open(size) and its == size:
                    return number
        return batch if is_open(size) else size

    @cached_property
    def _shapes(self) -> PortShapes:
        return self.port_shapes()
