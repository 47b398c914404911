"""Branches and loops."""

from collections.abc import Sequence

from graphir.errors import FileError, GraphirError
from graphir.frontends.onnx.converting import Operator, Results, converts
from graphir.frontends.onnx.program import Body
from graphir.graph import Value
from graphir.graph.bodies import Step, add_branch, add_loop
from graphir.layers import Constant, SizeTensor
from graphir.passes.evaluation import follows_from_constants


@converts("If")
def branch(op: Operator, condition: Value, *, then_branch: Body, else_branch: Body) -> Results:
    if condition.info.is_static and condition.info.size != 1:
        raise FileError(f"its condition must hold one bool, but it is {condition.info}")
    if not follows_from_constants(condition):
        try:
            return add_branch(
                op.arithmetic.foreseen(condition.reshape(())),
                lambda: _present(op.inline(then_branch)),
                lambda: _present(op.inline(else_branch)),
            )
        except GraphirError:
            # The branch that does not fit may be one that these inputs never take.
            if not op.evaluate.could_know(condition):
                raise
    return op.inline(then_branch if op.evaluate(condition).item() else else_branch)


@converts("Loop")
def loop(
    op: Operator, limit: Value | None, condition: Value | None, *carried: Value, body: Body
) -> Results:
    if len(body.outputs) <= len(carried):
        raise FileError(f"its body gives {len(body.outputs)} results for {len(carried)} tensors")

    def step(number: Value, arguments: Sequence[Value]) -> Step:
        # A step only runs while the condition holds.
        going, *results = _present(op.inline(body, number, op.constant(True), *arguments))
        stops = None if condition is None else going.reshape(())
        return Step(results[: len(carried)], results[len(carried) :], stops)

    trips: Value | int | None = limit and op.arithmetic.folded(limit.reshape(()))
    if isinstance(trips, Value) and isinstance(trips.node.layer, Constant | SizeTensor):
        (trips,) = op.arithmetic.sizes(trips)
    return add_loop(op.graph, step, carried, trips, condition and condition.reshape(()))


def _present(results: Results) -> list[Value]:
    if any(each is None for each in results):
        raise FileError("an output of its body has no name")
    return [each for each in results if each is not None]
