"""Layer norm, RMS norm and softmax in one launch. A team of work-items takes each row.

The element-wise layers before it, such as a residual add or a cast, are computed as it loads.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Term, Test, all_of, dividing
from graphir.backends.cl.epilogue import Ending, Epilogue
from graphir.backends.cl.formulas import compute, quotient
from graphir.backends.cl.norms import Norm
from graphir.backends.cl.plan import Plan, is_whole
from graphir.backends.cl.teams import team_totals
from graphir.kernel import functions as fn
from graphir.kernel.casts import convert, widen
from graphir.kernel.formula import Formula, identity, operand, select
from graphir.kernel.nest import Nest, combining, copy, neutral
from graphir.kernel.views import View
from graphir.layers import Layer, Normalize, Softmax
from graphir.layers.reduction import ReduceFunction
from graphir.sizes import is_open, typical
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType, Shape, TensorInfo

_GROUP = 256
# One work-group would take too long over a longer row, and its sums would lose digits.
_LONGEST_ROW = 1 << 16
_MOST_HELD_RUNS = 4
_FLOATS = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)


def takes_rows(layer: Layer, inputs: Sequence[TensorInfo]) -> bool:
    """Other norms decompose into reductions, which share a long or strided row among groups."""
    if not isinstance(layer, Normalize | Softmax) or inputs[0].dtype not in _FLOATS:
        return False
    shape, axes = inputs[0].shape, _axes(layer)
    row = shape[axes[0] :] if axes else ()
    is_last = bool(row) and all(n == 1 or at in axes for at, n in enumerate(row, axes[0]))
    return is_last and typical(math.prod(row)) <= _LONGEST_ROW


def lower_rows(
    layer: Normalize | Softmax, is_shared: bool, views: Sequence[View], to: Epilogue, plan: Plan
) -> None:
    """`is_shared` says that other layers read the input too."""
    x, *parameters = views
    recipe = plan.recipe(x)
    keeps = is_shared and recipe is not None and plan.take_over(x)
    rows = _Rows(recipe or copy(x, x), len(x.shape) - _axes(layer)[0], keeps, plan.device)
    result = operand(0)
    if parameters:
        scale, *offset = (widen(operand(at, each.dtype)) for at, each in enumerate(parameters, 1))
        result = fn.multiply_add(result, scale, *offset) if offset else result * scale
    ending = Ending(rows.code, to.after(convert(result, x.dtype), parameters))
    if isinstance(layer, Softmax):
        _softmax(layer, rows, ending)
    else:
        _normalize(layer, rows, ending)
    plan.add(rows.code.launch("softmax" if isinstance(layer, Softmax) else "norm", rows.groups))
    if isinstance(layer, Normalize) and (norm := _foldable(layer, x, parameters, to)):
        plan.norms[to.output.buffer] = norm


def _axes(layer: Normalize | Softmax) -> Shape:
    return (layer.axis,) if isinstance(layer, Softmax) else tuple(sorted(layer.axes))


def _foldable(layer: Normalize, x: View, parameters: Sequence[View], to: Epilogue) -> Norm | None:
    is_bare = to.formula == identity(DType.FLOAT16) and is_whole(to.output) and is_whole(x)
    if not is_bare or layer.axes != (len(x.shape) - 1,) or is_open(length := x.shape[-1]):
        return None
    known = [np.ones(length, np.float32), np.zeros(length, np.float32)]
    for at, view in enumerate(parameters):
        if view.constant is None or any(size != 1 for size in view.shape[:-1]):
            return None
        known[at][:] = view.constant.ravel()
    return Norm(layer, x, known[0], known[1])


@attrs.frozen
class _Run:
    index: list[Term]
    exists: Test
    """Whether it is within the row. If not, it repeats the row's last run."""
    values: list[Term]


class _Rows:
    """The rows that `source` makes, along its last `axes`. If it `keeps` them, they are stored."""

    def __init__(self, source: Nest, axes: int, keeps: bool, device: Device) -> None:
        x = source.output
        outer, self._inner = x.shape[:-axes], x.shape[-axes:]
        count, self.length = math.prod(outer), math.prod(self._inner)
        self._width = dividing(16 // x.dtype.itemsize, x.shape[-1])
        self._runs = self.length // self._width
        most = 1 << min(_GROUP, device.largest_group).bit_length() - 1
        self._members = _members(typical(count), typical(self._runs), most, device)
        self.code = code = Code(max(self._members, min(most, 128)), device.has_ptx)
        teams = code.items // self._members
        row = code.fixed(code.group * teams + code.item // self._members)
        self.groups, self.exists = ceil_div(count, teams), code.is_inside(row, count, teams)
        self._place = code.unravel(code.inside(row, count, teams), outer)
        self._member = code.fixed(code.item % self._members)
        # Where x itself is stored, it is rounded.
        stored = widen(
            source.formula(*(operand(n, v.dtype) for n, v in enumerate(source.operands)))
        )
        self._formula = Formula.of(stored)
        self._operands = [code.read(view, "x") for view in source.operands]
        self._held: list[_Run] | None = None
        # A CPU finds the row in its cache, and takes long to compile it unrolled.
        held = self._members * (_MOST_HELD_RUNS if device.is_gpu else 1)
        if not is_open(self._runs) and self._runs <= held:
            self._held = [self._load(first) for first in range(0, self._runs, self._members)]
        if keeps:
            kept = Ending(code, Epilogue(x, Formula.of(convert(operand(0), x.dtype))))
            for run in self._each():
                kept.store(run.index, run.values, when=all_of([self.exists, run.exists]))

    def totals(
        self, function: ReduceFunction, terms: Callable[[Term], list[Term]], count: int = 1
    ) -> list[Term]:
        """Over the row, of each of the `count` terms that an element gives."""
        code, step = self.code, combining(function, DType.FLOAT32)
        totals = [code.variable("float", neutral(function, DType.FLOAT32)) for _ in range(count)]
        for run in self._each():
            with code.when(run.exists):
                for value in run.values:
                    for total, term in zip(totals, terms(value), strict=True):
                        total.set(compute(code, step, total, term))
        return team_totals(code, function, DType.FLOAT32, totals, self._members)

    def prefetch(self, ending: Ending) -> None:
        for run in self._held or ():
            ending.fetch(run.index, self._width)

    def store(self, ending: Ending, result: Callable[[Term], Term]) -> None:
        for run in self._each():
            exists = all_of([self.exists, run.exists])
            ending.store(run.index, [*map(result, run.values)], when=exists)

    def _each(self) -> Iterator[_Run]:
        """From registers, or else from memory each time."""
        if self._held is not None:
            yield from self._held
            return
        for first in self.code.loop(0, self._runs, self._members):
            yield self._load(first)

    def _load(self, first: Term | int) -> _Run:
        code, at = self.code, self._member + first
        is_full = isinstance(first, int) and first + self._members <= self._runs
        exists = is_full or code.is_inside(at, self._runs, self._members)
        at = at if is_full else code.inside(at, self._runs, self._members)
        *inner, last = code.unravel(at, [*self._inner[:-1], self._inner[-1] // self._width])
        index = [*self._place, *inner, last * self._width]
        lanes = zip(*(each.run(index, self._width) for each in self._operands), strict=True)
        return _Run(index, exists, [compute(code, self._formula, *each) for each in lanes])


def _members(rows: int, runs: int, most: int, device: Device) -> int:
    """Many rows are best with few work-items each, which share less."""
    is_full = rows * runs >= 2048 * device.compute_units
    wanted = ceil_div(max(runs, 1), _MOST_HELD_RUNS if is_full else 1)
    if wanted > 32:
        wanted = max(ceil_div(runs, _MOST_HELD_RUNS), 32)
    return min(1 << (max(wanted, min(runs, 4)) - 1).bit_length(), most)


def _normalize(layer: Normalize, rows: _Rows, ending: Ending) -> None:
    code = rows.code
    rows.prefetch(ending)

    def means(terms: Callable[[Term], list[Term]], count: int) -> list[Term]:
        return [quotient(total, rows.length) for total in rows.totals("sum", terms, count)]

    if layer.center:
        (guess,) = means(lambda x: [x], 1)
        # What the first mean is off by is taken out too, so that a flat row comes to just 0.
        rest, square = means(lambda x: [x - guess, (x - guess) * (x - guess)], 2)
        variance = compute(code, fn.clip(operand(0), 0), square - rest * rest)
    else:
        (variance,) = means(lambda x: [x * x], 1)
    gain = compute(code, 1 / fn.sqrt(operand(0) + layer.epsilon), variance)
    rows.store(ending, lambda x: (x - guess - rest if layer.center else x) * gain)


def _softmax(layer: Softmax, rows: _Rows, ending: Ending) -> None:
    code, x, peak, scale = rows.code, operand(0), operand(1), operand(2)
    (highest,) = rows.totals("min" if layer.beta < 0 else "max", lambda x: [x])
    shifted = x - peak if layer.beta == 1 else (x - peak) * layer.beta
    if layer.log:
        # The largest power is exactly 1. Kept out of the sum, it cannot swallow the small ones.
        is_peak = shifted.equals(0)
        terms = Formula.of(select(is_peak, 0, fn.exp(shifted))), Formula.of(select(is_peak, 1, 0))
        rest, peaks = rows.totals("sum", lambda x: [compute(code, f, x, highest) for f in terms], 2)
        total = compute(code, fn.log1p(operand(0)), rest + (peaks - 1))
        result = Formula.of(shifted - scale)
    else:
        power = Formula.of(fn.exp(shifted))
        (total,) = rows.totals("sum", lambda x: [compute(code, power, x, highest)])
        total, result = compute(code, 1 / operand(0), total), Formula.of(power(x, peak) * scale)
    rows.store(ending, lambda x: compute(code, result, x, highest, total))
