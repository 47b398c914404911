"""A model in stages, between which the run time reads sizes, takes branches and drives loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import attrs
import numpy as np

from graphir.errors import InputError, error_context
from graphir.limits import LARGEST_TENSOR_BYTES, MOST_STEPS_COLLECTED, check_tensor
from graphir.runtime.buffers import CallerBuffer
from graphir.runtime.program import NO_SIZES, Runnable
from graphir.sizes import Evaluation, Sizes
from graphir.tensor import Array, TensorInfo

Work: TypeAlias = Callable[[Sequence[Array], dict[str, int]], Sequence[Array]]
"""Makes new arrays of some others, and may give values to more sizes."""

Bindings: TypeAlias = Sequence[tuple[str, int, int]]
"""The name of each size that some tensors tell, with the tensor's position and the axis."""

# Sums and negations of sizes that are read must not overflow 64 bits.
_LARGEST_READ = 1 << 60


class Part(Protocol):
    """A graph that is compiled by itself: a body, or the layers between two stages."""

    def __call__(self, inputs: Sequence[Array], sizes: dict[str, int], /) -> Sequence[Array]: ...

    @property
    def latest(self) -> Runnable | None: ...


class Stage(NamedTuple):
    """Its inputs and outputs are positions among the routine's tensors."""

    work: Work
    inputs: Sequence[int]
    outputs: Sequence[int]
    frees: Sequence[int]


@attrs.frozen(kw_only=True, eq=False)
class Routine(Runnable):
    stages: Sequence[Stage]
    tensors: Sequence[Array | None]
    """A place for each: first the inputs and states, and the constants are in theirs."""
    results: Sequence[int]
    parts: Sequence[Part]

    @property
    def placement(self) -> dict[str, str]:
        programs = filter(None, (part.latest for part in self.parts))
        return {name: backend for each in programs for name, backend in each.placement.items()}

    def run(
        self,
        inputs: Sequence[Array | CallerBuffer],
        targets: Mapping[int, CallerBuffer] | None = None,
        sizes: Sizes = NO_SIZES,
    ) -> list[Any]:
        tensors: list[Any] = [x.handle.copy_out() if type(x) is CallerBuffer else x for x in inputs]
        tensors += self.tensors[len(tensors) :]
        held = [each for each in tensors if each is not None]
        known = dict(sizes)
        for work, sources, destinations, frees in self.stages:
            made = work([tensors[at] for at in sources], known)
            for at, array in zip(destinations, made, strict=True):
                tensors[at] = array
            for at in frees:
                tensors[at] = None
        # A loop of no steps gives back what it got, but the results are the caller's to keep.
        taken, results = set(map(id, held)), []
        for at in self.results:
            results.append(tensors[at].copy() if id(tensors[at]) in taken else tensors[at])
            taken.add(id(tensors[at]))
        for index, target in (targets or {}).items():
            if target.handle.info.shape != results[index].shape:
                raise InputError(
                    f"out[{self.output_names[index]!r}] has shape {target.handle.info.shape}, "
                    f"but the output has shape {results[index].shape}"
                )
        for index, target in (targets or {}).items():
            target.handle.copy_in(results[index])
            results[index] = target.owner
        return results


def read_sizes(names: Sequence[str | None], numbers: Array, sizes: dict[str, int]) -> None:
    for name, number in zip(names, numbers.ravel().tolist(), strict=True):
        if name is not None:
            sizes[name] = max(min(int(number), _LARGEST_READ), -_LARGEST_READ)


@attrs.frozen
class Reading:
    """Gives sizes the values of a tensor's elements."""

    names: Sequence[str | None]

    def __call__(self, inputs: Sequence[Array], sizes: dict[str, int]) -> Sequence[Array]:
        read_sizes(self.names, inputs[0], sizes)
        return ()


@attrs.frozen
class Seeding:
    generator: np.random.Generator

    def __call__(self, inputs: Sequence[Array], sizes: dict[str, int]) -> Sequence[Array]:
        return [np.array(self.generator.integers(2**64, dtype=np.uint64))]


@attrs.frozen
class Branch:
    then: Part
    otherwise: Part
    bindings: Bindings

    def __call__(self, inputs: Sequence[Array], sizes: dict[str, int]) -> Sequence[Array]:
        results = (self.then if inputs[0].item() else self.otherwise)(inputs[1:], sizes)
        _bind(self.bindings, results, sizes)
        return results


@attrs.frozen(kw_only=True)
class Loop:
    """Python sees each step, so Ctrl-C stops a loop that would never end."""

    name: str
    body: Part
    carried: int
    collected: Sequence[TensorInfo]
    padded: Sequence[int]
    empty_rows: Sequence[Evaluation]
    """The shape of a row of each collected tensor, if there are none."""
    bindings: Bindings

    def __call__(self, inputs: Sequence[Array], sizes: dict[str, int]) -> Sequence[Array]:
        limit, goes_on, step = inputs[0].item(), inputs[1].item(), 0
        carried, others = inputs[2 : 2 + self.carried], inputs[2 + self.carried :]
        growing = [each for each in self.bindings if each[1] < self.carried]
        rows: list[Sequence[Array]] = []
        while goes_on and step < limit:
            _bind(growing, carried, sizes)
            condition, *results = self.body([np.array(step, np.int64), *carried, *others], sizes)
            goes_on, carried, step = condition.item(), results[: self.carried], step + 1
            if self.collected:
                rows.append(results[self.carried :])
                self._check_room(step, rows[-1])
        with error_context(f"layer {self.name!r}"):
            results = [*carried, *(self._stacked(at, rows, sizes) for at in self._columns)]
        _bind(self.bindings, results, sizes)
        return results

    @property
    def _columns(self) -> range:
        return range(len(self.collected))

    def _check_room(self, steps: int, row: Sequence[Array]) -> None:
        if (
            steps > MOST_STEPS_COLLECTED
            or steps * max(y.nbytes for y in row) > LARGEST_TENSOR_BYTES
        ):
            raise InputError(
                f"layer {self.name!r} has collected {steps:,} steps, which is over the limit; "
                "check what should stop the loop"
            )

    def _stacked(self, at: int, rows: Sequence[Sequence[Array]], sizes: Sizes) -> Array:
        if not rows:
            return np.empty((0, *self.empty_rows[at](sizes)), self.collected[at].dtype.numpy)
        if len(shapes := {row[at].shape for row in rows}) == 1:
            return np.stack([row[at] for row in rows])
        if at not in self.padded:
            raise InputError(f"its steps give tensors of shapes {sorted(shapes)[:2]} to collect")
        info = self.collected[at].with_shape((len(rows), *map(max, *shapes)))
        check_tensor(info)
        stacked = np.zeros(info.shape, info.dtype.numpy)
        for step, row in enumerate(rows):
            stacked[step][tuple(map(slice, row[at].shape))] = row[at]
        return stacked


def _bind(bindings: Bindings, tensors: Sequence[Array], sizes: dict[str, int]) -> None:
    for name, position, axis in bindings:
        sizes[name] = tensors[position].shape[axis]
