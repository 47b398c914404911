"""Layers that the run time drives: branches, loops, and the source of random numbers.

A body is a graph of its own. It gets all the tensors that it needs as inputs, by position, and
shares the open sizes of the graph around it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import attrs

from graphir.errors import ShapeError
from graphir.layers.boundary import Boundary
from graphir.layers.sizing import Sizing
from graphir.layers.wiring import Circuit
from graphir.sizes import same_shape
from graphir.tensor import DType, Shape, TensorInfo

Body = TypeVar("Body", bound=Circuit[Any])


@attrs.frozen(kw_only=True, eq=False)
class Control(Sizing, Generic[Body]):
    """Its outputs have `shapes`, with one of the `new_sizes` wherever only a run can tell."""

    shapes: tuple[Shape, ...] = attrs.field(repr=False)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def bodies(self) -> dict[str, Body]:
        """By the names of their fields."""
        raise NotImplementedError

    def _results(self, like: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        if len(like) != len(self.shapes):
            raise ShapeError(f"has {len(self.shapes)} shapes for {len(like)} results")
        return tuple(x.with_shape(shape) for x, shape in zip(like, self.shapes, strict=True))

    def _check_fit(self, what: str, given: Sequence[TensorInfo], to: Sequence[TensorInfo]) -> None:
        """Where `to` has a new size, any will do."""
        if len(given) != len(to):
            raise ShapeError(f"{what} are {len(given)} tensors, where {len(to)} are needed")
        for x, y in zip(given, to, strict=True):
            pairs = zip(x.shape, y.shape, strict=False)
            shape = [theirs if theirs in self.new_sizes else own for own, theirs in pairs]
            is_alike = (x.rank, x.dtype, x.quantization) == (y.rank, y.dtype, y.quantization)
            if not (is_alike and same_shape(shape, y.shape)):
                raise ShapeError(f"one of {what} is {x}, where {y} is needed")


@attrs.frozen(kw_only=True, eq=False)
class If(Control[Body]):
    """The outputs of one of two bodies, by its first input, which is one bool.

    Both bodies take its other inputs.
    """

    then: Body = attrs.field(repr=False)
    otherwise: Body = attrs.field(repr=False)

    @property
    def bodies(self) -> dict[str, Body]:
        return {"then": self.then, "otherwise": self.otherwise}

    def infer(self, condition: TensorInfo, *others: TensorInfo) -> tuple[TensorInfo, ...]:
        _check_one("the condition", condition, DType.BOOL)
        results = self._results(_ports(self.then)[1])
        for inputs, outputs in map(_ports, self.bodies.values()):
            self._check_fit("the inputs", others, inputs)
            self._check_fit("a branch's results", outputs, results)
        return results


@attrs.frozen(kw_only=True, eq=False)
class While(Control[Body]):
    """Runs `body` as long as a condition holds, but no more often than a limit.

    It takes the limit (one int64), the first condition (one bool), the `carried` tensors and then
    others. The body takes the step's number (an int64 scalar), the carried tensors and the others.
    It gives the next condition, the next carried tensors, and any that are to be collected. The
    outputs are the last carried tensors, and the collected ones stacked along a new first axis.
    A carried tensor may change along the axes where the body takes one of the `new_sizes`.
    """

    body: Body = attrs.field(repr=False)
    carried: int
    padded: tuple[int, ...] = ()
    """Which collected tensors may differ in size between steps, and are padded with zeros."""

    @property
    def bodies(self) -> dict[str, Body]:
        return {"body": self.body}

    def infer(
        self, limit: TensorInfo, condition: TensorInfo, *others: TensorInfo
    ) -> tuple[TensorInfo, ...]:
        (inputs, outputs), count = _ports(self.body), self.carried
        if not 0 <= count < min(len(inputs), len(outputs)):
            raise ShapeError(f"the body has too few inputs or outputs to carry {count} tensors")
        _check_one("the limit", limit, DType.INT64)
        _check_one("the condition", condition, DType.BOOL)
        _check_one("the body's condition", outputs[0], DType.BOOL)
        self._check_fit("the inputs", [TensorInfo((), DType.INT64), *others], inputs)
        self._check_fit("the carried results", outputs[1 : 1 + count], inputs[1 : 1 + count])
        results = self._results(outputs[1:])
        self._check_fit("the carried inputs", inputs[1 : 1 + count], results[:count])
        if not all(0 <= at < len(results) - count for at in self.padded):
            raise ShapeError(f"{self.padded} are not among its collected results")
        rows = [y.with_shape(y.shape[1:]) for y in results[count:]]
        self._check_fit("the collected results", outputs[1 + count :], rows)
        return results


@attrs.frozen(kw_only=True, eq=False)
class Seed(Boundary):
    """A random uint64 scalar that is new at each call. With a `seed`, every compiled model
    gives the same series of them."""

    seed: int | None = None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self) -> tuple[TensorInfo]:
        return (TensorInfo((), DType.UINT64),)


def _ports(body: Circuit[Any]) -> tuple[list[TensorInfo], list[TensorInfo]]:
    return [x.info for x in body.inputs.values()], [y.info for y in body.outputs.values()]


def _check_one(what: str, x: TensorInfo, dtype: DType) -> None:
    if x.dtype is not dtype or x.size != 1:
        raise ShapeError(f"{what} must be one {dtype}, not {x}")
