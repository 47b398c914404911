"""What a model runs, and its plainest kind: a graph compiled for one set of shapes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import attrs
import numpy as np

from graphir.backends import Handles, Step, TensorHandle, TensorHandleFactory, Workload
from graphir.errors import warn_caller
from graphir.runtime.buffers import CallerBuffer
from graphir.runtime.frame import Frame
from graphir.sizes import Sizes
from graphir.tensor import Array, TensorInfo

NO_SIZES: Sizes = MappingProxyType({})


@attrs.define(eq=False)
class Slot:
    """Where a tensor lives. With none of the last three set, it has memory of its own."""

    info: TensorInfo
    factory: TensorHandleFactory
    constant: TensorHandle | None = None
    offset: int | None = None
    """Its place in the factory's arena."""
    imported: object = None
    """Slots that hold the same object here import the same host bytes."""


@attrs.frozen
class Instruction:
    """A backend's step, with slots in place of the graph's values."""

    create: Callable[[Handles], Workload]
    inputs: list[Slot]
    outputs: list[Slot]
    scratch: Slot | None


@attrs.frozen(kw_only=True, eq=False)
class Runnable(ABC):
    """It takes the named inputs and then the states, and gives the outputs likewise."""

    input_names: list[str]
    output_names: list[str]
    initial_state: dict[str, Array]

    @abstractmethod
    def run(
        self,
        inputs: Sequence[Array | CallerBuffer],
        targets: Mapping[int, CallerBuffer] | None = None,
        sizes: Sizes = NO_SIZES,
    ) -> list[Any]:
        """The outputs: in the `targets` that are given by position, else in new arrays.

        All must have the right shapes and types. Without `targets`, inputs are arrays.
        """

    @property
    @abstractmethod
    def placement(self) -> dict[str, str]:
        """The backend of each layer."""

    @property
    def idle_bytes(self) -> int:
        """The working memory that it keeps between calls."""
        return 0

    def drop_idle_frames(self) -> None:  # noqa: B027 (not all keep any)
        """Frees that memory."""

    def output_infos(self, sizes: Sizes) -> dict[str, TensorInfo] | None:
        """None if only the run will tell."""
        return None


@attrs.frozen(kw_only=True, eq=False)
class Program(Runnable):
    """Immutable, so calls run side by side, each in a Frame of its own.

    `inputs` and `outputs` hold the named ones first, then the states.
    """

    instructions: list[Instruction]
    arenas: dict[TensorHandleFactory, int]
    inputs: list[Slot]
    outputs: list[Slot]
    backends: dict[str, str]
    """Each layer's, by the layer's name."""
    refusals: dict[str, dict[str, str]]
    may_overflow: bool = False
    """Whether float32 layers were moved to float16."""
    steps: Sequence[Step] = ()
    """One for each instruction, only under `Options.inspect`: they keep the graph alive."""
    idle: list[Frame] = attrs.field(init=False, factory=list)
    """The frames that no call is using."""

    def run(
        self,
        inputs: Sequence[Array | CallerBuffer],
        targets: Mapping[int, CallerBuffer] | None = None,
        sizes: Sizes = NO_SIZES,
    ) -> list[Any]:
        try:
            frame = self.idle.pop()
        except IndexError:
            frame = Frame(self)
        # A frame whose run fails may still point at the caller's arrays, so it is dropped.
        results = frame.run(inputs) if targets is None else frame.run_in_place(inputs, targets)
        self.idle.append(frame)
        if self.may_overflow:
            self._warn_of_overflow(results)
        return results

    @property
    def placement(self) -> dict[str, str]:
        return self.backends

    @property
    def idle_bytes(self) -> int:
        return sum(self.arenas.values())

    def drop_idle_frames(self) -> None:
        self.idle.clear()

    def output_infos(self, sizes: Sizes) -> dict[str, TensorInfo]:
        return {name: y.info for name, y in zip(self.output_names, self.outputs, strict=False)}

    def _warn_of_overflow(self, results: Sequence[Any]) -> None:
        for name, y in zip(self.output_names, results, strict=False):
            if isinstance(y, np.ndarray) and y.dtype.kind == "f" and not np.isfinite(y).all():
                warn_caller(
                    f"output {name!r} holds infinity or NaN, so a tensor may have passed "
                    "float16's 65,504; `graphir diff` finds it, and precision='float32' avoids it",
                    RuntimeWarning,
                )
