"""Recurrent layers: a few launches for each step, which all share the code of the first ones."""

from collections.abc import Callable

import attrs

from graphir.backends.cl import heavy
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.plan import Plan
from graphir.backends.cl.products import Factor, multiply
from graphir.kernel.formula import operand
from graphir.kernel.nest import Nest
from graphir.kernel.recurrent.cell import GateProduct, Recurrence
from graphir.kernel.views import View
from graphir.layers import FullyConnected
from graphir.sizes import typical
from graphir.tensor import DType, TensorInfo

# Steps this far apart have views that are aligned alike, for vectors of any width.
_PERIOD = 16
# With this few rows, a product is best spread over the device as long sums.
_FEW_ROWS = 8


def lower_recurrence(recurrence: Recurrence, plan: Plan) -> None:
    def later_by(steps: int) -> Callable[[View], View]:
        def move(view: View) -> View:
            stride = recurrence.strides.get(view.buffer, 0) // view.dtype.itemsize
            return view.with_layout(view.shape, view.strides, steps * stride)

        return move

    for work in recurrence.before:
        _add(work, later_by(0), plan)
    first_steps: list[list[Launch]] = []
    for step in range(min(recurrence.steps, _PERIOD)):
        start = len(plan.launches)
        for work in recurrence.step:
            _add(work, later_by(step), plan)
        first_steps.append(plan.launches[start:])
    for step in range(_PERIOD, recurrence.steps):
        move = later_by(step - step % _PERIOD)
        plan.add(*(launch.map(move) for launch in first_steps[step % _PERIOD]))
    plan.forget()
    plan.add(*recurrence.after)


def _add(work: Nest | GateProduct, move: Callable[[View], View], plan: Plan) -> None:
    plan.forget()
    output, operands = move(work.output), tuple(map(move, work.operands))
    if isinstance(work, Nest):
        plan.add(attrs.evolve(work, output=output, operands=operands))
    elif output.size:
        _multiply(attrs.evolve(work, output=output, operands=operands, x=move(work.x)), plan)


def _multiply(product: GateProduct, plan: Plan) -> None:
    x, w, layer = product.x, product.w, FullyConnected()
    if typical(x.shape[0]) <= _FEW_ROWS:
        plan.add(*product.nests())
        return
    sums = operand(0, DType.FLOAT32 if x.dtype.is_float else DType.INT32)
    to = Epilogue(product.output, product.formula, tuple(product.operands))
    if product.bias is not None:
        to = to.after(sums + operand(1, sums.dtype), [product.bias])
    if heavy.takes(layer, [TensorInfo(each.shape, each.dtype) for each in (x, w)], plan.device):
        heavy.lower(layer, [x, w], to, plan)
    else:
        multiply(layer, Factor(x, product.x_zero), Factor(w, product.w_zero), sums.dtype, to, plan)
