"""Resize: picks through tables of indices, or blends along one axis after another."""

import functools
import operator

import numpy as np

from graphir.kernel import functions as fn
from graphir.kernel.casts import stored_number
from graphir.kernel.descriptions.open_resize import open_resize, open_tflite_bilinear
from graphir.kernel.formula import Expr, select
from graphir.kernel.quantized.bilinear import Taps, is_tflite_bilinear, tflite_taps
from graphir.kernel.quantized.codes import Encoding, has_one_scale
from graphir.kernel.quantized.fixed_point import shift_right
from graphir.kernel.script import Move, Script, TypedView, along, held
from graphir.kernel.views import View
from graphir.layers import Resize
from graphir.sizes import is_open
from graphir.tensor import Array, DType

# More taps than this are a loop.
_MOST_UNROLLED_TAPS = 8


def resize(script: Script, layer: Resize, y: TypedView, x: TypedView) -> None:
    is_integer = is_tflite_bilinear(layer, x.info) and (
        script.exact or x.info.dtype is not DType.UINT8
    )
    axes = layer.resampled_axes(x.info.shape)
    if not is_integer and is_open(
        *(shape[a] for shape in (x.info.shape, layer.shape) for a in axes)
    ):
        open_resize(script, layer, y, x)
        return
    if is_integer:
        _tflite_bilinear(script, layer, y, x)
        return
    taps = {
        axis: layer.taps(axis, x.info.shape[axis]) for axis in layer.resampled_axes(x.info.shape)
    }
    inside = layer.roi is None
    if layer.method == "nearest" or not taps:
        picks = {axis: indices[:, 0] for axis, (indices, _) in taps.items()}
        if inside and y.info.quantization == x.info.quantization:
            script.store(y.view, _pick(script, x.view, picks))
            return
        real = _pick(script, script.keep(script.real(x)), picks)
    elif inside and not script.exact and has_one_scale(x.info, y.info):
        old, new = Encoding.of(x.info), Encoding.of(y.info)
        source = script.keep(script.steps(x).cast(DType.FLOAT32) * (old.scale / new.scale))
        script.store(y.view, new.nearest(_blend(script, source, taps), layer.rounding))
        return
    else:
        real = _blend(script, script.keep(script.precise(x)), taps)
    for axis, (_, weights) in ({} if inside else taps).items():
        outside = script.load(along(~weights.any(axis=1), DType.BOOL, axis, x.info.rank))
        real = select(outside, stored_number(layer.extrapolation, real.dtype).item(), real)
    script.store_real(y, real, layer.rounding)


def _pick(script: Script, x: View, picks: dict[int, Array]) -> Expr:
    shape = tuple(len(picks[axis]) if axis in picks else n for axis, n in enumerate(x.shape))
    moves = (
        Move(along(indices, DType.INT32, axis, len(shape)), x.strides[axis], x.shape[axis])
        for axis, indices in picks.items()
    )
    return script.load(held(x, list(picks), shape), *moves)


def _blend(script: Script, x: View, taps: dict[int, Taps]) -> Expr:
    # Inner axes first: the last pass, the largest when enlarging, then runs along whole rows.
    # In float64 it is the order of `ref` that matters, since that decides some halves.
    total = script.load(x)
    order = sorted(taps, reverse=x.dtype is not DType.FLOAT64)
    if x.dtype is not DType.FLOAT64:
        # An axis that shrinks goes first, outermost first, since it leaves less for the others.
        shrinking = [axis for axis in sorted(taps) if len(taps[axis][0]) < x.shape[axis]]
        order = list(dict.fromkeys(shrinking + order))
    for axis in order:
        many = taps[axis][0].shape[1] > _MOST_UNROLLED_TAPS
        total = (_looped if many else _unrolled)(script, script.keep(total), axis, *taps[axis])
    return total


def _unrolled(script: Script, x: View, axis: int, indices: Array, weights: Array) -> Expr:
    (value, weight), *others = (
        (_pick(script, x, {axis: picks}), script.load(along(shares, x.dtype, axis, len(x.shape))))
        for picks, shares in zip(indices.T, weights.T, strict=True)
    )
    total = value * weight
    for value, weight in others:
        fuses = x.dtype is DType.FLOAT32
        total = fn.multiply_add(value, weight, total) if fuses else total + value * weight
    return total


def _looped(script: Script, x: View, axis: int, indices: Array, weights: Array) -> Expr:
    """The taps lie along a new first axis, which is summed."""
    shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
    picks, shares = (
        View.of(np.array(table.T, dtype, order="C"))
        .insert_axes(2, len(shape) - 1 - axis)
        .insert_axes(1, axis)
        for table, dtype in ((indices, DType.INT32), (weights, x.dtype))
    )
    source = held(x, [axis], shape).broadcast((indices.shape[1], *shape))
    terms = script.load(source, Move(picks, x.strides[axis], x.shape[axis])) * script.load(shares)
    script.reduce("sum", [0], terms, into=(total := View.new(shape, x.dtype)).insert_axes(0))
    return script.load(total)


def _tflite_bilinear(script: Script, layer: Resize, y: TypedView, x: TypedView) -> None:
    """Blends the codes themselves."""
    taps = (tflite_taps(layer, x.info, axis) for axis in (1, 2))
    if x.info.dtype is not DType.UINT8:
        codes = script.load(x.view).cast(DType.INT32 if x.info.dtype is DType.INT8 else DType.INT64)
        if is_open(*x.info.shape[1:3], *layer.shape[1:3]):
            blend = open_tflite_bilinear(script, layer, codes)
        else:
            blend = _blend(script, script.keep(codes), dict(enumerate(taps, start=1)))
        script.store(y.view, shift_right(blend, 20).cast(y.info.dtype))
        return
    (rows, row_weights), (columns, column_weights) = taps
    # The order of the four terms, and of their factors, decides some halves.
    terms = (
        _pick(script, x.view, {1: rows[:, i], 2: columns[:, j]}).cast(DType.FLOAT32)
        * script.load(along(row_weights[:, i], DType.FLOAT32, 1, 4))
        * script.load(along(column_weights[:, j], DType.FLOAT32, 2, 4))
        for j, i in np.ndindex(2, 2)
    )
    script.store(y.view, (functools.reduce(operator.add, terms) + 0.5).cast(DType.UINT8))
