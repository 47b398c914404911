"""Resize where sizes are open, so that its tables of taps are worked out in the run."""

from graphir.kernel import functions as fn
from graphir.kernel.formula import Expr, select
from graphir.kernel.integers import floor_divide
from graphir.kernel.script import Move, Script, TypedView, along, held
from graphir.kernel.views import View
from graphir.layers import Resize
from graphir.sizes import is_open, needed
from graphir.tensor import DType

_Taps = list[tuple[View, View]]
"""The indices and the weights of each tap, along one axis."""


def open_resize(script: Script, layer: Resize, y: TypedView, x: TypedView) -> None:
    axes = layer.resampled_axes(x.info.shape)
    is_plain = layer.roi is None and (layer.method == "nearest" or not layer.antialias)
    if not is_plain or layer.coordinates in ("half_pixel_symmetric", "tf_crop_and_resize"):
        raise needed(
            sum(x.info.shape) + sum(layer.shape), "needs the sizes for this kind of resize"
        )
    if layer.method == "nearest":
        is_copy = y.info.quantization == x.info.quantization
        source = x.view if is_copy else script.keep(script.real(x))
        to = y.view if is_copy else View.new(y.info.shape, source.dtype)
        _nearest(script, layer, axes, to, source)
        if not is_copy:
            script.store_real(y, script.load(to), layer.rounding)
        return
    total = script.precise(x)
    for axis in sorted(axes, reverse=total.dtype is not DType.FLOAT64):
        source = script.keep(total)
        total = _blend(script, source, axis, layer.shape[axis], _taps(script, layer, axis, source))
    script.store_real(y, total, layer.rounding)


def open_tflite_bilinear(script: Script, layer: Resize, codes: Expr) -> Expr:
    """The blend of signed codes, times 2 ** 20, as `tflite_taps` defines it."""
    for axis in (1, 2):
        source, count = script.keep(codes), layer.shape[axis]
        old, new = script.size(source.shape[axis]), fn.clip(script.size(count), low=1)
        corners = select(new > 1, new.like(int(layer.coordinates == "align_corners")), 0)
        above, below = old - corners, new - corners
        step = floor_divide(above * 1024 + (below >> 1), below)
        place = script.load(script.positions(count, DType.INT64, 3 - axis)) * step
        if layer.coordinates == "half_pixel":
            place += (step >> 1) - 512
        lower, upper = (fn.clip(fn.minimum(x >> 10, old - 1), low=0) for x in (place, place + 1023))
        second = (place - lower * 1024).cast(source.dtype)
        pairs = (lower, 1024 - second), (upper, second)
        taps = [(script.keep(at.cast(DType.INT32)), script.keep(share)) for at, share in pairs]
        codes = _blend(script, source, axis, count, taps)
    return codes


def _blend(script: Script, x: View, axis: int, count: int, taps: _Taps) -> Expr:
    source = held(x, [axis], (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    first, *others = (
        script.load(source, Move(indices, x.strides[axis], x.shape[axis])) * script.load(weights)
        for indices, weights in taps
    )
    return sum(others, start=first)


def _nearest(script: Script, layer: Resize, axes: list[int], y: View, x: View) -> None:
    repeats = [_repeats(layer, axis, n) if axis in axes else 1 for axis, n in enumerate(x.shape)]
    if all(repeats):
        shape = [size for pair in zip(x.shape, repeats, strict=True) for size in pair]
        source = x.with_layout(shape, [step for stride in x.strides for step in (stride, 0)])
        strides = [step for n, s in zip(repeats, y.strides, strict=True) for step in (n * s, s)]
        script.store(y.with_layout(shape, strides), script.load(source))
        return
    moves = (Move(_taps(script, layer, a, x)[0][0], x.strides[a], x.shape[a]) for a in axes)
    script.store(y, script.load(held(x, axes, y.shape), *moves))


def _repeats(layer: Resize, axis: int, size: int) -> int:
    """How often each input is repeated along the axis, if that is all that happens; else 0."""
    times = layer.shape[axis] // size
    if is_open(times) or times < 1 or times * size != layer.shape[axis]:
        return 0
    is_exact = layer.scales[axis] == times if layer.scales else times.bit_count() == 1
    if layer.coordinates == "asymmetric":
        return times * (is_exact and layer.nearest == "floor")
    is_centred = layer.coordinates in ("half_pixel", "pytorch_half_pixel")
    return times * (is_exact and is_centred and layer.nearest.startswith("half") and times <= 16)


def _taps(script: Script, layer: Resize, axis: int, x: View) -> _Taps:
    """As `Resize.taps` defines them."""
    size, rank = x.shape[axis], len(x.shape)
    if not is_open(size, layer.shape[axis]):
        indices, weights = layer.taps(axis, size)
        dtype = x.dtype if layer.method != "nearest" else DType.FLOAT32
        return [
            (along(picks, DType.INT32, axis, rank), along(shares, dtype, axis, rank))
            for picks, shares in zip(indices.T, weights.T, strict=True)
        ]
    outputs = script.positions(layer.shape[axis], DType.FLOAT32, rank - 1 - axis)
    place = _places(script, layer, axis, size, script.load(outputs))
    if not (layer.scales and layer.scales[axis] not in (0, 1)):
        stays = script.size(layer.shape[axis] - size).equals(0)
        place = select(stays, script.load(outputs), place)
    place = place.cast(DType.FLOAT64)
    last = script.size(size - 1).cast(DType.FLOAT64)

    def inside(index: Expr) -> View:
        return script.keep(fn.maximum(fn.minimum(index, last), index.like(0)).cast(DType.INT32))

    if layer.method == "nearest":
        half = 0.5 if layer.scales is None else 0.5 + 1e-6
        place += {"half_down": -half, "half_up": half}.get(layer.nearest, 0)
        rounds_up = layer.nearest in ("ceil", "half_down")
        return [(inside(-fn.floor(-place) if rounds_up else fn.floor(place)), outputs)]
    near = range(-1, 3) if layer.method == "cubic" else range(2)
    picks = [fn.floor(place) + offset for offset in near]
    shares = [_weight(layer, abs(index - place)) for index in picks]
    if layer.exclude_outside:
        shares = [select((n < 0) | (n > last), 0, w) for n, w in zip(picks, shares, strict=True)]
    total = sum(shares[1:], start=shares[0])
    total = select(total.equals(0), 1, total)
    return [
        (inside(index), script.keep((share / total).cast(x.dtype)))
        for index, share in zip(picks, shares, strict=True)
    ]


def _places(script: Script, layer: Resize, axis: int, size: int, i: Expr) -> Expr:
    """In float32, and in the same order of operations as the layer's own."""
    old, new = (script.size(n).cast(DType.FLOAT32) for n in (size, layer.shape[axis]))

    def scaled(x: Expr) -> Expr:
        if layer.scales is None:
            return x * (old / new)
        scale = layer.scales[axis]
        return x / (script.constant(scale, DType.FLOAT32) if scale else new / old)

    def aligned(x: Expr) -> Expr:
        return x * ((old - 1) / (new - 1)) if layer.scales is None else x * (old - 1) / (new - 1)

    match layer.coordinates:
        case "asymmetric":
            return scaled(i)
        case "align_corners":
            return select(new > 1, aligned(i), i)
        case "pytorch_half_pixel":
            return select(new > 1, scaled(i + 0.5) - 0.5, i)
        case "tf_half_pixel_for_nn":
            return scaled(i + 0.5)
        case "tf_half_pixel_align_corners":
            return select(new > 1, aligned(i + 0.5), scaled(i + 0.5))
    return scaled(i + 0.5) - 0.5


def _weight(layer: Resize, distance: Expr) -> Expr:
    if layer.method == "linear":
        return 1 - distance
    a = layer.cubic_coefficient
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return select(distance <= 1, near, far)
