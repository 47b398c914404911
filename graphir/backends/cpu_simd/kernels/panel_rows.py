"""Brings the rows of a product into the form that its tiles read."""

from collections.abc import Iterator

from graphir.backends.cpu_simd.kernels.formulas import element_type
from graphir.backends.cpu_simd.kernels.panel_layout import RowLayout
from graphir.backends.cpu_simd.kernels.sliding import each_block
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, vector_type
from graphir.backends.cpu_simd.native.lanes import reduced
from graphir.kernel.functions import ROUNDER, ROUNDER_BITS

_MANTISSA_BITS = 23
# The bits of 2 ** -100. Below that, the reciprocal of a scale could overflow.
_SMALLEST_RANGE = 27 << _MANTISSA_BITS
_MOST_OCTAVES = 10
# By an integer's bytes. ROUNDER rounds no more than 22 bits.
_LARGEST_CODES = {1: 127, 2: 127 * 256 + 127, 3: 2**22 - 256}


def stage_row(row: Pointer, depth: int, layout: RowLayout, records: Pointer) -> None:
    group = layout.weights.group
    for first, terms in _each_group(row, depth, group):
        record = records + first.binary("udiv", group) * layout.group_bytes
        if layout.dtype.is_float:
            record.store(terms.convert("fptrunc", "bfloat" if layout.depth == 2 else "float"))
        else:
            _round(terms, layout, record)


def is_uneven(row: Pointer, depth: int) -> Reg:
    """Whether its largest number is about 1,000 times the geometric mean of all but its zeros."""
    code, lanes = row.code, row.code.target.lanes
    zero = code.constant(vector_type(lanes, "i32"), 0)
    largest, total, count = (code.variable(zero) for _ in range(3))
    for _, terms in _each_group(row, depth, lanes):
        exponents = _sizes(terms) >> _MANTISSA_BITS
        largest.set(code.intrinsic("smax", largest.get(), exponents))
        total.set(total.get() + exponents)
        count.set(count.get() + code.intrinsic("smin", exponents, 1))
    least_mean = reduced("smax", largest.get()) - _MOST_OCTAVES
    return reduced("add", total.get()) < least_mean * reduced("add", count.get())


def _each_group(row: Pointer, depth: int, size: int) -> Iterator[tuple[Reg, Reg]]:
    """Loops over a row. The last vector is filled up with zeros."""
    for first, count in each_block(row.code, depth, size):
        terms = (row + first).load(count)
        yield first, row.code.shuffle(terms, terms.like(0), [min(at, count) for at in range(size)])


def _round(terms: Reg, layout: RowLayout, record: Pointer) -> None:
    """A NaN or an infinity lives on in the scale."""
    code = terms.code
    largest_code = _LARGEST_CODES[layout.planes * layout.dtype.itemsize]
    largest = code.intrinsic("smax", reduced("smax", _sizes(terms)), _SMALLEST_RANGE)
    size = largest.convert("bitcast", "float")
    inverse = code.shuffle(code.splat(size.like(largest_code) / size), None, [0] * terms.lanes)
    codes = (terms * inverse + ROUNDER).convert("bitcast", "i32") - ROUNDER_BITS
    digits = codes
    for plane in range(layout.planes):
        narrow = digits.convert("trunc", element_type(layout.dtype))
        (record + plane * layout.plane_bytes).store(code.shuffle(narrow, None, layout.order))
        digits = (digits + 128) >> 8
    total = reduced("add", codes)
    (record + layout.scale_at).store(size * (1 / largest_code))
    (record + layout.start_at).store(total * -layout.weights.centre)
    if layout.weights.offsets or layout.planes > 2:
        (record + layout.total_at).store(total.convert("sitofp", "float"))


def _sizes(terms: Reg) -> Reg:
    """The bits of the absolute values, which are in the same order."""
    return terms.convert("bitcast", "i32") & 0x7FFFFFFF
