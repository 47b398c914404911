"""The distinct rows of a matrix, found by sorting."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphir.frontends.shapes import counted, sliced
from graphir.graph import Value
from graphir.graph.bodies import Step, add_loop
from graphir.graph.selecting import true_positions
from graphir.layers import Compare, Concat, CumSum, Gather, Reduce, ScatterElements, TopK
from graphir.layers.composing import binary, cast
from graphir.tensor import DType


class Distinct(NamedTuple):
    """All are int64."""

    firsts: Value
    """For each distinct row, where it first stands."""
    inverse: Value
    """For each row, which of the distinct ones it is."""
    counts: Value


def distinct_rows(x: Value, is_sorted: bool, count_of: Callable[[Value], int]) -> Distinct:
    """In ascending order if `is_sorted`, and else in the order in which they first occur."""
    graph, (length, _) = x.graph, x.shape
    x = cast(x, DType.UINT8) if x.info.dtype is DType.BOOL else x
    order, places = _lexical_order(x), counted(graph, length)
    rows = _picked(x, order)
    above = _picked(rows, binary("maximum", places - 1, 0))
    differs = graph.add(
        Reduce(function="max", axes=(1,)), graph.add(Compare(function="not_equal"), rows, above)
    )
    is_first = binary("or", differs, (places == 0).as_value())
    starts = true_positions(is_first, count_of)
    ends = graph.add(Concat(axis=0), starts, graph.size_tensor([length]))
    firsts, counts = _picked(order, starts), sliced(ends, (1,), starts.shape) - starts
    inverse = _placed(graph.add(CumSum(axis=0), cast(is_first, DType.INT64)) - 1, order)
    if is_sorted:
        return Distinct(firsts, inverse, counts)
    by_time = _order(firsts)
    numbers = _placed(counted(graph, by_time.info.size), by_time)
    return Distinct(_picked(firsts, by_time), _picked(numbers, inverse), _picked(counts, by_time))


def _lexical_order(x: Value) -> Value:
    """A stable sort by each column, from the last."""
    length, columns = x.shape
    if columns == 1:
        return _order(x.reshape((length,)))

    def step(number: Value, carried: Sequence[Value]) -> Step:
        column = x.graph.add(Gather(axis=1), x, -1 - number)
        return Step([_picked(carried[0], _order(_picked(column, carried[0])))])

    return add_loop(x.graph, step, [counted(x.graph, length)], columns)[0]


def _order(x: Value) -> Value:
    layer = TopK(k=x.info.size, axis=0, largest=False, dtype=DType.INT64)
    return x.graph.add_node(layer, x).outputs[1]


def _picked(x: Value, rows: Value) -> Value:
    return x.graph.add(Gather(axis=0), x, rows)


def _placed(x: Value, order: Value) -> Value:
    """Undoes `_picked`, for an order of all the elements."""
    return x.graph.add(ScatterElements(axis=0), x, order, x)
