"""Brings the rows of a product into the form that its tiles read."""

from collections.abc import Iterator
from typing import NamedTuple

from graphir.backends.cpu_simd.kernels.formulas import element_type
from graphir.backends.cpu_simd.kernels.panel_layout import RowLayout
from graphir.backends.cpu_simd.kernels.sliding import each_block
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, vector_type
from graphir.backends.cpu_simd.native.lanes import reduced
from graphir.kernel.functions import ROUNDER, ROUNDER_BITS

_MANTISSA_BITS = 23
# The bits of 2 ** -100. Below that, the reciprocal of a scale could overflow.
_SMALLEST_RANGE = 27 << _MANTISSA_BITS
# A float's leading bits count its logarithm in eighths of an octave, nearly.
_LEVEL_SHIFT, _OCTAVE = _MANTISSA_BITS - 3, 8
# How many octaves over a row's typical size 16 bits reach with an error under 1e-4, and how many
# any integers may.
_MOST_PLAIN_OCTAVES, _MOST_OCTAVES = 4, 10
# By an integer's bytes.
_LARGEST_CODES = {1: 127, 2: 127 * 256 + 127}


class Spread(NamedTuple):
    """The sizes of a row's numbers, as levels."""

    typical: Reg
    """The mean over all but its zeros."""
    largest: Reg

    @property
    def is_uneven(self) -> Reg:
        """Whether its largest number is about 1,000 times its typical one."""
        return self.largest > self.typical + _MOST_OCTAVES * _OCTAVE

    def needs_rest(self, largest: Reg) -> Reg:
        """Whether 16 bits are too few for a group whose largest size has these bits."""
        return largest >> _LEVEL_SHIFT > self.typical + _MOST_PLAIN_OCTAVES * _OCTAVE


def spread_of(row: Pointer, depth: int) -> Spread:
    code, lanes = row.code, row.code.target.lanes
    zero = code.constant(vector_type(lanes, "i32"), 0)
    largest, total, count = (code.variable(zero) for _ in range(3))
    for _, terms in _each_group(row, depth, lanes):
        levels = _sizes(terms) >> _LEVEL_SHIFT
        largest.set(code.intrinsic("smax", largest.get(), levels))
        total.set(total.get() + levels)
        count.set(count.get() + code.intrinsic("smin", levels, 1))
    counted = code.intrinsic("smax", reduced("add", count.get()), 1)
    return Spread(reduced("add", total.get()) // counted, reduced("smax", largest.get()))


def stage_row(
    row: Pointer, depth: int, layout: RowLayout, records: Pointer, spread: Spread | None = None
) -> None:
    """A layout that is refined needs the `spread`."""
    code, group = row.code, layout.weights.group
    for first, terms in _each_group(row, depth, group):
        record = records + first.binary("udiv", group) * layout.group_bytes
        if layout.dtype.is_float:
            record.store(terms.convert("fptrunc", "bfloat" if layout.depth == 2 else "float"))
            continue
        largest = reduced("smax", _sizes(terms))
        rounded = _round(terms, largest, layout, record)
        if layout.refined:
            assert spread is not None
            rest, place = layout.rest, record + layout.rest_at
            (place + rest.scale_at).store(code.constant("float", 0))
            with code.when(spread.needs_rest(largest)):
                left = terms - rounded
                _round(left, reduced("smax", _sizes(left)), rest, place)


def _each_group(row: Pointer, depth: int, size: int) -> Iterator[tuple[Reg, Reg]]:
    """Loops over a row. The last vector is filled up with zeros."""
    for first, count in each_block(row.code, depth, size):
        terms = (row + first).load(count)
        yield first, row.code.shuffle(terms, terms.like(0), [min(at, count) for at in range(size)])


def _round(terms: Reg, largest: Reg, layout: RowLayout, record: Pointer) -> Reg:
    """Gives what the record stands for. A NaN or an infinity lives on in the scale."""
    code = terms.code
    largest_code = _LARGEST_CODES[layout.planes * layout.dtype.itemsize]
    size = code.intrinsic("smax", largest, _SMALLEST_RANGE).convert("bitcast", "float")
    scale = size * (1 / largest_code)
    scales, inverse = (
        code.shuffle(code.splat(each), None, [0] * terms.lanes)
        for each in (scale, size.like(largest_code) / size)
    )
    codes = (terms * inverse + ROUNDER).convert("bitcast", "i32") - ROUNDER_BITS
    digits = codes
    for plane in range(layout.planes):
        narrow = digits.convert("trunc", element_type(layout.dtype))
        (record + plane * layout.plane_bytes).store(code.shuffle(narrow, None, layout.order))
        digits = (digits + 128) >> 8
    total = reduced("add", codes)
    (record + layout.scale_at).store(scale)
    (record + layout.start_at).store(total * -layout.weights.centre)
    if layout.weights.offsets:
        (record + layout.total_at).store(_as_float(total))
    return _as_float(codes) * scales


def _as_float(integers: Reg) -> Reg:
    return integers.convert("sitofp", "float")


def _sizes(terms: Reg) -> Reg:
    """The bits of the absolute values, which are in the same order."""
    return terms.convert("bitcast", "i32") & 0x7FFFFFFF
