"""Branches and loops."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from graphir.errors import FileError, GraphirError, ShapeError
from graphir.frontends.onnx.body_ports import Turn, branched, looped
from graphir.frontends.onnx.conversion import Ints, Operator, converts
from graphir.frontends.onnx.program import Body
from graphir.frontends.onnx.sequences import element
from graphir.frontends.onnx.tensor_sequences import Held, Listed, Tensors
from graphir.frontends.recurrent_loops import counted_loop
from graphir.frontends.shapes import along
from graphir.graph import Value
from graphir.graph.bodies import Step, add_loop
from graphir.layers import Concat, Constant, Gather, Pad, SizeTensor
from graphir.passes.evaluation import follows_from_constants
from graphir.sizes import at_least, same
from graphir.tensor import DType

_MOST_UNROLLED = 1024
_BACKWARD = slice(None, None, -1)


@converts("If")
def branch(op: Operator, condition: Value, *, then_branch: Body, else_branch: Body) -> list[Held]:
    if condition.info.is_static and condition.info.size != 1:
        raise FileError(f"its condition must hold one bool, but it is {condition.info}")
    if not follows_from_constants(condition):
        try:
            return branched(
                op.arithmetic.foreseen(condition.reshape(())),
                lambda: _results(op, then_branch),
                lambda: _results(op, else_branch),
            )
        except GraphirError:
            # The branch that does not fit may be one that these inputs never take.
            if not op.evaluate.could_know(condition):
                raise
    return _results(op, then_branch if op.evaluate(condition).item() else else_branch)


@converts("Loop")
def loop(
    op: Operator, limit: Value | None, condition: Value | None, *carried: Held, body: Body
) -> list[Held]:
    if len(body.outputs) <= len(carried):
        raise FileError(f"its body gives {len(body.outputs)} results for {len(carried)} tensors")

    def turn(number: Value, arguments: Sequence[Held]) -> Turn:
        # A step only runs while the condition holds. Some bodies take these two as vectors.
        pairs = zip((number, op.constant(True)), (*body.ranks, None, None), strict=False)
        flags = [x.reshape((1,)) if rank == 1 else x for x, rank in pairs]
        going, *results = _results(op, body, *flags, *arguments)
        # As in ONNX Runtime, the body's condition counts even if the loop is given none.
        (going,) = _tensors([going])
        return Turn(results[: len(carried)], _tensors(results[len(carried) :]), _scalar(op, going))

    limit, condition = (x and _scalar(op, x) for x in (limit, condition))
    trips: Value | int | None = limit
    if limit is not None and isinstance(limit.node.layer, Constant | SizeTensor):
        (trips,) = op.arithmetic.sizes(limit)
    try:
        return looped(op.graph, turn, carried, trips, condition)
    except GraphirError:
        # Steps that differ in their layers, or in their tensors' ranks, can still be written out.
        if (results := _unrolled(op, turn, carried, limit, condition)) is None:
            raise
        return results


def _scalar(op: Operator, x: Value) -> Value:
    x = x.reshape(())
    return (
        op.graph.constant(op.evaluate(x)) if follows_from_constants(x) else op.arithmetic.folded(x)
    )


def _unrolled(
    op: Operator,
    turn: Callable[[Value, Sequence[Held]], Turn],
    carried: Sequence[Held],
    limit: Value | None,
    condition: Value | None,
) -> list[Held] | None:
    """None unless the number of steps can be known before the run."""
    rows: list[Sequence[Value]] = []
    for number in count():
        if not all(x is None or op.evaluate.could_know(x) for x in (limit, condition)):
            return None
        is_over = limit is not None and number >= op.evaluate(limit)
        if is_over or (condition is not None and not op.evaluate(condition)):
            break
        if number == _MOST_UNROLLED:
            return None
        carried, row, condition = turn(op.constant(np.int64(number)), carried)
        rows.append(row)
    if not rows and any(op.call.outputs[len(carried) :]):
        return None
    columns = zip(*rows, strict=True)
    return [*carried, *(op.add(Concat(axis=0), *(y[None] for y in each)) for each in columns)]


@converts("Scan", since=9)
def scan(
    op: Operator,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    if not 1 <= num_scan_inputs <= len(inputs):
        raise FileError(f"cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    states, series = inputs[:-num_scan_inputs], []
    for x, axis, is_backward in _directed(
        inputs[len(states) :], scan_input_axes, scan_input_directions
    ):
        x = x.transpose((axis, *(each for each in range(x.info.rank) if each != axis)))
        series.append(along(x, 0, _BACKWARD) if is_backward else x)
    steps = _common_length(series)

    def step(number: Value, carried: Sequence[Value]) -> Step:
        rows = (op.add(Gather(axis=0), x, number) for x in series)
        results = _tensors(_results(op, body, *carried, *rows))
        return Step(results[: len(states)], results[len(states) :])

    results = counted_loop(op.graph, step, states, steps)
    outputs = list(results[: len(states)])
    for y, axis, is_backward in _directed(
        results[len(states) :], scan_output_axes, scan_output_directions
    ):
        y = along(y, 0, _BACKWARD) if is_backward else y
        outputs.append(y.transpose((*range(1, axis + 1), 0, *range(axis + 1, y.info.rank))))
    return outputs


def _directed(
    tensors: Sequence[Value], axes: Ints, directions: Ints
) -> list[tuple[Value, int, int]]:
    axes, directions = (each or (0,) * len(tensors) for each in (axes, directions))
    if not len(tensors) == len(axes) == len(directions):
        raise FileError(
            f"axes {axes} and directions {directions} are not for {len(tensors)} tensors"
        )
    triples = zip(tensors, axes, directions, strict=True)
    return [(x, x.info.axis(axis), direction) for x, axis, direction in triples]


def _common_length(tensors: Sequence[Value]) -> int:
    lengths = [x.shape[x.info.axis(0)] for x in tensors]
    if not all(same(length, lengths[0]) for length in lengths):
        raise ShapeError(f"its inputs have {lengths} steps, which must agree")
    return lengths[0]


@converts("Scan", since=8)
def scan_batches(
    op: Operator,
    lengths: Value | None,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    directions: Ints = (),
) -> Sequence[Value]:
    """In opset 8, every input starts with a batch axis, and each sample has a length."""
    if not 1 <= num_scan_inputs <= len(inputs):
        raise FileError(f"cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    kept = len(inputs) - num_scan_inputs

    def sample(number: Value, _: Sequence[Value]) -> Step:
        rows = [op.add(Gather(axis=0), x, number) for x in inputs]
        steps = longest = _common_length(rows[kept:])
        if lengths is not None:
            steps = op.arithmetic.count(
                op.binary("maximum", op.add(Gather(axis=0), lengths, number), 0)
            )
            at_least(longest, steps)
            rows[kept:] = [along(x, 0, slice(steps)) for x in rows[kept:]]
        results = scan(
            op, *rows, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        for at, y in enumerate(results[kept:], kept) if lengths else ():
            padding = ((0, longest - y.shape[0]), *[(0, 0)] * (y.info.rank - 1))
            results[at] = op.add(Pad(padding=padding), y)
        return Step((), results)

    return add_loop(op.graph, sample, (), _common_length(inputs))


@converts("SequenceMap")
def sequence_map(op: Operator, first: Tensors, *others: Held, body: Body) -> list[Held]:
    inputs = first, *others
    if not all(isinstance(x, Value) or same(x.length(), first.length()) for x in others):
        raise ShapeError("its sequences differ in length")

    def turn(number: Value, results: Sequence[Held]) -> Turn:
        arguments = (x if isinstance(x, Value) else element(op, x, number) for x in inputs)
        grown = []
        for result, y in zip(results, _tensors(_results(op, body, *arguments)), strict=True):
            assert isinstance(result, Tensors)
            grown.append(result.appended(y))
        return Turn(grown)

    results: Sequence[Held] = [Listed((), DType.FLOAT32) for _ in body.outputs]
    if not isinstance(first, Listed):
        return looped(op.graph, turn, results, first.length())
    for number in range(first.length()):
        results = turn(op.constant(np.int64(number)), results).carried
    return list(results)


def _results(op: Operator, body: Body, *arguments: Held) -> list[Held]:
    results = op.inline(body, *arguments)
    if any(each is None for each in results):
        raise FileError("an output of its body has no name")
    return [each for each in results if each is not None]


def _tensors(results: Sequence[Held]) -> list[Value]:
    if not all(isinstance(each, Value) for each in results):
        raise FileError("its body gives a sequence where a tensor is needed")
    return [each for each in results if isinstance(each, Value)]
