"""Operators on sequences of tensors."""

from graphir.errors import FileError, ShapeError
from graphir.frontends.onnx.conversion import Operator, Size, converts
from graphir.frontends.onnx.tensor_sequences import Held, Listed, Packed, Tensors, joined
from graphir.frontends.shapes import along, counted, parts_of, with_new_axis
from graphir.graph import Value
from graphir.graph.indexing import from_the_front
from graphir.graph.selecting import true_positions
from graphir.layers import BroadcastTo, Concat, CumSum, Gather, Reduce
from graphir.sizes import at_least, is_open, larger, same, smaller
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType, TensorInfo


@converts("Identity", "Optional", "OptionalGetElement")
def identity(op: Operator, x: Held) -> Held:
    return x


@converts("OptionalHasElement")
def has_element(op: Operator, x: Held | None = None) -> Value:
    return op.constant(x is not None)


@converts("SequenceEmpty")
def empty(op: Operator, *, dtype: DType = DType.FLOAT32) -> Tensors:
    return Listed((), dtype)


@converts("SequenceConstruct")
def construct(op: Operator, first: Value, *others: Value) -> Tensors:
    return Listed((first, *others), first.info.dtype)


@converts("SequenceLength")
def length(op: Operator, sequence: Tensors) -> Value:
    return op.graph.size_tensor(sequence.length())


@converts("SequenceAt")
def element(op: Operator, sequence: Tensors, position: Value) -> Value:
    position = position.reshape(())
    if isinstance(sequence, Listed):
        ranks = {x.info.rank for x in sequence.items}
        if position.constant is not None or len(ranks) > 1:
            at = op.evaluate(position).item()
            return sequence.items[_place(at, sequence.length(), spare=0)]
    return sequence.packed().at(position, op.arithmetic)


@converts("SequenceInsert")
def insert(op: Operator, sequence: Tensors, x: Value, position: Size | None = None) -> Tensors:
    if position is None:
        return sequence.appended(x)
    at = _place(position, count := sequence.length(), spare=1)
    if sequence.is_empty:
        return sequence.appended(x)
    if isinstance(sequence, Listed) and not is_open(at):
        return Listed((*sequence.items[:at], x, *sequence.items[at:]), sequence.dtype)
    packed = sequence.packed()
    return joined(packed.part(0, at), Packed(x[None]), packed.part(at, count - at))


@converts("SequenceErase")
def erase(op: Operator, sequence: Tensors, position: Size = -1) -> Tensors:
    at = _place(position, count := sequence.length(), spare=0)
    if isinstance(sequence, Listed) and not is_open(at):
        return Listed((*sequence.items[:at], *sequence.items[at + 1 :]), sequence.dtype)
    packed = sequence.packed()
    return joined(packed.part(0, at), packed.part(at + 1, count - at - 1))


def _place(position: int, count: int, spare: int) -> int:
    at = from_the_front(position, count)
    if not (at_least(at, 0) and at_least(count - 1 + spare, at)):
        raise ShapeError(f"position {position} is outside a sequence of {count} tensors")
    return at


@converts("SplitToSequence")
def split(
    op: Operator, x: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: bool = True
) -> Tensors:
    axis = x.info.axis(axis)
    total = x.shape[axis]
    # The standard ignores keepdims beside a size, but PyTorch writes unbind with a size of 1.
    if sizes is None or (not sizes.shape and sizes.constant == 1):
        return Packed(_to_front(with_new_axis(x, axis + 1) if keepdims else x, axis))
    if not sizes.info.dtype.is_integer or sizes.info.rank > 1:
        raise FileError(f"the sizes are one integer or a list of them, not {sizes.info}")
    if (filled := sizes.made_by(BroadcastTo)) and filled.inputs[0].info.size == 1:
        count, (step,) = sizes.info.size, op.arithmetic.sizes(filled.inputs[0])
        return _even_parts(x, axis, count, step)
    if sizes.shape and sizes.info.is_static:
        return Listed(tuple(parts_of(x, axis, op.arithmetic.sizes(sizes))), x.info.dtype)
    if sizes.shape:
        lengths = op.cast(sizes, DType.INT64)
        summaries = (Reduce(function=f, axes=(0,), keep_dims=True) for f in ("max", "min", "sum"))
        found = op.add(Concat(axis=0), *(op.add(layer, lengths) for layer in summaries))
        longest, shortest, covered = op.arithmetic.read(found)
        if not (at_least(shortest, 0) and same(covered, total)):
            raise ShapeError(f"the sizes do not add up to axis {axis} of {x.shape}")
        return _parts(op, x, axis, lengths, larger(longest, 0))
    (step,) = op.arithmetic.sizes(sizes)
    if not at_least(step, 1):
        raise ShapeError(f"cannot split into parts of {step}")
    count = ceil_div(total, larger(step, 1))
    if count * step == total:
        return _even_parts(x, axis, count, step)
    if not is_open(count, step):
        lengths_known = [smaller(step, total - at * step) for at in range(count)]
        return Listed(tuple(parts_of(x, axis, lengths_known)), x.info.dtype)
    lengths = op.binary("minimum", total - counted(op.graph, count) * step, step)
    return _parts(op, x, axis, lengths, smaller(larger(step, 1), total))


def _even_parts(x: Value, axis: int, count: int, step: int) -> Packed:
    if not (at_least(step, 0) and same(count * step, x.shape[axis])):
        raise ShapeError(f"{count} parts of {step} do not add up to axis {axis} of {x.shape}")
    return Packed(_to_front(x.reshape((*x.shape[:axis], count, step, *x.shape[axis + 1 :])), axis))


def _parts(op: Operator, x: Value, axis: int, lengths: Value, longest: int) -> Packed:
    starts = op.add(CumSum(axis=0, exclusive=True), lengths)
    picks = op.binary("minimum", starts[:, None] + counted(op.graph, longest), x.shape[axis] - 1)
    is_split = op.compare("equal", counted(op.graph, x.info.rank), axis)
    shapes = op.select(is_split, lengths[:, None], op.graph.size_tensor(x.shape))
    return Packed(_to_front(op.add(Gather(axis=axis), x, picks), axis), frozenset([axis]), shapes)


def _to_front(x: Value, axis: int) -> Value:
    return x.transpose((axis, *(each for each in range(x.info.rank) if each != axis)))


@converts("ConcatFromSequence")
def concatenate(op: Operator, sequence: Tensors, *, axis: int, new_axis: bool = False) -> Value:
    if not at_least(sequence.length(), 1):
        raise ShapeError("the sequence is empty")
    if isinstance(sequence, Listed):
        parts = [with_new_axis(x, axis) if new_axis else x for x in sequence.items]
        return op.add(Concat(axis=parts[0].info.axis(axis)), *parts)
    packed = sequence.packed()
    axis = TensorInfo((1,) * (packed.rank + new_axis)).axis(axis)
    data = _trimmed(op, packed, packed.ragged if new_axis else packed.ragged - {axis})
    stacked = data.transpose((*range(1, axis + 1), 0, *range(axis + 1, data.info.rank)))
    if new_axis:
        return stacked
    count, longest = stacked.shape[axis : axis + 2]
    y = stacked.reshape((*stacked.shape[:axis], count * longest, *stacked.shape[axis + 2 :]))
    if axis not in packed.ragged:
        return y
    lengths = along(packed.shapes(), 1, axis).reshape((count, 1))
    is_real = op.compare("less", counted(op.graph, longest), lengths)
    return op.add(Gather(axis=axis), y, true_positions(is_real, op.arithmetic.count))


def _trimmed(op: Operator, packed: Packed, axes: frozenset[int]) -> Value:
    """Its data without the padding along `axes`, where the tensors must turn out to agree."""
    if not axes:
        return packed.data
    ends = (op.add(Reduce(function=each, axes=(0,)), packed.shapes()) for each in ("min", "max"))
    # Both are read by one layer, since one that only a condition needs would be pruned.
    sizes = op.arithmetic.read(op.add(Concat(axis=0), *ends))
    if not all(same(sizes[axis], sizes[packed.rank + axis]) for axis in axes):
        raise ShapeError(f"the tensors of the sequence differ along axes {sorted(axes)}")
    return Packed(packed.data, axes).cropped(packed.data, sizes)
