"""`Dim`: a size that is not known until a call, as an integer expression of named sizes.

It is a polynomial whose factors are symbols, quotients, minima and maxima, kept in one form so
that equal expressions nearly always look alike. Arithmetic that leaves no symbol gives an `int`.
"""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sized
from functools import cached_property, lru_cache, reduce
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, TypeAlias

from graphir.errors import OpenSizeError

TYPICAL = 320
"""What cost models take a symbol for. It is no promise, and never decides a result."""

# A proof replaces one quotient, minimum or maximum at a time, and may have two cases for each.
_LONGEST_PROOF = 6
# A model's layers ask the same of the same few sizes, over and over.
_remembered = lru_cache(maxsize=1 << 12)


class Symbol(NamedTuple):
    name: str
    signed: bool = False
    """Whether it can be negative, as a number that is read from a tensor can."""
    late: bool = False
    """Whether layers must run before it is known."""


class Factor(NamedTuple):
    """A symbol, or a function of two sizes."""

    key: str
    """Orders the factors, and puts each after those that it contains."""
    function: Literal["symbol", "//", "min", "max"]
    operands: tuple[Any, ...]
    low: float
    high: float
    samples: tuple[int, int]
    """Its value with every symbol at 0, and at TYPICAL."""

    def __hash__(self) -> int:
        return hash(self.key)


Monomial: TypeAlias = tuple[Factor, ...]
Terms: TypeAlias = dict[Monomial, int]

if TYPE_CHECKING:
    _Size = int  # A Dim goes wherever a size goes, so shapes stay `tuple[int, ...]`.
else:
    _Size = object


class Dim(_Size):
    """An open size. `+`, `-`, `*`, `//` and `%` work as on integers.

    `==` holds only between the same expression, so `!=` and `bool` mean "not known to be".
    `<` and its kin answer if that answer holds at every size; otherwise they raise, as `int` does.
    """

    __array_ufunc__ = None

    terms: Terms
    _hash: int

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(_symbols(each) for product in self.terms for each in product))

    def __add__(self, other: int) -> int:
        return _sum(self, other, 1) if _is_size(other) else NotImplemented

    def __sub__(self, other: int) -> int:
        return _sum(self, other, -1) if _is_size(other) else NotImplemented

    def __mul__(self, other: int) -> int:
        return _product(self, other) if _is_size(other) else NotImplemented

    def __floordiv__(self, other: int) -> int:
        return quotient(self, other) if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: int) -> int:
        return quotient(other, self) if _is_size(other) else NotImplemented

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __radd__(self, other: int) -> int:
        return self.__add__(other)

    def __rsub__(self, other: int) -> int:
        return _sum(other, self, -1) if _is_size(other) else NotImplemented

    def __rmul__(self, other: int) -> int:
        return self.__mul__(other)

    def __neg__(self) -> int:
        return _product(self, -1)

    def __pow__(self, exponent: int) -> int:  # type: ignore[override]
        if not isinstance(exponent, int) or exponent < 0:
            raise OpenSizeError(f"an open size is a whole number, and has no power {exponent}")
        return math.prod([self] * exponent)

    def __abs__(self) -> int:
        return larger(self, -self)

    def __ge__(self, other: int) -> bool:
        return _decided(self - _whole(other, self))

    def __le__(self, other: int) -> bool:
        return _decided(_whole(other, self) - self)

    def __gt__(self, other: int) -> bool:
        return not self <= other

    def __lt__(self, other: int) -> bool:
        return not self >= other

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Dim and self.terms == other.terms)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return self._hash

    def _needs_value(self, *_: object) -> NoReturn:
        raise needed(self, f"needs the value of {self}")

    def _divided(self, other: object) -> Any:
        """A tensor of a graph can divide a size; a number cannot."""
        return NotImplemented if hasattr(other, "graph") else self._needs_value()

    if not TYPE_CHECKING:
        __index__ = __int__ = __float__ = __rtruediv__ = _needs_value
        __truediv__ = _divided

    def __reduce__(self) -> tuple[Any, ...]:
        return from_terms, (self.terms,)

    def __format__(self, specification: str) -> str:
        return str(self)

    def __repr__(self) -> str:
        text = ""
        for product, factor in sorted(self.terms.items(), key=lambda t: (t[1] < 0, not t[0], t[0])):
            alone = len(product) == 1 and factor == 1
            parts = [_factor_text(each, alone, len(self.terms) == 1) for each in product]
            if abs(factor) != 1 or not parts:
                parts.insert(0, str(abs(factor)))
            text += (" - " if factor < 0 else " + ") + " * ".join(parts)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


@_remembered
def symbol(name: str, *, signed: bool = False, late: bool = False) -> int:
    """The size of this name."""
    named = Symbol(name, signed, late)
    low = -math.inf if signed else 0
    factor = Factor(f"00{tuple(named)!r}", "symbol", (named,), low, math.inf, (0, TYPICAL))
    return from_terms({(factor,): 1})


def from_terms(terms: Terms) -> int:
    terms = {product: factor for product, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    dim = object.__new__(Dim)
    dim.terms = terms
    dim._hash = hash(frozenset([(f, *[each.key for each in p]) for p, f in terms.items()]))
    return dim


def is_open(*sizes: object) -> bool:
    """Whether any of these is a Dim."""
    return Dim in map(type, sizes)


def symbols_of(*sizes: object) -> frozenset[Symbol]:
    return frozenset().union(*(size.symbols for size in sizes if type(size) is Dim))


def as_symbol(size: int) -> Symbol | None:
    """The symbol that `size` is, if it is one alone."""
    if type(size) is Dim and len(size.symbols) == 1:
        (named,) = size.symbols
        return named if size == symbol(named.name, signed=named.signed, late=named.late) else None
    return None


def needed(size: int, reason: str) -> OpenSizeError:
    """The error that asks for a program for each value of the symbols in `size`."""
    return OpenSizeError(reason, (each.name for each in symbols_of(size)))


@_remembered
def quotient(dividend: int, divisor: int) -> int:
    """Rounds down. An open divisor that turns out to be 0 gives 0."""
    if type(divisor) is Dim:
        exact = _exact_quotient(dividend, divisor)
        return _applied("//", dividend, divisor) if exact is None else exact
    divisor = operator.index(divisor)
    if type(dividend) is not Dim:
        return dividend // divisor
    if divisor < 0:
        return quotient(-dividend, -divisor)
    whole = {p: f // divisor for p, f in dividend.terms.items() if not p or f % divisor == 0}
    rest = dividend - from_terms(whole) * divisor
    return from_terms(whole) + (_proper_quotient(rest, divisor) if type(rest) is Dim else 0)


def larger(*sizes: int) -> int:
    """`max`, for sizes that may be open."""
    return reduce(_larger, sizes) if Dim in map(type, sizes) else max(sizes)


def smaller(*sizes: int) -> int:
    """`min`, for sizes that may be open."""
    return reduce(_smaller, sizes) if Dim in map(type, sizes) else min(sizes)


def never_negative(size: int) -> bool:
    """True only if that is sure."""
    return _proved(size, _LONGEST_PROOF) if type(size) is Dim else size >= 0


def typical(size: int) -> int:
    """A likely value, to choose by among ways that are all right."""
    return _sample(size, 1)


def substituted(size: int, values: Mapping[str, int]) -> int:
    """`size` with other sizes in place of the symbols of these names."""
    if type(size) is not Dim or not any(each.name in values for each in size.symbols):
        return size
    return sum(
        math.prod((_substituted(each, values) for each in product), start=factor)
        for product, factor in size.terms.items()
    )


def floor_divide(dividend: int, divisor: int) -> int:
    return quotient(dividend, divisor) if divisor else 0


FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "//": floor_divide,
    "min": smaller,
    "max": larger,
}


def _is_size(other: Any) -> bool:
    if type(other) in (int, Dim):
        return True
    if isinstance(other, float):
        raise OpenSizeError(f"an open size is a whole number, and cannot be mixed with {other}")
    return hasattr(other, "__index__") and not isinstance(other, Sized)


def _terms(size: int) -> Terms:
    return size.terms if type(size) is Dim else {(): operator.index(size)}


def _whole(bound: float, size: Dim) -> int:
    if isinstance(bound, float):
        raise needed(size, f"needs the value of {size}")
    return bound


@_remembered
def _product(first: int, second: int) -> int:
    terms: Terms = {}
    for left, a in _terms(first).items():
        for right, b in _terms(second).items():
            product = tuple(sorted(left + right)) if left and right else left or right
            terms[product] = terms.get(product, 0) + a * b
    return from_terms(terms)


@_remembered
def _sum(first: int, second: int, sign: int) -> int:
    terms = dict(_terms(first))
    for product, factor in _terms(second).items():
        terms[product] = terms.get(product, 0) + sign * factor
    return from_terms(terms)


def _symbols(factor: Factor) -> Iterable[Symbol]:
    return factor.operands if factor.function == "symbol" else symbols_of(*factor.operands)


def _substituted(factor: Factor, values: Mapping[str, int]) -> int:
    if factor.function == "symbol":
        name = factor.operands[0].name
        return values[name] if name in values else from_terms({(factor,): 1})
    return FUNCTIONS[factor.function](*(substituted(each, values) for each in factor.operands))


def _proper_quotient(dividend: Dim, divisor: int) -> int:
    """Of a dividend whose constant is below the divisor."""
    leading = dividend.terms[max(dividend.terms)]
    if leading < 0:
        return -quotient(divisor - 1 - dividend, divisor)
    if (common := math.gcd(divisor, *(f for p, f in dividend.terms.items() if p))) > 1:
        reduced = from_terms({p: f // common for p, f in dividend.terms.items()})
        return quotient(reduced, divisor // common)
    for product, factor in dividend.terms.items():
        if factor == 1 == len(product) and product[0].function == "//":
            inner, by = product[0].operands
            if type(by) is int:
                return quotient(inner + (dividend - from_terms({product: 1})) * by, by * divisor)
    return _applied("//", dividend, divisor)


def _exact_quotient(dividend: int, divisor: Dim) -> int | None:
    """Long division, if it leaves nothing over."""

    def leading(size: int) -> tuple[Monomial, int]:
        terms = _terms(size)
        return max(terms.items(), key=lambda term: (len(term[0]), term[0][::-1]))

    (head, scale), result = leading(divisor), 0
    while dividend != 0:
        product, factor = leading(dividend)
        rest = list(product)
        for each in head:
            if each not in rest:
                return None
            rest.remove(each)
        if factor % scale:
            return None
        step = from_terms({tuple(rest): factor // scale})
        dividend, result = dividend - step * divisor, result + step
    return result


@_remembered
def _larger(a: int, b: int) -> int:
    if never_negative(a - b):
        return a
    return b if never_negative(b - a) else _applied("max", *sorted((a, b), key=_key))


@_remembered
def _smaller(a: int, b: int) -> int:
    if never_negative(a - b):
        return b
    return a if never_negative(b - a) else _applied("min", *sorted((a, b), key=_key))


def _key(size: int) -> str:
    terms = sorted(_terms(size).items())
    return repr([([each.key for each in product], factor) for product, factor in terms])


def _applied(function: Literal["//", "min", "max"], a: int, b: int) -> int:
    (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
    if function != "//":
        pick = min if function == "min" else max
        low, high = pick(a_low, b_low), pick(a_high, b_high)
    elif type(b) is int:
        low, high = (end if math.isinf(end) else end // b for end in (a_low, a_high))
    else:
        low, high = (0, a_high) if a_low >= 0 <= b_low else (-math.inf, math.inf)
    if low == high:
        return int(low)
    inner = (each.key[:2] for size in (a, b) for p in _terms(size) for each in p)
    depth = min(1 + max(map(int, inner)), 99)
    digest = hashlib.blake2b(f"{function}{_key(a)}{_key(b)}".encode(), digest_size=16).hexdigest()
    at_zero, usual = (FUNCTIONS[function](_sample(a, at), _sample(b, at)) for at in (0, 1))
    factor = Factor(f"{depth:02}{digest}", function, (a, b), low, high, (at_zero, usual))
    return from_terms({(factor,): 1})


def _sample(size: int, which: int) -> int:
    if type(size) is not Dim:
        return size
    terms = size.terms.items()
    return sum(math.prod((each.samples[which] for each in p), start=f) for p, f in terms)


def _bounds(size: int) -> tuple[float, float]:
    low: float = 0
    high: float = 0
    for product, factor in _terms(size).items():
        ends: list[float] = [factor]
        for each in product:
            ends = [a * b if a and b else 0 for a in ends for b in (each.low, each.high)]
            ends = [min(ends), max(ends)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _decided(excess: int) -> bool:
    """Whether `excess` is at least 0."""
    if never_negative(excess):
        return True
    if never_negative(-excess - 1):
        return False
    raise needed(excess, f"needs to know whether {excess} is negative")


@_remembered
def _proved(size: int, steps: int) -> bool:
    if _sample(size, 0) < 0 or _sample(size, 1) < 0:
        return False
    if type(size) is not Dim or _bounds(size)[0] >= 0:
        return True
    outermost = max(each for product in size.terms for each in product)
    if outermost.function == "symbol" or not steps:
        return False
    # size = rest + weight * outermost
    having = {p: f for p, f in size.terms.items() if outermost in p}
    if any(product.count(outermost) > 1 for product in having):
        return False
    weight = from_terms({tuple(x for x in p if x != outermost): f for p, f in having.items()})
    rest, (a, b) = size - from_terms(having), outermost.operands
    low, high = _bounds(weight)
    if low < 0 < high:
        return False
    if outermost.function != "//":
        enough = any if (outermost.function == "max") == (low >= 0) else all
        return enough(_proved(rest + weight * each, steps - 1) for each in (a, b))
    if type(b) is not int:
        return False
    # b * size is a multiple of b, so it may fall short of 0 by less than that.
    return _proved(rest * b + weight * (a - (b - 1) if low >= 0 else a) + b - 1, steps - 1)


def _factor_text(factor: Factor, alone: bool, whole: bool) -> str:
    if factor.function == "symbol":
        name: str = factor.operands[0].name
        return name if (alone and whole) or " " not in name else f"({name})"
    if factor.function != "//":
        return f"{factor.function}{factor.operands}"
    a, b = (f"({x})" if " " in str(x) else str(x) for x in factor.operands)
    return f"{a} // {b}" if alone else f"({a} // {b})"
