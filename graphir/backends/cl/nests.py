"""Renders a nest as kernels, in which neighbouring work-items touch neighbouring elements."""

import math
from collections.abc import Sequence

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.formulas import quotient, render, tables
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.syntax import (
    declare_index,
    literal,
    load,
    load_run,
    offset,
    store,
    store_run,
    stored_type,
    value_type,
)
from graphir.kernel.formula import identity
from graphir.kernel.loops import Loop, loops_over
from graphir.kernel.nest import OUTPUT, Nest, combining, neutral, reduce
from graphir.kernel.views import View
from graphir.layers.reduction import ReduceFunction
from graphir.multiples import ceil_div, round_up
from graphir.tensor import DType

_GROUP = 256
# Roughly what keeps a large GPU busy.
_ENOUGH_ITEMS = 1 << 16
# A float32 sum of more terms than this starts to lose digits.
_LONGEST_SUM = 1024
# Up to this many terms, one work-item is done before several could share their results.
_SHORT_SUM = 32
# A longer formula is not held up by memory, so vectors would only make more code.
_LONGEST_VECTORISED = 24


def nest_launches(nest: Nest, device: Device) -> list[Launch]:
    walk = _Walk(_on_raw_bits(nest))
    if not walk.results:
        return []
    # A reduction halves its group again and again, so that is a power of two.
    group = 1 << min(_GROUP, device.largest_group).bit_length() - 1
    if nest.reduce is None:
        return [_mapping(walk, group)] if walk.steps else []
    return _reduction(walk, nest.reduce, device, group)


def combination(function: ReduceFunction, dtype: DType, total: str, term: str) -> str:
    """A C block that takes one more term into the variable `total`."""
    lines = render(combining(function, dtype), [total, term], "combined")
    return "\n".join(["{", *lines, f"{total} = combined;", "}"])


def _on_raw_bits(nest: Nest) -> Nest:
    """A copy moves unsigned integers, so that all types of one size share their kernels."""
    if nest.reduce or nest.formula != identity(nest.output.dtype):
        return nest
    raw = DType(f"uint{8 * nest.output.dtype.itemsize}")
    operands = nest.operands[0].bitcast(raw), *nest.operands[1:]
    output = nest.output.bitcast(raw)
    return attrs.evolve(nest, output=output, formula=identity(raw), operands=operands)


class _Walk:
    """A nest on the fewest axes: `outer` ones across work-items, then `inner` ones within each."""

    def __init__(self, nest: Nest) -> None:
        views, within = (nest.output, *nest.operands), sorted(nest.reduced or nest.ordered)
        across = [axis for axis in range(len(nest.output.shape)) if axis not in within]
        self.nest = nest
        self.outer = loops_over(views, across, 0) or [Loop(1, (0,) * len(views))]
        self.inner = loops_over(views, within, 1 if nest.reduce else None)
        self.results = math.prod(loop.size for loop in self.outer)
        self.steps = math.prod(loop.size for loop in self.inner)
        loops = self.outer + self.inner
        self.index = [f"i{axis}" for axis in range(len(loops))]
        self.output, *self.operands = (
            view.with_layout([each.size for each in loops], [each.strides[at] for each in loops])
            for at, view in enumerate(views)
        )

    def outer_index(self, number: str) -> list[str]:
        return declare_index(
            number, self.index[: len(self.outer)], [each.size for each in self.outer]
        )

    def inner_index(self, number: str) -> list[str]:
        return declare_index(
            number, self.index[len(self.outer) :], [each.size for each in self.inner]
        )

    def compute(self, width: int = 1) -> tuple[list[str], list[str]]:
        """Statements for `width` results along the last axis, and those results' names.

        They also declare `to`, which is the output after its lookups.
        """
        moves = dict.fromkeys(range(OUTPUT, len(self.operands)), "")
        lines = []
        for at, lookup in enumerate(self.nest.lookups):
            lines += self._pick(f"pick{at}", lookup.index_operand, lookup.size)
            moves[lookup.operand] += f" + pick{at} * {lookup.stride}"
        lines.append(f"global {stored_type(self.output.dtype)}* to = y{moves[OUTPUT]};")
        runs = []
        for at, view in enumerate(self.operands):
            if moves[at]:
                # A lookup may move it by any number of elements, which spoils its alignment.
                strides = (each.stride for each in self.nest.lookups if each.operand == at)
                view = attrs.evolve(view, offset=math.gcd(view.offset, *strides))
            loads, run = load_run(f"value{at}", f"(x{at}{moves[at]})", view, self.index, width)
            lines += loads
            runs.append(run)
        names = [f"result{lane}" for lane in range(width)]
        for lane, name in enumerate(names):
            lines += render(self.nest.formula, [run[lane] for run in runs], name)
        return lines, names

    def launch(self, name: str, lines: Sequence[str], y: View, items: int, group: int) -> Launch:
        reads = {f"x{at}": view for at, view in enumerate(self.operands)}
        return Launch(
            name=name,
            body="\n".join(lines),
            reads=reads | tables(self.nest.formula),
            writes={"y": y},
            global_size=(round_up(items, group),),
            local_size=(group,),
            fault=self.nest.fault or None,
        )

    def _pick(self, name: str, position: int, size: int) -> list[str]:
        view = self.operands[position]
        raw = load(f"x{position}", offset(self.index, view.strides), view.dtype)
        lines = [f"long {name}_raw = {raw};"]
        if not view.dtype.startswith("u"):
            lines.append(f"if ({name}_raw < 0) {name}_raw += {size};")
        if self.nest.fault:
            lines.append(f"if ((ulong){name}_raw >= {size}) {{ RAISE_FAULT; {name}_raw = 0; }}")
        return [*lines, f"const int {name} = {name}_raw;"]


def _mapping(walk: _Walk, group: int) -> Launch:
    """Each work-item stores a short vector, or walks the ordered axes."""
    width = _vector_width(walk)
    body, results = walk.compute(width)
    lines = [
        f"if (get_global_id(0) >= {walk.results // width}) return;",
        *walk.outer_index(f"(int)get_global_id(0) * {width}"),
        f"for (int step = 0; step < {walk.steps}; step++) {{",
        *walk.inner_index("step"),
        *body,
        *store_run("to", walk.output, walk.index, results),
        "}",
    ]
    return walk.launch("map", lines, walk.output, walk.results // width, group)


def _vector_width(walk: _Walk) -> int:
    nest, (size, strides) = walk.nest, walk.outer[-1]
    picks_vary = any(x.operand == OUTPUT or strides[1 + x.index_operand] for x in nest.lookups)
    if walk.inner or picks_vary or strides[0] != 1 or nest.formula.cost > _LONGEST_VECTORISED:
        return 1
    return math.gcd(size, 4)


def _reduction(walk: _Walk, function: ReduceFunction, device: Device, group: int) -> list[Launch]:
    """The terms of a result are dealt to `parts` work-items in each of `slices` work-groups."""
    along_terms = bool(walk.inner) and abs(walk.inner[-1].strides[1]) == 1
    parts = _parts(walk, along_terms, group)
    slices = ceil_div(walk.steps, parts * _LONGEST_SUM) or 1
    dtype, rows = walk.output.dtype, group // parts
    part, row = (
        (f"me % {parts}", f"me / {parts}") if along_terms else (f"me / {rows}", f"me % {rows}")
    )
    body, (term,) = walk.compute()
    lines = [
        "const int me = get_local_id(0), team = get_group_id(0);",
        f"const int part = {part}, slice = team % {slices};",
        f"const int row = team / {slices} * {rows} + {row};",
        *walk.outer_index("row"),
        f"{value_type(dtype)} total = {literal(neutral(function, dtype), dtype)};",
        f"if (row < {walk.results})",
        f"for (uint at = slice * {parts} + part; at < {walk.steps}; at += {slices * parts}) {{",
        *walk.inner_index("at"),
        *body,
        combination(function, dtype, "total", term),
        "}",
        *(_share(function, dtype, group, parts, 1 if along_terms else rows) if parts > 1 else []),
        f"if (part > 0 || row >= {walk.results}) return;",
    ]
    total = quotient("total", literal(walk.steps, dtype), dtype) if function == "mean" else "total"
    items, kept = round_up(walk.results, rows) * parts * slices, len(walk.outer)
    y = walk.output.with_layout(walk.output.shape[:kept], walk.output.strides[:kept])
    if slices == 1:
        lines.append(store("y", offset(walk.index[:kept], y.strides), dtype, [total]))
        return [walk.launch("reduce", lines, y, items, group)]
    partial = View.new((*y.shape, slices), dtype)
    lines.append(store("y", f"row * {slices} + slice", dtype, [total]))
    rest = reduce(y.insert_axes(kept), "sum" if function == "mean" else function, [kept], partial)
    return [walk.launch("reduce", lines, partial, items, group), *nest_launches(rest, device)]


def _parts(walk: _Walk, along_terms: bool, group: int) -> int:
    """A power of two. Shapes alone decide it, and with that the order of each sum."""
    if walk.steps <= _SHORT_SUM:
        return 1
    wanted = max(_ENOUGH_ITEMS // walk.results, 32 if along_terms else 1)
    room = group if along_terms else max(group // min(walk.results, 16), 1)
    return 1 << min(wanted, room, walk.steps // 4).bit_length() - 1


def _share(function: ReduceFunction, dtype: DType, group: int, parts: int, gap: int) -> list[str]:
    """Combines the totals of work-items that are `gap` apart, in that of part 0."""
    return [
        f"local {value_type(dtype)} totals[{group}];",
        f"for (int reach = {parts // 2}; reach > 0; reach /= 2) {{",
        "if (part >= reach && part < 2 * reach) totals[me] = total;",
        "barrier(CLK_LOCAL_MEM_FENCE);",
        "if (part < reach)",
        combination(function, dtype, "total", f"totals[me + reach * {gap}]"),
        "}",
    ]
