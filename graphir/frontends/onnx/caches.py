"""How GroupQueryAttention keeps its keys and values, [batch, heads, rows, depth]."""

from typing import Self

import attrs

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Operator
from graphir.frontends.onnx.indexing import counting
from graphir.graph import Value
from graphir.layers import BroadcastTo, GatherElements, Pad, ScatterElements, Slice
from graphir.sizes import at_least, larger, same_shape


def grown(op: Operator, past: Value | None, new: Value, places: Value, total: int) -> Value:
    """The cache, with `total` rows if it had fewer, and the new ones at their places."""
    kept, added = (0 if past is None else past.info.dims("NHLD")[2]), new.shape[2]
    if added == 0 and past is not None:
        return past
    if not (at_least(total, added) and at_least(kept + added, total)):
        raise ShapeError(
            f"the total length, or the attention mask's, is {total}, "
            f"but there are {kept} past keys and {added} new ones"
        )
    return new if past is None else _written(op, past, larger(total, kept), new, places)


def first_rows(cache: Value, count: int, like: Value) -> Value:
    """Its other sizes are spelt as those of the new rows, as files leave a cache's depth open."""
    batch, heads, _, depth = like.shape
    layer = Slice(starts=(0, 0, 0, 0), sizes=(batch, heads, count, depth), steps=(1, 1, 1, 1))
    return cache.graph.add(layer, cache)


@attrs.frozen
class SlidingCache:
    """One of a fixed capacity, which starts with the oldest row that it has kept.

    When it is full, all but a window's rows go at once. One that comes smaller than the window,
    as an empty one does, is given back as large.
    """

    op: Operator
    capacity: int
    held: Value
    """For each sequence, how many rows it has before the step."""
    dropped: Value
    """And how many of them go."""

    @classmethod
    def of(cls, op: Operator, past: Value, window: int, before: Value, after: Value) -> Self:
        """For sequences whose lengths go from `before` to `after`."""
        capacity = larger(past.info.dims("NHLD")[2], window)
        spare = capacity - window + 1

        def gone(length: Value) -> Value:
            excess = op.binary("maximum", length - capacity, 0)
            return op.binary("floor_div", excess + (spare - 1), spare) * spare

        return cls(op, capacity, before - gone(before), gone(after) - gone(before))

    def staged(self, past: Value, new: Value) -> Value:
        """All the rows that the step may need."""
        places = self.held + counting(self.op, new.shape[2], 1, 2)
        rows = self.capacity + new.shape[2]
        return first_rows(_written(self.op, past, rows, new, places), rows, new)

    def kept(self, staged: Value) -> Value:
        op, (batch, heads, rows, depth) = self.op, staged.shape
        places = op.binary("minimum", self.dropped + counting(op, self.capacity, 1, 2), rows - 1)
        every = BroadcastTo(shape=(batch, heads, self.capacity, depth))
        return op.add(GatherElements(axis=2), staged, op.add(every, places[:, None, :, None]))


def _written(op: Operator, past: Value, rows: int, new: Value, places: Value) -> Value:
    if not same_shape([*past.shape[:2], past.shape[3]], [*new.shape[:2], new.shape[3]]):
        raise ShapeError(f"a cache of shape {past.shape} cannot take rows of shape {new.shape}")
    room = op.add(Pad(padding=((0, 0), (0, 0), (0, rows - past.shape[2]), (0, 0))), past)
    indices = op.add(BroadcastTo(shape=new.shape), places[:, None, :, None])
    return op.add(ScatterElements(axis=2), room, indices, new)
