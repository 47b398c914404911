"""Builder methods for branches, loops, and sizes that come from the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy.typing as npt

from graphir.builder.arguments import whole
from graphir.builder.base import BuilderBase, layer_name
from graphir.errors import GraphError, ShapeError
from graphir.graph import Operand, Value
from graphir.graph.bodies import Step, add_branch, add_loop
from graphir.graph.selecting import coordinates, read_count, true_positions
from graphir.layers import Gather, Range, ReadSizes
from graphir.layers.composing import cast
from graphir.sizes import at_least, is_open, larger, same_shape
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType


class ControlMethods(BuilderBase):
    def branch(
        self,
        condition: Operand,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        *,
        name: str | None = None,
    ) -> Any:
        """What `then()` gives if the condition holds, and else what `otherwise()` gives.

        Each function adds layers, and returns a tensor or a tuple of them. Only one's layers run.
        Their results agree in type and rank, and may differ in size.
        """
        results = add_branch(
            self._flag(condition),
            lambda: list(map(self._tensor, self._results_of("then", then))),
            lambda: list(map(self._tensor, self._results_of("otherwise", otherwise))),
            layer_name(name),
        )
        return results[0] if len(results) == 1 else results

    def loop(
        self,
        step: Callable[..., Any],
        *carried: Operand,
        count: int | Value | None = None,
        condition: Callable[..., Operand] | None = None,
        name: str | None = None,
    ) -> Any:
        """Repeats a step `count` times, or while `condition(*carried)` holds: whichever ends first.

        `step(number, *carried)` adds the layers of one step, whose number is an int64 scalar from
        0. It returns the next carried tensors, which may change in size, and then any others.
        The result is the last carried tensors, and those others stacked along a new first axis.
        """
        if count is None and condition is None:
            raise GraphError("a loop needs count= or condition=, or it would never end")
        starts = list(map(self._tensor, carried))

        def goes_on(values: Sequence[Value]) -> Value | None:
            if condition is None:
                return None
            flags = self._results_of("condition", condition, *values)
            if len(flags) != 1:
                raise GraphError(f"condition must return one tensor, not {len(flags)}")
            return self._flag(flags[0])

        def one_step(number: Value, values: Sequence[Value]) -> Step:
            results = self._results_of("step", step, number, *values)
            if len(results) < len(values):
                raise GraphError(f"step returns {len(results)} of {len(values)} carried tensors")
            following = list(map(self._like, values, results))
            others = list(map(self._tensor, results[len(values) :]))
            return Step(following, others, goes_on(following))

        limit: int | Value | None
        if isinstance(count, Value):
            limit = cast(self._one_integer("count", count), DType.INT64)
        else:
            limit = None if count is None else whole("count", count)
        results = add_loop(self._graph, one_step, starts, limit, goes_on(starts), layer_name(name))
        return results[0] if len(results) == 1 else results

    def as_size(self, x: Operand, *, name: str | None = None) -> int:
        """The one integer in x, to be used wherever a size is taken. `name` is the size's."""
        number = self._one_integer("a size", x)
        if number.constant is not None:
            return int(number.constant)
        size = self._graph.new_size(layer_name(name) or "size", signed=True)
        self._graph.add_node(ReadSizes(new_sizes=(size,)), number)
        return size

    def range(
        self,
        start: int,
        stop: int | None = None,
        step: int = 1,
        dtype: npt.DTypeLike = "int32",
        *,
        name: str | None = None,
    ) -> Value:
        """The numbers of Python's `range`, whose arguments may be open sizes."""
        start, stop = (0, start) if stop is None else (start, stop)
        start, stop, step = whole("start", start), whole("stop", stop), whole("step", step)
        with self._checked_in_each_call("range", name):
            if not at_least(abs(step), 1):
                raise GraphError("the step of a range must not be 0")
        count = larger(ceil_div(stop - start, step), 0)
        layer = Range(count=count, start=start, step=step, dtype=dtype)
        if is_open(count, start, step):
            return self._add(layer, name=name)
        return self.constant(layer.numbers(), layer.dtype, name=name)

    def nonzero(self, x: Operand, *, name: str | None = None) -> Value:
        """Where x is not 0, as int64 [count, rank] in row-major order: what `gather_nd` takes."""
        x = self._tensor(x)
        if x.info.quantization is not None or not x.shape:
            raise ShapeError(f"takes a plain tensor with at least one axis, not {x.info}")
        positions = true_positions(cast(x, DType.BOOL), read_count)
        return self._named(coordinates(positions, x.shape, axis=1), x, name)

    def masked(self, x: Operand, mask: Operand, *, name: str | None = None) -> Value:
        """numpy's x[mask], for bools in the shape of x or of its leading axes."""
        x, mask = self._tensor(x), self._tensor(mask)
        rank = mask.info.rank
        with self._checked_in_each_call("masked", name):
            if mask.info.dtype is not DType.BOOL or not same_shape(mask.shape, x.shape[:rank]):
                raise ShapeError(
                    f"a mask is bools for the leading axes of {x.shape}, not {mask.info}"
                )
        rows = x.reshape((mask.info.size, *x.shape[rank:]))
        return self._add(Gather(axis=0), rows, true_positions(mask, read_count), name=name)

    def _flag(self, condition: Operand) -> Value:
        flag = self._tensor(condition)
        if flag.info.dtype is not DType.BOOL or flag.info.size != 1:
            raise ShapeError(f"a condition is one bool, not {flag.info}")
        return flag.reshape(())

    def _one_integer(self, what: str, x: Operand) -> Value:
        x = self._tensor(x)
        if not x.info.dtype.is_integer or x.info.quantization or x.info.size != 1:
            raise ShapeError(f"{what} is one integer, not {x.info}")
        return x.reshape(())

    def _results_of(self, role: str, function: Callable[..., Any], *values: Value) -> list[Operand]:
        if not callable(function):
            raise GraphError(f"{role} is a function that adds layers, not {function!r}")
        self._open_bodies += 1
        try:
            results = function(*values)
        finally:
            self._open_bodies -= 1
        if results is None or (isinstance(results, tuple) and not results):
            raise GraphError(f"{role} must return a tensor, or a tuple of them")
        is_listed = isinstance(results, list) and any(isinstance(y, Value) for y in results)
        return list(results) if isinstance(results, tuple) or is_listed else [results]
