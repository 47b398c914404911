"""Layers that place their inputs in a larger output."""

import numpy as np

from graphir.kernel import functions as fn
from graphir.kernel.casts import stored_number
from graphir.kernel.elementwise import binary
from graphir.kernel.formula import select
from graphir.kernel.quantized.codes import Encoding, follows_tflite
from graphir.kernel.script import Move, Script, TypedView, along, held
from graphir.kernel.storage import borders, interior, move, split
from graphir.kernel.views import View
from graphir.layers import Concat, Pad, Tile
from graphir.sizes import is_open
from graphir.tensor import DType, Quantization, Shape, TensorInfo


def concat(script: Script, layer: Concat, y: TypedView, *xs: TypedView) -> None:
    parts = split(y.view, layer.axis, [x.info.shape[layer.axis] for x in xs])
    fixed_point = follows_tflite(layer.rounding, y.info, *(x.info for x in xs))
    start = 0
    for part, x in zip(parts, xs, strict=True):
        if x.info.quantization == y.info.quantization or not part.size:
            script.nests += move(part, x.view)
        elif fixed_point:
            old, new = Encoding.of(x.info), Encoding.of(y.info)
            ratio = np.float32(old.scale) * np.float32(1 / new.scale)
            gain, shift = (script.constant(n, DType.FLOAT32) for n in (ratio, old.zero * ratio))
            steps = script.load(x.view).cast(DType.FLOAT32) * gain - shift
            script.store(part, new.nearest(steps, layer.rounding))
        else:
            info = _part_of(y.info, layer.axis, start, part.shape)
            script.store_real(TypedView(part, info), script.real(x), layer.rounding)
        start += part.shape[layer.axis]


def pad(script: Script, layer: Pad, y: TypedView, x: TypedView) -> None:
    script.nests += move(interior(y.view, layer.padding), x.view)
    if layer.mode != "constant":
        _repeat_in_borders(script, layer, y.view, x.view)
        return
    dtype = DType.FLOAT32 if y.info.quantization else y.info.dtype
    filler = script.constant(stored_number(layer.value, dtype), dtype)
    for border in borders(y.view, layer.padding):
        script.store_real(TypedView(border, y.info), filler, "fixed_point")


def _repeat_in_borders(script: Script, layer: Pad, y: View, x: View) -> None:
    """Along an axis whose borders are done, later ones keep to the interior, which is dense."""
    axes = [axis for axis, pair in enumerate(layer.padding) if any(pair)]
    picks = {axis: _sources(script, layer, axis, x, 0, y.shape[axis]) for axis in axes[1:]}
    for axis in axes:
        (before, after), size = layer.padding[axis], x.shape[axis]
        picks.pop(axis, None)
        for start, count in ((0, before), (before + size, after)):
            border = y.slice(axis, start, count)
            tables = {axis: _sources(script, layer, axis, x, start, count), **picks}
            moves = [Move(table, x.strides[a], x.shape[a]) for a, table in tables.items()]
            script.store(border, script.load(held(x, [axis, *picks], border.shape), *moves))
        y = y.slice(axis, before, size)


def _sources(script: Script, layer: Pad, axis: int, x: View, start: int, count: int) -> View:
    """For some places along a padded axis, the one in the input that each repeats."""
    (before, after), size, rank = layer.padding[axis], x.shape[axis], len(x.shape)
    if not is_open(size, before, after):
        whole = np.pad(np.arange(size), (before, after), layer.mode)
        return along(whole[start : start + count], DType.INT32, axis, rank)
    places = script.positions(count, DType.INT64, rank - 1 - axis)
    place, last = script.load(places) + script.size(start - before), script.size(size - 1)
    if layer.mode == "edge":
        return script.keep(fn.minimum(fn.maximum(place, place.like(0)), last))
    period = {"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[layer.mode]
    place = binary("floor_mod", place, script.size(period))
    mirrored = script.size(period - (layer.mode == "symmetric")) - place
    return script.keep(select(place > last, mirrored, place))


def tile(script: Script, layer: Tile, y: TypedView, x: TypedView) -> None:
    sizes = x.info.shape
    shape = [size for pair in zip(layer.repeats, sizes, strict=True) for size in pair]
    source = x.view.with_layout(shape, [step for s in x.view.strides for step in (0, s)])
    strides = [step for n, s in zip(sizes, y.view.strides, strict=True) for step in (n * s, s)]
    script.store(y.view.with_layout(shape, strides), script.load(source))


def _part_of(whole: TensorInfo, axis: int, start: int, shape: Shape) -> TensorInfo:
    """The description of a slice along `axis`, with its share of the scales."""
    quantization = whole.quantization
    if quantization is None or quantization.axis != axis:
        return whole.with_shape(shape)
    arrays = np.broadcast_arrays(quantization.scales, quantization.zero_points)
    scales, zeros = (each[start : start + shape[axis]] for each in arrays)
    return TensorInfo(shape, whole.dtype, Quantization(scales, zeros, axis))
