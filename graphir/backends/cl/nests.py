"""Renders a nest as kernels, in which neighbouring work-items touch neighbouring elements."""

import math
from collections.abc import Sequence

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, TensorArgument, Term, all_of, dividing, vector_width
from graphir.backends.cl.epilogue import Ending, Epilogue
from graphir.backends.cl.formulas import compute, quotient
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.syntax import value_type
from graphir.backends.cl.teams import team_totals
from graphir.kernel.formula import identity
from graphir.kernel.loops import Loop, loops_over
from graphir.kernel.nest import OUTPUT, Lookup, Nest, combining, neutral, reduce
from graphir.kernel.views import COUNTING, View
from graphir.sizes import typical
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType

_GROUP = 256
# Roughly what keeps a large GPU busy.
_ENOUGH_ITEMS = 1 << 16
# A float32 sum of more terms than this starts to lose digits.
_LONGEST_SUM = 1024
# Up to this many terms, one work-item is done before several could share their results.
_SHORT_SUM = 8
# A longer formula is not held up by memory, so vectors would only make more code.
_LONGEST_VECTORISED = 24


def nest_launches(nest: Nest, device: Device) -> list[Launch]:
    if nest.reduce is not None:
        return reduction_launches(nest, Epilogue(nest.output, identity(nest.output.dtype)), device)
    walk = _Walk(nest, [nest.output])
    return [] if 0 in (walk.results, walk.steps) else [side_by_side([nest], device)]


def _on_raw_bits(nest: Nest) -> Nest:
    """A copy moves unsigned integers, so that all types of one size share their kernels."""
    if nest.formula != identity(nest.output.dtype):
        return nest
    raw = DType(f"uint{8 * nest.output.dtype.itemsize}")
    operands = nest.operands[0].bitcast(raw), *nest.operands[1:]
    output = nest.output.bitcast(raw)
    return attrs.evolve(nest, output=output, formula=identity(raw), operands=operands)


class _Walk:
    """A nest on the fewest axes: `outer` ones across work-items, then `inner` ones within each.

    `ends` are the views that the results go to, or are finished with.
    """

    def __init__(self, nest: Nest, ends: Sequence[View]) -> None:
        views, within = (*ends, *nest.operands), sorted(nest.reduced or nest.ordered)
        across = [axis for axis in range(len(nest.output.shape)) if axis not in within]
        self.nest = nest
        outer = loops_over(views, across, 0) or [Loop(1, (0,) * len(views))]
        inner = loops_over(views, within, len(ends) if nest.reduce else None)
        self.outer, self.inner = [x.size for x in outer], [x.size for x in inner]
        self.results, self.steps = math.prod(self.outer), math.prod(self.inner)
        # With the outer axes last, a run of results lies along the last axis.
        loops = inner + outer
        walked = [
            view.with_layout([each.size for each in loops], [each.strides[at] for each in loops])
            for at, view in enumerate(views)
        ]
        self.ends, self.operands = walked[: len(ends)], walked[len(ends) :]

    def compute(
        self, code: Code, index: Sequence[Term], width: int, output: TensorArgument | None = None
    ) -> tuple[list[Term], TensorArgument | None]:
        """A run of results, and the output after its lookups."""
        views = enumerate(self.operands)
        tensors = {at: code.read(view, "x") for at, view in views if view.buffer is not COUNTING}
        tensors |= {OUTPUT: output} if output else {}
        picks = [self._pick(code, each, tensors, index) for each in self.nest.lookups]
        for lookup, pick in zip(self.nest.lookups, picks, strict=True):
            tensors[lookup.operand] = tensors[lookup.operand].moved(pick, lookup.stride)
        runs = [
            tensors[at].run(index, width) if at in tensors else _counted(view, index, width)
            for at, view in enumerate(self.operands)
        ]
        lanes = ([run[lane] for run in runs] for lane in range(width))
        return [compute(code, self.nest.formula, *each) for each in lanes], tensors.get(OUTPUT)

    def _pick(
        self, code: Code, lookup: Lookup, tensors: dict[int, TensorArgument], index: Sequence[Term]
    ) -> Term:
        integers = tensors[lookup.index_operand]
        pick = code.variable("long", integers.run(index)[0].cast("long"), "pick")
        if not integers.view.dtype.startswith("u"):
            # Mesa 22 gets `< 0` wrong for an int that was widened.
            pick.set(pick + (pick >> 63 & lookup.size))
        if self.nest.fault:
            with code.when(pick.cast("ulong") >= lookup.size):
                code.line("RAISE_FAULT;")
                pick.set(0)
        return code.let(pick.cast("int"), "picked")


def _counted(view: View, index: Sequence[Term], width: int) -> list[Term]:
    """A run of the view whose elements are their own offsets."""
    steps = (at.cast("long") * stride for at, stride in zip(index, view.strides, strict=True))
    first = sum(steps, index[0].code.term(view.offset, "long"))
    return [first + lane * view.strides[-1] for lane in range(width)]


def _new_code(device: Device) -> Code:
    # A reduction halves its group again and again, so that is a power of two.
    return Code(1 << min(_GROUP, device.largest_group).bit_length() - 1, device.has_ptx)


def side_by_side(nests: Sequence[Nest], device: Device) -> Launch:
    """One launch for nests that do not reduce, and of which none depends on another."""
    code, groups = _new_code(device), 0
    for nest in map(_on_raw_bits, nests):
        walk = _Walk(nest, [nest.output])
        width = _mapping_width(walk)
        grid = [*walk.outer[:-1], walk.outer[-1] // width]
        flat = (code.group - groups) * code.items + code.item
        with code.when(flat.is_within(math.prod(grid))):
            *place, run = code.unravel(code.fixed(flat), grid)
            _map(code, walk, [*place, run * width], width)
        groups += ceil_div(math.prod(grid), code.items)
    return code.launch("map", groups, fault=nests[0].fault or None)


def _map(code: Code, walk: _Walk, place: Sequence[Term], width: int) -> None:
    """A work-item stores a short vector, or walks the ordered axes."""
    for step in code.loop(0, walk.steps) if walk.inner else [code.term(0)]:
        index = [*code.unravel(step, walk.inner), *place]
        results, output = walk.compute(code, index, width, code.write(walk.ends[0], "y"))
        assert output is not None
        output.store(index, results)


def _mapping_width(walk: _Walk) -> int:
    nest, (output,) = walk.nest, walk.ends
    if walk.inner or output.strides[-1] != 1 or nest.formula.cost > _LONGEST_VECTORISED:
        return 1
    if any(x.operand == OUTPUT or walk.operands[x.index_operand].strides[-1] for x in nest.lookups):
        return 1
    return dividing(8 if output.dtype.itemsize <= 2 else 4, walk.outer[-1])


def reduction_launches(nest: Nest, to: Epilogue, device: Device) -> list[Launch]:
    """Reduces to an epilogue, whose views have the nest's shape, instead of the nest's output.

    The terms of a run of results are dealt to `parts` work-items in each of `slices` work-groups.
    """
    function, dtype, walk = nest.reduce, nest.output.dtype, _Walk(nest, to.views)
    assert function is not None
    if walk.results == 0:
        return []
    code, inner = _new_code(device), len(walk.inner)
    along_terms = bool(inner) and walk.operands[0].strides[inner - 1] in (1, -1)
    is_plain = not along_terms and not nest.lookups and nest.formula.cost <= _LONGEST_VECTORISED
    width = vector_width(walk.operands[0], 4) if is_plain else 1
    runs = walk.results // width
    parts = _parts(typical(runs), typical(walk.steps), along_terms, code.items)
    slices, rows = ceil_div(typical(walk.steps), parts * _LONGEST_SUM) or 1, code.items // parts
    part, row = code.item // rows, code.item % rows
    if along_terms:
        part, row = code.item % parts, code.item // parts
    row, own_slice = code.fixed(code.group // slices * rows + row), code.group % slices
    grid = [*walk.outer[:-1], walk.outer[-1] // width]
    *place, run = code.unravel(code.inside(row, runs, rows), grid)
    place.append(run * width)

    sums = [code.variable(value_type(dtype), neutral(function, dtype)) for _ in range(width)]
    unroll = 8 if device.is_gpu and nest.formula.cost <= _LONGEST_VECTORISED else 1
    for step in code.loop(own_slice * parts + part, walk.steps, slices * parts, unroll):
        index = [*code.unravel(step, [size or 1 for size in walk.inner]), *place]
        for total, term in zip(sums, walk.compute(code, index, width)[0], strict=True):
            total.set(compute(code, combining(function, dtype), total, term))
    totals = team_totals(code, function, dtype, sums, parts, 1 if along_terms else rows)

    if function == "mean":
        totals = [quotient(total, walk.steps) for total in totals]
    output, *operands = (x.with_layout(x.shape[inner:], x.strides[inner:]) for x in walk.ends)
    to, rest = attrs.evolve(to, output=output, operands=tuple(operands)), []
    if slices > 1:
        partial, finish = View.new((slices, *output.shape), dtype), to
        again = reduce(View.new(output.shape, dtype), function, [0], partial)
        again = attrs.evolve(again, reduce="sum" if function == "mean" else function)
        rest = reduction_launches(again, finish.map(lambda x: x.broadcast(partial.shape)), device)
        to, place = Epilogue(partial, identity(dtype)), [own_slice, *place]
    is_first = all_of([part.equals(0), code.is_inside(row, runs, rows)])
    Ending(code, to).store(place, totals, when=is_first)
    return [code.launch("reduce", ceil_div(runs, rows) * slices, fault=nest.fault or None), *rest]


def _parts(runs: int, steps: int, along_terms: bool, group: int) -> int:
    """A power of two. Shapes alone decide it, and with that the order of each sum."""
    if steps <= _SHORT_SUM:
        return 1
    runs = max(runs, 1)
    wanted = max(_ENOUGH_ITEMS // runs, 32 if along_terms else 1)
    # Neighbours read whole lines between them, but leave a long sum fewer to share it.
    neighbours = 16 if steps <= 256 else 4 if runs >= 64 else 1
    room = group if along_terms else max(group // min(runs, neighbours), 1)
    return 1 << min(wanted, room, steps // 4).bit_length() - 1
