"""Watches what a backend's workloads do to memory.

Before each real run, a step is rehearsed twice in arenas of its own, where sentinels lie between
the tensors and every byte that is not an input is poison. The poison differs between the two,
and the second runs on replaced handles. All three runs must give the same bits.
"""

import copy
from collections.abc import Sequence
from functools import lru_cache, partial

import attrs
import numpy as np

from graphir.backends import (
    HOST_MEMORY,
    Backend,
    Handles,
    Options,
    Partition,
    Step,
    TensorHandleFactory,
    Workload,
)
from graphir.graph.sizing import with_sizes
from graphir.sizes import Sizes, substituted
from graphir.tensor import Array, DType, TensorInfo

_SENTINEL_BYTES = 256
# As floats of any width, the first is NaN and the second is huge, so it wins every maximum.
_POISONS = (0xFF, 0x7B)


def guarded(backend: Backend) -> Backend:
    """The same backend, whose workloads raise an AssertionError if they break the contract."""

    def compile_guarded(partition: Partition, options: Options) -> list[Step]:
        memory = backend.handle_factories()[0]
        steps = backend.compile(partition, options)
        return [attrs.evolve(step, create=partial(_watched, step, memory)) for step in steps]

    twin = copy.copy(backend)
    vars(twin)["compile"] = compile_guarded
    return twin


def _watched(step: Step, memory: TensorHandleFactory, real: Handles) -> Workload:
    perform = step.create(real)

    @lru_cache(maxsize=1)
    def watched_at(*sizes: tuple[str, int]) -> Workload:
        return _rehearsed(step, memory, dict(sizes), real, perform)

    return lambda: watched_at(*real.sizes.items())()


def _rehearsed(
    step: Step, memory: TensorHandleFactory, sizes: Sizes, real: Handles, perform: Workload
) -> Workload:
    home = _Arena(step, memory, sizes, _POISONS[0], is_skewed=False)
    # A caller's array is aligned to its elements only, and host memory takes it as it is.
    away = _Arena(step, memory, sizes, _POISONS[1], is_skewed=memory is HOST_MEMORY)
    constants = [value.constant for value in step.inputs]
    home.fill(constants)
    handles = Handles(list(home.inputs), list(home.outputs), home.scratch, sizes=sizes)
    rehearse = step.create(handles)

    def rehearsal(arena: _Arena, inputs: Sequence[Array]) -> list[Array]:
        home.fill(constants)
        arena.fill(inputs)
        handles.outputs[:] = arena.outputs
        for slot, data in enumerate(constants):
            handles.inputs[slot] = (arena if data is None else home).inputs[slot]
        rehearse()
        home.check(is_replaced=arena is away)
        if arena is away:
            away.check(is_replaced=False)
        return [handle.copy_out() for handle in arena.outputs]

    def run() -> None:
        inputs = [handle.copy_out() for handle in real.inputs]
        first, second = rehearsal(home, inputs), rehearsal(away, inputs)
        perform()
        for value, a, b, handle in zip(step.outputs, first, second, real.outputs, strict=True):
            _check_repeats(value.name, a, b, handle.copy_out())

    return run


def _check_repeats(name: str, first: Array, second: Array, real: Array) -> None:
    if first.tobytes() == second.tobytes() == real.tobytes():
        return
    a, b = (_bytes_of(x).reshape(-1, x.itemsize) for x in (first, second))
    if (unwritten := ((a == _POISONS[0]) & (b == _POISONS[1])).all(axis=1)).any():
        place = list(map(int, np.unravel_index(unwritten.argmax(), first.shape)))
        raise AssertionError(
            f"the workload left {unwritten.sum()} of the {first.size} elements of {name!r} "
            f"unwritten, the first at {place}"
        )
    raise AssertionError(
        f"{name!r} differs between runs on the same inputs: the workload reads memory that it "
        "has not written, reads outside a tensor, keeps using a replaced input handle, or is "
        "not deterministic"
    )


@attrs.frozen
class _Region:
    title: str
    info: TensorInfo
    start: int

    @property
    def bytes(self) -> slice:
        return slice(self.start, self.start + self.info.nbytes)


class _Arena:
    """One allocation with a step's inputs, outputs and scratch, and sentinels around each."""

    def __init__(
        self, step: Step, memory: TensorHandleFactory, sizes: Sizes, poison: int, is_skewed: bool
    ) -> None:
        self._poison, self._size, self._alignment = poison, _SENTINEL_BYTES, memory.alignment
        self._inputs, self._outputs = (
            [self._add(f"{role} {x.name!r}", with_sizes(x.info, sizes), is_skewed) for x in values]
            for role, values in (("input", step.inputs), ("output", step.outputs))
        )
        scratch = TensorInfo((substituted(step.scratch_bytes, sizes),), DType.UINT8)
        self._scratch = self._add("scratch", scratch, False)
        self._whole = whole = memory.allocate(TensorInfo((self._size,), DType.UINT8))
        self._image = np.empty(self._size, np.uint8)
        self.inputs = [whole.sub_tensor(region.start, region.info) for region in self._inputs]
        self.outputs = [whole.sub_tensor(region.start, region.info) for region in self._outputs]
        self.scratch = None
        if step.scratch_bytes:
            self.scratch = whole.sub_tensor(self._scratch.start, self._scratch.info)

    def fill(self, inputs: Sequence[Array | None]) -> None:
        """Poisons everything, and then puts in the inputs that are not None."""
        self._image[:] = self._poison
        for region, data in zip(self._inputs, inputs, strict=True):
            if data is not None:
                self._image[region.bytes] = _bytes_of(data)
        self._whole.copy_in(self._image)

    def check(self, is_replaced: bool) -> None:
        """Nothing may have changed but the scratch and, if they are in use, the outputs."""
        changed = self._whole.copy_out() != self._image
        changed[self._scratch.bytes] = False
        for region in [] if is_replaced else self._outputs:
            changed[region.bytes] = False
        if changed.any():
            raise AssertionError(f"the workload wrote {self._place_of(int(changed.argmax()))}")

    def _add(self, title: str, info: TensorInfo, is_skewed: bool) -> _Region:
        start = -(-self._size // self._alignment) * self._alignment
        region = _Region(title, info, start + is_skewed * info.dtype.itemsize)
        self._size = region.bytes.stop + _SENTINEL_BYTES
        return region

    def _place_of(self, offset: int) -> str:
        region = min(
            [*self._inputs, *self._outputs, self._scratch],
            key=lambda each: max(each.start - offset, offset + 1 - each.bytes.stop),
        )
        if offset < region.start:
            return f"before the start of its {region.title}"
        if offset >= region.bytes.stop:
            return f"past the end of its {region.title}"
        if region in self._outputs:
            return f"to a stale handle of its {region.title}; look handles up on each run"
        return f"to its {region.title}"


def _bytes_of(data: Array) -> Array:
    return np.frombuffer(data.tobytes(), np.uint8)
