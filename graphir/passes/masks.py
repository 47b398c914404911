"""Turns the masks that exporters build for attention into its own fields.

What is left of a mask is then usually one row for each sequence, so memory is linear in the length.
"""

import functools
import math
from typing import NamedTuple

import attrs
import numpy as np

from graphir.graph import Node, Value
from graphir.layers import Attention, Binary, BroadcastTo, Cast, Compare, Reshape, Select
from graphir.layers.attention import Blind, mask_and_lengths
from graphir.layers.composing import unary
from graphir.passes.constants import without_repeats
from graphir.passes.matching import applied, either_order
from graphir.passes.ramps import as_ramp
from graphir.rewriting.rules import Rewriter, rule
from graphir.sizes import is_open, never_negative
from graphir.tensor import Array, DType

ABSORBING = -1e30
"""Any score that is added to this is rounded away."""

_LOWEST_HALF = float(np.finfo(np.float16).min)
_MOST_STEPS = 12


class _Term(NamedTuple):
    """A key is seen only where x is not 0, or else only where it is."""

    x: Value
    is_set: bool


class _Band(NamedTuple):
    """Query i sees key j only if low <= j - i <= high."""

    low: int | None = None
    high: int | None = None


@rule
def narrow_mask(node: Node[Attention], edit: Rewriter) -> Value | None:
    """A mask need not be stretched first, be it by a broadcast or by adding zeros."""
    q, k, v, *limits = node.inputs
    mask, _ = mask_and_lengths(limits, lambda x: x.info)
    if mask is None or mask.info.quantization:
        return None
    smaller = list(mask.node.inputs) if mask.made_by(BroadcastTo) else []
    if total := applied(mask, "add"):
        smaller = [x for x, other in either_order(total) if _number(other) == 0]
    return edit.add(node.layer, q, k, v, smaller[0], *limits[1:]) if smaller else None


@rule
def mask_as_bools(node: Node[Attention], edit: Rewriter) -> Value | None:
    """A mask of zeros and of one huge negative number hides keys, and does nothing else."""
    layer, (q, k, v, *limits) = node.layer, node.inputs
    mask, lengths = mask_and_lengths(limits, lambda x: x.info)
    if mask is None or not mask.info.dtype.is_float or (found := _hiding(mask, edit)) is None:
        return None
    seen, filler = found
    blind: Blind = layer.blind
    if filler != -math.inf:
        if not _absorbs(filler, mask) or layer.causal or layer.window or lengths:
            return None
        blind = "mean"
    return edit.add(attrs.evolve(layer, blind=blind), q, k, v, seen, *limits[1:])


@rule
def mask_as_band(node: Node[Attention], edit: Rewriter) -> Value | None:
    """Of the conditions that a mask joins, some say only that it is causal, or slides."""
    layer, (q, k, v, *limits) = node.layer, node.inputs
    if len(limits) != 1 or limits[0].info.dtype is not DType.BOOL:
        return None
    queries, keys = q.shape[-2], k.shape[-2]
    terms = _terms(_Term(limits[0], True), 0)
    bands = {term: _band(term, queries, keys) for term in terms}
    diagonal = keys - queries
    causal = layer.causal or any(band and band.high == diagonal for band in bands.values())
    windows, rest = [layer.window] if layer.window else [], []
    for term, band in bands.items():
        if band is None or band.high not in (None, diagonal):
            rest.append(term)
        elif band.low is not None:
            window = diagonal + 1 - band.low
            if not is_open(window) and window > 0 and (causal or queries == 1):
                windows.append(window)
            else:
                rest.append(term)
    masks = [_as_bools(term) for term in rest]
    if len(rest) == len(terms) and _extent(masks) == _extent(limits):
        return None
    mask = [functools.reduce(_both, masks)] if masks else []
    banded = attrs.evolve(layer, causal=causal, window=min(windows, default=None))
    return edit.add(banded, q, k, v, *mask)


def _absorbs(number: float, mask: Value) -> bool:
    return number <= (_LOWEST_HALF if mask.info.dtype is DType.FLOAT16 else ABSORBING)


def _hiding(mask: Value, edit: Rewriter) -> tuple[Value, float] | None:
    """Where a mask is 0, and the one number that it is elsewhere."""
    if mask.constant is not None:
        data = without_repeats(mask.constant)
        filler = float(data.min(initial=0)) or -math.inf
        is_two_valued = _absorbs(filler, mask) and ((data == 0) | (data == filler)).all()
        return (edit.constant(np.asarray(data == 0)), filler) if is_two_valued else None
    if (select := mask.made_by(Select)) is None:
        return None
    condition, then, otherwise = select.inputs
    if _number(then) == 0 and (number := _number(otherwise)) is not None:
        return condition, number
    is_own_test = condition.made_by(Cast) and condition.node.inputs[0] is otherwise
    if (is_own_test or _number(otherwise) == 0) and (number := _number(then)) is not None:
        return unary("not", condition), number
    return None


def _number(x: Value) -> float | None:
    """The one number that fills x."""
    while x.made_by(BroadcastTo):
        (x,) = x.node.inputs
    if x.constant is None or x.info.quantization:
        return None
    data = without_repeats(x.constant)
    return float(data.flat[0]) if data.size and (data == data.flat[0]).all() else None


def _terms(term: _Term, depth: int) -> list[_Term]:
    """Terms that together say the same."""
    x, is_set = term
    node, parts = x.node, []
    is_bool = x.info.dtype is DType.BOOL
    if x.made_by(BroadcastTo) or _adds_leading_axes(x):
        parts = [_Term(node.inputs[0], is_set)]
    elif x.made_by(Cast) and (is_bool or node.inputs[0].info.dtype is DType.BOOL):
        parts = [] if node.inputs[0].info.quantization else [_Term(node.inputs[0], is_set)]
    elif is_bool and applied(x, "not"):
        parts = [_Term(node.inputs[0], not is_set)]
    elif is_bool and applied(x, "and" if is_set else "or"):
        parts = [_Term(each, is_set) for each in node.inputs]
    elif x.made_by(Select) and _number(node.inputs[2]) == 0:
        if is_set or _number(node.inputs[1]):
            parts = [_Term(each, is_set) for each in node.inputs[: 1 + is_set]]
    elif (test := x.made_by(Compare)) and _number(test.inputs[1]) == 0:
        senses = {"not_equal": [is_set], "equal": [not is_set]}.get(test.layer.function, [])
        parts = [_Term(test.inputs[0], sense) for sense in senses]
    if not parts or depth > _MOST_STEPS:
        return [term]
    return list(dict.fromkeys(each for part in parts for each in _terms(part, depth + 1)))


def _adds_leading_axes(x: Value) -> bool:
    if not x.made_by(Reshape):
        return False
    old = x.node.inputs[0].shape
    return x.shape == (1,) * (x.info.rank - len(old)) + old


def _band(term: _Term, queries: int, keys: int) -> _Band | None:
    x, is_set = term
    if x.constant is not None:
        return _band_of_bools(without_repeats(x.constant).astype(bool) == is_set, queries, keys)
    if (test := x.made_by(Compare)) is None or test.layer.function in ("equal", "not_equal"):
        return None
    left, right = map(as_ramp, test.inputs)
    if left is None or right is None:
        return None
    # As "excess >= 0".
    is_greater = test.layer.function.startswith("greater") == is_set
    excess = (left.plus(right, -1) if is_greater else right.plus(left, -1)).in_rank(2)
    start = excess.start - (test.layer.function.endswith("equal") != is_set)
    *leading, by_query, by_key = excess.steps
    if any(leading):
        return None
    if by_key not in (1, -1) or (by_query != -by_key and queries != 1):
        is_always_true = all(map(never_negative, (start, by_query, by_key)))
        return _Band() if is_always_true else None
    return _Band(low=-start) if by_key == 1 else _Band(high=start)


def _band_of_bools(seen: Array, queries: int, keys: int) -> _Band | None:
    if seen.all():
        return _Band()
    shape = (1, 1, *seen.shape)[-2:]
    if shape != (queries, keys) or seen.size != queries * keys:
        return None
    rows, columns = np.indices(shape, np.int32, sparse=True)
    diagonals, seen = columns - rows, seen.reshape(shape)
    low, high = int(diagonals[seen].min(initial=keys)), int(diagonals[seen].max(initial=-queries))
    if not np.array_equal(seen, (low <= diagonals) & (diagonals <= high)):
        return None
    return _Band(None if low == 1 - queries else low, None if high == keys - 1 else high)


def _as_bools(term: _Term) -> Value:
    x, is_set = term
    if x.info.dtype is DType.BOOL:
        return x if is_set else unary("not", x)
    test = Compare(function="not_equal" if is_set else "equal")
    return x.graph.add(test, *x.graph.operands(x, 0, like=x))


def _both(x: Value, y: Value) -> Value:
    return x.graph.add(Binary(function="and"), x, y)


def _extent(masks: list[Value]) -> set[int]:
    """The axes, from the last, along which any of them varies."""
    return {axis for x in masks for axis, size in enumerate(reversed(x.shape)) if size != 1}


RULES = (narrow_mask, mask_as_bools, mask_as_band)
