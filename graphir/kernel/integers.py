"""Integer arithmetic that is defined for every input, as the Binary layer defines it."""

from graphir.kernel.formula import Expr, select
from graphir.kernel.functions import whole_power
from graphir.tensor import DType


def is_signed(dtype: DType) -> bool:
    return dtype.startswith("int")


def divide(x: Expr, y: Expr) -> Expr:
    """Toward zero. Dividing by 0 gives 0."""
    if not is_signed(x.dtype):
        return select(y.equals(0), 0, x / select(y.equals(0), 1, y))
    # A processor traps on 0, and on the lowest integer over -1.
    traps = y.equals(0) | y.equals(-1)
    return select(traps, x * y, x / select(traps, 1, y))


def trunc_mod(x: Expr, y: Expr) -> Expr:
    return select(y.equals(0), 0, x - divide(x, y) * y)


def floor_divide(x: Expr, y: Expr) -> Expr:
    return divide(x, y) - _rounded_up(x, y).cast(x.dtype)


def floor_mod(x: Expr, y: Expr) -> Expr:
    return trunc_mod(x, y) + select(_rounded_up(x, y), y, 0)


def power(x: Expr, y: Expr) -> Expr:
    """Toward zero, so a negative power leaves nothing of any base but 1 and -1."""
    return select((y < 0) & ~abs(x).equals(1), 0, whole_power(x, y, _bits(y)))


def shift_left(x: Expr, count: Expr) -> Expr:
    """A count that is negative, or too large, shifts every bit out."""
    return select(_is_count(count), x << (count & _bits(x) - 1), 0)


def shift_right(x: Expr, count: Expr) -> Expr:
    """A count that is negative, or too large, shifts every bit out."""
    return select(_is_count(count), x >> (count & _bits(x) - 1), x >> _bits(x) - 1 >> 1)


def bit_length(x: Expr) -> Expr:
    """How many binary digits a number has, if it is not negative."""
    length, step = x.like(0), _bits(x)
    while step := step // 2:
        shift = select((x >> step).equals(0), x.like(0), step)
        x, length = x >> shift, length + shift
    return length + x


def _bits(x: Expr) -> int:
    return 8 * x.dtype.itemsize


def _is_count(count: Expr) -> Expr:
    return (count >= 0) & (count < _bits(count))


def _rounded_up(x: Expr, y: Expr) -> Expr:
    """Whether x / y lies below zero, and between two integers."""
    return ~trunc_mod(x, y).equals(0) & ((x ^ y) < 0)
