"""What a stream has kept. It never changes, so a step takes effect all at once or not at all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from graphir.backends import HOST_MEMORY, TensorHandle, TensorHandleFactory
from graphir.runtime.buffers import CallerBuffer
from graphir.runtime.program import Program, Runnable
from graphir.runtime.streams.stacking import Stacking
from graphir.sizes.multiples import round_up
from graphir.tensor import Array, Shape, TensorInfo

_ROWS_AT_A_TIME = 64


@attrs.frozen(eq=False)
class Stack:
    """Caches of one shape in a backend's memory. Only the rows beyond `shape` may be written."""

    names: tuple[str, ...]
    axis: int
    shape: Shape
    """Of one cache, as far as it is filled."""
    buffer: CallerBuffer

    @staticmethod
    def of(
        caches: Mapping[str, Array], axis: int, capacity: int, factory: TensorHandleFactory
    ) -> Stack:
        first = next(iter(caches.values()))
        shape = (len(caches), *_with_size(first.shape, axis, capacity))
        handle = factory.allocate(TensorInfo(shape, first.dtype))
        with handle.map() as whole:
            for room, cache in zip(whole, caches.values(), strict=True):
                filled, spare = np.split(room, [first.shape[axis]], axis)
                filled[...], spare[...] = cache, 0
        owner = whole if factory is HOST_MEMORY else handle
        return Stack(tuple(caches), axis, first.shape, CallerBuffer(owner, factory, handle))

    @property
    def handle(self) -> TensorHandle:
        return self.buffer.handle

    @property
    def capacity(self) -> int:
        return self.handle.info.shape[1 + self.axis]

    def with_length(self, length: int) -> Stack:
        return Stack(self.names, self.axis, _with_size(self.shape, self.axis, length), self.buffer)

    def caches(self) -> dict[str, Array]:
        """They may be views."""
        whole = self.buffer.owner if self.buffer.factory is HOST_MEMORY else self.handle.copy_out()
        filled = whole[(slice(None), *map(slice, self.shape))]
        return dict(zip(self.names, filled, strict=True))

    def copy(self) -> Stack:
        return Stack.of(self.caches(), self.axis, self.capacity, self.buffer.factory)


@attrs.frozen(eq=False)
class Memory:
    arrays: Mapping[str, Array] = attrs.Factory(dict)
    """The carried inputs that are in no stack. Nothing writes to them."""
    stacks: Sequence[Stack] = ()

    def shapes(self) -> dict[str, Shape]:
        """Of a stack, the first cache stands for all."""
        shapes = {name: x.shape for name, x in self.arrays.items()}
        return shapes | {stack.names[0]: stack.shape for stack in self.stacks}

    def names(self) -> set[str]:
        return set(self.arrays).union(*(stack.names for stack in self.stacks))

    def everything(self) -> dict[str, Array]:
        return {**self.arrays, **{n: x for stack in self.stacks for n, x in stack.caches().items()}}

    def with_arrays(self, arrays: Mapping[str, Array]) -> Memory:
        """A stack that loses a cache is taken apart."""
        stacks = [stack for stack in self.stacks if arrays.keys().isdisjoint(stack.names)]
        broken = Memory(self.arrays, [each for each in self.stacks if each not in stacks])
        return Memory({**broken.everything(), **arrays}, stacks)

    def arranged(
        self, stackings: Sequence[Stacking], lengths: Sequence[int], program: Runnable
    ) -> Memory:
        """As a program takes it, with room for those lengths. Mostly it is so already."""
        is_alike = len(self.stacks) == len(stackings)
        if is_alike and all(map(_serves, self.stacks, stackings, lengths)):
            return self
        arrays, stacks = self.everything(), []
        for stacking, length in zip(stackings, lengths, strict=True):
            caches = {name: arrays.pop(name) for name in stacking.names}
            stack = next((each for each in self.stacks if each.names == stacking.names), None)
            if stack is None or not _serves(stack, stacking, length):
                roomy = max(
                    round_up(length + 1, _ROWS_AT_A_TIME), 2 * stack.capacity if stack else 0
                )
                capacity = length + 1 if stacking.capacity is None else roomy
                assert isinstance(program, Program)
                slot = program.inputs[program.input_names.index(stacking.port)]
                stack = Stack.of(caches, stacking.axis, capacity, slot.factory)
            stacks.append(stack)
        return Memory(arrays, stacks)

    def truncated(self, axes: Mapping[str, int], length: int) -> Memory:
        arrays = {
            name: x[(*[slice(None)] * axes[name], slice(length))] if name in axes else x
            for name, x in self.arrays.items()
        }
        stacks = [s.with_length(length) if s.names[0] in axes else s for s in self.stacks]
        return Memory(arrays, stacks)

    def copy(self) -> Memory:
        return Memory(self.arrays, [stack.copy() for stack in self.stacks])


def _serves(stack: Stack, stacking: Stacking, length: int) -> bool:
    """One row is always spare, for a bad index to write to."""
    is_roomy = stack.capacity > length if stacking.capacity else stack.capacity == length + 1
    return is_roomy and stack.names == stacking.names and stack.axis == stacking.axis


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
